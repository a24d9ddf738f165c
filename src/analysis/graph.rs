//! The wait-for graph: groups of like waits, and what the threads that ended them waited for.

use super::budgets::Budgets;
use super::intern::address;
use super::node::{Node, tally};
use super::{Demand, Entry, Evidence, Profile, Reason, Verdict, bars};
use crate::model::{Interrupt, Name, Object, Pid, Thread, Turn, Waker};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::time::Duration;

/// Who waits for whom.
pub struct Graph<'a> {
    /// Every entry is in one. The longest in total comes first.
    pub nodes: Vec<Node<'a>>,
    /// The time recorded.
    pub length: Duration,
    pub evidence: &'a Evidence,
    pub demands: &'a [Demand],
    pub(super) budgets: Budgets<'a>,
    /// The programs that listen, and whether their clients are kept waiting.
    services: FxHashMap<Program<'a>, bool>,
    called: FxHashSet<Program<'a>>,
}

/// A process name within a cgroup.
type Program<'a> = (&'a Name, usize);

fn program(entry: &Entry) -> Program<'_> {
    (&entry.thread.process, address(&entry.cgroup))
}

/// What the entries of a node have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Activity<'a> {
    filtered_out: bool,
    is_goroutines: bool,
    process: &'a Name,
    cgroup: usize,
    reason: Reason,
    verdict: Verdict,
    what: Option<&'a Name>,
    /// Whether it is for new connections, for a client, at home, or due to a memory limit.
    role: [bool; 4],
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
            by_site.add(
                activity(
                    entry,
                    at >= profile.entries.len() + profile.aside.len(),
                    &profile.evidence,
                ),
                [entry],
            );
        }
        let mut by_lock = Groups::default();
        for (mut activity, entries) in by_site.groups {
            activity.place = lock_of(&entries).unwrap_or(activity.place);
            by_lock.add(activity, entries);
        }
        let node = |(activity, entries): (Activity, _)| Node::new(entries, activity.filtered_out);
        let mut nodes: Vec<_> = by_lock.groups.into_iter().map(node).collect();
        nodes.sort_by_key(|node| Reverse(node.stats.time));
        let (budgets, services) = (Budgets::new(&nodes), services(profile));
        let (length, evidence, demands) =
            (profile.recording.length, &profile.evidence, &profile.demands);
        let is_call = |entry: &&Entry| {
            (entry.is_intake() || entry.turn().is_accepted())
                && matches!(
                    entry.waker,
                    Some(Waker::Thread(_) | Waker::Interrupt(Interrupt::Network))
                )
        };
        let called = profile.unfiltered().filter(is_call).map(program).collect();
        let mut graph = Self { nodes, length, evidence, demands, budgets, services, called };
        let edges: Vec<_> = (0..graph.nodes.len()).map(|at| graph.edges_of(at)).collect();
        for (node, (edges, unexplained)) in graph.nodes.iter_mut().zip(edges) {
            (node.edges, node.unexplained) = (edges, unexplained);
        }
        graph
    }

    /// Whether a node is more than noise: a fiftieth of the recording, or one long wait.
    pub fn matters(&self, node: &Node) -> bool {
        let longest = node.stats.longest.map_or(Duration::ZERO, |wait| wait.length);
        node.stats.time >= (self.length / 50).max(Duration::from_millis(10))
            || longest.min(node.stats.time) >= bars::LONG_WAIT
    }

    pub fn is_recorded(&self, thread: &Thread) -> bool {
        self.budgets.of(thread.tid).is_some()
    }

    /// Whether an entry's program has clients.
    pub fn is_served(&self, entry: &Entry) -> bool {
        self.services.contains_key(&program(entry))
    }

    /// Whether a client has woken a thread of an entry's program.
    pub fn has_traffic(&self, entry: &Entry) -> bool {
        self.called.contains(&program(entry))
    }

    /// Whether an entry's program has clients, and they are seen not to be kept waiting.
    pub fn is_answering(&self, entry: &Entry) -> bool {
        self.services.get(&program(entry)) == Some(&false)
    }
}

fn services(profile: &Profile) -> FxHashMap<Program<'_>, bool> {
    let listeners: FxHashSet<Pid> = profile.evidence.listeners.iter().map(|it| it.pid).collect();
    let is_awaited = |entry: &Entry| {
        let thread = &entry.thread;
        profile
            .demands
            .iter()
            .any(|it| it.workers.contains(&thread.tid) || it.relays.contains(&thread.pid))
    };
    let mut services = FxHashMap::default();
    for entry in profile.unfiltered().filter(|it| listeners.contains(&it.thread.pid)) {
        services.insert(program(entry), false);
    }
    services.extend(profile.unfiltered().filter(|it| is_awaited(it)).map(|it| (program(it), true)));
    services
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

fn activity<'a>(entry: &'a Entry, filtered_out: bool, evidence: &Evidence) -> Activity<'a> {
    let (class, thrashes) = (&entry.class, evidence.memory_limit_behind(entry).is_some());
    // Where a thread stood has no bearing on its wait for a CPU or for the GIL.
    let place = if !entry.is_blocked() || matches!(class.reason, Reason::Gil | Reason::Stopped) {
        Place::Anywhere
    } else {
        let frames = class.site.frames.iter().map(|symbol| &symbol.name).collect();
        Place::Site(class.site.call.as_ref(), frames)
    };
    Activity {
        filtered_out,
        is_goroutines: entry.is_goroutines(),
        process: &entry.thread.process,
        cgroup: address(&entry.cgroup),
        reason: if class.reason == Reason::Preempted { Reason::Runqueue } else { class.reason },
        verdict: class.verdict,
        what: class.what.as_ref(),
        role: [entry.is_intake(), entry.turn() == Turn::NextRequest, entry.was_idle, thrashes]
            .map(|it| it && class.reason != Reason::Stopped),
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
            Some(Object::Futex { address, .. } | Object::Primitive { address, .. }) => {
                Some(Place::Futex(*address))
            }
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
