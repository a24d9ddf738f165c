//! Whose clients are kept waiting.

use super::workers::{Blame, Scene};
use super::{Entry, Evidence, bars, ratio};
use crate::model::{Endpoint, Pid, Sight, Sighting, Tid};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Connections that wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiting {
    /// Their mean number times the time in which they were looked for.
    pub time: Duration,
    pub oldest: Duration,
}

impl Waiting {
    pub fn of<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Self {
        let each = sightings.map(|it| Self { time: it.time, oldest: it.oldest });
        each.fold(Self::default(), Self::and)
    }

    fn and(self, other: Self) -> Self {
        Self { time: self.time.saturating_add(other.time), oldest: self.oldest.max(other.oldest) }
    }

    fn is_many(self, span: Duration) -> bool {
        bars::CLIENTS
            .iter()
            .any(|&(mean, age)| ratio(self.time, span) >= mean && self.oldest >= age)
    }

    /// `backlog` is the part of `span` in which any waited.
    pub(super) fn is_alarming(self, backlog: Duration, span: Duration) -> bool {
        let (share, age) = bars::PERSISTENCE;
        self.is_many(span) && (ratio(backlog, span) >= share || self.oldest >= age)
    }
}

/// The waiting clients of one port or Unix socket.
#[derive(Clone, Debug)]
pub struct Demand {
    pub service: Endpoint,
    /// The addresses by which they came.
    pub addresses: BTreeSet<Endpoint>,
    /// Those that have their connections.
    pub processes: FxHashSet<Pid>,
    /// The time in which they waited: all that was looked at, unless it was for a small part of that.
    pub span: Duration,
    /// Not accepted.
    pub queued: Waiting,
    /// Accepted, while no thread waits on them.
    pub unanswered: Waiting,
    /// Accepted, while their event loop sleeps. They may be long polls or streams.
    pub watched: Waiting,
    /// The threads that have them in hand. None, if their work cannot be seen.
    pub workers: FxHashSet<Tid>,
    pub(super) blame: Blame,
    /// The processes whose event loops wait for replies on their behalf.
    pub relays: FxHashSet<Pid>,
    /// Those replies are far fewer than the clients, as behind a pool of connections.
    pub(super) has_few_calls: bool,
}

impl Demand {
    pub fn all(&self) -> Waiting {
        self.queued.and(self.unanswered).and(self.watched)
    }

    /// How many of them there were at a time.
    pub fn mean(&self, waiting: Waiting) -> f64 {
        ratio(waiting.time, self.span)
    }

    /// Whether anything is seen that its clients wait for. If not, they may want no answer yet.
    pub fn is_explained(&self) -> bool {
        !self.workers.is_empty() || !self.relays.is_empty()
    }
}

/// The services whose clients may be kept waiting, by the evidence alone.
fn services(evidence: &Evidence) -> BTreeMap<Endpoint, Vec<&Sighting>> {
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for sight in [Sight::Queued, Sight::Unanswered, Sight::Watched] {
        evidence
            .sightings(sight)
            .for_each(|it| services.entry(it.at.service()).or_default().push(it));
    }
    services.retain(|service, seen| {
        Waiting::of(seen.iter().copied())
            .is_alarming(evidence.backlog(service), evidence.span_of(service))
    });
    services
}

/// The processes that have such a service's connections or its listener.
pub fn suspects(evidence: &Evidence) -> FxHashSet<Pid> {
    let services = services(evidence);
    let listeners = evidence.listeners.iter().filter(|it| services.contains_key(&it.at));
    listeners.map(|it| it.pid).chain(services.values().flatten().map(|it| it.pid)).collect()
}

/// The most waited for comes first.
pub(super) fn demands(entries: &[&Entry], evidence: &Evidence, length: Duration) -> Vec<Demand> {
    let mut suspects = suspects(evidence);
    let parents = entries.iter().filter(|entry| suspects.contains(&entry.thread.pid));
    suspects.extend(parents.flat_map(|it| evidence.children_of(it.thread.tid)).collect::<Vec<_>>());
    let mut by_process = FxHashMap::<Pid, Vec<&Entry>>::default();
    for entry in entries.iter().filter(|entry| suspects.contains(&entry.thread.pid)) {
        by_process.entry(entry.thread.pid).or_default().push(entry);
    }
    let scene = Scene { by_process, evidence, length };
    let demands = services(evidence).into_iter().filter_map(|(at, seen)| demand(&scene, at, &seen));
    let mut demands: Vec<_> = demands.collect();
    demands.sort_by_key(|demand| Reverse(demand.all().time));
    demands
}

fn demand(scene: &Scene, service: Endpoint, seen: &[&Sighting]) -> Option<Demand> {
    let (evidence, span) = (scene.evidence, scene.evidence.span_of(&service));
    let has_loop = |pid| scene.entries_of(pid).iter().any(|entry| entry.is_event_loop());
    // A thread that waits on one TCP connection alone waits for its client, not the reverse.
    let counts = |it: &&&Sighting| {
        it.sight != Sight::Watched || matches!(it.at, Endpoint::Unix(_)) || has_loop(it.pid)
    };
    let seen: Vec<_> = seen.iter().filter(counts).copied().collect();
    let with = |sight| seen.iter().copied().filter(move |it| it.sight == sight);
    let [queued, unanswered, watched] =
        [Sight::Queued, Sight::Unanswered, Sight::Watched].map(|sight| Waiting::of(with(sight)));
    let all = queued.and(unanswered).and(watched);
    if !all.is_many(span) {
        return None;
    }

    // One reply that is owed, beside many clients, is as likely a heartbeat's or a long poll's.
    let owed = |pids: &FxHashSet<Pid>| {
        Waiting::of(pids.iter().flat_map(|&it| evidence.of(Sight::Owed, it)))
    };
    let relays_among = |sights: &[Sight], clients: Waiting| {
        let mut pids: FxHashSet<_> =
            sights.iter().flat_map(|&it| with(it)).map(|it| it.pid).collect();
        pids.retain(|&pid| has_loop(pid) && evidence.of(Sight::Owed, pid).next().is_some());
        let calls = owed(&pids);
        let is_likely = calls.is_many(span)
            && (calls.time >= clients.time / 2 || ratio(calls.time, span) >= bars::CALLS);
        if is_likely { pids } else { FxHashSet::default() }
    };
    let mut relays = relays_among(&[Sight::Watched], watched);

    let mut wanted = FxHashMap::<Pid, Duration>::default();
    for it in with(Sight::Unanswered).chain(with(Sight::Watched).filter(|_| relays.is_empty())) {
        let sum = wanted.entry(it.pid).or_default();
        *sum = sum.saturating_add(it.time);
    }
    // No thread has the queue in hand, so it counts only for a process that has hardly any others.
    let listeners = evidence.listeners.iter().filter(|it| it.at == service);
    for it in listeners.filter(|_| !queued.time.is_zero()) {
        let sum = wanted.entry(it.pid).or_default();
        if *sum < span / 2 {
            *sum = sum.saturating_add(queued.time);
        }
    }
    let (is_neglected, is_backed_up) = (queued.and(unanswered).is_many(span), queued.is_many(span));
    let mut blame = if is_backed_up { Blame::Keepalives } else { Blame::None };
    let mut workers = scene.workers(&wanted, blame, is_neglected, &service);
    if workers.is_empty() && relays.is_empty() {
        // Some event loops stop watching a client while they wait on its behalf.
        relays = relays_among(&[Sight::Queued, Sight::Unanswered, Sight::Watched], all);
    }
    for (applies, wider) in [(is_neglected, Blame::Keepalives), (is_backed_up, Blame::All)] {
        if applies && workers.is_empty() && relays.is_empty() {
            (blame, workers) = (wider, scene.workers(&wanted, wider, true, &service));
        }
    }
    if workers.is_empty() && relays.is_empty() {
        (blame, workers) = (Blame::None, scene.helpers(&wanted));
    }
    Some(Demand {
        service,
        addresses: seen.iter().map(|it| it.at.clone()).collect(),
        processes: seen.iter().map(|it| it.pid).collect(),
        span,
        queued,
        unanswered,
        watched,
        workers,
        blame,
        has_few_calls: owed(&relays).time < watched.time / 2,
        relays,
    })
}
