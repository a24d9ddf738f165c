//! Follows a wait for a reply into the server, and a server's clients to its workers.

use super::flow::{Basis, Flows};
use super::{Demand, Entry, Graph, Node, Share, Verdict, endpoint_label, ratio, tally, total};
use crate::model::{Endpoint, Object, Peer, Sight, Turn};
use rustc_hash::FxHashSet;

impl<'a> Graph<'a> {
    /// Passes an entry's time on to the recorded servers that it waits for. False if there is none.
    pub(super) fn follow_servers(&self, at: usize, entry: &Entry, flows: &mut Flows<'a>) -> bool {
        let (peers, mut is_followed) = (self.awaited_by(entry), false);
        let owed = total(peers.iter().map(|it| it.time));
        // A service that calls itself has nobody else to wait for.
        let is_other = |demand: &&Demand| !demand.workers.contains(&entry.thread.tid);
        for peer in &peers {
            if let Some(demand) = self.server_at(&peer.of).filter(is_other) {
                let seconds = entry.stats.time.as_secs_f64() * ratio(peer.time, owed);
                is_followed |= self.follow_demand(demand, seconds, Some(at), flows);
            }
        }
        is_followed
    }

    /// The servers whose replies a wait is for: its socket's, or those that owe its event loop one.
    pub fn awaited_by(&self, entry: &Entry) -> Vec<Share<Endpoint>> {
        let of = match entry.object.as_deref() {
            _ if entry.is_event_loop() || entry.awaits_a_relayed_reply() => {
                let owed = self.evidence.of(Sight::Owed, entry.thread.pid);
                return tally(owed.map(|it| (&it.at, it.at.clone(), it.time)));
            }
            Some(&Object::Socket(
                Peer::Inet { remote: Some(address), .. },
                Turn::Reply | Turn::Sending,
            )) => Endpoint::Inet { address, network: self.evidence.network_of(entry.thread.pid) },
            Some(Object::Socket(Peer::Unix { path: Some(path) }, Turn::Connected)) => {
                Endpoint::Unix(path.clone())
            }
            _ => return Vec::new(),
        };
        vec![Share { of, time: entry.stats.time }]
    }

    /// The service at an address, if it is in the recording and has clients waiting.
    pub fn server_at(&self, peer: &Endpoint) -> Option<&'a Demand> {
        self.demands.iter().find(|demand| demand.addresses.iter().any(|it| leads_to(peer, it)))
    }

    /// The servers whose replies a node's waits are for.
    pub fn peers_of(&self, node: &Node) -> Vec<Share<Endpoint>> {
        let mut loops = FxHashSet::default();
        let entries =
            node.entries.iter().filter(|it| !it.is_event_loop() || loops.insert(it.thread.pid));
        let peers = entries.flat_map(|entry| self.awaited_by(entry));
        tally(peers.map(|peer| (endpoint_label(&peer.of), peer.of, peer.time)))
    }

    /// How many workers a service has, if none of them or of their like has time to spare.
    pub fn full_pool(&self, demand: &Demand) -> Option<usize> {
        let workers: Vec<_> = demand.workers.iter().filter_map(|&it| self.budgets.of(it)).collect();
        let is_idle = |at: usize| self.nodes[at].class().verdict == Verdict::Idle;
        let spare = total(workers.iter().map(|it| it.time_where(is_idle)));
        let all = total(workers.iter().map(|it| it.time_where(|_| true)));
        // Workers that are made for each connection are no pool, and then nobody queues.
        let waiting = demand.mean(demand.all());
        let is_backed_up =
            demand.mean(demand.queued) >= 0.5 || waiting >= workers.len() as f64 + 0.9;
        (is_backed_up && !demand.workers.iter().any(|it| it.is_tasks()) && spare < all / 10)
            .then(|| ratio(all, self.length).round().max(1.0) as usize)
    }

    /// Passes clients' waiting on to what their workers and relays did. False if that is nothing.
    pub(super) fn follow_demand(
        &self,
        demand: &Demand,
        seconds: f64,
        from: Option<usize>,
        flows: &mut Flows<'a>,
    ) -> bool {
        let is_relay = |to: usize| self.nodes[to].entries[0].is_event_loop();
        let is_work = |to: usize| {
            Some(to) != from
                && !self.nodes[to].entries[0].was_idle
                && matches!(self.nodes[to].class().verdict, Verdict::Stall | Verdict::Running)
        };
        let relays: Vec<_> =
            demand.relays.iter().flat_map(|&it| self.budgets.of_process(it)).collect();
        let workers: Vec<_> = demand.workers.iter().filter_map(|&it| self.budgets.of(it)).collect();
        let relayed = match (relays.is_empty(), workers.is_empty()) {
            (true, _) => 0.0,
            (_, true) => seconds,
            _ => seconds * ratio(demand.watched.time, demand.all().time),
        };
        flows.spread(
            &relays,
            if demand.has_few_calls { Basis::Calls } else { Basis::Server },
            relayed,
            |to| is_work(to) && is_relay(to),
        ) | flows
            .spread(&workers, Basis::Server, seconds - relayed, |to| is_work(to) && !is_relay(to))
    }
}

/// A loopback address means something else in each network namespace.
fn leads_to(peer: &Endpoint, server: &Endpoint) -> bool {
    peer == server
        || peer.address().is_some_and(|it| !it.ip().is_loopback() && Some(it) == server.address())
}
