//! The surveys of a summary. Those in which clients were kept waiting stay apart from the calm ones,
//! so that a long quiet does not hide an outage.

use super::fold::Fates;
use crate::analysis::Evidence;
use crate::model::{Endpoint, Listener, Pid, Sight, Survey};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// How many combinations of services are kept apart.
const MOST_SUMS: usize = 32;
/// How many sightings a sum keeps. The others are counted as omitted.
const MOST_SIGHTINGS: usize = 4096;

/// The services whose clients were kept waiting.
type Services = Vec<Endpoint>;

#[derive(Default)]
pub struct Surveys {
    sums: BTreeMap<Services, Evidence>,
    /// The latest surveys, as far back as they agree.
    streak: Option<(Services, Evidence)>,
}

impl Surveys {
    pub fn add(&mut self, survey: &Survey) {
        let mut services: Services = survey.kept_waiting().cloned().collect();
        services.sort_unstable();
        // One without a look says nothing of clients.
        if !survey.span.is_zero() && self.streak.as_ref().is_some_and(|it| it.0 != services) {
            self.end_streak();
        }
        self.streak.get_or_insert_with(|| (services, Evidence::default())).1.add(survey);
    }

    fn end_streak(&mut self) {
        let Some((services, streak)) = self.streak.take() else { return };
        let has_room = self.sums.len() < MOST_SUMS || self.sums.contains_key(&services);
        let services = if streak.is_an_episode() && has_room { services } else { Vec::new() };
        self.sums.entry(services).or_default().add(&streak.into_survey());
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Evidence> {
        self.sums.values_mut().chain(self.streak.iter_mut().map(|(_, streak)| streak))
    }

    /// How long clients waited for which process. One can come several times.
    pub fn clients(&mut self) -> Vec<(Pid, Duration)> {
        let mut clients = Vec::new();
        for sum in self.all() {
            let seen =
                [Sight::Queued, Sight::Unanswered].into_iter().flat_map(|it| sum.sightings(it));
            clients.extend(seen.map(|it| (it.pid, it.time)));
        }
        clients
    }

    /// Puts what was seen of folded processes under their stand-ins.
    pub fn follow(&mut self, fates: &Fates) {
        for sum in self.all() {
            let mut survey = std::mem::take(sum).into_survey();
            let moved = |it: &Listener| Listener { pid: fates.process(it.pid), at: it.at.clone() };
            survey.listeners = survey.listeners.iter().map(moved).collect();
            let limited = survey.limits.iter_mut().flat_map(|limit| &mut limit.pids);
            for pid in survey.sightings.iter_mut().map(|it| &mut it.pid).chain(limited) {
                *pid = fates.process(*pid);
            }
            survey.titles.retain(|title| fates.process(title.pid) == title.pid);
            survey
                .children
                .retain(|&(tid, pid)| !fates.is_folded(tid) && fates.process(pid) == pid);
            sum.add(&survey);
            if survey.sightings.len() > MOST_SIGHTINGS {
                let mut survey = std::mem::take(sum).into_survey();
                survey.sightings.sort_by_key(|it| Reverse(it.time));
                let beyond = survey.sightings.len().saturating_sub(MOST_SIGHTINGS);
                survey.omitted = survey.omitted.saturating_add(beyond as u64);
                survey.sightings.truncate(MOST_SIGHTINGS);
                sum.add(&survey);
            }
        }
    }

    pub fn finish(mut self) -> impl Iterator<Item = Survey> {
        self.end_streak();
        self.sums.into_values().map(Evidence::into_survey)
    }
}
