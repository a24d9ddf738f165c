//! `offcpud trace`.

use super::take_turn;
use crate::support::offcpud::offcpud;
use crate::support::process::{Process, run, wrapped};
use crate::support::workload::{Measured, Workload, workload};
use crate::support::{assert_within, bpf, scratch};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

fn turns(rounds: &str, microseconds: &str) -> Process {
    let process = Process::spawn(workload("turns").args([rounds, microseconds]));
    process.await_stdout("ready");
    process
}

fn trace(target: &Process, flags: &[&str]) -> Command {
    offcpud(&[&["trace", "-p", &target.pid().to_string()], flags].concat())
}

fn json_lines(output: &str) -> Vec<Value> {
    let objects = output.lines().filter(|line| line.starts_with('{'));
    objects.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn sleeper() -> PathBuf {
    Workload::new("sleeper.c").build()
}

/// Traces a `sleeper` from its start, and returns what both printed.
fn trace_sleeper(program: &Path, flags: &[&str], count: &str, milliseconds: &str) -> String {
    let mut command = offcpud(&[&["trace"], flags, &["--"]].concat());
    command.arg(program).args([count, milliseconds]);
    run(&mut command).succeeded().stdout
}

#[test]
fn two_threads_that_take_turns_on_two_cpus_alternate() {
    let _turn = take_turn();
    let mut game = turns("50", "2000");
    let tracer = Process::spawn(&mut trace(&game, &["--json", "--min-block-time", "100us"]));
    tracer.await_stderr("Tracing");
    game.go();
    game.finish().succeeded();
    let mut lines = json_lines(&tracer.finish().succeeded().stdout);
    assert!(lines.is_sorted_by_key(|line| line["time_ns"].as_u64().unwrap()));
    lines.retain(|line| line["site"][0] == "await_turn" && line["reason"] != "preempted");
    // A thread finds its turn waiting if it was held up for a whole turn of the other.
    assert!(lines.len() > 80, "{} lines", lines.len());
    let pairs = lines.windows(2).filter(|pair| pair[0]["comm"] != pair[1]["comm"]);
    assert!(pairs.clone().count() >= lines.len() - 1 - (100 - lines.len()), "{lines:#?}");
    for pair in pairs {
        assert_ne!(pair[0]["cpu"], pair[1]["cpu"]);
        assert_eq!(pair[1]["waker"]["tid"], pair[0]["tid"], "{pair:#?}");
    }
}

#[test]
fn json_lines_hold_each_long_wait_once_with_its_length() {
    let stage = |program: &Path| {
        trace_sleeper(program, &["--json", "--stacks", "--min-block-time", "1us"], "10", "30")
    };
    let output = bpf::with_every_waking_told(&sleeper(), stage);
    let (measured, lines) = (Measured::labelled(&output, "sleeper"), json_lines(&output));
    let under =
        |name| move |line: &&Value| line["stack"].as_array().unwrap().contains(&Value::from(name));
    let sleeps: Vec<_> = lines.iter().filter(under("outer")).collect();
    let [traced, at_edges] = ["outer", "stopwatch_add"].map(|name| {
        let lines = lines.iter().filter(under(name));
        Duration::from_nanos(lines.map(|line| line["duration_ns"].as_u64().unwrap()).sum())
    });
    assert_within(
        5.0,
        traced + at_edges.min(measured.waited.saturating_sub(traced)),
        measured.waited,
        "the traced time",
    );
    assert!(sleeps.iter().all(|line| line["pid"] == measured.pid && line["tid"] == measured.tid));
    assert_eq!(sleeps.iter().filter(|line| line["waker"]["kind"] == "timer").count(), 10);
}

#[test]
fn runs_of_like_lines_fold_unless_told_not_to() {
    let counts = |flags: &[&str]| {
        let output = trace_sleeper(&sleeper(), flags, "40", "3");
        let sleeps = output.lines().filter(|line| line.contains("inner ← outer"));
        let count = |line: &str| line.strip_prefix('[')?.split_once("*]")?.0.parse().ok();
        let counts: Vec<u64> = sleeps.map(|line| count(line).unwrap_or(1)).collect();
        // A sleep can also be preempted.
        let switches = Measured::labelled(&output, "sleeper").switches;
        assert!((40..=switches).contains(&counts.iter().sum()), "{output}");
        counts
    };
    assert!(counts(&["--no-fold"]).iter().all(|&count| count == 1));
    let folded = counts(&[]);
    assert!(folded.iter().any(|&count| count > 1), "{folded:?}");
}

#[test]
fn a_wait_that_began_earlier_is_marked() {
    let mut target =
        Process::spawn(std::process::Command::new("sh").args(["-c", "read a; read b"]));
    let wchan = format!("/proc/{}/wchan", target.pid());
    crate::support::wait_until("it reads", || {
        std::fs::read_to_string(&wchan).unwrap().contains("pipe")
    });
    let trace = Process::spawn(&mut offcpud(&["trace", "-p", &target.pid().to_string()]));
    trace.await_stderr("Tracing");
    std::thread::sleep(std::time::Duration::from_millis(10));
    target.go();
    crate::support::wait_until("the wait is printed", || trace.stdout().contains('≥'));
}

#[test]
fn a_wait_is_printed_while_the_trace_goes_on() {
    let sleeper = Process::spawn(workload("sleeper").args(["100000", "20"]));
    let tracer = Process::spawn(&mut trace(&sleeper, &[]));
    let line = tracer.await_stdout(" sleep ");
    assert!(line.contains(&format!("sleeper/{}", sleeper.pid())), "{line}");
    tracer.signal(rustix::process::Signal::INT);
    tracer.finish().succeeded();
}

#[test]
fn a_reader_that_does_not_read_is_told_what_was_dropped_and_holds_nothing_up() {
    let _turn = take_turn();
    let (mut game, directory) = (turns("4000", "50"), scratch());
    let gate = directory.path().join("gate");
    let script = r#""$@" | { until [ -e "$0" ]; do sleep 0.05; done; cat; }"#;
    let gated = ["bash", "-o", "pipefail", "-c", script, gate.to_str().unwrap()];
    let flags = ["--json", "--min-block-time", "1us"];
    let tracer = Process::spawn(&mut wrapped(&gated, &trace(&game, &flags)));
    tracer.await_stderr("Tracing");
    game.go();
    game.finish().succeeded();
    tracer.await_stderr("dropped");
    std::fs::write(&gate, "").unwrap();
    let finished = tracer.finish().succeeded();
    let numbers = finished.stderr.lines().filter_map(|line| line.split_once("dropped "));
    let number =
        |(_, rest): (_, &str)| rest.split(' ').next()?.replace(',', "").parse::<usize>().ok();
    let dropped: usize = numbers.filter_map(number).sum();
    let printed = json_lines(&finished.stdout).len();
    assert!(printed < 6000 && printed + dropped > 7000, "{printed} + {dropped}");
}

#[test]
fn a_closed_pipe_ends_it_quietly_even_while_nothing_waits() {
    let game = turns("1", "1");
    let into_head = ["bash", "-o", "pipefail", "-c", r#""$@" | head -1"#, "bash"];
    let finished = run(&mut wrapped(&into_head, &trace(&game, &[]))).succeeded();
    assert!(finished.stderr.lines().all(|line| line.contains("Tracing")), "{}", finished.stderr);
}
