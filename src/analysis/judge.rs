//! Revises verdicts by what no single wait shows: who waits for whom.

use super::classify::{Side, side};
use super::{Entry, Graph, Node, Profile, Reason, Step, Verdict};
use crate::model::{Interrupt, Object, Waker};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

/// Each round carries a verdict one link along a chain.
const MAX_ROUNDS: usize = 4;

/// A change to an entry's class.
#[derive(Clone, Copy)]
struct Ruling {
    verdict: Verdict,
    reason: Option<Reason>,
    evidence: &'static str,
}

const PARKED: Ruling =
    Ruling { verdict: Verdict::Idle, reason: None, evidence: "a pool parked in its start routine" };
const CONTENDED: Ruling = Ruling {
    verdict: Verdict::Stall,
    reason: Some(Reason::Lock),
    evidence: "its waiters hand one futex to each other",
};
const HELD_UP: Ruling =
    Ruling { verdict: Verdict::Stall, reason: None, evidence: "its waker was stalled" };
const HOLDS_UP: Ruling =
    Ruling { verdict: Verdict::Stall, reason: None, evidence: "others wait behind it" };

/// Revises the verdicts of a profile that has not been filtered.
pub(super) fn revise(profile: &mut Profile) {
    for round in 0..MAX_ROUNDS {
        let rulings = rulings(&Graph::new(profile), round == 0);
        for entry in &mut profile.entries {
            if let Some(ruling) = rulings.get(&std::ptr::from_ref(entry)) {
                let class = &mut entry.class;
                if let Some(reason) = ruling.reason.filter(|&reason| reason != class.reason) {
                    (class.reason, class.what) = (reason, None);
                }
                (class.verdict, class.evidence) = (ruling.verdict, Some(ruling.evidence));
            }
        }
        // Only a new stall can change the next round.
        if !rulings.values().any(|ruling| ruling.verdict == Verdict::Stall) {
            break;
        }
    }
}

fn rulings(graph: &Graph, first_round: bool) -> FxHashMap<*const Entry, Ruling> {
    let mut rulings = FxHashMap::default();
    for (at, node) in graph.nodes.iter().enumerate() {
        let ruling = match node.class().verdict {
            Verdict::Unclear if first_round && is_parked_pool(graph, node) => PARKED,
            Verdict::Unclear if is_contended(node) => CONTENDED,
            Verdict::Unclear if graph.matters(node) && is_held_up(graph, at) => HELD_UP,
            _ => continue,
        };
        rulings.extend(node.entries.iter().map(|&entry| (std::ptr::from_ref(entry), ruling)));
    }
    for (at, node) in graph.nodes.iter().enumerate() {
        if node.class().verdict == Verdict::Stall && graph.matters(node) {
            let holders = holding_up(graph, at).into_iter();
            rulings.extend(holders.map(|entry| (std::ptr::from_ref(entry), HOLDS_UP)));
        }
    }
    rulings
}

/// Several threads that spent the recording in their start routine or one call below it, and
/// that nothing but timers woke. A hung request stands deeper.
fn is_parked_pool(graph: &Graph, node: &Node) -> bool {
    let class = node.class();
    let deepest = match class.reason {
        Reason::Condvar | Reason::Poll => 2,
        Reason::Sleep => 1,
        _ => return false,
    };
    if class.site.depth.is_none_or(|depth| depth > deepest) {
        return false;
    }
    // The wake-up that tells a pool to exit is no work.
    let threads = node.threads();
    let is_timer = |entry: &Entry| matches!(entry.waker, Some(Waker::Interrupt(Interrupt::Timer)));
    let woken = node.entries.iter().filter(|entry| entry.waker.is_some() && !is_timer(entry));
    let wakeups = woken.fold(0, |sum: u64, entry| sum.saturating_add(entry.stats.count));
    threads.len() > 1 && wakeups <= threads.len() as u64 && threads[1].time >= graph.length / 2
}

/// Waiters for a lock share its futex and wake each other. Idle workers are woken by a producer.
fn is_contended(node: &Node) -> bool {
    if !matches!(node.class().reason, Reason::Lock | Reason::Other) || !node.is_woken_by(node) {
        return false;
    }
    // A node spans the processes of one program. Each may have a futex of its own, and forked ones
    // that share a futex have it at one address.
    let mut futexes = FxHashMap::<u64, (FxHashSet<_>, FxHashMap<_, Duration>)>::default();
    for entry in &node.entries {
        if let Some(&Object::Futex { address, .. }) = entry.object.as_deref() {
            let (waiters, by_process) = futexes.entry(address).or_default();
            waiters.insert(entry.thread.tid);
            let time = by_process.entry(entry.thread.pid).or_default();
            *time = time.saturating_add(entry.stats.time);
        }
    }
    let mut hottest = FxHashMap::<_, Duration>::default();
    let shared = futexes.into_values().filter(|(waiters, _)| waiters.len() > 1);
    for (pid, time) in shared.flat_map(|(_, by_process)| by_process) {
        hottest.entry(pid).and_modify(|most| *most = time.max(*most)).or_insert(time);
    }
    hottest.into_values().fold(Duration::ZERO, Duration::saturating_add) > node.stats.time / 2
}

/// Whether a wait for another thread's result leads to a stall. Event loops and parents wait for
/// many things at once, and a server's client is no part of its work.
fn is_held_up(graph: &Graph, at: usize) -> bool {
    let node = &graph.nodes[at];
    let awaits_result = match node.class().reason {
        Reason::Condvar | Reason::Lock | Reason::Pipe | Reason::Other => true,
        Reason::Network => side(node.entries[0].object.as_deref()) == Side::Unknown,
        _ => false,
    };
    let is_stalled = |step: &Step| {
        let class = graph.nodes[step.node].class();
        step.share >= 0.5 && class.verdict == Verdict::Stall && !class.reason.is_cpu()
    };
    // A worker that waits for work from those who wait for it is not held up by them.
    let is_awaited = |step: &Step| graph.nodes[step.node].is_woken_by(node);
    awaits_result && node.attributed >= node.stats.time / 2 && {
        let chain = graph.chain(at);
        chain.first().is_some_and(is_stalled) && !chain.iter().any(is_awaited)
    }
}

/// The entries that do not look like stalls but that a stalled node waits behind. Their
/// pool-mates, which hold nothing, stay as they are.
fn holding_up<'a>(graph: &Graph<'a>, at: usize) -> Vec<&'a Entry> {
    let edge = graph.cause(at).and_then(|step| graph.edge(at, step.node));
    let Some(edge) = edge.filter(|edge| graph.nodes[edge.to].class().verdict != Verdict::Stall)
    else {
        return Vec::new();
    };
    let target = &graph.nodes[edge.to];
    let own: FxHashMap<_, _> = target.threads().iter().map(|own| (own.of.tid, own.time)).collect();
    let holders: FxHashSet<_> = (edge.threads.iter())
        .filter(|waker| own.get(&waker.of.tid).is_some_and(|&own| waker.time >= own / 10))
        .map(|waker| waker.of.tid)
        .collect();
    target.entries.iter().copied().filter(|entry| holders.contains(&entry.thread.tid)).collect()
}
