//! Java frames, names, owners and pauses from unmodified JVMs. Tests named `conda_…` need micromamba.

mod findings;
mod stacks;
mod tomcat;

use crate::support::folded::Line;
use crate::support::java::Jdk;
use crate::support::offcpud::{Recorder, Recording};
use crate::support::process::Process;
use std::process::Command;

fn ready(command: &mut Command) -> Process {
    let java = Process::spawn(command);
    java.await_stdout("ready");
    java
}

fn watch(jdk: &Jdk, line: &str, flags: &[&str]) -> Recording {
    println!("Java {}: {line}", jdk.version);
    let mut java = ready(&mut jdk.command(line));
    let recorder = Recorder::attach(&java, flags);
    java.go();
    recorder.finish()
}

/// Asserts that the first finding says these things in this order, leaving aside the waits for a CPU
/// that other load causes.
#[track_caller]
fn assert_first_finding(recording: &Recording, words: &[&str]) {
    let report = recording.report(&["--reason", "lock,condvar,pipe,stopped"]);
    let first = report.split("\n\n").find(|block| block.starts_with("1. "));
    let rest = |text, word: &&str| Some(str::split_once(text, word)?.1);
    let is_told = first.and_then(|first| words.iter().try_fold(first, rest)).is_some();
    assert!(is_told, "{words:?}\n{report}");
}

fn is_java(frame: &str) -> bool {
    ["java.", "jdk.", "sun.", "Scenes", "Plugins"].iter().any(|start| frame.starts_with(start))
}

/// The Java frames of a stack, outermost first.
fn methods(line: &Line) -> Vec<&str> {
    line.user().into_iter().filter(|frame| is_java(frame)).collect()
}

fn is_whole_and_named(line: &Line) -> bool {
    line.is_whole() && !line.has("[anon]") && !line.has("[unknown]")
}
