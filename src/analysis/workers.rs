//! Which threads have a process's waiting clients in hand.
//!
//! The survey says how many connections a process leaves unanswered, but not which of its threads
//! have them. Those that read from clients surely do. Of the others, the deepest are taken until
//! there are enough: a request stands deeper than a pool that waits for one.

use super::place::Depth;
use super::{Entry, Evidence, Reason, Share, Verdict, ratio, tally, total};
use crate::model::{Endpoint, Pid, Sight, Tid};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::time::Duration;

/// Which of a worker's idle-looking waits keep its clients waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    None,
    /// Those for a client's next request, which keep the others out.
    Keepalives,
    /// All but those for connections, since nobody accepts any.
    All,
}

/// The entries of the processes that may keep clients waiting.
pub(super) struct Scene<'a> {
    pub by_process: FxHashMap<Pid, Vec<&'a Entry>>,
    pub evidence: &'a Evidence,
    pub length: Duration,
}

/// A thread that may be working for clients.
struct Candidate {
    tid: Tid,
    pid: Pid,
    /// Its time away from home, and the part of that which is known to be work.
    busy: Duration,
    surely_busy: Duration,
    depth: Depth,
    /// It was away for less than a hundredth of its time, as a main thread that only wakes up.
    is_bystander: bool,
    /// It reads from clients.
    serves: bool,
}

impl Candidate {
    fn is_sure(&self) -> bool {
        self.surely_busy > self.busy / 2
    }
}

impl Scene<'_> {
    pub fn entries_of(&self, pid: Pid) -> &[&Entry] {
        self.by_process.get(&pid).map_or(&[], Vec::as_slice)
    }

    /// Enough threads of each process to account for its connections. While those are all watched,
    /// they may be long polls, so it takes more to count as their worker.
    pub fn workers(
        &self,
        wanted: &FxHashMap<Pid, Duration>,
        blame: Blame,
        is_neglected: bool,
        service: &Endpoint,
    ) -> FxHashSet<Tid> {
        let entries = || wanted.keys().flat_map(|&pid| self.entries_of(pid)).copied();
        let mut candidates = candidates(entries(), blame);
        if !is_neglected {
            let home = entries().filter(|it| it.is_event_loop()).map(Depth::of).max();
            let is_deep = |it: &Candidate| home.is_some_and(|home| !home.is_near(it.depth));
            let crowd = candidates.iter().filter(|it| is_deep(it)).count();
            candidates.retain(|it| it.is_sure() || (crowd > 1 && is_deep(it)));
        }
        // Somebody must have been busy for half of the time in which anybody waited, and of the
        // longest wait.
        let seen = wanted.keys().flat_map(|&pid| self.evidence.of(Sight::Watched, pid));
        let oldest = seen.filter(|_| !is_neglected).map(|it| it.oldest).max().unwrap_or_default();
        let least = self.evidence.mean(self.evidence.backlog(service).max(oldest)).min(1.0) / 2.0;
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
            let is_needed = *covered < need(it.pid) && !it.is_bystander;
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
    pub fn helpers(&self, wanted: &FxHashMap<Pid, Duration>) -> FxHashSet<Tid> {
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
        self.evidence.of(Sight::Unanswered, pid).next().is_some()
    }
}

fn candidates<'a>(entries: impl Iterator<Item = &'a Entry>, blame: Blame) -> Vec<Candidate> {
    let mut by_thread = FxHashMap::<Tid, Vec<&Entry>>::default();
    entries.for_each(|entry| by_thread.entry(entry.thread.tid).or_default().push(entry));
    let candidate = |(tid, entries): (Tid, Vec<&Entry>)| {
        let home = Depth::of_home(&entries);
        let away = entries.iter().filter(|entry| is_away(entry, home, blame));
        let depths = tally(away.clone().map(|it| (Depth::of(it), Depth::of(it), it.stats.time)));
        let is_sure =
            |entry: &&&Entry| matches!(entry.class.verdict, Verdict::Stall | Verdict::Running);
        let busy = total(away.clone().map(|it| it.stats.time));
        Some(Candidate {
            tid,
            pid: entries[0].thread.pid,
            busy,
            is_bystander: busy < total(entries.iter().map(|it| it.stats.time)) / 100,
            surely_busy: total(away.filter(is_sure).map(|it| it.stats.time)),
            depth: depths.first().map(|&Share { of, .. }| of)?,
            serves: entries.iter().any(|it| it.turn().is_accepted() || it.is_event_loop()),
        })
    };
    by_thread.into_iter().filter_map(candidate).collect()
}

/// Whether a worker has work in hand during this time. `home` is as from [`Depth::of_home`].
pub(super) fn is_away(entry: &Entry, home: Option<Depth>, blame: Blame) -> bool {
    match entry.class.verdict {
        Verdict::Idle => match blame {
            Blame::None => false,
            Blame::Keepalives => entry.turn().is_accepted(),
            Blame::All => !entry.is_intake(),
        },
        Verdict::Unclear if entry.turn().is_accepted() || entry.class.reason == Reason::Sleep => {
            true
        }
        Verdict::Unclear => home != Some(Depth::of(entry)),
        Verdict::Stall | Verdict::Running => true,
    }
}
