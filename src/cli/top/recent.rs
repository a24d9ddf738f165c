//! The last few seconds of a live recording.

use crate::analysis::{Profile, ProfileBuilder, Rules};
use crate::model::{Header, Timestamp, Update};
use std::collections::VecDeque;
use std::time::Duration;

/// The newest periods that make up a window.
pub struct Recent {
    header: Header,
    rules: Rules,
    window: Duration,
    /// Each with its start.
    periods: VecDeque<(Timestamp, Vec<Update>)>,
    pending: Vec<Update>,
}

impl Recent {
    pub fn new(header: Header, rules: Rules, window: Duration) -> Self {
        Self { header, rules, window, periods: VecDeque::new(), pending: Vec::new() }
    }

    /// Takes updates, and says whether they completed a period.
    pub fn extend(&mut self, updates: impl Iterator<Item = Update>) -> bool {
        let mut completed = false;
        for update in updates {
            let span = match &update {
                Update::Drain(drain) => Some((drain.start, drain.end)),
                _ => None,
            };
            self.pending.push(update);
            let Some((start, end)) = span else { continue };
            completed = true;
            self.periods.push_back((start, std::mem::take(&mut self.pending)));
            // Drains are not punctual, and the window should not flicker by a whole period.
            let enough = self.window.mul_f64(0.95);
            while self.periods.get(1).is_some_and(|&(second, _)| end.since(second) >= enough) {
                self.periods.pop_front();
            }
        }
        completed
    }

    /// The complete periods, summed.
    pub fn profile(&self) -> Profile {
        let mut builder = ProfileBuilder::new(self.rules.clone());
        builder.begin(&self.header);
        self.periods.iter().flat_map(|(_, updates)| updates).for_each(|it| builder.add(it));
        builder.finish()
    }
}
