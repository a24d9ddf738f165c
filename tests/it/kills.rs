//! `kill -9` at 200 seeded random moments: whatever is on disk afterwards opens.

use crate::record::ready;
use crate::support::daemon::Home;
use crate::support::folded::Folded;
use crate::support::offcpud::offcpud;
use crate::support::peers::Perf;
use crate::support::process::{Process, stdout_of};
use crate::support::workload::workload;
use crate::support::{assert_within, scratch};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// Shares the moments out among a few threads, since they mostly sleep.
fn at_random_moments(count: usize, within_ms: u64, lanes: usize, lane: impl Fn(&[u64]) + Sync) {
    let moments = prop::collection::vec(0..within_ms * 1000, count);
    let moments = moments.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    std::thread::scope(|scope| {
        for part in moments.chunks(count / lanes) {
            scope.spawn(|| lane(part));
        }
    });
}

fn kill_after(command: &mut Command, line: &str, microseconds: u64) {
    let process = Process::spawn(command);
    process.await_stderr(line);
    std::thread::sleep(Duration::from_micros(microseconds));
    assert!(!process.has_exited(), "it ended by itself");
    drop(process);
}

fn total(report: &mut Command) -> Duration {
    Folded::parse(&stdout_of(report.args(["--format", "folded"]))).total()
}

fn total_in_offcpud_and_perf(file: &Path) -> Duration {
    let own = total(offcpud(&["report"]).arg(file));
    for perf in Perf::BOTH {
        assert_within(0.1, perf.total(file), own, &format!("the total in {perf:?} perf"));
    }
    own
}

fn busy_target() -> Process {
    Process::spawn(workload("sleeper").args(["1000000", "5"]))
}

#[test]
fn every_file_of_150_killed_recorders_opens_in_offcpud_and_perf() {
    at_random_moments(150, 400, 2, |moments| {
        let (busy, crowd, directory) = (busy_target(), ready("record/crowd", &["20"]), scratch());
        let (file, mut all) = (directory.path().join("offcpu.data"), Duration::ZERO);
        for &moment in moments {
            let mut record = offcpud(&["record", "--drain-interval=10ms", "--dwarf-memory=0"]);
            record.arg(format!("--pid={},{}", busy.pid(), crowd.pid())).arg("-o").arg(&file);
            kill_after(&mut record, "Recording", moment);
            all += total_in_offcpud_and_perf(&file);
        }
        assert!(!all.is_zero(), "no kill came after a drain");
    });
}

#[test]
fn history_only_grows_over_50_killed_daemons_and_opens_in_offcpud_and_perf() {
    at_random_moments(50, 3000, 5, |moments| {
        let home = Home::new("capture.interval = \"1s\"\nhistory.segment_length = \"1s\"");
        let (busy, export) = (busy_target(), home.path("window.data"));
        let window = || {
            let mut report = offcpud(&["report", "--since=1h", "--state-dir"]);
            report.arg(home.path("state"));
            report
        };
        home.watch(&busy).stop();
        let first = total(&mut window());
        let mut kept = first;
        for &moment in moments {
            kill_after(&mut home.command(&["-p", &busy.pid().to_string()]), "Serving", moment);
            stdout_of(window().arg("-o").arg(&export));
            let now = total_in_offcpud_and_perf(&export);
            assert!(now >= kept.mul_f64(0.999), "history shrank from {kept:?} to {now:?}");
            kept = now;
        }
        assert!(kept > first, "no kill came after a drain");
    });
}
