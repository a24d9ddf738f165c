//! Whether goroutines pile up at a place: more and more come, and they stay.

use crate::model::Crowd;
use std::ops::Range;
use std::time::Duration;

/// A pile has grown by at least so many, and so much of its size, over at least so long.
const LEAST_RISE: f64 = 10.0;
const LEAST_SHARE: f64 = 0.01;
const LEAST_TIME: Duration = Duration::from_secs(4);
/// More load also brings more goroutines, but none that stays for this long.
const LEAST_AGE: Duration = Duration::from_secs(1);
/// A rise with more than this share in one step is a pool that has started.
const LARGEST_STEP: f64 = 0.45;
/// One that has been undone by more than this share comes and goes.
const MOST_UNDONE: f64 = 0.25;

/// A steady rise of the number of goroutines at a place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub from: u64,
    pub to: u64,
    pub over: Duration,
}

impl Growth {
    pub fn per_second(self) -> f64 {
        self.to.saturating_sub(self.from) as f64 / self.over.as_secs_f64()
    }
}

/// The numbers at a place since they were last at their lowest. Times count from when their process
/// was first seen.
#[derive(Default)]
pub struct Trend {
    start: (Duration, f64),
    end: (Duration, f64),
    last_rise: Duration,
    largest_step: f64,
    undone: f64,
    oldest: Duration,
}

impl Trend {
    pub fn add(&mut self, period: Range<Duration>, crowd: &Crowd) {
        if period.start != self.end.0 || period.start.is_zero() {
            self.restart((period.start, crowd.first as f64));
        }
        self.step((period.start + (period.end - period.start) / 2, crowd.mean as f64 / 1000.0));
        self.step((period.end, crowd.last as f64));
        self.oldest = self.oldest.max(crowd.oldest);
    }

    fn restart(&mut self, point: (Duration, f64)) {
        *self = Self { start: point, end: point, ..Self::default() };
    }

    fn step(&mut self, point @ (time, count): (Duration, f64)) {
        if count <= self.start.1 {
            return self.restart(point);
        }
        let step = count - std::mem::replace(&mut self.end, point).1;
        self.largest_step = self.largest_step.max(step);
        self.undone += (-step).max(0.0);
        if step > 0.0 {
            self.last_rise = time;
        }
    }

    /// If it was still growing when its process was last seen.
    pub fn growth(&self, seen: Duration) -> Option<Growth> {
        let (rise, over) = (self.end.1 - self.start.1, self.end.0.saturating_sub(self.start.0));
        let goes_on = seen.saturating_sub(self.last_rise) <= over / 3;
        let is_steady =
            self.largest_step <= rise * LARGEST_STEP && self.undone <= rise * MOST_UNDONE;
        let is_large = rise >= LEAST_RISE.max(self.end.1 * LEAST_SHARE) && over >= LEAST_TIME;
        let (from, to) = (self.start.1.round() as u64, self.end.1.round() as u64);
        (goes_on && is_steady && is_large && self.oldest >= LEAST_AGE).then_some(Growth {
            from,
            to,
            over,
        })
    }
}
