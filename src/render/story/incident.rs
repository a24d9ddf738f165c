//! An incident's symptom and cause, as a report would open with them.

use super::Teller;
use super::words::who;
use crate::analysis::{Deadlock, Demand, Graph, Stall};
use crate::render::Options;

pub fn of_stall<'a>(graph: &Graph<'a>, stall: &Stall<'a>, options: &Options) -> [String; 2] {
    let mut sentences = Teller { graph, options }.symptom_and_cause(stall);
    [sentences.remove(0), sentences.join(" ")]
}

/// `clients` wait for a process in the cycle.
pub fn of_deadlock<'a>(
    graph: &Graph<'a>,
    deadlock: &Deadlock<'a>,
    clients: Option<&Demand>,
    options: &Options,
) -> [String; 2] {
    let teller = Teller { graph, options };
    let threads: Vec<_> = deadlock.waits.iter().map(|entry| &*entry.thread).collect();
    let stuck = || format!("{} stood still.", who(&threads));
    [clients.map_or_else(stuck, |demand| teller.symptom(demand)), teller.deadlock(deadlock)]
}

/// For clients whose waiting leads to no finding.
pub fn of_unexplained(graph: &Graph, clients: &Demand, options: &Options) -> [String; 2] {
    let cause = "The cause is not known: no thread was seen to work for them.";
    [Teller { graph, options }.symptom(clients), cause.to_owned()]
}
