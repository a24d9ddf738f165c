//! Goroutines, sampled from outside.

mod findings;
mod outputs;
mod sampling;
mod versions;

use crate::support::folded::Folded;
use crate::support::go::{go_workload, start};
use crate::support::offcpud::{Recorder, Recording};
use crate::support::process::Process;

/// Starts a scene of `shop`, and gives its address.
fn shop(arguments: &[&str]) -> (Process, String) {
    let (process, mut words) = start(go_workload("shop").args(arguments));
    (process, words.remove(0))
}

fn watch(target: &Process, length: &str) -> Recording {
    Recorder::attach(target, &["-d", length]).finish()
}

fn folded(recording: &Recording, flags: &[&str]) -> Folded {
    Folded::parse(&recording.report(&[&["--goroutines", "--format", "folded"], flags].concat()))
}
