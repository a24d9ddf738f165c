//! What servers lose in throughput while they are recorded.

use crate::Settings;
use crate::profiler::Profiler;
use crate::series::Series;
use crate::support::process::{stdout_of, wrapped};
use crate::support::servers::{Postgres, Redis};
use std::process::Command;

/// Servers run on CPU 0 and clients on CPU 1. Left to move, their rates vary threefold.
fn as_client(command: &Command) -> String {
    stdout_of(&mut wrapped(&["taskset", "-c", "1"], command))
}

pub fn compare(settings: &Settings) {
    println!("  {:<16} {:<28} recorded ÷ that", "", "requests a second, bare");
    {
        let redis = Redis::start(&[]);
        let rate = |requests: f64| {
            let mut benchmark = redis.client("redis-benchmark");
            benchmark.args(["--csv", "-t", "get", "-n", &format!("{requests:.0}")]);
            let table = as_client(&benchmark);
            table.lines().last().unwrap().split('"').nth(3).unwrap().parse().unwrap()
        };
        let requests = rate(50_000.0) * settings.turn.as_secs_f64();
        row(settings, "redis-benchmark", redis.process.pid(), || rate(requests));
    }
    let postgres = Postgres::start(&[]);
    stdout_of(postgres.client("pgbench").args(["-i", "-q"]));
    let seconds = settings.turn.as_secs().max(1).to_string();
    row(settings, "pgbench -S", postgres.process.pid(), || {
        let report = as_client(postgres.client("pgbench").args(["-S", "-c", "4", "-T", &seconds]));
        report.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    });
}

fn row(settings: &Settings, name: &str, pid: u32, rate: impl Fn() -> f64) {
    stdout_of(Command::new("taskset").args(["-acp", "0", &pid.to_string()]));
    let profilers = [Profiler::None, Profiler::Offcpud];
    let mut rates = profilers.map(|_| Series::default());
    for index in settings.turns(profilers.len()) {
        let attached = profilers[index].attach(pid, &settings.flags());
        rates[index].push(rate());
        attached.stop();
    }
    let ratio = rates[1].over(&rates[0]);
    let (mean, error) = ratio.mean_and_error();
    let bare = format!("{:.0}", rates[0]);
    println!(
        "  {name:<16} {bare:<28} {ratio:.3}, mean {mean:.3} with a standard error of {error:.3}"
    );
}
