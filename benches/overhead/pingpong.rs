//! The cost of a context switch, between two threads that do nothing else.

use crate::profiler::Profiler;
use crate::series::Series;
use crate::support::cgroup::Cgroup;
use crate::support::process::Process;
use crate::support::workload::{Workload, workload};
use crate::{Settings, numbers};
use std::path::PathBuf;
use std::process::Command;

/// Microseconds of CPU time a switch, in each round.
#[derive(Clone, Default)]
struct Cost {
    /// The threads' own, which includes the BPF programs.
    threads: Series,
    profiler: Series,
    both: Series,
}

pub fn in_c(compiler_flags: &[&str]) -> [PathBuf; 1] {
    [Workload::new("pingpong.c").flags(compiler_flags).build()]
}

fn players(settings: &Settings, program: &[PathBuf]) -> Process {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let arguments = [settings.turn_argument(), cpu.to_string()];
    let players = Process::spawn(Command::new(&program[0]).args(&program[1..]).args(arguments));
    players.await_stdout("ready");
    players
}

impl Cost {
    /// Plays one turn, with the profiler on `target`.
    fn add_turn(&mut self, mut players: Process, profiler: Profiler, target: u32, flags: &[&str]) {
        let attached = profiler.attach(target, flags);
        players.go();
        let [nanoseconds, switches] = numbers(&players.await_stdout("cost"));
        let outcome = attached.stop();
        if target == players.pid() && profiler != Profiler::None {
            let proof = if profiler == Profiler::Perf { "offcpu-time" } else { "pipe_read" };
            assert!(outcome.output.contains(proof), "it saw no wait:\n{}", outcome.output);
        }
        let own = outcome.cpu.as_nanos() as f64;
        self.threads.push(nanoseconds / switches / 1e3);
        self.profiler.push(own / switches / 1e3);
        self.both.push((nanoseconds + own) / switches / 1e3);
    }
}

fn row(cells: [&dyn std::fmt::Display; 6]) {
    let [name, cells @ .., last] = cells.map(ToString::to_string);
    println!("  {name:<16} {}{last}", cells.map(|cell| format!("{cell:<25}")).concat());
}

/// Sets the profilers side by side, on the players or else on another process.
pub fn compare(settings: &Settings, program: &[PathBuf], other_target: Option<&Process>) {
    let profilers = settings.profilers();
    let mut costs = vec![Cost::default(); profilers.len()];
    for index in settings.turns(profilers.len()) {
        let players = players(settings, program);
        let target = other_target.unwrap_or(&players).pid();
        costs[index].add_turn(players, profilers[index], target, &settings.flags());
    }

    let added: Vec<_> = costs.iter().map(|cost| cost.both.minus(&costs[0].both)).collect();
    let peer = profilers.iter().position(|&profiler| profiler == Profiler::Offcputime);
    // Out of scope, that would be noise over noise.
    let peer = peer.filter(|_| other_target.is_none());
    row([&"", &"µs a switch", &"added", &"of it in user space", &"÷ offcputime's", &"throughput"]);
    row([&profilers[0], &costs[0].both, &"", &"", &"", &""]);
    for (index, cost) in costs.iter().enumerate().skip(1) {
        let ratio = peer.map(|peer| format!("{:.3}", added[index].over(&added[peer])));
        let throughput = format!("{:.3}", costs[0].threads.over(&cost.threads));
        let ratio = ratio.unwrap_or_default();
        row([&profilers[index], &cost.both, &added[index], &cost.profiler, &ratio, &throughput]);
    }
}

/// Records the players together with crowds of mostly idle threads.
pub fn scale(settings: &Settings) {
    const CROWDS: [(u32, u32); 3] = [(1, 10), (1, 10_000), (1000, 10_000)];
    let mut costs = CROWDS.map(|_| [Cost::default(), Cost::default()]);
    for index in settings.turns(CROWDS.len()) {
        let (top, (cgroups, threads)) = (Cgroup::v2(), CROWDS[index]);
        let mut crowd = workload("machine");
        crowd.arg(top.argument()).args([cgroups, threads / cgroups, 0].map(|n| n.to_string()));
        let crowd = Process::spawn(&mut top.enclose(&crowd));
        crowd.await_stdout("ready");
        let flags = [&settings.flags()[..], &["-G", top.argument()]].concat();
        for (cost, profiler) in costs[index].iter_mut().zip([Profiler::None, Profiler::Offcpud]) {
            let players = players(settings, &in_c(&[]));
            let target = players.pid();
            cost.add_turn(players, profiler, target, &flags);
        }
    }
    let smallest = &costs[0][1].threads;
    row([
        &"cgroups, threads",
        &"µs a switch",
        &"of it added",
        &"÷ the first's",
        &"user space",
        &"",
    ]);
    for ((cgroups, threads), [bare, cost]) in CROWDS.iter().zip(&costs) {
        let (name, added) = (format!("{cgroups}, {threads}"), cost.threads.minus(&bare.threads));
        row([&name, &cost.threads, &added, &cost.threads.over(smallest), &cost.profiler, &""]);
    }
}
