//! The distribution's servers under load: at least 99% of their waiting has a whole stack.

use crate::support::folded::{Folded, Line};
use crate::support::offcpud::{Recorder, record};
use crate::support::process::stdout_of;
use crate::support::repository;
use crate::support::servers::{Nginx, Postgres, Redis};
use std::process::Command;

#[track_caller]
fn assert_whole(folded: &Folded, must_have: &[&str]) {
    let share = folded.whole_share();
    eprintln!("{:.3}% of {:?} has whole stacks", 100.0 * share, folded.total());
    assert!(share >= 0.99, "{share}:\n{}", folded.filter(|line| !line.is_whole()));
    for frame in must_have {
        assert!(
            !folded.filter(Line::is_whole).under(frame).lines.is_empty(),
            "no {frame} in\n{folded}"
        );
    }
}

#[test]
fn postgres_has_whole_stacks() {
    let postgres = Postgres::start(&[]);
    stdout_of(postgres.client("pgbench").args(["-i", "-q"]));
    let recorder = Recorder::start(&["-G", postgres.cgroup.argument()]);
    stdout_of(postgres.client("pgbench").args(["-c", "4", "-t", "300"]));
    assert_whole(&recorder.stop().folded(), &["PostmasterMain", "PostgresMain"]);
}

#[test]
fn redis_has_whole_stacks() {
    let redis = Redis::start(&["--appendonly", "yes", "--appendfsync", "always"]);
    let recorder = Recorder::start(&["-G", redis.cgroup.argument()]);
    stdout_of(redis.client("redis-benchmark").args(["-q", "-t", "set,get", "-n", "5000"]));
    assert_whole(&recorder.stop().folded(), &["aeMain", "bioProcessBackgroundJobs"]);
}

#[test]
fn nginx_has_whole_stacks() {
    let nginx = Nginx::start();
    let recorder = Recorder::attach(&nginx.process, &[]);
    (0..2000).for_each(|_| nginx.get());
    let frames = ["ngx_master_process_cycle", "ngx_process_events_and_timers"];
    assert_whole(&recorder.stop().folded(), &frames);
}

#[test]
fn python_has_whole_stacks() {
    let mut python = Command::new("/usr/bin/python3");
    let recording = record(&[], python.arg(repository("tests/workloads/web.py")).arg("100"));
    assert_whole(&recording.folded(), &["Py_BytesMain", "PyEval_RestoreThread"]);
}
