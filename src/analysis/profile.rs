//! A recording summed up: what every report is made from.

use super::{Class, Filter, Moment, Sieve, Site, Stats, Verdict};
use crate::model::{Cgroup, Ending, Header, Health, Object, Stack, State, Thread, Waker};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// The waits of one or more recordings. Equal stacks, threads, cgroups and objects share one
/// `Arc` here, so its address identifies them.
#[derive(Clone, Debug)]
pub struct Profile {
    pub recording: Recording,
    /// All time that passed the filters, each nanosecond once. The longest in total comes first.
    pub entries: Vec<Entry>,
    /// What the filters took out. The wait-for graph still leads through it.
    pub(super) hidden: Vec<Entry>,
    /// If the filters took out everything, a clause that names them.
    pub why_empty: Option<String>,
}

/// When and where a profile was recorded, and how well.
#[derive(Clone, Debug)]
pub struct Recording {
    /// That of the first input. `None` if there was no input at all.
    pub header: Option<Header>,
    pub start: SystemTime,
    pub end: SystemTime,
    /// The time recorded: less than `end - start` if there are gaps between inputs.
    pub length: Duration,
    /// The counters of all drains; the map's fill is the highest.
    pub health: Health,
    /// Direct waits that were too many for the timelines. Their time is in the totals.
    pub left_off_timeline: u64,
    /// An input was truncated, or its recorder did not finish it.
    pub unfinished: bool,
}

/// The blocked time, or the run-queue time, of the waits that agree in all of these fields.
#[derive(Clone, Debug)]
pub struct Entry {
    pub thread: Arc<Thread>,
    pub cgroup: Arc<Cgroup>,
    pub stack: Arc<Stack>,
    pub state: State,
    pub class: Class,
    /// Only with blocked time.
    pub object: Option<Arc<Object>>,
    /// Only with blocked time. Its `meanwhile.overlap` is the sum over these waits.
    pub waker: Option<Waker>,
    /// Where a waking thread stood in its own code.
    pub waker_site: Option<Arc<Site>>,
    /// Only with run-queue time.
    pub rival: Option<Arc<Thread>>,
    pub stats: Stats,
    /// The direct waits and the longest one, in time order, without estimates. Empty for the
    /// run-queue time after a block, which is part of the blocked entry's moments.
    pub timeline: Vec<Moment>,
    /// The thread's last wait is one of these, and had not ended.
    pub still_waiting: bool,
}

impl Entry {
    /// Whether its waits begin and count here, unlike the run-queue time after a block.
    pub fn is_first_part(&self) -> bool {
        self.state == State::Runnable || !self.class.reason.is_cpu()
    }

    /// The waker, if that is a thread.
    pub fn waking_thread(&self) -> Option<&Thread> {
        match &self.waker {
            Some(Waker::Thread(waker)) => Some(&waker.thread),
            _ => None,
        }
    }
}

/// A profile's time by verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub time: Duration,
    pub count: u64,
    pub stall: Duration,
    pub unclear: Duration,
    pub idle: Duration,
    /// The part of `time` that is a window's share of sums.
    pub estimated: Duration,
}

impl Totals {
    /// Adds an entry's time and count.
    pub fn add(&mut self, entry: &Entry) {
        let share = match entry.class.verdict {
            Verdict::Stall => &mut self.stall,
            Verdict::Unclear => &mut self.unclear,
            Verdict::Idle => &mut self.idle,
        };
        *share = share.saturating_add(entry.stats.time);
        self.time = self.time.saturating_add(entry.stats.time);
        self.estimated = self.estimated.saturating_add(entry.stats.estimated);
        self.count = self.count.saturating_add(entry.stats.count);
    }
}

/// A profile's time under stacks that are not whole.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Endings {
    pub truncated: Duration,
    pub lost: Duration,
    pub unsampled: Duration,
}

impl Profile {
    /// Takes out of `entries` what the filter does not keep.
    pub fn filter(&mut self, filter: &Filter) {
        let mut sieve = Sieve::new(filter);
        let unwanted = |entry: &mut Entry| {
            !sieve.keeps(&entry.thread, &entry.cgroup, &entry.stack, &entry.class)
        };
        self.hidden.extend(self.entries.extract_if(.., unwanted));
        self.why_empty = sieve.why_empty();
    }

    /// The sums over `entries`.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.entries.iter().for_each(|entry| totals.add(entry));
        totals
    }

    /// The time in `entries` whose stacks are not whole.
    pub fn endings(&self) -> Endings {
        let mut endings = Endings::default();
        for entry in &self.entries {
            let sum = match entry.stack.ending {
                Ending::Complete => continue,
                Ending::Truncated => &mut endings.truncated,
                Ending::Lost => &mut endings.lost,
                Ending::Unsampled => &mut endings.unsampled,
            };
            *sum = sum.saturating_add(entry.stats.time);
        }
        endings
    }

    /// `entries`, then what the filters took out.
    pub(super) fn unfiltered(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().chain(&self.hidden)
    }
}
