//! Whole user stacks from programs as they are shipped.

mod awkward;
mod fibers;
mod matrix;
mod replaced;
mod servers;

use crate::support::folded::{Folded, Line};
use crate::support::workload::Workload;

const TRUNCATED: &str = "[truncated]";

/// A C workload as distributions build one.
fn shipped(file: &str) -> Workload {
    Workload::new(file).flags(&["-fomit-frame-pointer"])
}

/// Asserts that a stack is whole, and that its user frames match `pattern`, outermost first.
///
/// `*` stands for up to a dozen frames of a runtime, whose names depend on its debug symbols.
#[track_caller]
fn assert_chain(line: &Line, pattern: &str) {
    fn matches(frames: &[&str], pattern: &[&str]) -> bool {
        match (frames, pattern) {
            (_, ["*", rest @ ..]) => {
                (1..=frames.len().min(12)).any(|count| matches(&frames[count..], rest))
            }
            ([frame, frames @ ..], [name, rest @ ..]) => frame == name && matches(frames, rest),
            _ => frames.is_empty() && pattern.is_empty(),
        }
    }
    let (frames, names) = (line.user(), Vec::from_iter(pattern.split(';')));
    assert!(line.is_whole() && matches(&frames, &names), "{} is not {pattern}", frames.join(";"));
}

/// The stacks of the workloads' own sleeps.
fn sleeps(folded: &Folded) -> Folded {
    folded.filter(|line| line.kernel().iter().any(|name| name.contains("nanosleep")))
}
