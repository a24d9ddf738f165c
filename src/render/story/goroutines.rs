//! The words for goroutines, of which only numbers and places are known.

use super::Teller;
use crate::analysis::{Growth, Node, Profile, Stall, ratio};
use crate::render::units::{count, duration};

/// A mean number, to the nearest whole one but never none.
fn number(mean: f64) -> u64 {
    (mean.round() as u64).max(1)
}

fn goroutines(number: u64) -> String {
    if number == 1 { "a goroutine".to_owned() } else { format!("{} goroutines", count(number)) }
}

fn rise(growth: Growth) -> String {
    let (rate, over) = (growth.per_second(), duration(growth.over));
    let (rate, unit) = if rate >= 1.0 { (rate, "a second") } else { (rate * 60.0, "a minute") };
    let digits = usize::from(rate < 9.95);
    format!("from {} to {} in {over}, {rate:.digits$} {unit}", count(growth.from), count(growth.to))
}

/// What a report without findings must admit.
pub(super) fn doubts(profile: &Profile) -> impl Iterator<Item = String> {
    let doubt = |(program, mean)| {
        format!("{} of {program} may be idle or stalled", goroutines(number(mean)))
    };
    profile.unclear_goroutines().into_iter().take(2).map(doubt)
}

impl<'a> Teller<'a, '_> {
    fn mean(self, node: &Node) -> f64 {
        ratio(node.stats.time, self.graph.length)
    }

    /// `16 goroutines of shop`.
    pub(super) fn goroutines(self, node: &Node) -> String {
        format!("{} of {}", goroutines(number(self.mean(node))), node.entries[0].thread.process)
    }

    /// What stands in for the count and lengths of waits.
    pub(super) fn crowd_facts(self, node: &Node) -> Vec<(&'static str, String)> {
        let oldest =
            node.stats.longest.map(|it| format!(", one for {} or more", duration(it.length)));
        let waits =
            format!("{:.1} at a time, by samples{}", self.mean(node), oldest.unwrap_or_default());
        let kinds = node.threads();
        let kinds = super::words::leaders(&kinds, node.stats.time, |kind| kind.comm.to_string());
        let growth = node.growth().map(|growth| ("pile up", rise(growth)));
        [("waits", waits)].into_iter().chain(growth).chain([("go", kinds)]).collect()
    }

    /// The first sentence of a finding that begins with goroutines, and has no clients.
    pub(super) fn crowd_symptom(self, node: &Node) -> String {
        let (process, what) = (&node.entries[0].thread.process, self.awaited(node));
        match node.growth() {
            Some(growth) => {
                format!("Goroutines of {process} pile up waiting for {what}: {}.", rise(growth))
            }
            None => format!("On average, {} waited for {what}.", self.goroutines(node)),
        }
    }

    /// A sentence on a pile that clients wait for.
    pub(super) fn pile(self, stall: &Stall<'a>) -> Option<String> {
        let head = &stall.root().chain[0].part;
        stall.clients.and(head.growth()).map(|_| self.crowd_symptom(head))
    }
}
