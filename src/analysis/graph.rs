//! The wait-for graph: groups of like waits, and what the threads that ended them waited for.

use super::intern::address;
use super::node::{Node, Share, tally};
use super::{Entry, Profile, Reason, Verdict, deadlock, holders};
use crate::model::{Name, Object, State, Thread, Tid, Waker};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::time::Duration;

/// The longest chain of causes that is followed.
const MAX_CHAIN: usize = 6;

/// Who waits for whom.
#[derive(Clone, Debug)]
pub struct Graph<'a> {
    /// Every entry is in one. The longest in total comes first.
    pub nodes: Vec<Node<'a>>,
    /// The time recorded.
    pub length: Duration,
}

/// "Those who ended these waits were meanwhile waiting there."
#[derive(Clone, Debug)]
pub struct Edge<'a> {
    /// An index into [`Graph::nodes`]. That of the edge's own node, in a queue for a lock.
    pub to: usize,
    /// The waiting that such a waker ended.
    pub time: Duration,
    /// How much of it the waker's own wait overlapped.
    pub overlap: Duration,
    /// The part of the waiting that no other wait of the wakers can explain, nor their CPU time.
    pub inferred: f64,
    /// The wakers, with their overlap.
    pub threads: Vec<Share<&'a Thread>>,
}

/// One link of a chain of causes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// An index into [`Graph::nodes`].
    pub node: usize,
    /// An estimate of how much of the previous link's waiting this one explains, from 0 to 1.
    pub share: f64,
}

/// What the entries of a node have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Activity<'a> {
    filtered_out: bool,
    process: &'a Name,
    cgroup: usize,
    reason: Reason,
    verdict: Verdict,
    what: Option<&'a Name>,
    place: Place<'a>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Place<'a> {
    Anywhere,
    Site(Option<&'a Name>, Vec<&'a Name>),
    Futex(u64),
    File(&'a Name),
}

impl<'a> Graph<'a> {
    /// Groups a profile's entries by what their threads were doing, and links the groups.
    pub fn new(profile: &'a Profile) -> Self {
        let mut by_site = Groups::default();
        for (at, entry) in profile.unfiltered().enumerate() {
            by_site
                .add(activity(entry, at >= profile.entries.len() + profile.aside.len()), [entry]);
        }
        let mut by_lock = Groups::default();
        for (mut activity, entries) in by_site.groups {
            activity.place = lock_of(&entries).unwrap_or(activity.place);
            by_lock.add(activity, entries);
        }
        let node = |(activity, entries): (Activity, _)| Node::new(entries, activity.filtered_out);
        let mut nodes: Vec<_> = by_lock.groups.into_iter().map(node).collect();
        nodes.sort_by_key(|node| Reverse(node.stats.time));
        link(&mut nodes);
        holders::infer(&mut nodes, profile.recording.length);
        Self { nodes, length: profile.recording.length }
    }

    /// What a node's wakers waited for, what theirs did, and so on to the root.
    pub fn chain(&self, from: usize) -> Vec<Step> {
        let mut chain: Vec<Step> = Vec::new();
        while let Some(step) = self.cause(chain.last().map_or(from, |step| step.node)) {
            let seen = step.node == from || chain.iter().any(|known| known.node == step.node);
            if seen || chain.len() == MAX_CHAIN {
                break;
            }
            chain.push(step);
        }
        chain
    }

    /// The other wait that best explains a node's, if one explains enough of it.
    pub fn cause(&self, of: usize) -> Option<Step> {
        let node = &self.nodes[of];
        let steps = node.edges.iter().filter(|edge| edge.to != of).filter_map(|edge| {
            let (target, share) = (&self.nodes[edge.to], self.share(of, edge));
            let is_usual = edge.time >= node.attributed / 2 || edge.inferred >= 0.25;
            let enough = match target.class().verdict {
                Verdict::Stall => share >= 0.2,
                // A sleep between two critical sections overlaps the queue now and then too, and
                // a server's wait for a request overlaps the start of the client's wait.
                _ => share >= if is_usual { 0.25 } else { 0.5 } && !target.is_woken_by(node),
            };
            enough.then_some(Step { node: edge.to, share })
        });
        steps.max_by(|a, b| a.share.total_cmp(&b.share))
    }

    /// The edge from one node to another.
    pub fn edge(&self, from: usize, to: usize) -> Option<&Edge<'a>> {
        self.nodes[from].edges.iter().find(|edge| edge.to == to)
    }

    /// An estimate of how much of a node's waiting one of its edges explains, from 0 to 1.
    pub fn share(&self, of: usize, edge: &Edge) -> f64 {
        let (node, target) = (&self.nodes[of], &self.nodes[edge.to]);
        // A holder delays the whole queue, whether it wakes one waiter or all.
        let is_queue = matches!(
            node.class().reason,
            Reason::Lock | Reason::Gil | Reason::Condvar | Reason::Other
        );
        let waiting = if is_queue { node.attributed.min(self.length) } else { node.attributed };
        let away = target.stats.time.saturating_add(target.stats.queued_after);
        let mut share = ratio(edge.overlap, waiting);
        // Only one of the waker's waits is known, and one fsync is several waits.
        if let Reason::Disk | Reason::Pagefault = target.class().reason {
            share = share.max(ratio(away.min(edge.time), waiting));
        }
        // A wait that the budget passed over leaves no edge. What the wakers did not spend on a
        // CPU is shared out as the edges that remain suggest.
        if let Some(running) = node.wakers_running.filter(|_| is_queue && target.stats.sampled) {
            let others = node.edges.iter().filter(|other| other.to != of);
            let seen = others.fold(Duration::ZERO, |sum, other| sum.saturating_add(other.overlap));
            share = share.max((1.0 - ratio(running, waiting)) * ratio(edge.overlap, seen));
        }
        if is_queue {
            share = share.min(ratio(away, waiting));
        }
        share.max(edge.inferred).min(1.0)
    }
}

fn ratio(part: Duration, whole: Duration) -> f64 {
    part.as_secs_f64() / whole.as_secs_f64().max(1e-9)
}

/// Entries by activity, in the order of their first appearance.
#[derive(Default)]
struct Groups<'a> {
    index: FxHashMap<Activity<'a>, usize>,
    groups: Vec<(Activity<'a>, Vec<&'a Entry>)>,
}

impl<'a> Groups<'a> {
    fn add(&mut self, activity: Activity<'a>, entries: impl IntoIterator<Item = &'a Entry>) {
        let at = *self.index.entry(activity).or_insert_with_key(|activity| {
            self.groups.push((activity.clone(), Vec::new()));
            self.groups.len() - 1
        });
        self.groups[at].1.extend(entries);
    }
}

fn activity(entry: &Entry, filtered_out: bool) -> Activity<'_> {
    let class = &entry.class;
    // Where a thread stood has no bearing on its wait for a CPU or for the GIL.
    let place = if class.reason.is_cpu() || matches!(class.reason, Reason::Gil | Reason::Stopped) {
        Place::Anywhere
    } else {
        let frames = class.site.frames.iter().map(|symbol| &symbol.name).collect();
        Place::Site(class.site.call.as_ref(), frames)
    };
    Activity {
        filtered_out,
        process: &entry.thread.process,
        cgroup: address(&entry.cgroup),
        reason: if class.reason == Reason::Preempted { Reason::Runqueue } else { class.reason },
        verdict: class.verdict,
        what: class.what.as_ref(),
        place,
    }
}

/// The lock that most of a call site's time is for. Call sites of one lock are one node.
fn lock_of<'a>(entries: &[&'a Entry]) -> Option<Place<'a>> {
    let first = entries.first()?;
    if (first.class.reason, first.class.verdict) != (Reason::Lock, Verdict::Stall) {
        return None;
    }
    let locks = tally(entries.iter().map(|entry| {
        let place = match entry.object.as_deref() {
            Some(Object::Futex { address, .. }) => Some(Place::Futex(*address)),
            Some(Object::File { path }) => Some(Place::File(path)),
            // Such as PostgreSQL's row locks. Without kernel frames, objects were not recorded.
            None if !entry.stack.kernel.is_empty() => Some(Place::Anywhere),
            _ => None,
        };
        (place.clone(), place, entry.stats.time)
    }));
    let total = locks.iter().fold(Duration::ZERO, |sum, lock| sum.saturating_add(lock.time));
    locks.into_iter().next().filter(|lock| lock.time > total / 2)?.of
}

fn link(nodes: &mut [Node<'_>]) {
    let mut by_wait = FxHashMap::default();
    let mut still_waiting: FxHashMap<Tid, (usize, &Entry)> = FxHashMap::default();
    for (at, node) in nodes.iter().enumerate() {
        for &entry in node
            .entries
            .iter()
            .filter(|entry| entry.is_first_part() && entry.class.reason != Reason::Running)
        {
            let key = (entry.thread.tid, address(&entry.stack), entry.state == State::Runnable);
            by_wait.entry(key).or_insert(at);
            if entry.still_waiting {
                still_waiting.insert(entry.thread.tid, (at, entry));
            }
        }
    }
    for node in nodes {
        let mut links: FxHashMap<usize, Vec<_>> = FxHashMap::default();
        for entry in &node.entries {
            let time = entry.stats.time;
            if let Some(Waker::Thread(waker)) = &entry.waker
                && let Some(own) = &waker.meanwhile
                && let key = (waker.thread.tid, address(&own.stack), own.state == State::Runnable)
                && let Some(&to) = by_wait.get(&key)
            {
                links.entry(to).or_default().push((
                    &*waker.thread,
                    time,
                    waker.time.overlap.min(time),
                ));
            } else if let Some(&(to, own)) =
                deadlock::owner(entry).and_then(|owner| still_waiting.get(&owner))
            {
                let overlap = own.stats.longest.map_or(time, |own| own.length.min(time));
                links.entry(to).or_default().push((&*own.thread, time, overlap));
            }
        }
        node.edges = links.into_iter().map(|(to, links)| edge(to, &links)).collect();
        node.edges.sort_by_key(|edge| (Reverse(edge.time), edge.to));
    }
}

fn edge<'a>(to: usize, links: &[(&'a Thread, Duration, Duration)]) -> Edge<'a> {
    let threads = tally(links.iter().map(|&(thread, _, overlap)| (thread.tid, thread, overlap)));
    let mut edge =
        Edge { to, time: Duration::ZERO, overlap: Duration::ZERO, inferred: 0.0, threads };
    for &(_, time, overlap) in links {
        edge.time = edge.time.saturating_add(time);
        edge.overlap = edge.overlap.saturating_add(overlap);
    }
    edge
}
