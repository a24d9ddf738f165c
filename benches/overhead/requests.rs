//! The CPU time that a request takes while its server is recorded.

use crate::Settings;
use crate::meter::{self, Meter};
use crate::series::Series;
use crate::support::cgroup::Cgroup;
use crate::support::process::{stdout_of, wrapped};
use crate::support::servers::{Postgres, Redis};
use std::process::Command;
use std::time::{Duration, Instant};

pub fn compare(settings: &Settings) {
    {
        let redis = Redis::start(&[]);
        rows(
            settings,
            "redis-benchmark -t get",
            (redis.process.pid(), &redis.cgroup),
            |requests| {
                let mut benchmark = redis.client("redis-benchmark");
                benchmark.args(["-q", "-t", "get", "-n", &requests.to_string()]);
                benchmark
            },
        );
    }
    let postgres = Postgres::start(&[]);
    stdout_of(postgres.client("pgbench").args(["-i", "-q"]));
    rows(settings, "pgbench -S -c 4", (postgres.process.pid(), &postgres.cgroup), |requests| {
        let mut benchmark = postgres.client("pgbench");
        benchmark.args(["-nS", "-c", "4", "-t", &(requests / 4).to_string()]);
        benchmark
    });
}

/// Counts the server's time, the profiler's and also the clients', in whom the wakings happen.
/// Servers run on one CPU and clients on another. Left to move, their rates vary threefold.
fn rows(
    settings: &Settings,
    name: &str,
    (pid, server): (u32, &Cgroup),
    client: impl Fn(u64) -> Command,
) {
    let (cpus, clients) = (&meter::cpus()[..2], Cgroup::v2());
    let [first, second] = [cpus[0], cpus[1]].map(|cpu| cpu.to_string());
    stdout_of(Command::new("taskset").args(["-acp", &first, &pid.to_string()]));
    let send = |requests| {
        let before = server.cpu_time() + clients.cpu_time();
        stdout_of(&mut clients.enclose(&wrapped(&["taskset", "-c", &second], &client(requests))));
        (server.cpu_time() + clients.cpu_time() - before, requests as f64)
    };
    let start = Instant::now();
    let rate = send(40_000).1 / start.elapsed().as_secs_f64();
    let send_for = |time: Duration| send((rate * time.as_secs_f64()) as u64 / 4 * 4);

    let (profilers, mut meter) = (settings.profilers(), Meter::on(cpus));
    let mut costs = vec![[(); 3].map(|()| Series::default()); profilers.len()];
    for index in settings.turns(profilers.len()) {
        let attached = profilers[index].attach(&[pid], &settings.flags());
        send_for(settings.settle);
        let reading = meter.read(&attached, || send_for(settings.turn));
        attached.stop();
        costs[index][0].push(reading.workload + reading.profiler);
        costs[index][1].push(100.0 * (reading.bpf + reading.profiler) / reading.workload);
        costs[index][2].push(100.0 * reading.profiler / reading.workload);
    }
    println!("  {name}: {rate:.0} requests a second, of {} µs each", costs[0][0]);
    for (profiler, [time, both, user]) in profilers.iter().zip(&costs).skip(1) {
        print!(
            "    {profiler:<22} {:.3} times that; {user}% is its user space",
            time.over(&costs[0][0])
        );
        match settings.run_time {
            true => println!(", {both}% with its BPF"),
            false => println!(),
        }
    }
}
