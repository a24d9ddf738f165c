//! The CPU time that a request takes while its server is recorded.

use crate::Settings;
use crate::gate::{Gate, Work};
use crate::meter;
use crate::profiler::{Profiler, cpu_time};
use crate::series::Series;
use crate::support::allowed_cpus;
use crate::support::cgroup::Cgroup;
use crate::support::process::{Process, stdout_of, wrapped};
use crate::support::servers::{Postgres, Redis};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::thread::sleep;

const SWINGS_IN_A_TURN: u32 = 20;

pub fn of_redis(settings: &Settings) {
    let redis = Redis::start(&[]);
    let mut client = redis.client("redis-benchmark");
    client.args(["-q", "-t", "get", "-n", "2000000000"]);
    rows(settings, "redis-benchmark -t get", (&redis.process, &redis.cgroup), &client);
}

pub fn of_postgres(settings: &Settings) {
    let postgres = Postgres::start(&[]);
    stdout_of(postgres.client("pgbench").args(["-i", "-q"]));
    for connections in settings.connections.iter().map(u8::to_string) {
        let mut client = postgres.client("pgbench");
        client.args(["-nS", "-c", &connections, "-T", "36000"]);
        let name = format!("pgbench -S -c {connections}");
        rows(settings, &name, (&postgres.process, &postgres.cgroup), &client);
    }
}

/// A server on one CPU, and its client on another. Left to move, their rates vary threefold.
struct Load<'a> {
    server: &'a Cgroup,
    client: Process,
    connections: Vec<OwnedFd>,
    cpus: [usize; 2],
}

impl<'a> Load<'a> {
    fn start((process, server): (&Process, &'a Cgroup), client: &Command) -> Self {
        let cpus = [0, 1].map(|index| allowed_cpus()[index]);
        let [first, second] = cpus.map(|cpu| cpu.to_string());
        stdout_of(Command::new("taskset").args(["-acp", &first, &process.pid().to_string()]));
        let client = Process::spawn(&mut wrapped(&["taskset", "-c", &second], client));
        sleep(2 * meter::WARM_UP);
        let mut connections = client.copy_descriptors("socket:");
        connections.retain(|socket| segments_sent(socket).is_some());
        assert!(!connections.is_empty(), "the client has not connected: {}", client.stderr());
        Self { server, client, connections, cpus }
    }

    /// The client counts too, since the wakings happen in it. The kernel's figure for a thread is
    /// up to a tick old while that runs, so each is read from its own CPU.
    fn so_far(&self) -> [Work; 2] {
        let requests = || self.connections.iter().filter_map(segments_sent).map(f64::from).sum();
        let [first, second] = self.cpus;
        [
            meter::on_cpu(first, || Work { time: self.server.cpu_time(), units: requests() }),
            meter::on_cpu(second, || Work { time: cpu_time(&self.client), units: requests() }),
        ]
    }
}

/// Each request is one segment. `None` for what is no TCP socket.
fn segments_sent(socket: &OwnedFd) -> Option<u32> {
    const TCPI_DATA_SEGS_OUT: usize = 39;
    let mut words = [0u32; TCPI_DATA_SEGS_OUT + 1];
    let (to, mut size) = (words.as_mut_ptr().cast(), size_of_val(&words) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes, and that many are there.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, to, &mut size)
    };
    (status == 0).then_some(words[TCPI_DATA_SEGS_OUT])
}

/// In percent of the time of the server and its client.
#[derive(Clone, Default)]
struct Cost {
    user: Series,
    /// As the kernel counts it.
    bpf: Series,
    /// What the server and its client take more while the gate is open.
    kernel: Series,
}

fn rows(settings: &Settings, name: &str, server: (&Process, &Cgroup), client: &Command) {
    let (load, pid) = (Load::start(server, client), server.0.pid().to_string());
    let mut profilers = settings.profilers();
    profilers.retain(|it| !matches!(it, Profiler::Offcputime | Profiler::Perf));
    let (mut costs, mut bare) = (vec![Cost::default(); profilers.len()], Series::default());
    for index in settings.turns(profilers.len()) {
        let targets = [&["-p", &pid], &settings.flags()[..]].concat();
        let (mut gate, cost) = (Gate::before(profilers[index], &targets), &mut costs[index]);
        let mut user = 0.0;
        if profilers[index] != Profiler::None {
            sleep(settings.settle);
            let _counting = meter::count_run_time();
            let times = || {
                let work = load.so_far().iter().map(|party| party.time).sum();
                [work, gate.attached.cpu_time(), gate.attached.run_time()]
            };
            let before = times();
            sleep(settings.turn);
            let after = times();
            let percent =
                |of: usize| 100.0 * (after[of] - before[of]).div_duration_f64(after[0] - before[0]);
            user = percent(1);
            cost.bpf.push(percent(2));
        } else {
            cost.bpf.push(0.0);
        }
        cost.user.push(user);
        let [shut, added] = gate.swing(SWINGS_IN_A_TURN, || load.so_far());
        bare.push(shut);
        cost.kernel.push(added);
    }
    println!("  {name}: {bare:.1} µs a request, and % more");
    meter::row(&["", "in all", "in the kernel", "in user space", "BPF run time"].map(String::from));
    for (profiler, Cost { user, bpf, kernel }) in profilers.iter().zip(&costs) {
        let figures = [&kernel.plus(user), kernel, user, bpf].map(Series::to_string);
        meter::row(&[&[profiler.to_string()], &figures[..]].concat());
    }
}
