//! Python frames from unmodified interpreters. Tests named `conda_…` need micromamba.

use crate::analysis::assert_first_finding;
use crate::support::offcpud::{Recorder, Recording, record};
use crate::support::peers::{Perf, fetched, hotspot_parser};
use crate::support::process::{Process, in_pid_namespace, stdout_of};
use crate::support::repository;
use crate::support::workload::Workload;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

const DEBIAN: &str = "/usr/bin/python3";
const VERSIONS: [&str; 5] = ["3.10", "3.11", "3.12", "3.13", "3.14"];

fn conda(version: &str) -> PathBuf {
    fetched(&["python", version])
}

fn scene(python: impl AsRef<Path>, name: &str) -> Command {
    let mut command = Command::new(python.as_ref());
    command.arg("-Xutf8").arg(repository("tests/workloads/scenes.py")).arg(name);
    command
}

fn watch(command: &mut Command, duration: &str) -> (Recording, String) {
    let python = Process::spawn(command);
    python.await_stdout("ready");
    (Recorder::attach(&python, &["-d", duration]).finish(), python.stderr())
}

/// The function without its class, the file and the line, if this is a Python frame.
fn python_frame(frame: &str) -> Option<String> {
    let (name, place) = frame.strip_suffix(')')?.rsplit_once(" (")?;
    place.contains(".py:").then(|| format!("{} {place}", name.rsplit('.').next().unwrap()))
}

/// The stacks of the threads that did not ask for the dump, outermost frame first.
fn dumped(dump: &str) -> BTreeSet<Vec<String>> {
    let frame = |line: &str| {
        let (path, rest) = line.strip_prefix("  File \"")?.split_once("\", line ")?;
        let (number, name) = rest.split_once(" in ")?;
        let name = name.replace("\\xf6", "ö").replace("\\xdf", "ß");
        Some(format!("{name} {}:{number}", path.rsplit('/').next()?))
    };
    let others = dump.split("\n\n").filter(|thread| thread.starts_with("Thread"));
    others.map(|thread| thread.lines().rev().filter_map(frame).collect()).collect()
}

fn assert_sleepers_are_as_faulthandler_dumps_them(command: &mut Command) -> Recording {
    let (recording, dump) = watch(command, "700ms");
    let folded = recording.folded();
    let stacks = folded.lines.iter().filter(|line| line.frames.iter().any(|f| f.contains("_boot")));
    let ours = stacks.map(|line| line.user().into_iter().filter_map(python_frame).collect());
    assert_eq!(dumped(&dump).len(), 4, "{dump}");
    assert_eq!(ours.collect::<BTreeSet<_>>(), dumped(&dump), "{command:?}");
    recording
}

#[test]
fn sleeping_threads_of_debians_python_are_as_faulthandler_dumps_them() {
    let recording = assert_sleepers_are_as_faulthandler_dumps_them(&mut scene(DEBIAN, "sleepers"));

    // Each run of Python frames lies just inside a call of the interpreter loop.
    let folded = recording.folded().filter(|line| line.frames.iter().any(|f| f.contains("größe")));
    let frames = folded.heaviest().user();
    let runs = frames
        .windows(2)
        .filter(|pair| python_frame(pair[0]).is_none() && python_frame(pair[1]).is_some());
    let runs: Vec<_> = runs.map(|pair| (pair[0], pair[1].split(' ').next().unwrap())).collect();
    let entered = ["Nested.__init__", "Nested.steps", "Nested.steps.<locals>.<lambda>"];
    assert!(runs.ends_with(&entered.map(|name| ("_PyEval_EvalFrameDefault", name))), "{frames:#?}");

    for perf in Perf::BOTH {
        let script = perf.read("script", &recording.path, &["-F", "comm,ip,sym"]);
        assert!(script.contains("_PyEval_EvalFrameDefault"), "{script}");
    }
    stdout_of(&mut hotspot_parser(&recording.path));
}

#[test]
fn conda_sleeping_threads_of_every_version_are_as_faulthandler_dumps_them() {
    for version in VERSIONS {
        assert_sleepers_are_as_faulthandler_dumps_them(&mut scene(conda(version), "sleepers"));
    }
}

#[test]
fn libpython_in_a_pid_namespace_of_its_own_is_followed_too() {
    let flags = stdout_of(Command::new("/usr/bin/python3-config").args(["--includes"]));
    let library = stdout_of(Command::new("/usr/bin/python3-config").args(["--embed", "--libs"]));
    let flags: Vec<_> = flags.split_whitespace().chain(library.split_whitespace()).collect();
    // The flags come ahead of the source.
    let flags = [&["-Wl,--no-as-needed"], &flags[..]].concat();
    let launcher = Workload::new("embedded_python.c").flags(&flags).build();
    let mut contained = in_pid_namespace(&scene(launcher, "sleepers"));
    assert_sleepers_are_as_faulthandler_dumps_them(contained.env("PYTHONHOME", "/usr"));
}

fn assert_short_waits_have_their_own_frames(python: impl AsRef<Path>) {
    let recording = record(&[], &scene(python, "alternate"));
    let (folded, measured) = (recording.folded(), recording.stdout.split_whitespace());
    assert_eq!(measured.clone().count(), 2);
    for (function, measured) in ["short (scenes.py", "long (scenes.py"].into_iter().zip(measured) {
        let found = folded.filter(|line| line.frames.iter().any(|f| f.starts_with(function)));
        let ratio = found.total().as_nanos() as f64 / measured.parse::<f64>().unwrap();
        assert!((ratio - 1.0).abs() < 0.05, "{function}: {ratio}\n{}", recording.stderr);
    }
}

#[test]
fn short_waits_have_their_own_frames_not_those_of_a_later_moment() {
    assert_short_waits_have_their_own_frames(DEBIAN);
}

#[test]
fn conda_short_waits_have_their_own_frames_in_every_version() {
    VERSIONS.map(conda).into_iter().for_each(assert_short_waits_have_their_own_frames);
}

fn assert_findings_name_the_planted_causes(python: impl AsRef<Path>) {
    let recorded = |name| watch(&mut scene(&python, name), "1s").0;
    let lock = ["[lock]", "handle_request (scenes.py", "because", "fetch_rates (scenes.py"];
    assert_first_finding(&recorded("lock"), &lock);
    assert_first_finding(&recorded("gil"), &["[gil]", "held by", "crunch_numbers"]);
    let blocking = ["asyncio", "fetch_rates (scenes.py", "handle_client (scenes.py"];
    assert_first_finding(&recorded("blocking"), &blocking);

    // All wait for work, but for the main thread, which only outlives them.
    let idle = recorded("idle");
    let (all, busy) = (idle.tally(&[]).0, idle.tally(&["--no-idle"]).0);
    assert_eq!((idle.threads().len(), all.as_secs(), busy.as_secs()), (24, 24, 0));
}

#[test]
fn findings_name_the_lock_the_gil_holder_and_the_blocking_call() {
    assert_findings_name_the_planted_causes(DEBIAN);
}

#[test]
fn conda_findings_hold_in_the_oldest_and_the_newest_version() {
    ["3.10", "3.14"].map(conda).into_iter().for_each(assert_findings_name_the_planted_causes);
}

#[test]
fn a_stack_of_too_many_python_frames_keeps_the_innermost_and_says_so() {
    let folded = record(&[], &scene(DEBIAN, "deep")).folded();
    let frames = &folded.heaviest().frames;
    assert_eq!(frames[0], "[truncated]");
    assert_eq!(frames.iter().filter(|frame| frame.starts_with("deep (")).count(), 127);
}

#[test]
fn conda_an_unknown_version_keeps_its_native_stack_with_one_note() {
    let twice = format!(
        "for i in 1 2; do {} -c 'import time; time.sleep(.2)'; done",
        conda("3.9").display()
    );
    let recording = record(&[], Command::new("sh").args(["-c", &twice]));
    assert_eq!(recording.stderr.matches("3.10 to 3.14").count(), 1, "{}", recording.stderr);
    let folded = recording.folded().thread("python3");
    assert!(folded.heaviest().has("_PyEval_EvalFrameDefault") && folded.heaviest().has("_start"));
    assert!(!folded.heaviest().frames.iter().any(|frame| frame.contains("<module>")));
}

/// The share of the recording's length that stands under a Python function.
fn share_under(recording: &Recording, function: &str) -> f64 {
    let has_it = |frame: &String| frame.starts_with(&format!("{function} ("));
    let folded = recording.folded().filter(|line| line.frames.iter().any(has_it));
    folded.total().div_duration_f64(crate::record::length(recording))
}

/// The kernel searches only the newest few threads.
#[test]
fn an_old_thread_behind_a_crowd_has_its_frames() {
    let recording = watch(&mut scene(DEBIAN, "crowd"), "2s").0;
    assert!(share_under(&recording, "tick") > 0.9, "{}", recording.folded());
}

fn assert_subinterpreters_have_frames(python: impl AsRef<Path>) {
    let recording = watch(&mut scene(python, "subinterpreters"), "2s").0;
    for function in ["guest_0", "guest_3600"] {
        assert!(share_under(&recording, function) > 0.9, "{function}\n{}", recording.folded());
    }
}

#[test]
fn code_in_a_subinterpreter_has_its_frames() {
    assert_subinterpreters_have_frames(DEBIAN);
}

#[test]
fn conda_code_in_a_subinterpreter_has_its_frames_in_every_version() {
    VERSIONS.map(conda).into_iter().for_each(assert_subinterpreters_have_frames);
}
