//! Goroutines in a profile. All of one kind in a process are one [`Thread`](crate::model::Thread), whose
//! entries stand aside from the threads' own and are nodes of the same graph.
//!
//! Nothing records who wakes a goroutine, so their verdicts and edges have rules of their own.

mod alarms;
mod gather;
mod growth;
mod holders;
#[cfg(test)]
mod tests;
mod verdicts;

pub use gather::Gatherer;
pub use growth::Growth;
pub(super) use verdicts::{join, settle};

use super::{Entry, Node, Profile, Reason, Verdict, ratio, total};
use crate::model::{Frame, Name, Object, Pid, Primitive, Symbol, TaskState};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// How well the goroutines of a profile were seen.
#[derive(Clone, Debug, Default)]
pub struct Goroutines {
    /// By process: the time that they were seen for, and how often each was read in it.
    seen: BTreeMap<Pid, (Duration, f64)>,
    /// Those that have yet to join the profile.
    entries: Vec<Entry>,
}

/// What only an entry of goroutines has.
#[derive(Clone, Copy, Debug)]
pub struct OfGoroutines {
    pub state: TaskState,
    /// On the largest entry of a place at which they pile up.
    pub growth: Option<Growth>,
}

impl Goroutines {
    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// For how long those of a process were seen.
    pub fn seen_for(&self, pid: Pid) -> Duration {
        self.seen.get(&pid).map_or(Duration::ZERO, |seen| seen.0)
    }

    /// The mean time between two readings of a goroutine, in the process where that is longest.
    pub fn spacing(&self) -> Option<Duration> {
        let spacing = |&(span, sweeps): &(Duration, f64)| {
            Duration::try_from_secs_f64(span.as_secs_f64() / sweeps).ok()
        };
        self.seen.values().filter_map(spacing).max()
    }
}

impl Profile {
    /// The programs with goroutines that may be idle or stalled, and how many those are on average.
    pub fn unclear_goroutines(&self) -> Vec<(&Name, f64)> {
        let unclear =
            self.passing().filter(|it| it.is_goroutines() && it.class.verdict == Verdict::Unclear);
        let programs =
            super::tally(unclear.map(|it| (&it.thread.process, &it.thread.process, it.stats.time)));
        let means = programs.into_iter().map(|it| (it.of, ratio(it.time, self.recording.length)));
        means.filter(|&(_, mean)| mean >= 0.5).collect()
    }
}

impl Entry {
    pub fn is_goroutines(&self) -> bool {
        self.thread.is_tasks()
    }

    fn task_state(&self) -> Option<TaskState> {
        self.goroutines.map(|it| it.state)
    }

    /// The address of what it waits on, if it does so in this way.
    fn primitive(&self, wanted: Primitive) -> Option<u64> {
        match *self.object.as_deref()? {
            Object::Primitive { kind, address } if kind == wanted => Some(address),
            _ => None,
        }
    }

    /// Whether it is known to be work.
    fn is_at_work(&self) -> bool {
        matches!(self.class.verdict, Verdict::Stall | Verdict::Running)
    }

    /// Whether it waits for a reply on a socket that another goroutine reads.
    pub fn awaits_a_relayed_reply(&self) -> bool {
        self.is_goroutines()
            && (self.class.reason, self.class.verdict) == (Reason::Network, Verdict::Stall)
            && self.object.is_none()
            && self.functions().next().is_some_and(|it| &*it.name == "[select]")
    }

    /// The functions on its user stack, innermost first.
    fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.stack.user.iter().flat_map(|frame| frame.symbols.iter())
    }

    /// Whether this is a thread's time inside the call that a goroutine stands in.
    fn carries(&self, call: &Self) -> bool {
        // The innermost frame has moved on since the goroutine's state was saved.
        let callers = call.stack.user.get(1..).unwrap_or_default();
        let is_them =
            |own: &[Arc<Frame>]| own.iter().zip(callers).all(|(a, b)| a.address == b.address);
        !self.is_goroutines()
            && self.thread.pid == call.thread.pid
            && !callers.is_empty()
            && self.stack.user.windows(callers.len().min(12)).any(is_them)
    }
}

impl Node<'_> {
    pub fn is_goroutines(&self) -> bool {
        self.entries[0].is_goroutines()
    }

    /// The fastest growth among its places.
    pub fn growth(&self) -> Option<Growth> {
        let all = self.entries.iter().filter_map(|entry| entry.goroutines?.growth);
        all.max_by(|a, b| a.per_second().total_cmp(&b.per_second()))
    }
}

fn time_of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Duration {
    total(entries.into_iter().map(|entry| entry.stats.time))
}
