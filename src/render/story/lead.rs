//! The verdict that every report opens with: the symptom and the cause, or that all is clear.

use super::words::{rounded, some_of};
use super::{Teller, deadlock_story, doubts};
use crate::analysis::{
    Deadlock, Demand, Finding, Graph, Profile, Reason, Stall, Verdict, endpoint_label, ratio,
    symbol_label, time_of_its_threads,
};
use crate::model::{Pid, Sight, Turn};
use crate::render::Options;
use crate::render::units::{count, duration};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeSet;
use std::time::Duration;

/// An all-clear mentions a client that waited for this long.
const HICCUP: Duration = Duration::from_millis(100);

/// What a profile comes to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// There is a finding.
    Stalled,
    Clear,
    /// There is none, but something that matters cannot be seen.
    Blind,
}

#[derive(Serialize)]
pub struct Lead {
    pub status: Status,
    pub sentences: Vec<String>,
}

pub fn lead<'a>(
    profile: &Profile,
    graph: &Graph<'a>,
    findings: &[Finding<'a>],
    options: &Options,
) -> Lead {
    let (teller, [tasks, frames]) = (Teller { graph, options }, doubts::unseen(profile));
    let mut sentences = match findings.first() {
        Some(Finding::Stall(stall)) => {
            teller.symptom_and_cause(stall).into_iter().chain(teller.pile(stall)).collect()
        }
        Some(Finding::Deadlock(cycle)) => {
            let symptom =
                graph.demands.iter().find(|it| it.is_explained()).map(|it| teller.symptom(it));
            symptom.into_iter().chain([teller.deadlock(cycle)]).collect()
        }
        None => Vec::new(),
    };
    if !sentences.is_empty() {
        sentences
            .extend((!tasks.is_empty()).then(|| format!("Beside that, {}.", tasks.join("; "))));
        return Lead { status: Status::Stalled, sentences };
    }
    let shown = profile.passing().map(|entry| entry.thread.pid).collect();
    let doubts = [teller.loose_ends(&shown), tasks, frames, doubts::gaps(profile)].concat();
    match doubts.is_empty() {
        true => Lead { status: Status::Clear, sentences: vec![teller.all_clear(&shown)] },
        false => {
            let sentence = format!("No findings, but this is no all-clear: {}.", doubts.join("; "));
            Lead { status: Status::Blind, sentences: vec![sentence] }
        }
    }
}

impl<'a> Teller<'a, '_> {
    fn all_clear(self, shown: &FxHashSet<Pid>) -> String {
        let listeners = self.graph.evidence.listeners.iter().filter(|it| shown.contains(&it.pid));
        let ports = listeners.map(|it| endpoint_label(&it.at));
        let mut ports: Vec<_> = ports.collect::<BTreeSet<_>>().into_iter().collect();
        ports.sort_by_key(|port| !port.starts_with(':'));
        if ports.is_empty() {
            return "No findings. All clear: no wait held work up.".to_owned();
        }
        let sights = [Sight::Queued, Sight::Unanswered].into_iter();
        let longest = sights
            .flat_map(|it| self.graph.evidence.sightings(it))
            .filter(|it| shown.contains(&it.pid))
            .map(|it| it.oldest)
            .max();
        let longest = longest.filter(|&longest| longest >= HICCUP).map(duration);
        let hiccup = longest.map(|longest| format!(" but for moments of up to {longest}"));
        format!(
            "No findings. All clear: clients of {} were not kept waiting{}, and no wait held work up.",
            some_of(ports),
            hiccup.unwrap_or_default()
        )
    }

    /// `16 at a time and up to 2.9 s`.
    pub(super) fn how_many(self, demand: &Demand) -> String {
        let (all, is_brief) = (demand.all(), demand.span < self.graph.evidence.span);
        let (mean, oldest) = (demand.mean(all), duration(all.oldest));
        let during = is_brief.then(|| format!(", during {} of this time", duration(demand.span)));
        format!(
            "{mean:.0$} at a time and up to {oldest}{1}",
            usize::from(mean < 9.95),
            during.unwrap_or_default()
        )
    }

    pub(super) fn clients(self, demand: &Demand) -> String {
        let text =
            format!("clients of {}, {}", endpoint_label(&demand.service), self.how_many(demand));
        let [queued, unanswered, watched] =
            [demand.queued, demand.unanswered, demand.watched].map(|it| demand.mean(it));
        match self.options.explain {
            true => format!(
                "{text} (in {} looks: {queued:.1} not accepted, {unanswered:.1} unanswered, \
                 {watched:.1} more in a sleeping event loop)",
                count(self.graph.evidence.looks)
            ),
            false => text,
        }
    }

    pub(super) fn deadlock(self, cycle: &Deadlock<'a>) -> String {
        let paragraphs = deadlock_story(cycle, self.options).paragraphs;
        let own = cycle.waits.iter().filter_map(|it| it.class.site.application.as_ref());
        let own: BTreeSet<_> =
            own.map(|it| format!("`{}`", symbol_label(it, self.options.lines))).collect();
        let places = (!own.is_empty()).then(|| format!(", in {}", some_of(own)));
        format!("There is a {}{}.", paragraphs[0].headline, places.unwrap_or_default())
    }

    pub(super) fn symptom(self, demand: &Demand) -> String {
        let service = endpoint_label(&demand.service);
        let text = format!("Clients of {service} were kept waiting, {}", self.how_many(demand));
        let is_backed_up = demand.queued.time > demand.all().time / 4;
        match self.graph.full_pool(demand) {
            Some(1) => format!("{text}; its one worker was busy."),
            Some(workers) => format!("{text}; all {} workers were busy.", count(workers as u64)),
            None if is_backed_up => format!("{text}; connections were not accepted."),
            None => format!("{text}."),
        }
    }

    pub(super) fn symptom_and_cause(self, stall: &Stall<'a>) -> Vec<String> {
        let (root, head) = (stall.root(), &stall.root().chain[0].part);
        let symptom = match stall.clients {
            Some(demand) => self.symptom(demand),
            None if head.is_goroutines() => self.crowd_symptom(head),
            None => {
                let threads = head.regulars();
                let are_many = threads.len() > 1 || threads[0].is_stand_in();
                let lived = time_of_its_threads(self.graph, head, |_| true);
                let share = rounded(ratio(head.stats.time, lived).min(1.0));
                let (who, time) = (self.who(head), duration(head.stats.time));
                let doubt =
                    if head.class().verdict == Verdict::Stall { "was" } else { "may have been" };
                let doubt = if are_many { doubt.replace("was", "were") } else { doubt.to_owned() };
                let what = match head.class().reason {
                    Reason::Sleep => "sleeping".to_owned(),
                    _ => format!("waiting for {}", self.awaited(head)),
                };
                format!("{who} {doubt} held up for {time}, {share} of the time, {what}.")
            }
        };
        let goes = if root.is_guessed() { "probably goes" } else { "goes" };
        let is_link =
            stall.clients.is_some() && root.chain.len() > 1 && head.entries[0].is_blocked();
        let way = is_link.then(|| format!(", by way of {}", self.waiting_in_brief(head)));
        let (share, cause) = (rounded(root.share), self.cause(root));
        let cause = format!("{share} of that {goes} back to {cause}{}.", way.unwrap_or_default());
        let may_poll = stall.clients.is_none()
            && root.chain.len() == 1
            && (head.entries[0].turn() == Turn::Reply || head.entries[0].is_event_loop());
        let doubt =
            may_poll.then(|| "If that is a long poll for work, nothing is wrong.".to_owned());
        let is_diluted = stall.clients.is_some_and(|it| it.span < self.graph.evidence.span);
        let advice = is_diluted
            .then(|| "The shares are of all the time: narrow it down to be sure.".to_owned());
        [symptom, cause].into_iter().chain(doubt).chain(advice).collect()
    }
}
