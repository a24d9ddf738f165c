//! The waits that a paragraph or a box of the graph speaks of, so that a click shows just those.

use crate::analysis::{Entry, Finding, Graph, Node};
use crate::render::story::pool_of;
use crate::render::timeline::nanos;
use serde::Serialize;

/// What some threads have of a node of the wait-for graph.
#[derive(Clone, Serialize)]
pub struct Part {
    pub node: usize,
    tids: Vec<u32>,
    who: String,
    time: u64,
}

impl Part {
    /// `waits` is the node at that index, or some threads' share of it.
    pub fn new(node: usize, waits: &Node) -> Self {
        let threads: Vec<_> = waits.threads().iter().map(|share| share.of).collect();
        // These threads stand for kinds, whose number is not that of the goroutines.
        let who = match waits.is_goroutines() {
            true => format!("goroutines of {}", threads[0].process),
            false => pool_of(&threads),
        };
        let tids = threads.iter().map(|thread| thread.tid.0).collect();
        Self { node, tids, who, time: nanos(waits.stats.time) }
    }
}

/// The parts of each paragraph of a finding's story.
pub fn parts_of(
    graph: &Graph,
    finding: &Finding,
    node_of: impl Fn(&Entry) -> usize,
) -> Vec<Vec<Part>> {
    let of_threads = |waits: &[&Entry]| {
        let tids = waits.iter().map(|entry| entry.thread.tid).collect();
        let mut nodes: Vec<_> = waits.iter().map(|entry| node_of(entry)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes.into_iter().map(|at| Part::new(at, &graph.nodes[at].of_threads(&tids))).collect()
    };
    match finding {
        Finding::Stall(stall) => {
            stall.root().chain.iter().map(|step| vec![Part::new(step.node, &step.part)]).collect()
        }
        Finding::Deadlock(cycle) => {
            std::iter::once(&cycle.waits[..]).chain(cycle.waits.chunks(1)).map(of_threads).collect()
        }
    }
}
