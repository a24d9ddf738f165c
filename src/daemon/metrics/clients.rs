//! Whose clients were kept waiting in a period and why, as a report of that period would say.

use crate::analysis::{Evidence, Graph, ProfileBuilder, Root, Rules, endpoint_label, suspects};
use crate::model::period::Period;
use crate::model::{Name, Resource, Update};
use std::collections::BTreeMap;

/// How many services have series at once. Those with the fewest waiting clients are left out.
const MAX_SERVICES: usize = 100;

/// A cgroup, a port or path, and a cause.
pub type Labels = (Name, String, &'static str);

/// The mean numbers of a service's waiting clients, and its workers if all of them were busy.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub waiting: f64,
    pub unaccepted: f64,
    pub unanswered: f64,
    pub saturated: f64,
}

pub type Clients = BTreeMap<Labels, Figures>;

/// A period is only summed up if its survey has found clients waiting.
pub fn clients(period: &Period, rules: &Rules) -> Clients {
    let mut evidence = Evidence::default();
    for update in &period.updates {
        if let Update::Survey(survey) = update {
            evidence.add(survey);
        }
    }
    let suspects = suspects(&evidence);
    if suspects.is_empty() {
        return Clients::new();
    }
    let mut builder = ProfileBuilder::new(rules.clone());
    period.updates.iter().for_each(|update| builder.add(update));
    for wait in period.dormant.0.iter().filter(|wait| suspects.contains(&wait.thread.pid)) {
        builder.add(&Update::Wait(wait.going_on_through(&period.drain)));
    }
    builder.add(&Update::Drain(period.drain.clone()));
    let profile = builder.finish();
    let graph = Graph::new(&profile);

    let mut clients = Clients::new();
    for demand in graph.demands.iter().take(MAX_SERVICES) {
        let of_its = |pid| demand.processes.contains(&pid);
        let cgroup = profile.passing().find(|it| of_its(it.thread.pid)).map(|it| &it.cgroup.path);
        let cause = graph.causes_for(demand).roots.first().map_or("unseen", cause);
        let labels = (cgroup.cloned().unwrap_or_default(), endpoint_label(&demand.service), cause);
        let figures = clients.entry(labels).or_default();
        figures.waiting += evidence.mean(demand.all().time);
        figures.unaccepted += evidence.mean(demand.queued.time);
        figures.unanswered += evidence.mean(demand.unanswered.time);
        figures.saturated += graph.full_pool(demand).unwrap_or(0) as f64;
    }
    clients
}

fn cause(root: &Root) -> &'static str {
    match root.limit.map(|limit| &limit.on) {
        Some(Resource::Memory { .. }) => "memory",
        _ if root.last().part.entries[0].is_event_loop() => "network",
        _ => root.last().part.class().reason.name(),
    }
}
