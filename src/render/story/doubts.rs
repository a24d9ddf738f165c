//! Why the lack of findings may be no all-clear, a clause for each reason.

use super::Teller;
use super::words::some_of;
use crate::analysis::{
    Blindness, Demand, Node, Profile, Verdict, Waiting, blind_spots, endpoint_label, is_thrashing,
};
use crate::model::{Pid, Sight};
use crate::render::summary::LEAST_GAP;
use crate::render::units::{duration, percent};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::time::Duration;

/// A reply that is owed for this long is worth a word.
const OVERDUE: Duration = Duration::from_secs(1);

/// Tasks that are not seen, which matter even beside a finding, and then frames.
pub fn unseen(profile: &Profile) -> [Vec<String>; 2] {
    let [mut tasks, mut frames] = [Vec::new(), Vec::new()];
    for (kind, programs) in blind_spots(profile) {
        let programs = some_of(programs);
        match kind {
            Blindness::Tasks(kind) => {
                tasks.push(format!("the waits of {kind} in {programs} are not seen"))
            }
            Blindness::Frames => {
                frames.push(format!("the script or JIT frames of {programs} cannot be read"))
            }
        }
    }
    [tasks, frames]
}

/// What is wrong with the recording itself.
pub fn gaps(profile: &Profile) -> Vec<String> {
    let (totals, lost) = (profile.totals(), profile.endings().lost);
    let times = [(totals.unclear, "may be idleness or a stall"), (lost, "has lost its stacks")];
    let times = times.into_iter().filter(|(time, _)| *time > totals.time / 10);
    let times =
        times.map(|(time, what)| format!("{} of the time {what}", percent(time, totals.time)));
    let facts = [
        (profile.entries.is_empty(), "no wait is shown"),
        (
            profile.evidence.looks == 0,
            "the recording does not say whether clients were kept waiting",
        ),
        (profile.evidence.omitted > 0, "not all waiting connections could be counted"),
        (profile.recording.health.untracked_threads > 0, "some threads went untracked"),
        (
            profile.recording.cut_off || profile.recording.unrecorded >= LEAST_GAP,
            "only a part of the window is seen",
        ),
    ];
    let times = times.chain(super::goroutines::doubts(profile));
    times.chain(facts.into_iter().filter(|it| it.0).map(|it| it.1.to_owned())).collect()
}

impl Teller<'_, '_> {
    /// Waiting in these processes that is seen, but may be meant to be.
    pub(super) fn loose_ends(self, shown: &FxHashSet<Pid>) -> Vec<String> {
        let graph = self.graph;
        let demands = graph.demands.iter().filter(|it| !it.processes.is_disjoint(shown));
        let mut clauses: Vec<_> = demands.take(2).map(|demand| self.unexplained(demand)).collect();

        let is_stuck = |node: &&Node| {
            let is_stall = !node.filtered_out && node.class().verdict == Verdict::Stall;
            is_stall
                && node.stats.time > graph.length / 2
                && node.most_of_one_thread() > graph.length.mul_f64(0.75)
        };
        let stuck = graph.nodes.iter().find(is_stuck);
        clauses.extend(
            stuck.map(|node| format!("most of the time went to {}", self.waiting_in_brief(node))),
        );

        // What is read again without a wait is no stall, and so no finding.
        let is_shown = |node: &&Node| shown.contains(&node.entries[0].thread.pid);
        let mut large = graph.nodes.iter().filter(is_shown).filter(|node| graph.matters(node));
        let limit = large.find(|node| is_thrashing(graph, node)).and_then(|it| graph.limit_of(it));
        clauses
            .extend(limit.map(|it| format!("much of the work went to {}", self.limit(it, false))));

        // A service that answers may well keep one long poll open.
        let listens = |pid| graph.evidence.listeners.iter().any(|it| it.pid == pid);
        let has_clients = |pid| graph.demands.iter().any(|it| it.processes.contains(&pid));
        let programs: FxHashSet<_> = graph
            .nodes
            .iter()
            .map(|it| it.entries[0])
            .filter(|it| graph.is_served(it))
            .map(|it| &it.thread.process)
            .collect();
        let overdue = graph.evidence.sightings(Sight::Owed).filter(|it| {
            let owed = Waiting::of(std::iter::once(*it));
            let least =
                if (listens(it.pid) || programs.contains(&it.process)) && !has_clients(it.pid) {
                    1.5
                } else {
                    0.5
                };
            shown.contains(&it.pid)
                && owed.oldest >= OVERDUE
                && graph.evidence.mean(owed.time) >= least
        });
        let (peers, oldest): (BTreeSet<_>, Vec<_>) =
            overdue.map(|it| (endpoint_label(&it.at), it.oldest)).unzip();
        let oldest = oldest.into_iter().max().filter(|_| stuck.is_none()).map(duration);
        clauses.extend(oldest.map(|oldest| {
            format!("replies from {} were awaited for up to {oldest}", some_of(peers))
        }));
        let udp = shown.iter().flat_map(|&pid| graph.evidence.udp_ports(pid)).map(endpoint_label);
        let udp = Some(udp.collect::<BTreeSet<_>>()).filter(|ports| !ports.is_empty());
        clauses.extend(udp.map(|ports| format!("the clients of {} are not seen", some_of(ports))));
        clauses
    }

    fn unexplained(self, demand: &Demand) -> String {
        let how = match demand.is_explained() {
            true => "for threads that are not shown",
            false => {
                "for no thread that is seen to be busy, as long polls, streams and tasks inside an event loop do"
            }
        };
        format!(
            "clients of {} waited, {}, {how}",
            endpoint_label(&demand.service),
            self.how_many(demand)
        )
    }
}
