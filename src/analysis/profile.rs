//! A recording summed up: what every report is made from.

use super::{
    Class, Demand, Evidence, Filter, Goroutines, Moment, OfGoroutines, Reason, Share, Sieve, Site,
    Stats, Verdict, View,
};
use crate::model::{Cgroup, Ending, Header, Health, OTHERS, Object, Stack, State, Thread, Waker};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// The waits of one or more recordings. Equal stacks, threads, cgroups and objects share one
/// `Arc` here, so its address identifies them.
#[derive(Clone, Debug)]
pub struct Profile {
    pub recording: Recording,
    /// All time in view that passed the filters, each nanosecond once. The longest in total comes first.
    pub entries: Vec<Entry>,
    pub view: View,
    /// What passed them, but is not of the kind that the view shows.
    pub aside: Vec<Entry>,
    /// What the filters took out. The wait-for graph still leads through it.
    pub(super) hidden: Vec<Entry>,
    /// If the filters took out everything, a clause that names them.
    pub why_empty: Option<String>,
    pub evidence: Evidence,
    /// The services whose clients wait.
    pub demands: Vec<Demand>,
    pub goroutines: Goroutines,
    /// Another time, to tell what has changed against.
    pub baseline: Option<Box<Profile>>,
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
    /// It is a summary of a large window of history: totals hold, but threads are folded.
    pub summarized: bool,
    /// There was no time to read the window to its end.
    pub cut_off: bool,
    /// How much of the window that was asked for history lacks.
    pub unrecorded: Duration,
}

/// The blocked time, or the run-queue time, of the waits that agree in all of these fields. Or else
/// a thread's running time at one stack.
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
    /// Only with run-queue time: who had the CPU, as far as that is known.
    pub rivals: Vec<Share<Arc<Thread>>>,
    pub stats: Stats,
    /// The direct waits and the longest one, in time order, without estimates. Empty for the
    /// run-queue time after a block, which is part of the blocked entry's moments.
    pub timeline: Vec<Moment>,
    /// The thread's last wait is one of these, and had not ended.
    pub still_waiting: bool,
    /// Only if `thread` stands for goroutines.
    pub goroutines: Option<OfGoroutines>,
    /// Its thread was at home, and is only stalled in that others waited behind it.
    pub was_idle: bool,
}

impl Entry {
    /// One without time, of which nothing else is known.
    pub(super) fn new(
        thread: Arc<Thread>,
        cgroup: Arc<Cgroup>,
        stack: Arc<Stack>,
        state: State,
        class: Class,
    ) -> Self {
        let (object, waker, waker_site, rivals, stats, timeline, still_waiting, was_idle) =
            Default::default();
        Self {
            thread,
            cgroup,
            stack,
            state,
            class,
            object,
            waker,
            waker_site,
            rivals,
            stats,
            timeline,
            still_waiting,
            goroutines: None,
            was_idle,
        }
    }

    /// Whether its waits begin and count here, unlike the run-queue time after a block.
    pub fn is_first_part(&self) -> bool {
        self.state == State::Runnable || !self.class.reason.is_cpu()
    }

    /// Who had the CPU for longest.
    pub fn rival(&self) -> Option<&Thread> {
        self.rivals.iter().max_by_key(|rival| rival.time).map(|rival| &*rival.of)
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
    pub samples: u64,
    pub stall: Duration,
    pub unclear: Duration,
    pub idle: Duration,
    pub running: Duration,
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
            Verdict::Running => &mut self.running,
        };
        *share = share.saturating_add(entry.stats.time);
        self.time = self.time.saturating_add(entry.stats.time);
        self.estimated = self.estimated.saturating_add(entry.stats.estimated);
        self.samples = self.samples.saturating_add(entry.stats.samples);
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
    /// Leaves in `entries` what the filter keeps and shows.
    pub fn filter(&mut self, filter: &Filter) {
        self.view = filter.view();
        self.entries.append(&mut self.aside);
        self.entries.sort_by_key(|entry| Reverse(entry.stats.time));
        self.aside.extend(self.entries.extract_if(.., |entry| !self.view.shows(entry)));
        let [mut shown, mut unseen] = [(); 2].map(|()| Sieve::new(filter));
        for (entries, sieve) in [(&mut self.entries, &mut shown), (&mut self.aside, &mut unseen)] {
            let unwanted = |entry: &mut Entry| {
                !sieve.keeps(&entry.thread, &entry.cgroup, &entry.stack, &entry.class)
            };
            self.hidden.extend(entries.extract_if(.., unwanted));
        }
        self.why_empty = shown.why_empty();
        self.baseline.iter_mut().for_each(|baseline| baseline.filter(filter));
    }

    /// Whether it holds any running time, shown or not.
    pub fn has_running_time(&self) -> bool {
        self.unfiltered().any(|it| it.class.reason == Reason::Running && !it.is_goroutines())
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

    /// The time for a reason whose process is not known, or not well enough for the filters.
    pub fn folded_time(&self, reason: Reason) -> Duration {
        let nameless = self.entries.iter().filter(|it| &*it.thread.process == OTHERS);
        let maybe = self.hidden.iter().filter(|it| it.thread.pid.is_stand_in());
        let folded = nameless.chain(maybe).filter(|it| it.class.reason == reason);
        super::total(folded.map(|it| it.stats.time))
    }

    /// All that passed the filters.
    pub fn passing(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().chain(&self.aside)
    }

    /// That, then what the filters took out.
    pub(super) fn unfiltered(&self) -> impl Iterator<Item = &Entry> {
        self.passing().chain(&self.hidden)
    }
}
