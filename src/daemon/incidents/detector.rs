//! Opens and closes incidents. It has no clock but the periods', and does no I/O.

use super::examine::Case;
use super::incident::{Incident, State, seconds};
use super::readings::{Readings, Service};
use super::track::Track;
use crate::daemon::config;
use crate::model::{Drain, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Duration;

/// How many ports and programs have a usual. Further ones are counted.
pub const MAX_SERVICES: usize = 4096;
/// A service that is gone for this long is forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// An incident closes after so much calm.
const RECOVERY: Duration = Duration::from_secs(15);
/// However short periods are, examinations are this far apart.
const EXAMINED_EVERY: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Detector {
    tracks: FxHashMap<Service, Track>,
    open: Vec<Open>,
    examined: Timestamp,
    opened: u64,
    /// The services of the last period for which there was no room.
    pub over_limit: usize,
}

struct Open {
    incident: Incident,
    /// All that its cause holds up, or passes through. Each is in no other incident.
    services: Vec<Service>,
    opened: Timestamp,
    /// When it got its words.
    told: Timestamp,
    /// When one of them was last unusual.
    seen: Timestamp,
}

impl Detector {
    /// Takes in a period, and returns the incidents that are open or have just closed. `examine`
    /// gives the findings that bear on some services, and is seldom called.
    pub fn add(
        &mut self,
        drain: &Drain,
        readings: Readings,
        config: &config::Incidents,
        examine: impl FnOnce(&FxHashSet<Service>) -> Vec<Case>,
    ) -> Vec<Incident> {
        self.read(drain, readings, config);
        let due = self.tracks.iter().filter(|(_, track)| track.is_due());
        let due = due.filter(|(_, track)| track.last_read == drain.end);
        let due: FxHashSet<_> = due.map(|(service, _)| service.clone()).collect();
        if !due.is_empty() && drain.end.since(self.examined) >= EXAMINED_EVERY {
            self.examined = drain.end;
            examine(&due).into_iter().for_each(|case| self.take(case, drain));
            for service in &due {
                self.tracks.get_mut(service).into_iter().for_each(Track::note_examination);
            }
        }
        self.open.iter_mut().for_each(|open| open.follow(&mut self.tracks, drain, config));
        let incidents = self.open.iter().map(|open| open.incident.clone()).collect();
        self.open.retain(|open| open.incident.is_open());
        incidents
    }

    /// Whether an examination may follow soon.
    pub fn has_suspects(&self) -> bool {
        self.tracks.values().any(Track::is_suspect)
    }

    fn read(&mut self, drain: &Drain, readings: Readings, config: &config::Incidents) {
        let Readings { mut levels, looks } = readings;
        let looks_at = |service: &Service| matches!(service, Service::Port(_)).then_some(looks);
        self.tracks.retain(|service, track| {
            if let Some(levels) = levels.remove(service) {
                track.read(levels, looks_at(service), drain, config);
            } else if looks_at(service) != Some(0) {
                track.miss();
                return track.is_in_incident()
                    || drain.end.since(track.last_read) < FORGOTTEN_AFTER;
            }
            true
        });
        let room = MAX_SERVICES - self.tracks.len();
        self.over_limit = levels.len().saturating_sub(room);
        for (service, levels) in levels.into_iter().take(room) {
            let mut track = Track::new(drain.start);
            track.read(levels, looks_at(&service), drain, config);
            self.tracks.insert(service, track);
        }
    }

    /// Opens an incident for a finding, or adds its services to the one that has any of them. If
    /// that has grown far worse, the finding's words replace its own.
    fn take(&mut self, case: Case, drain: &Drain) {
        let since = |service: &Service| self.tracks.get(service)?.suspected_since();
        let is_raised = |it: &Service| self.tracks.get(it).is_some_and(|track| track.is_raised);
        let is_in_it = |it: &Service| case.victims.contains(it) || case.chain.contains(it);
        let known = self.open.iter().position(|open| open.services.iter().any(is_in_it));
        // A service that is always slow always has a finding.
        let is_over = |it: &&Service| self.tracks.get(it).is_some_and(|it| it.is_over_threshold);
        let held_up = case.victims.iter().chain(case.chain.first().filter(is_over));
        let start = held_up.filter(|it| is_raised(it)).filter_map(since).min();
        let has_worsened =
            case.victims.iter().any(|it| self.tracks.get(it).is_some_and(Track::has_worsened));
        let beside = case.beside.into_iter().filter(|it| since(it).is_some());
        let services: Vec<_> = case.victims.into_iter().chain(case.chain).chain(beside).collect();
        let at = match (known, start) {
            (Some(at), _) => {
                let open = &mut self.open[at];
                if has_worsened && open.told < drain.end {
                    (open.incident.public, open.incident.trusted) = (case.public, case.trusted);
                    open.told = drain.end;
                }
                at
            }
            (None, None) => return,
            (None, Some(start)) => {
                self.opened += 1;
                let time = jiff::Timestamp::try_from(start).unwrap_or_default();
                let incident = Incident {
                    id: format!("{}-{}", time.strftime("%Y%m%d-%H%M%S"), self.opened),
                    start: seconds(start),
                    seen: seconds(drain.end_wall.max(start)),
                    state: State::Open,
                    service: case.service,
                    cgroup: case.cgroup,
                    public: case.public,
                    trusted: case.trusted,
                };
                let [opened, told, seen] = [drain.end; 3];
                self.open.push(Open { incident, services: Vec::new(), opened, told, seen });
                self.open.len() - 1
            }
        };
        for service in services {
            if let Some(track) = self.tracks.get_mut(&service).filter(|it| !it.is_in_incident()) {
                track.enter_incident();
                self.open[at].services.push(service);
            }
        }
    }
}

impl Open {
    fn follow(
        &mut self,
        tracks: &mut FxHashMap<Service, Track>,
        drain: &Drain,
        config: &config::Incidents,
    ) {
        let mut own = self.services.iter().filter_map(|service| tracks.get(service));
        self.incident.state = if own.clone().any(|track| track.is_raised) {
            self.seen = drain.end;
            self.incident.seen = self.incident.seen.max(seconds(drain.end_wall));
            let is_over_threshold = own.any(|track| track.is_over_threshold);
            match drain.end.since(self.opened) >= config.usual_after && !is_over_threshold {
                true => State::Usual,
                false => return,
            }
        } else if drain.end.since(self.seen) < RECOVERY {
            return;
        } else if own.next().is_none_or(|victim| victim.is_missing) {
            State::Unknown
        } else {
            State::Recovered
        };
        for service in &self.services {
            if let Some(track) = tracks.get_mut(service) {
                track.release(self.incident.state == State::Usual);
            }
        }
    }
}
