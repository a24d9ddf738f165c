//! The part of the wait-for graph that the page draws.

use super::part::Part;
use crate::analysis::{Finding, Graph, Node, Root, Verdict, WakerGroup, interrupt_label};
use crate::render::Options;
use crate::render::story::{pool_of, site_label};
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
    part: Part,
    what: String,
    site: String,
    reason: u8,
    verdict: Verdict,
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
        Finding::Stall(stall) => Some(stall.root()),
        Finding::Deadlock(_) => None,
    });
    // A box has the threads and the time that the first finding to name it tells of.
    let part = |at: usize| {
        let step = told.clone().flat_map(|root| &root.chain).find(|step| step.node == at);
        Part::new(at, step.map_or(&graph.nodes[at], |step| &step.part))
    };
    let others =
        (0..graph.nodes.len()).filter(is_listed).filter(|&at| graph.matters(&graph.nodes[at]));
    let others = others.map(|at| [vec![at], way(graph.causes_of(at).roots.first())].concat());
    let (mut shown, mut chains) = (Vec::new(), 0);
    for chain in told.clone().map(Some).map(way).chain(others) {
        if chains == MAX_HEADS {
            break;
        }
        chains += usize::from(!shown.contains(&chain[0]));
        for at in chain {
            shown.extend((!shown.contains(&at)).then_some(at));
        }
    }
    Drawn {
        nodes: shown.iter().map(|&at| node(graph, part(at), &shown, options)).collect(),
        omitted: (0..graph.nodes.len()).filter(|at| is_listed(at) && !shown.contains(at)).count(),
    }
}

fn node(graph: &Graph, part: Part, shown: &[usize], options: &Options) -> DrawnNode {
    let node = &graph.nodes[part.node];
    let (class, entry) = (node.class(), node.sites()[0].of);
    let edges = node.edges.iter().filter(|edge| shown.contains(&edge.to));
    let mut arrows: Vec<_> = edges.map(|edge| (edge.to, edge.share)).collect();
    arrows.retain(|&(_, share)| share >= MIN_SHARE);
    DrawnNode {
        part,
        what: class.phrase().to_owned(),
        site: site_label(&entry.class.site, &entry.stack, options.lines),
        reason: class.reason as u8,
        verdict: class.verdict,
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
