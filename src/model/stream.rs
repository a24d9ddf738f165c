//! A recording as a stream: what live capture yields, a file stores and a reader yields again.

use super::{BuildId, Census, Dormant, Name, Pid, Running, Survey, Tid, Timestamp, Wait};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// What is known of a recording when it begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub hostname: Name,
    pub kernel_release: Name,
    /// As `uname -m` prints it.
    pub arch: Name,
    pub boot_id: Name,
    /// How many CPUs are possible.
    pub cpus: u32,
    pub command_line: Vec<Name>,
    pub start: Timestamp,
    /// The wall clock at `start`.
    pub start_wall: SystemTime,
    /// Waits at least this long are direct.
    pub threshold: Duration,
    /// `None` where the kernel hides its addresses.
    pub kernel: Option<KernelImage>,
}

/// Where the kernel's code lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelImage {
    /// The address of `_text`.
    pub start: u64,
    /// The address of `_etext`.
    pub end: u64,
    pub build_id: Option<BuildId>,
}

/// One item of the stream.
///
/// Direct waits come as they end, in time order. All else comes in no order, just before the
/// [`Drain`] that closes its period. A wait can begin up to [`REACH`](super::period::REACH) before that
/// period, and end a few milliseconds after it.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    Wait(Wait),
    Running(Running),
    /// Only the daemon has these, and only history's open segment stores them.
    Dormant(Dormant),
    Life(Life),
    /// At most one in a period.
    Survey(Arc<Survey>),
    /// At most one for each run of a program in a period. Its time is no part of any thread's.
    Census(Arc<Census>),
    Drain(Drain),
}

impl Update {
    /// The wait, if this is one.
    pub fn wait(&self) -> Option<&Wait> {
        match self {
            Self::Wait(wait) => Some(wait),
            _ => None,
        }
    }
}

/// The birth or exit of a thread in scope.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Life {
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub event: LifeEvent,
}

/// What happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LifeEvent {
    Born { parent_pid: Pid, parent_tid: Tid },
    Exited,
}

/// The end of a period: its waits have all been yielded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The wall clock at `end`, which can step between drains.
    pub end_wall: SystemTime,
    /// The recording stopped here. A file without such a drain was cut short.
    pub last: bool,
    pub health: Health,
    /// The lengths of all waits that ended in the period, sampled or not.
    pub lengths: Histogram,
    /// Their run-queue times.
    pub runqueue: Histogram,
}

/// How capture fared in one period. Lost time itself is in waits whose stack is `[lost]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// Waits whose stacks were walked.
    pub captured: u64,
    /// Wakings whose stacks were walked.
    pub captured_wakers: u64,
    /// Waits that the budget passed over.
    pub skipped: u64,
    /// Waits that left through the perf buffer because the totals map was full.
    pub spilled: u64,
    /// Stacks copied out for want of an unwind recipe.
    pub stack_copies: u64,
    /// Records that found the perf buffer full.
    pub lost_records: u64,
    /// Context switches that the ledger did not see, and made up for from CPU time.
    pub missed_switches: u64,
    /// Times that cannot be true: an interval that ends before it begins, or a thread that has
    /// waited for longer than it has lived.
    pub anomalies: u64,
    /// Forks and execs, in scope or not, for which the kernel ran no hook. Threads that outlive
    /// the next half second are enrolled late.
    pub skipped_hooks: u64,
    /// Threads in scope for which there was no room. Their time is missing.
    pub untracked_threads: u64,
    /// Time of exited threads that could not be charged to them, and is in no wait.
    pub unattributed: Duration,
    /// Entries in the totals map at the drain.
    pub map_entries: u64,
    /// How many it has room for.
    pub map_capacity: u64,
}

impl Health {
    /// Adds a period's losses, and keeps the fullest map.
    pub fn add(&mut self, period: &Self) {
        macro_rules! add {
            ($($field:ident)*) => { $(self.$field = self.$field.saturating_add(period.$field);)* };
        }
        add!(captured skipped spilled stack_copies lost_records missed_switches anomalies);
        add!(captured_wakers skipped_hooks untracked_threads unattributed);
        self.map_entries = self.map_entries.max(period.map_entries);
        self.map_capacity = self.map_capacity.max(period.map_capacity);
    }
}

/// Exact counts of durations in powers of two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// Entry `i` counts durations under `2^(10 + i)` ns that no earlier entry counts. The last
    /// entry takes all longer ones too.
    pub counts: Vec<u64>,
    pub sum: Duration,
}
