//! How much of a server's waiting has a whole stack, with both profilers on one process at once.

use crate::Settings;
use crate::profiler::Profiler;
use crate::series::Series;
use crate::support::folded::Folded;
use crate::support::process::{Process, stdout_of};
use crate::support::servers::{Nginx, Postgres, Redis};
use crate::support::{repository, wait_until};
use std::process::Command;
use std::time::{Duration, Instant};

/// offcputime does not say whether a stack is whole, so these count as the entry point. It gives
/// `start_thread` the name of the exported function before it.
const NEAR_ENTRY: [&str; 6] =
    ["_start", "main", "clone", "clone3", "start_thread", "pthread_condattr_setpshared"];

pub fn compare(settings: &Settings) {
    println!("  {:<14} {:<28} offcputime", "% of the time", "offcpud");
    let idle = || std::thread::sleep(Duration::from_millis(10));
    {
        let postgres = Postgres::start(&[]);
        stdout_of(postgres.client("pgbench").args(["-i", "-q"]));
        let _load = Process::spawn(postgres.client("pgbench").args(["-c", "4", "-T", "86400"]));
        let query = "select max(pid) from pg_stat_activity where application_name = 'pgbench' \
                     having count(*) = 4";
        let backend = || stdout_of(postgres.client("psql").args(["-Atc", query])).trim().parse();
        wait_until("pgbench connects", || backend().is_ok());
        row(settings, "postgres", backend().unwrap(), idle);
    }
    {
        let redis = Redis::start(&["--appendonly", "yes", "--appendfsync", "always"]);
        let _load = Process::spawn(redis.client("redis-benchmark").args(["-lq", "-t", "set,get"]));
        row(settings, "redis-server", redis.process.pid(), idle);
    }
    {
        let nginx = Nginx::start();
        let children = format!("/proc/{0}/task/{0}/children", nginx.process.pid());
        let worker = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
        row(settings, "nginx", worker, || nginx.get());
    }
    let mut python = Command::new("/usr/bin/python3");
    let python = Process::spawn(python.arg(repository("tests/workloads/web.py")).arg("0"));
    row(settings, "python3", python.pid(), idle);
}

/// Calls `meanwhile` over and over during each turn.
fn row(settings: &Settings, name: &str, pid: u32, meanwhile: impl Fn()) {
    let [mut ours, mut theirs] = std::array::from_fn(|_| Series::default());
    for _ in 0..settings.rounds {
        let attached = [Profiler::Offcputime, Profiler::Offcpud]
            .map(|profiler| profiler.attach(&[pid], &settings.flags()));
        let start = Instant::now();
        while start.elapsed() < settings.turn {
            meanwhile();
        }
        let [peer, own] = attached.map(|attached| attached.stop().output);
        ours.push(100.0 * Folded::parse(&own).whole_share());
        theirs.push(100.0 * share_near_entry(&peer));
    }
    println!("  {name:<14} {:<28} {theirs:.2}", format!("{ours:.2}"));
}

/// offcputime prints each stack as its frames, a line for the thread, the time and a blank line.
fn share_near_entry(output: &str) -> f64 {
    let (mut near, mut total) = (0.0, 0.0);
    for stack in output.split("\n\n") {
        let mut lines = stack.lines().map(str::trim);
        let Some(Ok(time)) = lines.next_back().map(str::parse::<f64>) else { continue };
        total += time;
        if lines.any(|frame| NEAR_ENTRY.contains(&frame)) {
            near += time;
        }
    }
    assert!(total > 0.0, "offcputime saw no wait:\n{output}");
    near / total
}
