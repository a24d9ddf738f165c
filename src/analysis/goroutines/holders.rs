//! The edges from goroutines: whom they wait behind.
//!
//! Go's mutexes name no owner, and a channel knows only those that wait on it. So holders are inferred
//! from where the other goroutines stand, by the strongest sign that accounts for the wait.

use super::time_of;
use crate::analysis::flow::Flows;
use crate::analysis::{Basis, Edge, Entry, Graph, Node, Reason, Verdict, ratio};
use crate::model::{Pid, Primitive, Symbol, TaskState, Tid};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Holders must have been there for this share of the time that anybody waited.
const LEAST_COVER: f64 = 0.3;
/// A place with more goroutines than this at a time is not inside a mutex.
const ALONE: f64 = 1.25;

/// An entry, and its node.
type Placed<'a> = (usize, &'a Entry);
type Sign<'s> = (Basis, &'s dyn Fn(&Placed) -> bool);

impl<'a> Graph<'a> {
    /// As `edges_of`, for a node of goroutines.
    pub(in crate::analysis) fn edges_of_goroutines(&self, at: usize) -> Vec<Edge<'a>> {
        let (node, first) = (&self.nodes[at], self.nodes[at].entries[0]);
        if node.class().verdict == Verdict::Idle || !self.matters(node) {
            return Vec::new();
        }
        let others = self.beside(at);
        let threads = |basis, test: &dyn Fn(&Entry) -> bool| {
            let chosen = others.iter().filter(|it| !it.1.is_goroutines() && test(it.1));
            edges(&chosen.copied().collect::<Vec<_>>(), basis, 1.0)
        };
        match (first.task_state(), node.class().reason) {
            (Some(TaskState::Runnable), _) => threads(Basis::Rival, &|it| !it.is_blocked()),
            (Some(TaskState::Running), _) => {
                let roots: FxHashSet<_> = node
                    .entries
                    .iter()
                    .filter_map(|it| Some(&it.functions().last()?.name))
                    .collect();
                threads(Basis::Carrier, &|it| {
                    !it.is_blocked() && it.functions().any(|it| roots.contains(&it.name))
                })
            }
            (Some(TaskState::InCall), _) => threads(Basis::Carrier, &|it| {
                node.entries.iter().take(8).any(|call| it.carries(call))
            }),
            (_, Reason::Lock) => self.behind_a_lock(node, &others),
            (_, Reason::Condvar) => self.behind_other_kinds(node, &others),
            (_, Reason::Network) => {
                let mut flows = Flows::default();
                node.entries.iter().for_each(|entry| _ = self.follow_holder(at, entry, &mut flows));
                flows.into_edges(node.stats.time.as_secs_f64())
            }
            _ => Vec::new(),
        }
    }

    /// All other entries of a node's processes.
    fn beside(&self, at: usize) -> Vec<Placed<'a>> {
        let pids: FxHashSet<Pid> = self.nodes[at].entries.iter().map(|it| it.thread.pid).collect();
        let budgets = pids.iter().flat_map(|&pid| self.budgets.of_process(pid));
        let nodes: BTreeSet<_> =
            budgets.flat_map(|it| &it.nodes).map(|it| it.of).filter(|&to| to != at).collect();
        let entries =
            nodes.into_iter().flat_map(|to| self.nodes[to].entries.iter().map(move |&it| (to, it)));
        entries.filter(|it| pids.contains(&it.1.thread.pid)).collect()
    }

    fn processes(node: &Node) -> f64 {
        node.entries.iter().map(|it| it.thread.pid).collect::<FxHashSet<_>>().len() as f64
    }

    /// The edges to those with the first sign that accounts for enough of a node's waiting.
    fn by_first_sign(&self, node: &Node, others: &[Placed<'a>], signs: &[Sign]) -> Vec<Edge<'a>> {
        let contended = ratio(node.stats.time, self.length).min(Self::processes(node));
        let with = |&(basis, sign): &Sign| {
            let chosen: Vec<_> = others.iter().copied().filter(sign).collect();
            let cover = ratio(time_of(chosen.iter().map(|it| it.1)), self.length) / contended;
            (cover >= LEAST_COVER).then(|| edges(&chosen, basis, cover.min(1.0)))
        };
        signs.iter().find_map(with).unwrap_or_default()
    }

    fn behind_a_lock(&self, node: &Node, others: &[Placed<'a>]) -> Vec<Edge<'a>> {
        // Readers and the users of a pool hold it many at a time.
        let is_mutex = |it: &Symbol| it.name.starts_with("sync.(*Mutex).");
        let is_shared = |it: &Symbol| it.name.starts_with("sync.(*RWMutex).");
        let first = node.entries[0];
        let is_exclusive = first.functions().any(is_mutex) && !first.functions().any(is_shared);
        let mutexes: FxHashSet<_> =
            node.entries.iter().filter_map(|it| it.primitive(Primitive::Mutex)).collect();
        let may_hold = |&(to, entry): &Placed| {
            // Only its thread shows where a goroutine runs.
            let has_stack = match entry.is_goroutines() {
                true => entry.class.reason != Reason::Running,
                false => matches!(
                    entry.class.reason,
                    Reason::Running | Reason::Preempted | Reason::Throttled
                ),
            };
            let is_crowd =
                ratio(self.nodes[to].stats.time, self.length) > ALONE * Self::processes(node);
            has_stack
                && !(is_exclusive && is_crowd && entry.is_blocked())
                && entry.primitive(Primitive::Mutex).is_none_or(|it| !mutexes.contains(&it))
                && !node.entries.iter().any(|own| Arc::ptr_eq(&own.stack, &entry.stack))
        };
        let others: Vec<_> = others.iter().copied().filter(may_hold).collect();
        let (takers, callers) = (takers(node, 0), takers(node, 1));
        let receivers: Vec<_> =
            takers.iter().filter_map(|it| Some(&it.name[..it.name.find(").")? + 2])).collect();
        let is_in_method = |it: &Entry| {
            it.functions().any(|it| receivers.iter().any(|&own| it.name.starts_with(own)))
        };
        self.by_first_sign(
            node,
            &others,
            &[
                (Basis::Inside, &|it| it.1.is_at_work() && is_past(it.1, &takers)),
                (Basis::Inside, &|it| it.1.is_at_work() && is_in_method(it.1)),
                (Basis::Inside, &|it| is_past(it.1, &takers)),
                (Basis::Inside, &|it| it.1.is_at_work() && is_past(it.1, &callers)),
                (Basis::AtWork, &|it| it.1.is_at_work() && it.1.class.reason != Reason::Condvar),
            ],
        )
    }

    /// Those who wait to send, or for a result, wait for goroutines of another kind.
    fn behind_other_kinds(&self, node: &Node, others: &[Placed<'a>]) -> Vec<Edge<'a>> {
        let channels: FxHashSet<_> =
            node.entries.iter().filter_map(|it| it.primitive(Primitive::Send)).collect();
        let is_on = |it: &Entry, how| it.primitive(how).is_some_and(|it| channels.contains(&it));
        let mut others: Vec<_> = others.iter().copied().filter(|it| it.1.is_goroutines()).collect();
        let kinds_that = |how| -> FxHashSet<Tid> {
            others.iter().filter(|it| is_on(it.1, how)).map(|it| it.1.thread.tid).collect()
        };
        let (receivers, mut waiters) =
            (kinds_that(Primitive::Receive), kinds_that(Primitive::Send));
        waiters.extend(node.entries.iter().map(|it| it.thread.tid));
        // By kind: its time at work, less its other time.
        let mut zeal = FxHashMap::<Tid, f64>::default();
        for (_, entry) in &others {
            *zeal.entry(entry.thread.tid).or_default() +=
                entry.stats.time.as_secs_f64() * if entry.is_at_work() { 1.0 } else { -1.0 };
        }
        others.retain(|it| !is_on(it.1, Primitive::Receive) && !is_on(it.1, Primitive::Send));
        // One that waits to send elsewhere may be a generator. If not, the end of its chain is at work.
        let is_busy = |it: &Entry| {
            it.is_at_work()
                && it.class.reason != Reason::Condvar
                && !waiters.contains(&it.thread.tid)
                && zeal[&it.thread.tid] > 0.0
        };
        // A channel also serves as a semaphore.
        let takers =
            if node.class().verdict == Verdict::Stall { takers(node, 0) } else { Vec::new() };
        self.by_first_sign(
            node,
            &others,
            &[
                (Basis::Receiver, &|it| receivers.contains(&it.1.thread.tid)),
                (Basis::AtWork, &|it| is_busy(it.1)),
                (Basis::Inside, &|it| is_past(it.1, &takers)),
            ],
        )
    }
}

/// The program's own functions in which a node's goroutines wait, or so many calls further out.
fn takers<'a>(node: &Node<'a>, outward: usize) -> Vec<&'a Symbol> {
    let all = node.entries.iter().filter_map(|it| it.class.site.frames.get(outward));
    all.collect::<FxHashSet<_>>().into_iter().collect()
}

/// Whether it stands further down in one of these functions.
fn is_past(entry: &Entry, takers: &[&Symbol]) -> bool {
    entry
        .functions()
        .any(|own| takers.iter().any(|taker| own.name == taker.name && own.line > taker.line))
}

/// Divides a share among entries, as their time divides.
fn edges<'a>(entries: &[Placed<'a>], basis: Basis, share: f64) -> Vec<Edge<'a>> {
    let mut flows = Flows::default();
    for &(to, entry) in entries {
        flows.add(to, basis, &entry.thread, entry.stats.time.as_secs_f64());
    }
    flows.into_edges(time_of(entries.iter().map(|it| it.1)).as_secs_f64() / share)
}
