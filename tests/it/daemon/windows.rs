//! What a window of time shows where its edges cut through sums.

use super::{QUICK, pause};
use crate::support::daemon::{Home, files_ending};
use crate::support::folded::Folded;
use crate::support::offcpud::offcpud;
use crate::support::peers::pprof;
use crate::support::process::{Process, run, stdout_of, wrapped};
use crate::support::workload::{Measured, workload};
use crate::support::{assert_within, repository, scratch};
use jiff::Timestamp;
use serde_json::Value;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

fn report(history: &Path, window: &Range<Timestamp>, flags: &[&str]) -> Command {
    let mut report = offcpud(&["report", "--state-dir"]);
    report.arg(history).args(flags);
    report.args(["--since", &window.start.to_string(), "--until", &window.end.to_string()]);
    report
}

fn folded(home: &Home, window: &Range<Timestamp>) -> Folded {
    Folded::parse(&stdout_of(&mut report(&home.path("state"), window, &["--format", "folded"])))
}

/// The time that a pause takes.
fn during_pause(millis: u64) -> Range<Timestamp> {
    let start = Timestamp::now();
    pause(millis);
    start..Timestamp::now()
}

/// Starts a shell that runs `sleeper` at each "go".
fn start_parent_of_sleeper(naps: &str, millis: &str) -> Process {
    let shell = ["sh", "-c", r#"while read -r _; do "$@"; echo gone; done"#, "sh"];
    Process::spawn(&mut wrapped(&shell, workload("sleeper").args([naps, millis])))
}

#[test]
fn python_functions_of_equal_depth_stay_apart_in_a_closed_segment() {
    let script = repository("tests/workloads/phases.py");
    let mut target = Process::spawn(Command::new("/usr/bin/python3").arg(script));
    target.await_stdout("ready");
    let home = Home::new(QUICK);
    let daemon = home.watch(&target);
    let [first, second] = [(); 2].map(|()| {
        pause(1200);
        let window = during_pause(1000);
        pause(1200);
        target.go();
        window
    });
    // The daemon ends with its target.
    daemon.process.finish().succeeded();
    assert_eq!(files_ending(&home.path("state"), ".data").1, 0);

    for (window, present, absent) in [(first, "first ", "second "), (second, "second ", "first ")] {
        let folded = folded(&home, &window);
        let under = |name| folded.filter(|line| line.frames.iter().any(|it| it.starts_with(name)));
        assert!(under(absent).lines.is_empty(), "{folded}");
        let length = window.end.duration_since(window.start).unsigned_abs();
        assert_within(15.0, under(present).total(), 2 * length, "two threads");
    }
}

#[test]
fn a_share_of_a_sum_lies_in_its_threads_life() {
    let (home, mut parent) = (Home::new(""), start_parent_of_sleeper("30", "10"));
    let daemon = home.watch(&parent);
    let before = during_pause(300);
    pause(20);
    parent.go();
    parent.await_stdout("gone");
    pause(20);
    let after = during_pause(300);
    daemon.stop();

    let naps = |window: Range<Timestamp>| folded(&home, &window).under("inner").total();
    assert_eq!((naps(before.clone()), naps(after.clone())), (Duration::ZERO, Duration::ZERO));
    let measured = Measured::labelled(&parent.stdout(), "sleeper").waited;
    assert_within(2.0, naps(before.end..after.start), measured, "its whole life");
}

#[test]
fn a_share_of_a_sum_is_marked_in_every_format_and_has_no_exact_time() {
    // In this sample a thread sleeps in `before`, a second at a time, through the first 30 s.
    let (history, directory) = (repository("tests/data/history-1"), scratch());
    let at = |second: i64| Timestamp::from_second(1_700_000_000 + second).unwrap();
    let path = |name: &str| directory.path().join(name);
    let written = |window: Range<Timestamp>, name: &str, flags: &[&str]| {
        let mut report = report(&history, &window, &["--grep", "^before$"]);
        let stderr = run(report.args(flags).arg("-o").arg(path(name))).succeeded().stderr;
        stderr + &String::from_utf8_lossy(&std::fs::read(path(name)).unwrap())
    };
    let cut = |name: &str, flags: &[&str]| written(at(10)..at(20), name, flags);
    let row = |json: String| serde_json::from_str::<Value>(&json).unwrap()["rows"][0].take();

    let whole = row(written(at(0)..at(60), "a.json", &[]));
    assert!(whole["estimated_seconds"] == 0.0 && whole["longest_end"].is_string(), "{whole:#}");
    let share = row(cut("a.json", &[]));
    assert!(share["estimated_seconds"] == 10.0 && share["longest_end"].is_null(), "{share:#}");
    assert!(share["count"] == 10 && share["longest_seconds"] == 1.0, "{share:#}");

    let note = "10.0 s is estimated";
    for name in ["a.txt", "a.json", "a.folded", "a.html", "a.svg"] {
        assert!(cut(name, &[]).contains(note), "{name}");
    }
    let text = cut("a.txt", &["--by", "stack"]);
    assert!(text.contains("~10.0 s") && text.contains("longest ~1.00 s,"), "{text}");
    assert!(cut("a.html", &[]).contains(r#""waits":[]"#), "the timeline has a wait");
    let trace = cut("a.pftrace", &[]);
    assert!(trace.contains("estimated_ns") && !trace.contains("woken_by"));
    cut("a.pprof", &[]);
    assert!(pprof(&["-comments", path("a.pprof").to_str().unwrap()]).contains(note));
    cut("a.data", &[]);
    assert!(stdout_of(offcpud(&["report"]).arg(path("a.data"))).contains(note));
    assert!(run(offcpud(&["diff"]).args([path("a.data"), path("a.data")])).stderr.contains(note));
}

#[test]
fn a_live_profile_has_nothing_of_a_process_that_exited_before_it() {
    let (home, mut parent) = (Home::new(""), start_parent_of_sleeper("20", "10"));
    let daemon = home.watch(&parent);
    parent.go();
    parent.await_stdout("gone");
    pause(20);
    let file = home.path("live.pprof");
    std::fs::write(&file, daemon.http.get("/debug/pprof/offcpu?seconds=1").bytes()).unwrap();
    let tags = pprof(&["-tags", file.to_str().unwrap()]);
    assert!(tags.contains(": sh") && !tags.contains("sleeper"), "{tags}");
}
