//! Real programs under load, sampled by offcpud and by perf at once.

use crate::support::offcpud::Recorder;
use crate::support::peers::{Perf, fetched};
use crate::support::process::{Process, stdout_of};
use crate::support::servers::Redis;
use crate::support::{repository, scratch};
use crate::views::written;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

const HERTZ: f64 = 499.0;
const PERFS_HERTZ: f64 = 547.0;

/// The share of each innermost function, as perf names it, and the samples' total period.
fn shares(file: &Path) -> (BTreeMap<String, f64>, f64) {
    let mut periods = BTreeMap::<_, f64>::new();
    for sample in Perf::Old.read("script", file, &["-G", "-F", "period,ip,sym"]).lines() {
        let words: Vec<_> = sample.split_whitespace().collect();
        *periods.entry(words[2].to_owned()).or_default() += words[0].parse::<f64>().unwrap();
    }
    let total: f64 = periods.values().sum();
    periods.values_mut().for_each(|period| *period /= total);
    (periods, total / 1e9)
}

fn assert_like_perf(target: &Process) {
    let directory = scratch();
    let (file, pid) = (directory.path().join("perf.data"), target.pid().to_string());
    let recorder = Recorder::attach(target, &["--cpu-hz", &HERTZ.to_string()]);
    let mut perf = Command::new(fetched(&["perf", "bookworm"]));
    perf.args([
        "record",
        "-N",
        "-e",
        "cpu-clock",
        "-F",
        &PERFS_HERTZ.to_string(),
        "-p",
        &pid,
        "-o",
    ])
    .arg(&file);
    stdout_of(perf.args(["sleep", "5"]));
    let recording = recorder.stop();
    let running = super::folded(&recording, "--on-cpu");

    let whole = running.whole_share();
    println!("{:.2}% of {:?} has whole stacks", 100.0 * whole, running.total());
    assert!(whole >= 0.98, "{}", running.filter(|line| !line.is_whole()));

    let (ours, our_time) = shares(&written(&recording, "ours.data", &["--on-cpu"]));
    let (theirs, their_time) = shares(&file);
    let (our_samples, their_samples) = (our_time * HERTZ, their_time * PERFS_HERTZ);
    assert!(their_samples > 300.0, "it was not under load");
    let mut top: Vec<_> = theirs.into_iter().filter(|(name, _)| name != "[unknown]").collect();
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut apart = Vec::new();
    for (name, perfs) in &top[..10] {
        let own = ours.get(name).copied().unwrap_or_default();
        let both = (own + perfs) / 2.0;
        let error = (both * (1.0 - both) * (1.0 / our_samples + 1.0 / their_samples)).sqrt();
        println!("{name}: {own:.3}, and in perf {perfs:.3} ± {error:.3}");
        apart.extend(((own - perfs).abs() > 4.0 * error).then_some(name));
    }
    assert!(apart.is_empty(), "{apart:?}");
}

#[test]
fn redis_runs_where_perf_says() {
    let redis = Redis::start(&[]);
    let load =
        ["-q", "-l", "-t", "set,get,lpush,lrange_100", "-P", "16", "-r", "100000", "-n", "8000"];
    let _load = Process::spawn(redis.client("redis-benchmark").args(load));
    assert_like_perf(&redis.process);
}

/// Its threads live long: perf has a clock for each, so it never samples those that end soon.
#[test]
fn python_runs_where_perf_says() {
    let mut python = Command::new("/usr/bin/python3");
    let python = Process::spawn(python.arg(repository("tests/workloads/scenes.py")).arg("busy"));
    python.await_stdout("ready");
    assert_like_perf(&python);
}
