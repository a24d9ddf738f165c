//! Whole user stacks from programs as they are shipped.

mod awkward;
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

/// Whether a stack reaches its thread's entry point.
fn is_whole(line: &Line) -> bool {
    !line.frames.is_empty() && ![TRUNCATED, "[lost]", "[unsampled]"].iter().any(|end| line.has(end))
}

/// The share of the time that has whole stacks.
fn whole_share(folded: &Folded) -> f64 {
    folded.filter(is_whole).total().div_duration_f64(folded.total())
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
    assert!(is_whole(line) && matches(&frames, &names), "{} is not {pattern}", frames.join(";"));
}

/// The stacks of the workloads' own sleeps.
fn sleeps(folded: &Folded) -> Folded {
    folded.filter(|line| line.kernel().iter().any(|name| name.contains("nanosleep")))
}
