//! Asks a report of the last periods what is behind a suspicion.

use super::incident::Words;
use super::readings::Service;
use crate::analysis::{
    Deadlock, Demand, Entry, Finding, Graph, Profile, ProfileBuilder, Reason, Rules, Stall,
    endpoint_label, findings, ratio,
};
use crate::model::period::Period;
use crate::model::{Header, Name, Update};
use crate::render::{Options, story};
use rustc_hash::FxHashSet;

/// Where nothing is seen to work for them, this many connections must lie in the accept queue.
/// Other waiting ones may be streams or long polls.
const UNACCEPTED: f64 = 1.0;

/// A finding, and the services that it bears on.
#[derive(Clone, Default)]
pub struct Case {
    /// Those that it holds up.
    pub victims: Vec<Service>,
    /// The services on the way to its main cause, and to its smaller ones.
    pub chain: Vec<Service>,
    pub beside: Vec<Service>,
    /// As in an incident.
    pub service: Name,
    pub cgroup: Name,
    pub public: Words,
    pub trusted: Words,
}

pub fn profile<'a>(
    periods: impl Iterator<Item = &'a Period>,
    header: &Header,
    rules: Rules,
) -> Profile {
    let mut builder = ProfileBuilder::new(rules);
    builder.begin(header);
    for period in periods {
        period.updates.iter().for_each(|update| builder.add(update));
        builder.add(&Update::Dormant(period.dormant.clone()));
        builder.add(&Update::Drain(period.drain.clone()));
    }
    builder.finish()
}

/// The cases that bear on `suspects`, the most telling first. A stall for which no client waits must
/// hold up `least_threads` on average.
pub fn cases(profile: &Profile, suspects: &FxHashSet<Service>, least_threads: f64) -> Vec<Case> {
    let graph = Graph::new(profile);
    let root_of = |demand| graph.causes_for(demand).roots.first().map(|root| root.last().node);
    let roots = graph.demands.iter().map(|demand| (demand, root_of(demand))).collect();
    let examiner = Examiner { profile, graph: &graph, roots, suspects };
    let findings = findings(profile, &graph);
    let found = findings.iter().filter_map(|finding| match finding {
        Finding::Deadlock(deadlock) => examiner.of_deadlock(deadlock),
        Finding::Stall(stall) if stall.clients.is_some() => examiner.of_clients(stall),
        Finding::Stall(stall) => examiner.of_threads(stall, least_threads),
    });
    let unexplained = examiner.roots.iter().filter(|(_, root)| root.is_none());
    let mut cases: Vec<_> =
        found.chain(unexplained.filter_map(|(demand, _)| examiner.of_queue(demand))).collect();
    // A chain that ends at a port whose clients wait says less than that port's own.
    cases.sort_by_key(|case| matches!(case.chain.last(), Some(Service::Port(_))));
    cases
}

struct Examiner<'a, 'g> {
    profile: &'a Profile,
    graph: &'g Graph<'a>,
    /// The node in which each demand's waiting mostly comes to rest.
    roots: Vec<(&'a Demand, Option<usize>)>,
    suspects: &'g FxHashSet<Service>,
}

fn port(demand: &Demand) -> Service {
    Service::Port(demand.service.clone())
}

fn program(entry: &Entry) -> Service {
    Service::Program(entry.cgroup.path.clone(), entry.thread.process.clone())
}

impl<'a> Examiner<'a, '_> {
    fn of_deadlock(&self, deadlock: &Deadlock<'a>) -> Option<Case> {
        let is_stuck = |it: &&Demand| {
            deadlock.waits.iter().any(|entry| it.processes.contains(&entry.thread.pid))
        };
        let demands = || self.graph.demands.iter().filter(is_stuck);
        let victims = demands().map(port).chain(deadlock.waits.iter().map(|it| program(it)));
        let (case, clients) =
            (Case { victims: victims.collect(), ..Case::default() }, demands().next());
        self.told(case, clients, deadlock.waits.first().copied(), |options| {
            story::of_deadlock(self.graph, deadlock, clients, options)
        })
    }

    /// Services that wait for one another are one finding.
    fn of_clients(&self, stall: &Stall<'a>) -> Option<Case> {
        let alike = self.roots.iter().filter(|(_, root)| *root == Some(stall.root().last().node));
        self.of_stall(stall, alike.map(|(demand, _)| port(demand)).collect())
    }

    fn of_threads(&self, stall: &Stall<'a>, least_threads: f64) -> Option<Case> {
        let head = &stall.root().chain[0].part;
        let first = head.entries[0];
        // A batch job takes whatever CPU time there is.
        let is_job = matches!(first.class.reason, Reason::Runqueue | Reason::Preempted)
            && !self.graph.is_served(first);
        let matters = !is_job && ratio(head.stats.time, self.graph.length) >= least_threads;
        matters.then(|| self.of_stall(stall, vec![program(first)]))?
    }

    fn of_stall(&self, stall: &Stall<'a>, victims: Vec<Service>) -> Option<Case> {
        let steps = || stall.root().chain.iter().map(|step| step.part.entries[0]);
        let is_on_the_way = |it: &&Demand| steps().any(|on| it.processes.contains(&on.thread.pid));
        let visited =
            stall.causes.visited.iter().map(|&at| program(self.graph.nodes[at].entries[0]));
        let beside = visited.chain(self.graph.demands.iter().filter(is_on_the_way).map(port));
        let peers = self.graph.peers_of(&stall.root().last().part);
        let server = peers.first().and_then(|peer| self.graph.server_at(&peer.of));
        let (chain, beside) =
            (steps().map(program).chain(server.map(port)).collect(), beside.collect());
        let case = Case { victims, chain, beside, ..Case::default() };
        self.told(case, stall.clients, steps().next(), |options| {
            story::of_stall(self.graph, stall, options)
        })
    }

    fn of_queue(&self, demand: &Demand) -> Option<Case> {
        let case = Case { victims: vec![port(demand)], ..Case::default() };
        let words = |options: &Options| story::of_unexplained(self.graph, demand, options);
        (demand.mean(demand.queued) >= UNACCEPTED)
            .then(|| self.told(case, Some(demand), None, words))?
    }

    /// Names a case after its clients or else its first thread, if it bears on a suspect.
    fn told(
        &self,
        case: Case,
        clients: Option<&Demand>,
        first: Option<&Entry>,
        tell: impl Fn(&Options) -> [String; 2],
    ) -> Option<Case> {
        let mut services = case.victims.iter().chain(&case.chain).chain(&case.beside);
        services.find(|service| self.suspects.contains(service))?;
        let serves = |it: &&Entry| clients.is_some_and(|of| of.processes.contains(&it.thread.pid));
        let entry = clients.and_then(|_| self.profile.passing().find(serves)).or(first);
        let service = match clients {
            Some(demand) => endpoint_label(&demand.service).as_str().into(),
            None => entry?.thread.process.clone(),
        };
        let [public, trusted] = [false, true].map(|addresses| {
            let words = tell(&Options { addresses, ..Options::default() });
            let [symptom, cause] = words.map(|text| text.as_str().into());
            Words { symptom, cause }
        });
        let cgroup = entry.map(|entry| entry.cgroup.path.clone()).unwrap_or_default();
        Some(Case { service, cgroup, public, trusted, ..case })
    }
}
