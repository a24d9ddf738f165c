//! The part of the wait-for graph that the page draws.

use crate::analysis::{Finding, Graph, Node, Root, Verdict, WakerGroup, interrupt_label};
use crate::render::Options;
use crate::render::story::{pool_of, site_label};
use crate::render::timeline::nanos;
use serde::Serialize;

/// How many groups of waits are drawn, besides those that their chains of causes lead to.
const MAX_HEADS: usize = 6;
/// An arrow explains at least this share of the waiting at its tail.
const MIN_SHARE: f64 = 0.1;

#[derive(Serialize)]
pub struct Drawn {
    nodes: Vec<DrawnNode>,
    /// Groups that are not idle and not drawn.
    omitted: usize,
}

#[derive(Serialize)]
struct DrawnNode {
    id: usize,
    who: String,
    what: String,
    site: String,
    reason: u8,
    verdict: Verdict,
    time: u64,
    /// Other nodes, with the share of this one's waiting that each explains.
    arrows: Vec<(usize, f64)>,
    /// Who ended the waits or had the CPU, for a node without arrows: a verb and a name.
    end: Option<(&'static str, String)>,
}

/// The findings' chains, then the largest other groups that are not idle.
pub fn drawn<'a>(graph: &Graph<'a>, findings: &[Finding<'a>], options: &Options) -> Drawn {
    let is_listed = |&at: &usize| {
        !graph.nodes[at].filtered_out && graph.nodes[at].class().verdict < Verdict::Idle
    };
    let way = |root: Option<&Root>| -> Vec<_> {
        root.iter().flat_map(|root| &root.chain).map(|step| step.node).collect()
    };
    let told = findings.iter().filter_map(|finding| match finding {
        Finding::Stall(stall) => Some(way(Some(stall.root()))),
        Finding::Deadlock(_) => None,
    });
    let others =
        (0..graph.nodes.len()).filter(is_listed).filter(|&at| graph.matters(&graph.nodes[at]));
    let others = others.map(|at| [vec![at], way(graph.causes_of(at).roots.first())].concat());
    let (mut shown, mut chains) = (Vec::new(), 0);
    for chain in told.chain(others) {
        if chains == MAX_HEADS {
            break;
        }
        chains += usize::from(!shown.contains(&chain[0]));
        for at in chain {
            shown.extend((!shown.contains(&at)).then_some(at));
        }
    }
    Drawn {
        nodes: shown.iter().map(|&at| node(graph, at, &shown, options)).collect(),
        omitted: (0..graph.nodes.len()).filter(|at| is_listed(at) && !shown.contains(at)).count(),
    }
}

fn node(graph: &Graph, id: usize, shown: &[usize], options: &Options) -> DrawnNode {
    let node = &graph.nodes[id];
    let (class, entry) = (node.class(), node.sites()[0].of);
    let edges = node.edges.iter().filter(|edge| shown.contains(&edge.to));
    let mut arrows: Vec<_> = edges.map(|edge| (edge.to, edge.share)).collect();
    arrows.retain(|&(_, share)| share >= MIN_SHARE);
    DrawnNode {
        id,
        who: pool_of(&node.threads().iter().map(|share| share.of).collect::<Vec<_>>()),
        what: class.phrase().to_owned(),
        site: site_label(&entry.class.site, &entry.stack, options.lines),
        reason: class.reason as u8,
        verdict: class.verdict,
        time: nanos(node.stats.time),
        end: end(node).filter(|_| arrows.is_empty()),
        arrows,
    }
}

fn end(node: &Node) -> Option<(&'static str, String)> {
    let rivals: Vec<_> = node.rivals().iter().map(|share| share.of).collect();
    if !rivals.is_empty() {
        return Some(("lost to", pool_of(&rivals)));
    }
    let name = match node.wakers().into_iter().next()?.of {
        WakerGroup::Interrupt(source) => interrupt_label(source).to_owned(),
        WakerGroup::Threads { threads, .. } => pool_of(&threads),
    };
    Some(("woken by", name))
}
