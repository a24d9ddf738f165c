//! Java frames, names, owners and pauses from unmodified JVMs. Tests named `conda_…` need micromamba.

mod findings;
mod stacks;
mod tomcat;

use crate::support::folded::Line;
use crate::support::java::Jdk;
use crate::support::offcpud::{Recorder, Recording};
use crate::support::process::{Process, wrapped};
use std::process::Command;

fn ready(command: &Command) -> Process {
    // Other load must not be a scene's main problem.
    let java = Process::spawn(&mut wrapped(&["nice", "-n", "-15"], command));
    java.await_stdout("ready");
    java
}

fn watch(jdk: &Jdk, line: &str, flags: &[&str]) -> Recording {
    println!("Java {}: {line}", jdk.version);
    let mut java = ready(&jdk.command(line));
    let recorder = Recorder::attach(&java, flags);
    java.go();
    recorder.finish()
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
