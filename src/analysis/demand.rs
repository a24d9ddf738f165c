//! Whose clients are kept waiting, and which threads they wait for.
//!
//! The survey says how many connections a process leaves unanswered, but not which of its threads
//! have them in hand. Those that read from clients surely do. Of the others, the deepest are taken
//! until there are enough: a request stands deeper than a pool that waits for one.

use super::place::Depth;
use super::{Entry, Evidence, Reason, Share, Verdict, bars, ratio, tally, total};
use crate::model::{Endpoint, Pid, Sight, Sighting, Tid};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Connections that wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiting {
    /// Their mean number times the evidence's span.
    pub time: Duration,
    pub oldest: Duration,
}

impl Waiting {
    fn of<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Self {
        let each = sightings.map(|it| Self { time: it.time, oldest: it.oldest });
        each.fold(Self::default(), Self::and)
    }

    fn and(self, other: Self) -> Self {
        Self { time: self.time.saturating_add(other.time), oldest: self.oldest.max(other.oldest) }
    }

    fn is_alarming(self, evidence: &Evidence) -> bool {
        let passes = |&(mean, age)| evidence.mean(self.time) >= mean && self.oldest >= age;
        bars::CLIENTS.iter().any(passes)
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
    /// Not accepted.
    pub queued: Waiting,
    /// Accepted, while no thread waits on them.
    pub unanswered: Waiting,
    /// Accepted, while their event loop sleeps.
    pub watched: Waiting,
    /// The threads that have them in hand. None, if their work cannot be seen.
    pub workers: FxHashSet<Tid>,
    /// The processes whose event loops wait for replies on their behalf.
    pub relays: FxHashSet<Pid>,
    /// Threads that wait for a client's next request keep the others out.
    pub is_crowded_out: bool,
}

impl Demand {
    pub fn all(&self) -> Waiting {
        self.queued.and(self.unanswered).and(self.watched)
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
        let (all, (share, age)) = (Waiting::of(seen.iter().copied()), bars::PERSISTENCE);
        all.is_alarming(evidence) && (evidence.persistence(service) >= share || all.oldest >= age)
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
    let demands = services(evidence).into_iter().filter_map(|(at, seen)| scene.demand(at, &seen));
    let mut demands: Vec<_> = demands.collect();
    demands.sort_by_key(|demand| Reverse(demand.all().time));
    demands
}

struct Scene<'a> {
    by_process: FxHashMap<Pid, Vec<&'a Entry>>,
    evidence: &'a Evidence,
    length: Duration,
}

/// A thread that may be working for clients.
struct Candidate {
    tid: Tid,
    pid: Pid,
    /// Its time away from home, and the part of that which is known to be work.
    busy: Duration,
    surely_busy: Duration,
    depth: Depth,
    /// It reads from clients.
    serves: bool,
}

impl Candidate {
    fn is_sure(&self) -> bool {
        self.surely_busy > self.busy / 2
    }
}

impl Scene<'_> {
    fn entries_of(&self, pid: Pid) -> &[&Entry] {
        self.by_process.get(&pid).map_or(&[], Vec::as_slice)
    }

    fn demand(&self, service: Endpoint, seen: &[&Sighting]) -> Option<Demand> {
        let evidence = self.evidence;
        // A thread that waits on one connection alone waits for its client, not the reverse.
        let has_loop = |pid| self.entries_of(pid).iter().any(|entry| entry.is_event_loop());
        let counts = |it: &&&Sighting| it.sight != Sight::Watched || has_loop(it.pid);
        let seen: Vec<_> = seen.iter().filter(counts).copied().collect();
        let with = |sight| seen.iter().copied().filter(move |it| it.sight == sight);
        let [queued, unanswered, watched] = [Sight::Queued, Sight::Unanswered, Sight::Watched]
            .map(|sight| Waiting::of(with(sight)));
        if !queued.and(unanswered).and(watched).is_alarming(evidence) {
            return None;
        }
        let mut relays = self.relays(&with(Sight::Watched).map(|it| it.pid).collect());

        let mut wanted = FxHashMap::<Pid, Duration>::default();
        let listeners = evidence.listeners.iter().filter(|it| it.at == service);
        wanted.extend(listeners.filter(|_| !queued.time.is_zero()).map(|it| (it.pid, queued.time)));
        for it in seen.iter().filter(|it| it.sight != Sight::Queued) {
            if it.sight == Sight::Unanswered || relays.is_empty() {
                let sum = wanted.entry(it.pid).or_default();
                *sum = sum.saturating_add(it.time);
            }
        }
        let is_neglected = queued.and(unanswered).is_alarming(evidence);
        let mut is_crowded_out = queued.is_alarming(evidence);
        let mut workers = self.workers(&wanted, is_crowded_out, is_neglected, &service);
        if workers.is_empty() && is_neglected && relays.is_empty() {
            // Some event loops stop watching a client while they wait on its behalf.
            relays = self.relays(&wanted.keys().copied().filter(|&pid| has_loop(pid)).collect());
        }
        if workers.is_empty() && is_neglected && relays.is_empty() {
            is_crowded_out = true;
            workers = self.workers(&wanted, true, true, &service);
        }
        if workers.is_empty() && relays.is_empty() {
            workers = self.helpers(&wanted);
        }
        let addresses = seen.iter().map(|it| it.at.clone()).collect();
        Some(Demand {
            service,
            addresses,
            processes: seen.iter().map(|it| it.pid).collect(),
            queued,
            unanswered,
            watched,
            workers,
            relays,
            is_crowded_out,
        })
    }

    /// Those of some processes that are owed replies, if together they are so often enough.
    fn relays(&self, pids: &FxHashSet<Pid>) -> FxHashSet<Pid> {
        let owed = || self.evidence.sightings(Sight::Owed).filter(|it| pids.contains(&it.pid));
        let is_often = self.evidence.mean(Waiting::of(owed()).time) >= bars::CLIENTS[1].0;
        owed().filter(|_| is_often).map(|it| it.pid).collect()
    }

    /// Enough threads of each process to account for its connections. While those are all watched,
    /// they may be long polls, so it takes more to count as their worker.
    fn workers(
        &self,
        wanted: &FxHashMap<Pid, Duration>,
        is_crowded_out: bool,
        is_neglected: bool,
        service: &Endpoint,
    ) -> FxHashSet<Tid> {
        let entries = || wanted.keys().flat_map(|&pid| self.entries_of(pid)).copied();
        let mut candidates = candidates(entries(), is_crowded_out);
        if !is_neglected {
            let home = entries().filter(|it| it.is_event_loop()).map(Depth::of).max();
            let is_deep = |it: &Candidate| home.is_some_and(|home| !home.is_near(it.depth));
            let crowd = candidates.iter().filter(|it| is_deep(it)).count();
            candidates.retain(|it| it.is_sure() || (crowd > 1 && is_deep(it)));
        }
        // Somebody must have been busy for at least half of the time in which anybody waited.
        let least = self.evidence.persistence(service) / 2.0;
        if ratio(total(candidates.iter().map(|it| it.busy)), self.length) <= least {
            return FxHashSet::default();
        }
        let busiest = candidates.iter().map(|it| it.busy).max().unwrap_or_default();
        let notable = candidates.iter().filter(|it| it.busy >= busiest / 4);
        let deepest = notable.map(|it| it.depth).max().unwrap_or_default();
        let mut threads = FxHashMap::<Pid, usize>::default();
        candidates.iter().for_each(|it| *threads.entry(it.pid).or_default() += 1);

        let mut sure = FxHashMap::<Pid, f64>::default();
        for it in candidates.iter().filter(|it| it.is_sure()) {
            *sure.entry(it.pid).or_default() += ratio(it.busy, self.length);
        }
        let need = |pid| 0.8 * self.evidence.mean(wanted[&pid]);
        candidates
            .sort_by_key(|it| (!it.serves, !it.is_sure(), Reverse((it.depth, it.busy)), it.tid));
        let (mut covered, mut taken) = (FxHashMap::<Pid, f64>::default(), FxHashSet::default());
        let chosen = candidates.into_iter().filter(|it| {
            let covered = covered.entry(it.pid).or_default();
            let is_needed = *covered < need(it.pid);
            let would_do = it.is_sure() && sure[&it.pid] >= need(it.pid);
            let is_alone = threads[&it.pid] == 1 && self.has_unanswered(it.pid);
            let is_chosen = it.serves
                || is_alone
                || taken.contains(&(it.pid, it.depth, it.is_sure()))
                || (is_needed && (would_do || it.depth.is_near(deepest)));
            if is_chosen {
                *covered += ratio(it.busy, self.length);
                taken.extend((!it.serves).then_some((it.pid, it.depth, it.is_sure())));
            }
            is_chosen
        });
        chosen.map(|it| it.tid).collect()
    }

    /// The children of event loops, as CGI programs are, if there are about as many as clients.
    fn helpers(&self, wanted: &FxHashMap<Pid, Duration>) -> FxHashSet<Tid> {
        let parents = wanted.keys().flat_map(|&pid| self.entries_of(pid)).map(|it| it.thread.tid);
        let children: FxHashSet<_> =
            parents.flat_map(|tid| self.evidence.children_of(tid)).collect();
        let entries = children.into_iter().flat_map(|pid| self.entries_of(pid));
        let busy: Vec<_> = entries.filter(|it| it.class.verdict != Verdict::Idle).collect();
        let at_once = ratio(total(busy.iter().map(|it| it.stats.time)), self.length);
        let waiting = self.evidence.mean(total(wanted.values().copied()));
        // A logger or a pool of its own waits for input.
        let waits_for_input = |it: &&&&Entry| {
            it.class.verdict == Verdict::Unclear
                && it.waking_thread().is_some()
                && it.class.reason != Reason::Child
        };
        let fed =
            ratio(total(busy.iter().filter(waits_for_input).map(|it| it.stats.time)), self.length);
        let is_likely = at_once - fed >= (waiting / 2.0).max(1.5) && at_once <= waiting * 2.0;
        busy.iter().filter(|_| is_likely).map(|it| it.thread.tid).collect()
    }

    fn has_unanswered(&self, pid: Pid) -> bool {
        self.evidence.sightings(Sight::Unanswered).any(|it| it.pid == pid)
    }
}

fn candidates<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    is_crowded_out: bool,
) -> Vec<Candidate> {
    let mut by_thread = FxHashMap::<Tid, Vec<&Entry>>::default();
    entries.for_each(|entry| by_thread.entry(entry.thread.tid).or_default().push(entry));
    let candidate = |(tid, entries): (Tid, Vec<&Entry>)| {
        let home = Depth::of_home(&entries);
        let away = entries.iter().filter(|entry| is_away(entry, home, is_crowded_out));
        let depths = tally(away.clone().map(|it| (Depth::of(it), Depth::of(it), it.stats.time)));
        let is_sure =
            |entry: &&&Entry| matches!(entry.class.verdict, Verdict::Stall | Verdict::Running);
        Some(Candidate {
            tid,
            pid: entries[0].thread.pid,
            busy: total(away.clone().map(|it| it.stats.time)),
            surely_busy: total(away.filter(is_sure).map(|it| it.stats.time)),
            depth: depths.first().map(|&Share { of, .. }| of)?,
            serves: entries.iter().any(|it| it.turn().is_accepted() || it.is_event_loop()),
        })
    };
    by_thread.into_iter().filter_map(candidate).collect()
}

/// Whether a worker has work in hand during this time. `home` is as from [`Depth::of_home`].
pub(super) fn is_away(entry: &Entry, home: Option<Depth>, is_crowded_out: bool) -> bool {
    match entry.class.verdict {
        Verdict::Idle => is_crowded_out && entry.turn().is_accepted(),
        Verdict::Unclear if entry.turn().is_accepted() || entry.class.reason == Reason::Sleep => {
            true
        }
        Verdict::Unclear => home != Some(Depth::of(entry)),
        Verdict::Stall | Verdict::Running => true,
    }
}
