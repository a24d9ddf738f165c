//! Reasons, findings, reports and traces, on workloads and on real services.

mod bottlenecks;
mod reasons;
mod report;
mod services;
mod trace;

use crate::support::cgroup::Cgroup;
use crate::support::offcpud::Recording;
use crate::support::process::wrapped;
use serde_json::Value;
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

/// A scratch directory on a disk. /tmp may be in memory, where nothing waits.
fn on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// `command` in the real-time class, so that other load adds no run-queue time to its waits.
fn real_time(command: &Command) -> Command {
    wrapped(&["chrt", "--fifo", "1"], command)
}

/// A cgroup that gets a twentieth of a CPU, and gets that at once whatever else runs.
fn throttled_cgroup() -> Cgroup {
    let cgroup = Cgroup::with_cpu_quota(Duration::from_millis(5), Duration::from_millis(100));
    match cgroup.directory.join("cpu.weight").exists() {
        true => cgroup.set("cpu.weight", "10000"),
        false => cgroup.set("cpu.shares", "262144"),
    }
    cgroup
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

fn seconds(value: &Value) -> f64 {
    value["seconds"].as_f64().unwrap()
}

/// Asserts that the default report fits one screen, and that its first finding says these
/// things in this order.
#[track_caller]
fn assert_first_finding(recording: &Recording, words: &[&str]) {
    let report = recording.report(&[]);
    println!("{report}");
    assert!(report.lines().count() <= 40, "it is longer than a screen");
    let first = report.split("\n\n").find(|block| block.starts_with("1. "));
    let mut rest = first.expect("there is no finding");
    for word in words {
        rest = rest.split_once(word).unwrap_or_else(|| panic!("{word:?} is missing")).1;
    }
}
