//! What is usual for one measure of one service, and what is well beyond that.
//!
//! The mean and the mean deviation are averaged with weights that fade. Unlike a variance, the
//! deviation is not ruled by one hiccup.

use super::readings::Measure;
use crate::daemon::config;

/// The seconds over which it averages, once it has known a service for so long.
const MEMORY: f64 = 600.0;
/// After the warm-up, it averages over at least so many.
const LEAST_MEMORY: f64 = 30.0;
/// A level is unusual only beyond so many deviations.
const DEVIATIONS: f64 = 4.0;
/// Looks miss most short waits, so a period that shows none says this little of their length.
const WEIGHT_OF_NO_WAIT: f64 = 0.1;

impl Measure {
    /// The least level that can be unusual, and how many times the mean it must be. The number of
    /// clients follows the load, so it takes more of that.
    fn bars(self) -> (f64, f64) {
        match self {
            Self::Neglect | Self::Watch => (0.06, 3.0),
            Self::Crowd => (4.0, 10.0),
            Self::Stalls => (0.5, 3.0),
        }
    }

    /// The bar that the configuration puts in place of the usual.
    pub fn threshold(self, config: &config::Incidents) -> Option<f64> {
        match self {
            Self::Neglect | Self::Watch => config.client_wait.map(|wait| wait.as_secs_f64()),
            Self::Crowd => config.client_wait.map(|_| f64::INFINITY),
            Self::Stalls => config.stalled_threads,
        }
    }

    /// No service has a lower bar.
    pub fn least_bar(self, config: &config::Incidents) -> f64 {
        self.threshold(config).unwrap_or(self.bars().0)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usual {
    mean: f64,
    deviation: f64,
    /// The seconds that it has learned from.
    weight: f64,
}

impl Usual {
    /// Levels above this are unusual.
    pub fn bar(&self, measure: Measure) -> f64 {
        let (floor, factor) = measure.bars();
        floor.max(factor * self.mean).max(self.mean + DEVIATIONS * self.deviation)
    }

    /// Takes in a level that held for so many seconds. After the warm-up, none counts for more
    /// than the bar.
    pub fn learn(&mut self, measure: Measure, level: f64, seconds: f64, is_warm: bool) {
        let is_unseen = level == 0.0 && matches!(measure, Measure::Neglect | Measure::Watch);
        let seconds = if is_unseen { seconds * WEIGHT_OF_NO_WAIT } else { seconds };
        let (level, least) =
            if is_warm { (level.min(self.bar(measure)), LEAST_MEMORY) } else { (level, 1e-3) };
        self.weight = (self.weight + seconds).min(MEMORY);
        let share = (seconds / self.weight.max(least)).min(1.0);
        self.mean += share * (level - self.mean);
        self.deviation += share * ((level - self.mean).abs() - self.deviation);
    }

    /// Takes a level for usual at once.
    pub fn adopt(&mut self, measure: Measure, level: f64) {
        if level > self.bar(measure) {
            self.mean = 2.0 * level / measure.bars().1;
            self.weight = MEMORY;
        }
    }
}
