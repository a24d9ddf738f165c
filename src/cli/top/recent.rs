//! The last few seconds of a live recording.

use crate::analysis::{Filter, Profile, ProfileBuilder, Rules};
use crate::model::period::{Gatherer, Period};
use crate::model::{Header, Update};
use std::collections::VecDeque;
use std::time::Duration;

/// The newest periods that make up a window.
pub struct Recent {
    header: Header,
    rules: Rules,
    window: Duration,
    periods: VecDeque<Period>,
    gatherer: Gatherer,
}

impl Recent {
    pub fn new(header: Header, rules: Rules, window: Duration) -> Self {
        Self { header, rules, window, periods: VecDeque::new(), gatherer: Gatherer::default() }
    }

    /// Takes updates, and says whether they completed a period.
    pub fn extend(&mut self, updates: impl Iterator<Item = Update>) -> bool {
        let before = self.periods.len();
        self.periods.extend(updates.filter_map(|update| self.gatherer.add(update)));
        let Some(end) =
            self.periods.back().filter(|_| self.periods.len() > before).map(|it| it.drain.end)
        else {
            return false;
        };
        // Drains are not punctual, and the window should not flicker by a whole period.
        let enough = self.window.mul_f64(0.95);
        while self.periods.get(1).is_some_and(|second| end.since(second.drain.start) >= enough) {
            self.periods.pop_front();
        }
        true
    }

    /// The complete periods, summed.
    pub fn profile(&self) -> Profile {
        let mut builder = ProfileBuilder::new(self.rules.clone());
        builder.begin(&self.header);
        for period in &self.periods {
            period.updates.iter().for_each(|update| builder.add(update));
            builder.add(&Update::Drain(period.drain.clone()));
        }
        let mut profile = builder.finish();
        profile.filter(&Filter { wall: true, ..Filter::default() });
        profile
    }
}
