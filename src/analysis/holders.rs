//! What the holders of a lock did with it, by elimination.
//!
//! Only one of a waker's waits is recorded, which may be the brief sync that ends a long transaction.
//! But while a thread waited for the lock, some holder was on a CPU or in some other wait. Time
//! that neither their CPU time nor their smaller waits can cover was spent in their largest one.

use super::node::{Node, Share, tally};
use super::{Edge, Reason, Verdict};
use crate::model::{Thread, Tid};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// Each thread's time by node.
type Budgets = FxHashMap<Tid, Vec<Share<usize>>>;

/// Adds what elimination shows to the edges of the locks that were often contended.
pub(super) fn infer(nodes: &mut [Node<'_>], length: Duration) {
    let (mut budgets, mut ran) = (Budgets::default(), FxHashMap::<Tid, Duration>::default());
    for (at, node) in nodes.iter().enumerate() {
        for entry in &node.entries {
            if entry.class.reason == Reason::Running {
                let sum = ran.entry(entry.thread.tid).or_default();
                *sum = sum.saturating_add(entry.stats.time);
                continue;
            }
            let budget = budgets.entry(entry.thread.tid).or_default();
            match budget.last_mut().filter(|last| last.of == at) {
                Some(last) => last.time = last.time.saturating_add(entry.stats.time),
                None => budget.push(Share { of: at, time: entry.stats.time }),
            }
        }
    }
    for (at, node) in nodes.iter_mut().enumerate().filter(|(_, node)| node.stats.time > length / 10)
    {
        let holders = holders(node);
        let own = |holder: &Thread| budgets.get(&holder.tid).map_or(&[][..], Vec::as_slice);
        // Where running time was not recorded, it is at most what the waits leave.
        let running = |holder: &&Thread| match ran.is_empty() {
            true => own(holder).iter().fold(length, |rest, share| rest.saturating_sub(share.time)),
            false => ran.get(&holder.tid).copied().unwrap_or_default(),
        };
        if node.class().reason == Reason::Gil {
            let wakers = node.entries.iter().filter_map(|entry| entry.waking_thread());
            let wakers: FxHashMap<_, _> = wakers.map(|it| (it.tid, running(&it))).collect();
            let all = wakers.values().copied().fold(Duration::ZERO, Duration::saturating_add);
            let most = wakers.into_iter().max_by_key(|&(tid, time)| (time, tid));
            // Threads that share the GIL evenly have no one holder.
            node.gil_holder = most.filter(|it| ran.is_empty() || it.1 > all / 2).map(|it| it.0);
        }
        let running = holders.iter().map(running).reduce(Duration::saturating_add);
        node.wakers_running = running;
        let Some(running) = running else { continue };
        let class = node.class();
        if (class.reason, class.verdict) != (Reason::Lock, Verdict::Stall) {
            continue;
        }
        let elsewhere = holders.iter().flat_map(|holder| own(holder)).filter(|it| it.of != at);
        let elsewhere = tally(elsewhere.map(|share| (share.of, share.of, share.time)));
        let Some((largest, smaller)) = elsewhere.split_first() else { continue };
        // The lock was held for at least as long as any one thread waited for it.
        let held = node.threads()[0].time;
        let rest = held.saturating_sub(running);
        let rest = smaller.iter().fold(rest, |rest, share| rest.saturating_sub(share.time));
        // Sampling moves time between a thread's waits, so estimates must leave more over.
        if rest > if node.stats.sampled { held / 2 } else { held / 4 } {
            let there = |holder: &Thread| own(holder).iter().find(|it| it.of == largest.of);
            let threads =
                holders.iter().filter_map(|&of| Some(Share { of, time: there(of)?.time }));
            let inferred = rest.min(largest.time).div_duration_f64(held);
            note(node, largest.of, inferred, threads.collect());
        }
    }
}

/// The threads that ended nearly all of a node's waits, if threads did.
fn holders<'a>(node: &Node<'a>) -> Vec<&'a Thread> {
    let wakers = node.entries.iter().filter_map(|&entry| {
        entry.waking_thread().map(|waker| (waker.tid, waker, entry.stats.time))
    });
    let mut wakers = tally(wakers);
    let least = wakers.first().map_or(Duration::ZERO, |first| first.time / 10);
    wakers.retain(|waker| waker.time >= least);
    let covered = wakers.iter().fold(Duration::ZERO, |sum, waker| sum.saturating_add(waker.time));
    if covered < node.stats.time - node.stats.time / 4 {
        wakers.clear();
    }
    wakers.into_iter().map(|waker| waker.of).collect()
}

fn note<'a>(node: &mut Node<'a>, to: usize, inferred: f64, threads: Vec<Share<&'a Thread>>) {
    match node.edges.iter_mut().find(|edge| edge.to == to) {
        Some(edge) => (edge.inferred, edge.threads) = (inferred, threads),
        None => {
            let (time, overlap) = (Duration::ZERO, Duration::ZERO);
            node.edges.push(Edge { to, time, overlap, inferred, threads });
        }
    }
}
