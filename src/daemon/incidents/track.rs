//! One service, from calm to suspicion and back.

use super::readings::{Levels, Measure};
use super::usual::Usual;
use crate::daemon::config;
use crate::model::{Drain, Timestamp};
use std::time::{Duration, SystemTime};

/// For this long, all that a new service does is usual. A port must also have had so many looks,
/// which can be far apart.
const WARM_UP: Duration = Duration::from_secs(12);
const WARM_UP_LOOKS: u32 = 8;
/// A suspicion is examined once its service has been unusual for this long. A calm reading takes
/// half of its time off that, and one reading counts for no more than the second figure.
const PERSISTENCE: Duration = Duration::from_secs(7);
pub const LONGEST_STEP: Duration = Duration::from_secs(4);
/// One that comes and goes is examined after this long.
const NAGGING: Duration = Duration::from_secs(15);
/// What has led to no finding by then is usual.
const GIVEN_UP: Duration = Duration::from_secs(30);
/// An incident is examined again when waits are so many times as long for two readings. They count
/// up to so many seconds, since those of a hang grow by themselves.
const WORSE: f64 = 5.0;
const LONGEST_WAIT: f64 = 10.0;

pub struct Track {
    usual: [Usual; Measure::ALL.len()],
    first_read: Timestamp,
    looks: u32,
    pub last_read: Timestamp,
    /// Whether the last reading was unusual, and whether a threshold made it so.
    pub is_raised: bool,
    pub is_over_threshold: bool,
    /// Whether it was gone when it could last have been read.
    pub is_missing: bool,
    /// The highest levels of its suspicion or incident.
    peak: Levels,
    mood: Mood,
}

enum Mood {
    Calm,
    Suspected {
        since: Timestamp,
        since_wall: SystemTime,
        weight: Duration,
    },
    /// The longest wait when it was last examined, and how many readings on end were far worse.
    InIncident {
        examined: f64,
        worse: u32,
    },
}

impl Track {
    pub fn new(now: Timestamp) -> Self {
        let (usual, looks, peak, is_raised, is_over_threshold, is_missing) = Default::default();
        let (first_read, last_read, mood) = (now, now, Mood::Calm);
        Self {
            usual,
            first_read,
            looks,
            last_read,
            is_raised,
            is_over_threshold,
            is_missing,
            peak,
            mood,
        }
    }

    /// Takes the levels of the period that `drain` ends, and the looks if they come from those. It
    /// learns from none inside an incident.
    pub fn read(
        &mut self,
        levels: Levels,
        looks: Option<u32>,
        drain: &Drain,
        config: &config::Incidents,
    ) {
        let is_warm = self.last_read.since(self.first_read) >= WARM_UP
            && (looks.is_none() || self.looks >= WARM_UP_LOOKS);
        self.looks = self.looks.saturating_add(looks.unwrap_or(0));
        let time = drain.end.since(std::mem::replace(&mut self.last_read, drain.end));
        (self.is_raised, self.is_over_threshold, self.is_missing) = Default::default();
        for ((usual, measure), level) in self.usual.iter().zip(Measure::ALL).zip(levels) {
            match measure.threshold(config) {
                Some(threshold) => self.is_over_threshold |= level > threshold,
                None => self.is_raised |= is_warm && level > usual.bar(measure),
            }
        }
        self.is_raised |= self.is_over_threshold;
        if let Mood::Calm = self.mood {
            if !self.is_raised {
                return self.learn(levels, time, is_warm);
            }
            let since_wall = drain.end_wall - drain.end.since(drain.start);
            self.mood = Mood::Suspected { since: drain.start, since_wall, weight: Duration::ZERO };
            self.peak = levels;
        }
        self.peak.iter_mut().zip(levels).for_each(|(peak, level)| *peak = peak.max(level));
        if let Mood::InIncident { examined, worse } = &mut self.mood {
            let is_worse = self.is_raised && longest_wait(levels) > WORSE * *examined;
            *worse = if is_worse { *worse + 1 } else { 0 };
        }
        let Mood::Suspected { since, weight, .. } = &mut self.mood else { return };
        let step = time.min(LONGEST_STEP);
        *weight = if self.is_raised { *weight + step } else { weight.saturating_sub(step / 2) };
        if !self.is_raised && (weight.is_zero() || drain.start.since(*since) >= GIVEN_UP) {
            self.mood = Mood::Calm;
            self.learn(self.peak, step, is_warm);
        }
    }

    /// The service is gone, at least for now.
    pub fn miss(&mut self) {
        (self.is_raised, self.is_over_threshold, self.is_missing) = (false, false, true);
        if !self.is_in_incident() {
            self.mood = Mood::Calm;
        }
    }

    fn learn(&mut self, levels: Levels, time: Duration, is_warm: bool) {
        for ((usual, measure), level) in self.usual.iter_mut().zip(Measure::ALL).zip(levels) {
            usual.learn(measure, level, time.min(WARM_UP).as_secs_f64(), is_warm);
        }
    }

    /// When its suspicion began, if it is under one.
    pub fn suspected_since(&self) -> Option<SystemTime> {
        match self.mood {
            Mood::Suspected { since_wall, .. } => Some(since_wall),
            _ => None,
        }
    }

    /// Whether it is to be examined.
    pub fn is_due(&self) -> bool {
        let Mood::Suspected { since, weight, .. } = self.mood else { return self.has_worsened() };
        self.is_raised && (weight >= PERSISTENCE || self.last_read.since(since) >= NAGGING)
    }

    /// Whether an examination may follow soon.
    pub fn is_suspect(&self) -> bool {
        matches!(self.mood, Mood::Suspected { .. } | Mood::InIncident { worse: 1.., .. })
    }

    pub fn has_worsened(&self) -> bool {
        matches!(self.mood, Mood::InIncident { worse: 2.., .. })
    }

    pub fn is_in_incident(&self) -> bool {
        matches!(self.mood, Mood::InIncident { .. })
    }

    /// Follows each examination that it was due for.
    pub fn note_examination(&mut self) {
        match self.mood {
            Mood::InIncident { .. } => self.enter_incident(),
            Mood::Suspected { since, .. } if self.last_read.since(since) >= GIVEN_UP => {
                self.release(true);
            }
            _ => {}
        }
    }

    pub fn enter_incident(&mut self) {
        if let Mood::Calm = self.mood {
            self.peak = Levels::default();
        }
        self.mood = Mood::InIncident { examined: longest_wait(self.peak), worse: 0 };
    }

    /// Ends its suspicion or incident, whose levels may be usual from now on.
    pub fn release(&mut self, is_usual: bool) {
        (self.mood, self.is_raised) = (Mood::Calm, false);
        for ((usual, measure), peak) in self.usual.iter_mut().zip(Measure::ALL).zip(self.peak) {
            if is_usual {
                usual.adopt(measure, peak);
            }
        }
    }
}

fn longest_wait(levels: Levels) -> f64 {
    levels[Measure::Neglect as usize].max(levels[Measure::Watch as usize]).min(LONGEST_WAIT)
}
