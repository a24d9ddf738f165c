//! The waits that hold work up, each with its chain of causes.

use super::classify::{Side, side};
use super::deadlock::deadlocks;
use super::{Deadlock, Entry, Graph, Node, Profile, Reason, Step, Verdict};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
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
    let stalls = stalls(graph, &deadlocks).into_iter().map(|node| (node, graph.chain(node)));
    let mut stalls: Vec<_> = stalls.collect();
    let ranks = ranks(graph, &stalls);
    stalls.retain(|(node, _)| ranks.contains_key(node));
    stalls.sort_by_key(|(node, _)| (graph.nodes[*node].class().verdict, Reverse(ranks[node])));
    let stalls = stalls.into_iter().map(|(node, chain)| Finding::Stall { node, chain });
    deadlocks.into_iter().map(Finding::Deadlock).chain(stalls).collect()
}

/// The nodes that are worth a finding, other than those that a deadlock tells of.
fn stalls(graph: &Graph, deadlocks: &[Deadlock]) -> Vec<usize> {
    let stuck = deadlocks.iter().flat_map(|cycle| &cycle.waits);
    let stuck: FxHashSet<_> = stuck.map(|entry| entry.thread.tid).collect();
    let is_stuck = |entry: &&Entry| entry.still_waiting && stuck.contains(&entry.thread.tid);
    let off_cpu = off_cpu_by_program(graph);
    let is_finding = |&at: &usize| {
        let node = &graph.nodes[at];
        if node.filtered_out || !graph.matters(node) || node.entries.iter().all(is_stuck) {
            return false;
        }
        match (node.class().verdict, node.class().reason) {
            (Verdict::Stall, Reason::Runqueue | Reason::Preempted) => {
                is_starved(graph, node, off_cpu[&*node.entries[0].thread.process])
            }
            (Verdict::Stall, _) => true,
            (Verdict::Unclear, Reason::Network) => may_await_a_slow_peer(graph, at),
            _ => false,
        }
    };
    (0..graph.nodes.len()).filter(is_finding).collect()
}

/// The time that each stall ranks by. One that is told in another's chain has none, and that other
/// ranks by its costliest link.
fn ranks(graph: &Graph, stalls: &[(usize, Vec<Step>)]) -> FxHashMap<usize, Duration> {
    let time = |node: usize| graph.nodes[node].stats.time;
    let mut ranks: FxHashMap<_, _> = stalls.iter().map(|&(node, _)| (node, time(node))).collect();
    for (head, chain) in stalls {
        let of_like_size = chain.iter().filter(|step| time(step.node) / 2 <= time(*head));
        for step in of_like_size {
            if ranks.contains_key(head)
                && let Some(rank) = ranks.remove(&step.node)
            {
                ranks.entry(*head).and_modify(|own| *own = rank.max(*own));
            }
        }
    }
    ranks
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
    for node in graph.nodes.iter().filter(|node| node.class().reason != Reason::Running) {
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
