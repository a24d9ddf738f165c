//! When looks are taken: often while someone may be kept waiting, and always within a budget.

use super::clock::nanoseconds;
use super::options::Pace;
use crate::model::Timestamp;
use std::time::Duration;

pub struct LookTimes {
    pace: Pace,
    /// When the last look began, and what it cost.
    last: (Timestamp, Duration),
    /// The last period's looks found nothing notable. The spacing holds for a whole period, so that
    /// each look stands for as much of it.
    is_calm: bool,
    /// Whether this period's looks have found something notable, if it has had any.
    has_found: Option<bool>,
}

impl LookTimes {
    pub fn new(pace: Pace) -> Self {
        Self { pace, last: Default::default(), is_calm: false, has_found: None }
    }

    pub fn note_look(&mut self, began: Timestamp, cost: Duration, is_notable: bool) {
        self.last = (began, cost);
        *self.has_found.get_or_insert(false) |= is_notable;
    }

    pub fn end_period(&mut self) {
        self.is_calm = self.has_found.take() == Some(false);
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm
    }

    /// Before this, another look would be over the budget.
    pub fn affordable(&self) -> Timestamp {
        let times = if self.pace == Pace::Leisurely { 500 } else { 20 };
        self.after_last(self.last.1 * times)
    }

    pub fn due(&self) -> Timestamp {
        let usual = Duration::from_millis(match (self.pace, self.is_calm) {
            (Pace::Leisurely, false) => 1000,
            (Pace::Leisurely, true) => 20_000,
            (_, false) => 100,
            (_, true) => 650,
        });
        // A steady beat could keep step with a load that has one too.
        let chance = (super::mix(self.last.0.0, 1) % 1024) as f64 / 1024.0;
        self.after_last(usual.mul_f64(0.5 + chance)).max(self.affordable())
    }

    fn after_last(&self, time: Duration) -> Timestamp {
        Timestamp(self.last.0.0 + nanoseconds(time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes a period of 100 looks, of which the first may be notable. Gives the longest gap in ms.
    fn period(times: &mut LookTimes, cost_millis: u64, mut is_notable: bool) -> u128 {
        let gaps = (0..100).map(|_| {
            let (due, cost) = (times.due(), Duration::from_millis(cost_millis));
            let gap = due.since(times.last.0);
            times.note_look(due, cost, std::mem::take(&mut is_notable));
            gap.as_millis()
        });
        let longest = gaps.max().unwrap();
        times.end_period();
        longest
    }

    #[test]
    fn looks_are_rare_only_after_a_calm_period_and_even_then_miss_no_wait_of_a_second() {
        let times = &mut LookTimes::new(Pace::Batched);
        assert!(period(times, 0, false) <= 150);
        assert!((900..980).contains(&period(times, 0, true)));
        assert!(period(times, 0, false) <= 150);
        times.end_period();
        assert!(period(times, 0, false) <= 150, "a period without a look was taken for calm");
    }

    #[test]
    fn dear_looks_are_spaced_by_their_cost() {
        let gap = |pace| period(&mut LookTimes::new(pace), 200, true);
        assert_eq!([Pace::Batched, Pace::Leisurely].map(gap), [4000, 100_000]);
    }
}
