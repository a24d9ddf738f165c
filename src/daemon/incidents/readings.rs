//! The cheap figures of a period by which a service comes under suspicion.

use crate::model::period::Period;
use crate::model::{Endpoint, Name, Sight, Update};
use rustc_hash::FxHashMap;

/// What has a usual.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// A port or Unix socket.
    Port(Endpoint),
    /// A cgroup, and the name of processes in it.
    Program(Name, Name),
}

/// A program has the last of these, and a port the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// The seconds of the longest wait of a client that was not accepted or unanswered.
    Neglect,
    /// The same in a sleeping event loop. It is apart, since long polls would hide all else.
    Watch,
    /// The mean number of waiting clients.
    Crowd,
    /// The mean number of stalled threads.
    Stalls,
}

impl Measure {
    pub const ALL: [Self; 4] = [Self::Neglect, Self::Watch, Self::Crowd, Self::Stalls];
}

/// As [`Measure::ALL`].
pub type Levels = [f64; Measure::ALL.len()];

/// What one period says of its services.
#[derive(Default)]
pub struct Readings {
    pub levels: FxHashMap<Service, Levels>,
    /// Without a look, it says nothing of ports.
    pub looks: u32,
}

impl Readings {
    /// `stalled` has the seconds of stalls for each cgroup and program.
    pub fn of(period: &Period, stalled: impl Iterator<Item = ((Name, Name), f64)>) -> Self {
        let length = period.length().as_secs_f64().max(1e-3);
        let program = |((cgroup, name), seconds): (_, f64)| {
            (Service::Program(cgroup, name), [0.0, 0.0, 0.0, seconds.max(0.0) / length])
        };
        let mut readings = Self { levels: stalled.map(program).collect(), looks: 0 };
        let survey = period.updates.iter().rev().find_map(|update| match update {
            Update::Survey(survey) if !survey.span.is_zero() => Some(survey),
            _ => None,
        });
        let Some(survey) = survey else { return readings };
        readings.looks = survey.looks;
        for listener in survey.listeners.iter().filter(|it| !matches!(it.at, Endpoint::Udp(_))) {
            readings.levels.entry(Service::Port(listener.at.clone())).or_default();
        }
        for seen in survey.sightings.iter().filter(|it| it.sight <= Sight::Watched) {
            let levels = readings.levels.entry(Service::Port(seen.at.service())).or_default();
            let wait = if seen.sight == Sight::Watched { Measure::Watch } else { Measure::Neglect };
            levels[wait as usize] = levels[wait as usize].max(seen.oldest.as_secs_f64());
            levels[Measure::Crowd as usize] += seen.time.div_duration_f64(survey.span);
        }
        readings
    }
}
