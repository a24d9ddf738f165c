//! Whom a wait is for when nobody has ended it, which is the usual state when someone is paged.

use super::budgets::Budget;
use super::flow::{Basis, Flows};
use super::{Entry, Graph, Node, Reason, Verdict, deadlock, object_label, pool, ratio, total};
use crate::model::{Endpoint, Object, Peer, Pid, Sight, Sighting, Turn};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::time::Duration;

impl<'a> Graph<'a> {
    /// Passes an entry's time on to a holder that the kernel or the lock names. False if none does.
    pub(super) fn follow_holder(&self, at: usize, entry: &Entry, flows: &mut Flows<'a>) -> bool {
        let seconds = entry.stats.time.as_secs_f64();
        if let Some(owner) = deadlock::owner(entry).and_then(|tid| self.budgets.of(tid)) {
            match owner.last.filter(|(_, own)| own.stats.time >= entry.stats.time / 2) {
                Some((to, _)) if to == at => {}
                Some((to, _)) => flows.add(to, Basis::Owner, owner.thread, seconds),
                None => _ = flows.spread(&[owner], Basis::Owner, seconds, |to| to != at),
            }
            return true;
        }
        let holders = self.file_lock_holders(entry);
        let held = total(holders.iter().map(|it| it.time));
        for holder in &holders {
            let threads: Vec<_> = self.budgets.of_process(holder.pid).collect();
            let part = seconds * ratio(holder.time, held);
            let is_work = |to: usize| to != at && self.nodes[to].class().verdict != Verdict::Idle;
            let is_at_work =
                total(threads.iter().map(|it| it.time_where(is_work))) >= holder.time / 2;
            flows.spread(&threads, Basis::FileLock, part, |to| {
                to != at && (!is_at_work || is_work(to))
            });
        }
        let mut is_followed = !holders.is_empty();
        if entry.class.verdict == Verdict::Stall {
            is_followed |= !is_followed && self.follow_children(entry, flows);
            is_followed |= self.follow_servers(at, entry, flows);
        }
        is_followed
    }

    /// A thread that waits for a child, or for pipes alone, waits for what its children do.
    fn follow_children(&self, entry: &Entry, flows: &mut Flows<'a>) -> bool {
        let may_await_one = match entry.class.reason {
            Reason::Child | Reason::Pipe => true,
            Reason::Poll => entry.turn() == Turn::Unknown && !entry.is_event_loop(),
            // Some wait for a child with a timeout by asking again and again.
            Reason::Sleep => entry.stats.count > 10,
            _ => false,
        };
        let children = self.evidence.children_of(entry.thread.tid).filter(|_| may_await_one);
        let threads: Vec<_> = children.flat_map(|child| self.budgets.of_process(child)).collect();
        let is_work = |to: usize| self.nodes[to].class().verdict != Verdict::Idle;
        let seconds = entry.stats.time.as_secs_f64();
        let mut spread = |test: &dyn Fn(usize) -> bool| {
            total(threads.iter().map(|it| it.time_where(test))) >= entry.stats.time / 2
                && flows.spread(&threads, Basis::Child, seconds, test)
        };
        spread(&is_work) || (entry.class.reason == Reason::Child && spread(&|_| true))
    }

    /// Those who hold a lock on the file that a thread waits for, or on one that its process has
    /// open while the thread sleeps again and again. For a full pipe, its readers.
    pub fn file_lock_holders(&self, entry: &Entry) -> Vec<&'a Sighting> {
        let is_its_file = |faced: &&Sighting| match (entry.object.as_deref(), &faced.at) {
            (Some(Object::File { path }), Endpoint::File(locked)) => path == locked,
            (Some(pipe @ Object::Pipe { .. }), Endpoint::File(full)) => {
                **full == object_label(pipe, false)
            }
            (_, Endpoint::File(full)) if full.starts_with("pipe:") => false,
            _ => self.evidence.mean(faced.time) >= ratio(entry.stats.time, self.length) / 2.0,
        };
        let may_wait = match entry.class.reason {
            Reason::Lock => matches!(entry.object.as_deref(), Some(Object::File { .. })),
            Reason::Pipe => entry.object.is_some() && entry.class.verdict == Verdict::Stall,
            Reason::Sleep => entry.stats.count > 1,
            _ => false,
        };
        if !may_wait {
            return Vec::new();
        }
        let faced = self.evidence.of(Sight::FacesLock, entry.thread.pid);
        let Some(file) = faced.filter(is_its_file).max_by_key(|it| it.time) else {
            return Vec::new();
        };
        let held = self.evidence.sightings(Sight::HoldsLock).filter(|it| it.at == file.at);
        let (mut others, own): (Vec<_>, Vec<_>) = held.partition(|it| it.pid != entry.thread.pid);
        others.sort_by_key(|it| Reverse(it.time));
        if others.is_empty() && entry.class.reason != Reason::Sleep { own } else { others }
    }

    /// Whether processes outside the recording held its file's lock for most of the time.
    pub(super) fn is_locked_from_outside(&self, entry: &Entry) -> bool {
        let holders = self.file_lock_holders(entry);
        let outsiders =
            holders.iter().filter(|it| self.budgets.of_process(it.pid).next().is_none());
        total(outsiders.map(|it| it.time)) > total(holders.iter().map(|it| it.time)) / 2
    }

    /// Passes a stalled queue's time on to the members of its pool that are not in it.
    pub(super) fn guess_holder(&self, at: usize, seconds: f64, flows: &mut Flows<'a>) -> bool {
        let node = &self.nodes[at];
        let (first, waiters) = (node.entries[0], node.threads());
        if node.class().verdict != Verdict::Stall || !node.awaits_a_thread() || !self.matters(node)
        {
            return false;
        }
        let stood = waiters[0].time;
        let is_mate = |entry: &&&Entry| {
            let (own, other) = (&first.thread, &entry.thread);
            own.process == other.process && pool(&own.comm) == pool(&other.comm)
        };
        let mates =
            self.nodes.iter().filter(|it| it.entries[0].thread.process == first.thread.process);
        let mates = mates.flat_map(|it| it.entries.iter().filter(is_mate)).map(|it| it.thread.tid);
        let mates = mates.collect::<FxHashSet<_>>().into_iter();
        let mut mates: Vec<_> = mates.filter_map(|tid| self.budgets.of(tid)).collect();
        mates.sort_by_key(|it| it.thread.tid);

        let is_work = |to: usize| {
            let other = &self.nodes[to];
            let is_queue = other.entries[0].is_blocked() && other.entries[0].blocks_like(first);
            matches!(other.class().verdict, Verdict::Stall | Verdict::Running)
                && !(to == at || is_queue || other.entries[0].turn() == Turn::NextRequest)
        };
        // Whoever holds the others up has been at it for longer than they have waited.
        let age = waiters.iter().map(|it| self.oldest_request(it.of.pid)).max().unwrap_or_default();
        let may_hold = |it: &&&Budget| {
            let own_age = self.oldest_request(it.thread.pid);
            let in_queues = it.time_where(|to| is_work(to) && self.nodes[to].awaits_a_thread());
            it.time_where(is_work) >= stood / 2
                && (own_age > age || (own_age == age && in_queues < stood / 2))
        };
        let oldest =
            mates.iter().filter(may_hold).map(|it| self.oldest_request(it.thread.pid)).max();
        let is_oldest = |it: &&&Budget| Some(self.oldest_request(it.thread.pid)) == oldest;
        let busy: Vec<_> = mates.iter().filter(may_hold).filter(is_oldest).copied().collect();
        flows.spread(&busy, Basis::Busy, seconds, is_work)
            || self.blame_silence(node, &mates, seconds, flows)
            || {
                // A long queue often stands behind a short one.
                let is_shorter =
                    |to: usize| is_work(to) && self.nodes[to].stats.time < node.stats.time;
                mates.retain(|it| it.time_where(is_shorter) >= stood / 2);
                flows.spread(&mates, Basis::Busy, seconds, is_shorter)
            }
    }

    fn blame_silence(
        &self,
        node: &Node,
        mates: &[&Budget<'a>],
        seconds: f64,
        flows: &mut Flows<'a>,
    ) -> bool {
        let length = |entry: &Entry| entry.stats.longest.map_or(Duration::ZERO, |wait| wait.length);
        let stood = node.entries.iter().map(|entry| length(entry)).max().unwrap_or_default();
        let silent = mates.iter().filter_map(|mate| {
            let (to, wait) = mate.last?;
            (wait.turn().is_accepted() && length(wait) >= stood.mul_f64(0.9)).then_some((to, wait))
        });
        // A lone wait of unknown kind may well be a sleep.
        let is_queue = node.class().reason != Reason::Poll || node.threads().len() > 1;
        let mut silent: Vec<_> = silent.filter(|_| is_queue).collect();
        // The holder fell silent before the oldest request in the queue came, and mostly not long before.
        let age = node
            .entries
            .iter()
            .map(|it| self.oldest_request(it.thread.pid))
            .max()
            .unwrap_or_default();
        let silences: FxHashMap<_, _> =
            self.evidence.sightings(Sight::Silent).map(|it| (it.at.address(), it.oldest)).collect();
        let silence = |wait: &Entry| match wait.object.as_deref()? {
            Object::Socket(Peer::Inet { remote, .. }, _) => silences.get(remote).copied(),
            _ => None,
        };
        let before =
            silent.iter().filter_map(|it| silence(it.1)).filter(|&own| own >= age.mul_f64(0.95));
        if let Some(shortest) = before.min() {
            let likely = shortest..=shortest.saturating_add(Duration::from_millis(500));
            silent.retain(|it| silence(it.1).is_some_and(|own| likely.contains(&own)));
        }
        for &(to, wait) in &silent {
            flows.add(to, Basis::Silent, &wait.thread, seconds / silent.len() as f64);
        }
        !silent.is_empty()
    }

    fn oldest_request(&self, pid: Pid) -> Duration {
        let unanswered = self.evidence.of(Sight::Unanswered, pid);
        unanswered.map(|it| it.oldest).max().unwrap_or_default()
    }
}
