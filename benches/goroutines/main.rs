//! What sampling goroutines costs. `docs/go.md` has the figures.

#[path = "../../tests/it/support/mod.rs"]
pub mod support;

use clap::Parser;
use std::time::{Duration, Instant};
use support::daemon::Home;
use support::go::{go_workload, start};
use support::process::Process;

/// Runs the daemon on a busy Go program, by turns with and without sampling its goroutines.
#[derive(Parser)]
struct Settings {
    #[arg(default_values_t = [100, 10_000, 100_000])]
    goroutines: Vec<u32>,
    /// As capture.goroutine_budget
    #[arg(long, default_value_t = 1)]
    budget: u32,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The length of each run, after as long a time to settle
    #[arg(long, default_value = "15s", value_parser = humantime::parse_duration)]
    length: Duration,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Run {
    /// Of the daemon.
    percent: f64,
    mebibytes: f64,
    spacing: f64,
    /// Of the target: the time that a pass takes on the clock, and on a CPU.
    wall: f64,
    cpu: f64,
}

struct Target {
    process: Process,
    lines: u32,
}

impl Target {
    /// Its passes and its CPU time so far.
    fn progress(&mut self) -> [f64; 2] {
        self.lines += 1;
        self.process.go();
        let line = self.process.await_stdout(&format!("line {}:", self.lines));
        [2, 3].map(|at| line.split_whitespace().nth(at).unwrap().parse().unwrap())
    }
}

fn cpu_seconds(process: &Process) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
    let figures =
        threads.filter_map(|it| std::fs::read_to_string(it.path().join("schedstat")).ok());
    figures.map(|it| it.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

fn run(target: &mut Target, budget: u32, length: Duration) -> Run {
    let home = Home::new(&format!("[capture]\ngoroutine_budget = {budget}"));
    let daemon = home.watch(&target.process);
    std::thread::sleep(length);
    let (began, used, before) = (Instant::now(), cpu_seconds(&daemon.process), target.progress());
    std::thread::sleep(length);
    let (after, seconds) = (target.progress(), began.elapsed().as_secs_f64());
    let run = Run {
        percent: 100.0 * (cpu_seconds(&daemon.process) - used) / seconds,
        mebibytes: daemon.process.mebibytes("VmRSS"),
        spacing: daemon.http.metric("offcpud_goroutine_spacing_seconds", &[]),
        wall: seconds / (after[0] - before[0]),
        cpu: (after[1] - before[1]) / (after[0] - before[0]),
    };
    daemon.stop();
    run
}

fn main() {
    let Settings { goroutines, budget, rounds, length, .. } = Settings::parse();
    println!(
        "Medians of {rounds} rounds, with their ranges. All but the spacing compare with a budget of 0."
    );
    for count in goroutines {
        let (process, _) = start(go_workload("crowd").arg(count.to_string()));
        let mut target = Target { process, lines: 0 };
        let pairs: Vec<_> =
            (0..rounds).map(|_| [0, budget].map(|it| run(&mut target, it, length))).collect();
        let show = |what: &str, figure: fn(&Run, &Run) -> f64| {
            let mut all: Vec<_> =
                pairs.iter().map(|[without, with]| figure(without, with)).collect();
            all.sort_by(f64::total_cmp);
            println!(
                "  {what:34} {:6.2} ({:.2} to {:.2})",
                all[rounds / 2],
                all[0],
                all[rounds - 1]
            );
        };
        println!("\n{count} goroutines");
        show("our CPU, more % of a core", |without, with| with.percent - without.percent);
        show("our memory, more MiB", |without, with| with.mebibytes - without.mebibytes);
        show("each is read every so many seconds", |_, with| with.spacing);
        show("target's time for a pass, ratio", |without, with| with.wall / without.wall);
        show("target's CPU for a pass, ratio", |without, with| with.cpu / without.cpu);
    }
}
