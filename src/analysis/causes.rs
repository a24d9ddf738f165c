//! Follows waiting along the graph's edges until it rests. No second is made or lost on the way.

use super::flow::{Basis, Edge, Flows};
use super::{Demand, Graph, Node, Reason};
use crate::model::{Ending, Limit};
use std::collections::{BTreeMap, BTreeSet};

/// The longest chain of causes that is followed.
const MAX_CHAIN: usize = 6;
/// Smaller shares are not followed, which bounds the work.
const LEAST_SHARE: f64 = 0.005;

/// One link of a chain of causes.
#[derive(Clone, Debug)]
pub struct Step<'a> {
    /// An index into [`Graph::nodes`].
    pub node: usize,
    /// That node, of the threads that this link is about.
    pub part: Node<'a>,
    /// How much of the previous link's waiting this one explains, from 0 to 1.
    pub share: f64,
    pub basis: Basis,
}

/// Where waiting comes to rest: code that runs, a device, a limit, a timer or a peer.
#[derive(Clone, Debug)]
pub struct Root<'a> {
    /// From the waiting to here. Never empty.
    pub chain: Vec<Step<'a>>,
    /// Of all the waiting, by whichever way.
    pub share: f64,
    pub limit: Option<&'a Limit>,
    /// It waits for some thread, but which is not known. Its share is part of the unexplained.
    pub is_dead_end: bool,
}

impl<'a> Root<'a> {
    pub fn last(&self) -> &Step<'a> {
        &self.chain[self.chain.len() - 1]
    }

    pub fn is_guessed(&self) -> bool {
        self.chain.iter().any(|step| step.basis.is_guess())
    }
}

/// What some waiting goes back to.
#[derive(Clone, Debug, Default)]
pub struct Causes<'a> {
    /// The largest first.
    pub roots: Vec<Root<'a>>,
    /// What makes the shares of the roots, without dead ends, add up to 1.
    pub unexplained: f64,
    /// The nodes that it passes through.
    pub visited: BTreeSet<usize>,
}

/// Nodes that suffer from one limit are one root.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rest<'a> {
    Node(usize),
    Limit(&'a str, bool),
}

/// All that has come to one root, and the way by which most of it did.
struct Arrivals<'e, 'a> {
    share: f64,
    way: Vec<&'e Edge<'a>>,
    weight: f64,
}

struct Walk<'e, 'a> {
    graph: &'e Graph<'a>,
    way: Vec<&'e Edge<'a>>,
    arrivals: BTreeMap<Rest<'a>, Arrivals<'e, 'a>>,
    visited: BTreeSet<usize>,
}

impl<'e, 'a> Walk<'e, 'a> {
    fn take(&mut self, edge: &'e Edge<'a>, share: f64) {
        if share < LEAST_SHARE {
            return;
        }
        let node = &self.graph.nodes[edge.to];
        self.way.push(edge);
        self.visited.insert(edge.to);
        let limit = self.graph.limit_of(node);
        let mut rest = 1.0;
        if limit.is_none() && self.way.len() <= MAX_CHAIN {
            rest -= node.unexplained;
            // What would go round in a circle stays.
            for next in &node.edges {
                if self.way.iter().all(|earlier| earlier.to != next.to) {
                    self.take(next, share * next.share);
                    rest -= next.share;
                }
            }
        }
        let has_place = !matches!(node.entries[0].stack.ending, Ending::Lost | Ending::Unsampled);
        if share * rest >= LEAST_SHARE && (has_place || !node.entries[0].is_blocked()) {
            let is_quota = node.class().reason == Reason::Throttled;
            let key =
                limit.map_or(Rest::Node(edge.to), |limit| Rest::Limit(&limit.cgroup, is_quota));
            let none = Arrivals { share: 0.0, way: Vec::new(), weight: 0.0 };
            let arrivals = self.arrivals.entry(key).or_insert(none);
            arrivals.share += share * rest;
            // A longer way tells more.
            let weight = share * rest * self.way.len() as f64;
            if weight > arrivals.weight {
                (arrivals.way, arrivals.weight) = (self.way.clone(), weight);
            }
        }
        self.way.pop();
    }
}

impl<'a> Graph<'a> {
    /// What a node's waiting goes back to.
    pub fn causes_of(&self, node: usize) -> Causes<'a> {
        let threads = self.nodes[node].threads();
        self.causes(&[Edge { to: node, share: 1.0, threads, basis: Basis::Waker }])
    }

    /// The same for a service's clients, through those of its workers that passed the filters.
    pub fn causes_for(&self, demand: &Demand) -> Causes<'a> {
        let (mut flows, seconds) = (Flows::default(), demand.all().time.as_secs_f64());
        self.follow_demand(demand, seconds, None, &mut flows);
        let mut edges = flows.into_edges(seconds);
        edges.retain(|edge| !self.nodes[edge.to].filtered_out);
        self.causes(&edges)
    }

    fn causes(&self, edges: &[Edge<'a>]) -> Causes<'a> {
        let (way, arrivals, visited) = Default::default();
        let mut walk = Walk { graph: self, way, arrivals, visited };
        edges.iter().for_each(|edge| walk.take(edge, edge.share));
        let root = |Arrivals { share, way, .. }| {
            let chain: Vec<_> = way.into_iter().map(|edge| self.step(edge)).collect();
            let last = &chain[chain.len() - 1];
            let limit = self.limit_of(&self.nodes[last.node]);
            let is_dead_end = limit.is_none() && last.part.is_dead_end(self);
            Root { chain, share, limit, is_dead_end }
        };
        let mut roots: Vec<_> = walk.arrivals.into_values().map(root).collect();
        roots.sort_by(|a, b| b.share.total_cmp(&a.share));
        let explained: f64 = roots.iter().filter(|it| !it.is_dead_end).map(|it| it.share).sum();
        Causes { roots, unexplained: (1.0 - explained).max(0.0), visited: walk.visited }
    }

    /// A node as the root of its own waiting.
    pub(super) fn dead_end(&self, node: usize, share: f64) -> Root<'a> {
        let edge = Edge { to: node, share: 1.0, threads: Vec::new(), basis: Basis::Waker };
        Root { chain: vec![self.step(&edge)], share, limit: None, is_dead_end: true }
    }

    pub(super) fn step(&self, edge: &Edge<'a>) -> Step<'a> {
        // Threads that only passed through would make a lone cause look like a crowd.
        let part = if self.nodes[edge.to].class().reason == Reason::Running { 10 } else { 50 };
        let least = edge.threads.first().map(|first| first.time / part).unwrap_or_default();
        let threads = edge.threads.iter().filter(|it| it.time >= least).map(|it| it.of.tid);
        let part = self.nodes[edge.to].of_threads(&threads.collect());
        // A link's figures are those of the threads that it names.
        let part = part.of_threads(&part.regulars().iter().map(|thread| thread.tid).collect());
        Step { node: edge.to, part, share: edge.share, basis: edge.basis }
    }

    /// The cgroup's limit that a node's time is due to.
    pub fn limit_of(&self, node: &Node) -> Option<&'a Limit> {
        let mut entries = node.entries.iter().take(8);
        match node.class().reason {
            Reason::Throttled => entries.find_map(|entry| self.evidence.quota_of(entry.thread.pid)),
            _ => self.evidence.memory_limit_behind(node.entries[0]),
        }
    }
}
