//! The updates of one drain, and the part of them that lies within a window.

use crate::model::{Drain, Timestamp, Update, Wait, Waker};
use std::ops::Range;
use std::time::Duration;

/// How long before its period a wait's time can lie: capture leaves young waits to the next drain.
pub const REACH: Duration = Duration::from_secs(1);
const NANOSECOND: Duration = Duration::from_nanos(1);

/// All that one drain closes.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    /// Without the drain.
    pub updates: Vec<Update>,
    pub drain: Drain,
}

/// Gathers a stream into periods.
#[derive(Default)]
pub struct Gatherer(Vec<Update>);

impl Gatherer {
    /// The period that `update` completes, if it is a drain.
    pub fn add(&mut self, update: Update) -> Option<Period> {
        let Update::Drain(drain) = update else {
            self.0.push(update);
            return None;
        };
        Some(Period { updates: std::mem::take(&mut self.0), drain })
    }
}

/// How the time of a period's waits is spread over it.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// A single wait lies where its time says. Only sums are spread evenly.
    AsStamped,
    Evenly,
}

impl Period {
    pub fn length(&self) -> Duration {
        self.drain.end.since(self.drain.start)
    }

    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.updates.iter().filter_map(Update::wait)
    }

    /// The stream that this period was gathered from.
    pub fn into_stream(self) -> impl Iterator<Item = Update> {
        self.updates.into_iter().chain([Update::Drain(self.drain)])
    }

    /// What lies within `window`. A period that begins just after it can still have waits there,
    /// and then comes with a length of zero.
    pub fn clip(mut self, window: &Range<Timestamp>, spread: Spread) -> Option<Self> {
        let Drain { start, end, .. } = self.drain;
        if window.start >= end || start.since(window.end) > REACH {
            return None;
        }
        let kept = start.max(window.start).min(window.end)..end.min(window.end);
        let whole = kept == (start..end);
        let share = kept.end.since(kept.start).div_duration_f64(self.length().max(NANOSECOND));
        self.updates.retain_mut(|update| match update {
            Update::Wait(wait) if spread == Spread::AsStamped && is_single(wait) => {
                cut(wait, window)
            }
            Update::Wait(wait) => whole || prorate(wait, share, &kept),
            Update::Life(life) => window.contains(&life.time),
            Update::Drain(_) => false,
        });
        self.drain.end_wall -= end.since(kept.end);
        (self.drain.start, self.drain.end) = (kept.start, kept.end);
        Some(self)
    }
}

/// Whether the wait's time is one stretch that ends at its time stamp.
pub fn is_single(wait: &Wait) -> bool {
    !wait.sampled && wait.count <= 1 && wait.longest >= wait.duration
}

/// Returns whether anything is left.
fn cut(wait: &mut Wait, window: &Range<Timestamp>) -> bool {
    if wait.time <= window.start {
        return false;
    }
    let beyond = wait.time.since(window.end);
    let duration = wait.duration.min(wait.time.since(window.start)).saturating_sub(beyond);
    wait.runqueue = wait.runqueue.saturating_sub(beyond).min(duration);
    resize(wait, duration);
    if !beyond.is_zero() {
        (wait.time, wait.longest) = (window.end, wait.longest.saturating_sub(beyond));
        (wait.open, wait.count) = (true, 0);
    }
    !duration.is_zero() || wait.count > 0
}

/// Returns whether anything is left.
fn prorate(wait: &mut Wait, share: f64, window: &Range<Timestamp>) -> bool {
    let inside = window.contains(&wait.time);
    if wait.open {
        wait.longest = wait.longest.saturating_sub(wait.time.since(window.end));
    } else if !inside && wait.count > 1 {
        // The longest wait lies elsewhere, so the mean stands in for it.
        wait.longest = wait.longest.min(wait.duration.div_f64(wait.count as f64));
    }
    let count = (wait.count as f64 * share).round() as u64;
    wait.count = if inside { count.max(wait.count.min(1)) } else { count };
    wait.time = wait.time.clamp(window.start, window.end);
    wait.runqueue = wait.runqueue.mul_f64(share);
    resize(wait, wait.duration.mul_f64(share));
    !wait.duration.is_zero()
}

fn resize(wait: &mut Wait, duration: Duration) {
    if duration == wait.duration {
        return;
    }
    let share = duration.div_duration_f64(wait.duration.max(NANOSECOND));
    if let Some(overlap) = overlap(wait) {
        *overlap = overlap.mul_f64(share);
    }
    wait.duration = duration;
}

/// How much of the wait its waker spent waiting too.
pub fn overlap(wait: &mut Wait) -> Option<&mut Duration> {
    match &mut wait.waker {
        Some(Waker::Thread(waker)) => Some(&mut waker.meanwhile.as_mut()?.overlap),
        _ => None,
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::analysis::samples::{at, stack, thread, wait, waits};
    use proptest::prelude::*;
    use std::time::SystemTime;

    /// The wall clock, so many milliseconds into a test's recording.
    pub fn wall(millis: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_000 + millis)
    }

    /// A period between two times in milliseconds.
    pub fn period(start: u64, end: u64, waits: Vec<Wait>) -> Period {
        let (last, health, lengths, runqueue) = Default::default();
        let (start, end, end_wall) = (at(start), at(end), wall(end));
        let drain = Drain { start, end, end_wall, last, health, lengths, runqueue };
        Period { updates: waits.into_iter().map(Update::Wait).collect(), drain }
    }

    fn within(period: &Period, from: u64, to: u64) -> (Duration, u64) {
        let clipped = period.clone().clip(&(at(from)..at(to)), Spread::AsStamped).unwrap();
        (clipped.waits().map(|w| w.duration).sum(), clipped.waits().map(|w| w.count).sum())
    }

    #[test]
    fn a_window_cuts_a_single_wait_and_takes_its_share_of_a_sum() {
        let (thread, stack) = (thread(1, "app"), stack("", "main"));
        let single = period(0, 4000, vec![Wait { time: at(3000), ..wait(&thread, &stack, 1000) }]);
        assert_eq!(within(&single, 0, 2000), (Duration::ZERO, 0));
        assert_eq!(within(&single, 0, 2250), (Duration::from_millis(250), 0));
        assert_eq!(within(&single, 2250, 9000), (Duration::from_millis(750), 1));
        let sum = period(0, 4000, vec![Wait { time: at(3000), ..waits(&thread, &stack, 1000) }]);
        assert_eq!(within(&sum, 0, 1000), (Duration::from_millis(250), 25));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn adjoining_windows_add_up_to_the_whole(
            split in 1..4000u64, end in 995..4005u64, length in 1..990u64, summed: bool,
        ) {
            prop_assume!(end > length);
            let make = if summed { waits } else { wait };
            let one = Wait { time: at(end), ..make(&thread(1, "app"), &stack("", "main"), length) };
            let period = period(1000, 4000, vec![one.clone()]);
            let (before, after) = (within(&period, 0, split), within(&period, split, 9000));
            prop_assert!((before.0 + after.0).abs_diff(one.duration).as_nanos() <= 2);
            prop_assert!((before.1 + after.1).abs_diff(one.count) <= summed.into());
        }
    }
}
