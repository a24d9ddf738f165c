//! The verdict that every report opens with: the symptom and the cause, or that all is clear.

use super::words::rounded;
use super::{Teller, deadlock_story};
use crate::analysis::{
    Blindness, Demand, Finding, Graph, Profile, Reason, Stall, Verdict, blind_spots,
    endpoint_label, ratio, time_of_its_threads,
};
use crate::model::{Sight, Turn};
use crate::render::Options;
use crate::render::units::{count, duration, percent};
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
    let (teller, spots) = (Teller { graph, options }, blind_spots(profile));
    let of_tasks = spots.iter().filter_map(|(kind, programs)| match kind {
        Blindness::Tasks(tasks) => {
            Some(format!("the waits of {tasks} in {} are not seen", some_of(programs)))
        }
        Blindness::Frames => None,
    });
    let mut doubts: Vec<_> = of_tasks.collect();
    let mut sentences = match findings.first() {
        Some(Finding::Stall(stall)) => teller.symptom_and_cause(stall),
        Some(Finding::Deadlock(cycle)) => {
            let paragraphs = deadlock_story(cycle, options).paragraphs;
            let symptom =
                graph.demands.iter().find(|it| it.is_explained()).map(|it| teller.symptom(it));
            symptom.into_iter().chain([format!("There is a {}.", paragraphs[0].headline)]).collect()
        }
        None => Vec::new(),
    };
    if !sentences.is_empty() {
        sentences
            .extend((!doubts.is_empty()).then(|| format!("Beside that, {}.", doubts.join("; "))));
        return Lead { status: Status::Stalled, sentences };
    }
    doubts.splice(..0, graph.demands.iter().take(2).map(|demand| teller.unexplained(demand)));
    doubts.extend(spots.get(&Blindness::Frames).map(|programs| {
        format!("the script or JIT frames of {} cannot be read", some_of(programs))
    }));
    doubts.extend(other_doubts(profile));
    match doubts.is_empty() {
        true => Lead { status: Status::Clear, sentences: vec![teller.all_clear()] },
        false => {
            let sentence = format!("No findings, but this is no all-clear: {}.", doubts.join("; "));
            Lead { status: Status::Blind, sentences: vec![sentence] }
        }
    }
}

fn other_doubts(profile: &Profile) -> Vec<String> {
    let (totals, lost) = (profile.totals(), profile.endings().lost);
    let mut doubts = Vec::new();
    if profile.entries.is_empty() {
        doubts.push("no wait is shown".to_owned());
    }
    for (time, what) in
        [(totals.unclear, "may be idleness or a stall"), (lost, "has lost its stacks")]
    {
        if time > totals.time / 10 {
            doubts.push(format!("{} of the time {what}", percent(time, totals.time)));
        }
    }
    if profile.evidence.looks == 0 {
        doubts.push("the recording does not say whether clients were kept waiting".to_owned());
    }
    if profile.recording.health.untracked_threads > 0 {
        doubts.push("some threads went untracked".to_owned());
    }
    doubts
}

/// `a`, `a and b`, `a, b and 3 more`.
fn some_of<T: ToString>(names: impl IntoIterator<Item = T>) -> String {
    match &names.into_iter().map(|name| name.to_string().trim().to_owned()).collect::<Vec<_>>()[..]
    {
        [] => String::new(),
        [one] => one.clone(),
        [one, two] => format!("{one} and {two}"),
        [one, two, more @ ..] => format!("{one}, {two} and {} more", count(more.len() as u64)),
    }
}

impl<'a> Teller<'a, '_> {
    fn all_clear(self) -> String {
        let ports = self.graph.evidence.listeners.iter().map(|it| endpoint_label(&it.at));
        let mut ports: Vec<_> = ports.collect::<BTreeSet<_>>().into_iter().collect();
        ports.sort_by_key(|port| !port.starts_with(':'));
        if ports.is_empty() {
            return "No findings. All clear: no wait held work up.".to_owned();
        }
        let sights = [Sight::Queued, Sight::Unanswered].into_iter();
        let longest =
            sights.flat_map(|it| self.graph.evidence.sightings(it)).map(|it| it.oldest).max();
        let longest = longest.filter(|&longest| longest >= HICCUP).map(duration);
        let hiccup = longest.map(|longest| format!(" but for moments of up to {longest}"));
        format!(
            "No findings. All clear: clients of {} were not kept waiting{}, and no wait held work up.",
            some_of(ports),
            hiccup.unwrap_or_default()
        )
    }

    fn unexplained(self, demand: &Demand) -> String {
        let how = if demand.is_explained() {
            "for threads that are not shown"
        } else {
            "for no thread that is seen to be busy, as long polls and tasks inside an event loop do"
        };
        format!("{}, {how}", self.clients(demand).replacen(", ", " waited, ", 1))
    }

    /// `clients of :8080, 16 at a time and up to 2.9 s`.
    pub(super) fn clients(self, demand: &Demand) -> String {
        let (all, evidence) = (demand.all(), self.graph.evidence);
        let (service, mean) = (endpoint_label(&demand.service), evidence.mean(all.time));
        let digits = usize::from(mean < 9.95);
        let mut text = format!(
            "clients of {service}, {mean:.digits$} at a time and up to {}",
            duration(all.oldest)
        );
        if self.options.explain {
            let [queued, unanswered, watched] =
                [demand.queued, demand.unanswered, demand.watched].map(|it| evidence.mean(it.time));
            text += &format!(
                " (in {} looks: {queued:.1} not accepted, {unanswered:.1} unanswered, {watched:.1} more in a \
                 sleeping event loop)",
                count(evidence.looks)
            );
        }
        text
    }

    fn symptom(self, demand: &Demand) -> String {
        let clients = Teller { options: &Options::default(), ..self }.clients(demand);
        let text = format!("C{}", clients[1..].replacen(", ", " were kept waiting, ", 1));
        let is_backed_up = demand.queued.time > demand.all().time / 4;
        match self.graph.full_pool(demand) {
            Some(1) => format!("{text}; its one worker was busy."),
            Some(workers) => format!("{text}; all {} workers were busy.", count(workers as u64)),
            None if is_backed_up => format!("{text}; connections were not accepted."),
            None => format!("{text}."),
        }
    }

    fn symptom_and_cause(self, stall: &Stall<'a>) -> Vec<String> {
        let (root, head) = (stall.root(), &stall.root().chain[0].part);
        let symptom = match stall.clients {
            Some(demand) => self.symptom(demand),
            None => {
                let threads = super::regulars(head).len();
                let lived = time_of_its_threads(self.graph, head, |_| true);
                let share = rounded(ratio(head.stats.time, lived).min(1.0));
                let (who, time) = (self.who(head), duration(head.stats.time));
                let doubt =
                    if head.class().verdict == Verdict::Stall { "was" } else { "may have been" };
                let doubt =
                    if threads > 1 { doubt.replace("was", "were") } else { doubt.to_owned() };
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
            && head.entries[0].turn() == Turn::Reply;
        let doubt =
            may_poll.then(|| "If that is a long poll for work, nothing is wrong.".to_owned());
        [symptom, cause].into_iter().chain(doubt).collect()
    }
}
