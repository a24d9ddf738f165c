//! The waits that hold work up, each with its chain of causes.

use super::classify::{Side, side};
use super::deadlock::deadlocks;
use super::{Deadlock, Graph, Node, Profile, Reason, Step, Verdict};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

/// Something that a report leads with.
#[derive(Clone, Debug)]
pub enum Finding<'a> {
    Deadlock(Deadlock<'a>),
    /// A node of the graph, and the chain from it to the root cause.
    Stall {
        node: usize,
        chain: Vec<Step>,
    },
}

/// Deadlocks, then stalls with the most costly first. A stall that is a link in the chain of
/// another of like size is told there.
pub fn findings<'a>(profile: &'a Profile, graph: &Graph<'a>) -> Vec<Finding<'a>> {
    let deadlocks = deadlocks(profile);
    let stuck: FxHashSet<_> =
        deadlocks.iter().flat_map(|cycle| &cycle.waits).map(|entry| entry.thread.tid).collect();
    let off_cpu = off_cpu_by_program(graph);
    let mut stalls = Vec::new();
    for (at, node) in graph.nodes.iter().enumerate() {
        let is_told =
            || node.entries.iter().all(|e| e.still_waiting && stuck.contains(&e.thread.tid));
        if node.filtered_out || !graph.matters(node) || is_told() {
            continue;
        }
        let is_finding = match (node.class().verdict, node.class().reason) {
            (Verdict::Stall, Reason::Runqueue | Reason::Preempted) => {
                is_starved(graph, node, off_cpu[&*node.entries[0].thread.process])
            }
            (Verdict::Stall, _) => true,
            (Verdict::Unclear, Reason::Network) => may_await_a_slow_peer(graph, at),
            _ => false,
        };
        if is_finding {
            stalls.push((at, graph.chain(at)));
        }
    }
    let time = |at: usize| graph.nodes[at].stats.time;
    // A chain ranks by its costliest link, since it stands for all that it absorbs.
    let mut ranks: FxHashMap<_, _> = stalls.iter().map(|&(at, _)| (at, time(at))).collect();
    for (head, chain) in &stalls {
        for step in chain.iter().filter(|step| time(step.node) / 2 <= time(*head)) {
            if ranks.contains_key(head)
                && let Some(rank) = ranks.remove(&step.node)
            {
                ranks.entry(*head).and_modify(|own| *own = rank.max(*own));
            }
        }
    }
    stalls.retain(|(at, _)| ranks.contains_key(at));
    stalls.sort_by_key(|(at, _)| (graph.nodes[*at].class().verdict, std::cmp::Reverse(ranks[at])));
    let stalls = stalls.into_iter().map(|(node, chain)| Finding::Stall { node, chain });
    deadlocks.into_iter().map(Finding::Deadlock).chain(stalls).collect()
}

impl Graph<'_> {
    /// Whether a node is more than noise: a fiftieth of the recording, or one wait of 100 ms.
    pub fn matters(&self, node: &Node) -> bool {
        let longest = node.stats.longest.map_or(Duration::ZERO, |wait| wait.length);
        node.stats.time >= (self.length / 50).max(Duration::from_millis(10))
            || longest.min(node.stats.time) >= Duration::from_millis(100)
    }
}

fn off_cpu_by_program<'a>(graph: &Graph<'a>) -> FxHashMap<&'a str, Duration> {
    let mut sums: FxHashMap<&str, Duration> = FxHashMap::default();
    for node in &graph.nodes {
        let sum = sums.entry(&node.entries[0].thread.process).or_default();
        *sum = sum.saturating_add(node.stats.time);
    }
    sums
}

/// Every wake-up waits a little for a CPU, and over many idle threads that adds up.
fn is_starved(graph: &Graph, node: &Node, off_cpu: Duration) -> bool {
    node.threads()[0].time >= graph.length / 10
        || (node.stats.time >= graph.length / 10 && node.stats.time >= off_cpu / 10)
}

/// A Unix socket does not tell a client with a slow server from a server with a slow client.
fn may_await_a_slow_peer(graph: &Graph, at: usize) -> bool {
    let node = &graph.nodes[at];
    let object = node.entries[0].object.as_deref();
    object.is_some()
        && side(object) == Side::Unknown
        && node.attributed >= node.stats.time / 2
        && graph.cause(at).is_some_and(|step| {
            step.share >= 0.5 && graph.nodes[step.node].class().verdict != Verdict::Idle
        })
}
