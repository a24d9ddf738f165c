//! A node of the wait-for graph: threads that were doing the same thing.

use super::{Class, Edge, Entry, Site, Stats, deadlock, object_label};
use super::{Reason, Verdict};
use crate::model::{Interrupt, Name, Object, Peer, Stack, Thread, Tid, Waker};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::hash::Hash;
use std::time::Duration;

/// The waits of one program for one reason, at one call site or on one lock.
#[derive(Clone, Debug)]
pub struct Node<'a> {
    /// Never empty. The longest in total comes first, as in all lists here.
    pub entries: Vec<&'a Entry>,
    pub stats: Stats,
    /// The filters took these entries out. The node is there for chains to lead through.
    pub filtered_out: bool,
    /// The time for which a waker or a lock's owner is known.
    pub attributed: Duration,
    /// The largest first.
    pub edges: Vec<Edge<'a>>,
    /// The share that is for other threads, but that none of their time accounts for.
    pub unexplained: f64,
}

/// Something, with the time that falls to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Share<T> {
    pub of: T,
    pub time: Duration,
}

/// Wakers that are alike.
#[derive(Clone, Debug)]
pub enum WakerGroup<'a> {
    Interrupt(Interrupt),
    /// Threads of one program at one call site, with one of their stacks.
    Threads {
        threads: Vec<&'a Thread>,
        site: &'a Site,
        stack: &'a Stack,
    },
}

/// A wait for the GIL times out every 5 ms, asks the holder to let go, and is then woken by it.
/// The timer is no answer to who had the GIL.
fn waker_of(entry: &Entry) -> Option<&Waker> {
    let is_timeout = |waker| matches!(waker, &Waker::Interrupt(_));
    entry.waker.as_ref().filter(|&waker| entry.class.reason != Reason::Gil || !is_timeout(waker))
}

impl<'a> Node<'a> {
    /// A node without edges. There must be at least one entry.
    pub fn new(mut entries: Vec<&'a Entry>, filtered_out: bool) -> Self {
        entries.sort_by_key(|entry| Reverse(entry.stats.time));
        let (mut stats, mut attributed) = (Stats::default(), Duration::ZERO);
        for entry in &entries {
            stats.merge(&entry.stats);
            if waker_of(entry).is_some() || deadlock::owner(entry).is_some() {
                attributed = attributed.saturating_add(entry.stats.time);
            }
        }
        Self { entries, stats, filtered_out, attributed, edges: Vec::new(), unexplained: 0.0 }
    }

    /// The part of it that some threads have, without edges. All of it, if they have none.
    pub fn of_threads(&self, tids: &FxHashSet<Tid>) -> Self {
        let mut entries = self.entries.clone();
        entries.retain(|entry| tids.contains(&entry.thread.tid));
        Self::new(
            if entries.is_empty() { self.entries.clone() } else { entries },
            self.filtered_out,
        )
    }

    /// Whether only another thread can end its waits, if they do not time out.
    pub fn awaits_a_thread(&self) -> bool {
        let first = self.entries[0];
        match first.class.reason {
            _ if first.was_idle || first.class.verdict == Verdict::Idle => false,
            Reason::Lock | Reason::Gil | Reason::Condvar => true,
            Reason::Other => matches!(first.object.as_deref(), Some(Object::Futex { .. })),
            Reason::Poll => first.object.is_none() && !first.stack.kernel.is_empty(),
            _ => false,
        }
    }

    /// Whether timers ended most of its waits.
    pub fn is_timed(&self) -> bool {
        let is_timeout = |it: &Entry| it.waker == Some(Waker::Interrupt(Interrupt::Timer));
        self.time_where(is_timeout) > self.stats.time / 2
    }

    /// Whether nothing names the thread that its waits are for.
    pub(super) fn is_dead_end(&self, graph: &super::Graph) -> bool {
        let is_named = |it: &Entry| {
            it.waking_thread().is_some_and(|by| graph.budgets.of(by.tid).is_none())
                || !graph.file_lock_holders(it).is_empty()
        };
        let is_sleep = self.class().reason != Reason::Lock && self.is_timed();
        self.awaits_a_thread() && !is_sleep && self.time_where(is_named) <= self.stats.time / 2
    }

    /// The class of its largest entry. All have this verdict and, but for `preempted` and
    /// `runqueue`, which share a node, this reason.
    pub fn class(&self) -> &'a Class {
        &self.entries[0].class
    }

    /// Who waited.
    pub fn threads(&self) -> Vec<Share<&'a Thread>> {
        self.tally(|entry| Some((entry.thread.tid, &*entry.thread)))
    }

    /// The most time that one thread is known to have here. A stand-in's is that of many.
    pub fn most_of_one_thread(&self) -> Duration {
        self.threads().iter().find(|it| !it.of.is_stand_in()).map_or(Duration::ZERO, |it| it.time)
    }

    /// Those without the threads that only passed through, which would make a lone victim look
    /// like a crowd.
    pub fn regulars(&self) -> Vec<&'a Thread> {
        let threads = self.threads();
        let least = threads[0].time / 50;
        threads.iter().filter(|it| it.time >= least).map(|it| it.of).collect()
    }

    /// Where they waited, as the largest entry of each call site.
    pub fn sites(&self) -> Vec<Share<&'a Entry>> {
        self.tally(|entry| Some((&entry.class.site, entry)))
    }

    /// What they waited on. Several connections from one client are one object.
    pub fn objects(&self) -> Vec<Share<Object>> {
        let each =
            self.tally(|entry| entry.object.as_deref().map(|on| (object_label(on, true), on)));
        let merged = |on: &Object| match on.clone() {
            Object::Socket(Peer::Inet { local, remote: Some(mut remote) }, turn)
                if turn.is_accepted() && each[0].time < self.stats.time / 2 =>
            {
                remote.set_port(0);
                Object::Socket(Peer::Inet { local, remote: Some(remote) }, turn)
            }
            other => other,
        };
        let objects = each.iter().map(|it| (merged(it.of), it.time));
        tally(objects.map(|(on, time)| (object_label(&on, true), on, time)))
    }

    /// Who had the CPU that they wanted.
    pub fn rivals(&self) -> Vec<Share<&'a Thread>> {
        let rivals = self.entries.iter().flat_map(|entry| &entry.rivals);
        tally(rivals.map(|rival| (&*rival.of, &*rival.of, rival.time)))
    }

    /// Who held the mutexes for which they still waited at the end.
    pub fn owners(&self) -> Vec<Share<Tid>> {
        self.tally(|entry| deadlock::owner(entry).map(|owner| (owner, owner)))
    }

    /// Who ended the waits.
    pub fn wakers(&self) -> Vec<Share<WakerGroup<'a>>> {
        #[derive(PartialEq, Eq, Hash)]
        enum Key<'a> {
            Interrupt(Interrupt),
            Threads(&'a Name, &'a Site),
        }
        let mut index = FxHashMap::default();
        let mut members = FxHashSet::default();
        let mut groups: Vec<Share<WakerGroup>> = Vec::new();
        for entry in &self.entries {
            let (key, of) = match (waker_of(entry), entry.waker_site.as_deref()) {
                (Some(Waker::Interrupt(by)), _) => {
                    (Key::Interrupt(*by), WakerGroup::Interrupt(*by))
                }
                (Some(Waker::Thread(by)), Some(site)) => (
                    Key::Threads(&by.thread.process, site),
                    WakerGroup::Threads { threads: Vec::new(), site, stack: &by.stack },
                ),
                _ => continue,
            };
            let at = *index.entry(key).or_insert_with(|| {
                groups.push(Share { of, time: Duration::ZERO });
                groups.len() - 1
            });
            groups[at].time = groups[at].time.saturating_add(entry.stats.time);
            if let (WakerGroup::Threads { threads, .. }, Some(by)) =
                (&mut groups[at].of, entry.waking_thread())
                && members.insert((at, by))
            {
                threads.push(by);
            }
        }
        groups.sort_by_key(|group| Reverse(group.time));
        groups
    }

    /// Whether the threads of `other` ended most of these waits.
    pub(super) fn is_woken_by(&self, other: &Self) -> bool {
        let tids: FxHashSet<_> = other.entries.iter().map(|entry| entry.thread.tid).collect();
        let by_them =
            |entry: &Entry| entry.waking_thread().is_some_and(|by| tids.contains(&by.tid));
        self.time_where(by_them) > self.attributed / 2
    }

    /// The time of the entries that pass a test.
    pub fn time_where(&self, test: impl Fn(&Entry) -> bool) -> Duration {
        let passing = self.entries.iter().filter(|entry| test(entry));
        passing.fold(Duration::ZERO, |sum, entry| sum.saturating_add(entry.stats.time))
    }

    fn tally<K: Hash + Eq, T>(&self, of: impl Fn(&'a Entry) -> Option<(K, T)>) -> Vec<Share<T>> {
        tally(self.entries.iter().filter_map(|entry| {
            let (key, value) = of(entry)?;
            Some((key, value, entry.stats.time))
        }))
    }
}

/// Sums times by key, and keeps each key's first value. The longest in total comes first.
pub fn tally<K: Hash + Eq, T>(items: impl Iterator<Item = (K, T, Duration)>) -> Vec<Share<T>> {
    let mut index = FxHashMap::default();
    let mut shares: Vec<Share<T>> = Vec::new();
    for (key, of, time) in items {
        let at = *index.entry(key).or_insert_with(|| {
            shares.push(Share { of, time: Duration::ZERO });
            shares.len() - 1
        });
        shares[at].time = shares[at].time.saturating_add(time);
    }
    shares.sort_by_key(|share| Reverse(share.time));
    shares
}

/// A sum that cannot overflow.
pub fn total(times: impl Iterator<Item = Duration>) -> Duration {
    times.fold(Duration::ZERO, Duration::saturating_add)
}

pub fn ratio(part: Duration, whole: Duration) -> f64 {
    part.as_secs_f64() / whole.as_secs_f64().max(1e-9)
}
