//! How long periods last. A drain looks at every thread, so it is worth less the more threads there
//! are and the less they do.

use super::options::{Options, Pace};
use crate::model::period::REACH;
use std::time::Duration;

/// An open wait younger than this is left for the next drain. It will mostly have ended by then,
/// and nobody has to read its stack from outside. At leisure, it is half a period.
const YOUNG: Duration = Duration::from_millis(500);
const PERIOD_FOR_A_THREAD: Duration = Duration::from_millis(1);
/// With fewer waits a second than this, drains cost more than the waits do.
const QUIET_RATE: f64 = 200.0;
/// After so long a quiet, periods grow by a tenth of the time that passes, to twice their length.
/// Metrics expect a period to be as long as the last, so a leap would show in them.
const QUIET_AFTER: Duration = Duration::from_secs(20);

pub struct Rhythm<'a> {
    options: &'a Options,
    quiet_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Beat {
    pub length: Duration,
    /// How long a wait counts as young at the period's end.
    pub young: Duration,
    /// The kernel sums routine sleeps that are shorter.
    pub routine_below: Duration,
}

impl<'a> Rhythm<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, quiet_for: Duration::ZERO }
    }

    /// Takes note of how many waits ended in a period, and whether its looks found all calm.
    pub fn end_period(&mut self, length: Duration, waits: u64, is_calm: bool) {
        let is_quiet = is_calm && (waits as f64) < QUIET_RATE * length.as_secs_f64();
        self.quiet_for = if is_quiet { self.quiet_for + length } else { Duration::ZERO };
    }

    pub fn beat(&self, threads: u32) -> Beat {
        let Options { drain_every, longest_period, pace, .. } = *self.options;
        let within_bounds = |length: Duration| length.min(longest_period).max(drain_every);
        let for_threads = within_bounds(PERIOD_FOR_A_THREAD * threads);
        let rest = (self.quiet_for.saturating_sub(QUIET_AFTER) / 10).min(drain_every);
        let length = within_bounds(drain_every + rest).max(for_threads);
        let young = match pace {
            Pace::Leisurely => YOUNG.max(length / 2).min(REACH - YOUNG),
            _ => YOUNG,
        };
        let routine_below = if for_threads > drain_every { young } else { Duration::ZERO };
        Beat { length, young, routine_below }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn daemon(longest_seconds: u64) -> Options {
        let longest_period = Duration::from_secs(longest_seconds);
        Options { longest_period, pace: Pace::Leisurely, ..Options::default() }
    }

    /// The lengths in ms of 30 calm periods with so many waits a second.
    fn lengths(rhythm: &mut Rhythm, rate: u64) -> Vec<u128> {
        let period = |_| {
            let length = rhythm.beat(200).length;
            rhythm.end_period(length, rate * length.as_secs(), true);
            length.as_millis()
        };
        (0..30).map(period).collect()
    }

    #[test]
    fn quiet_periods_slowly_double_and_keep_the_stamps_of_sleeps() {
        let options = daemon(10);
        let rhythm = &mut Rhythm::new(&options);
        let quiet = lengths(rhythm, 50);
        assert_eq!((&quiet[..7], quiet[29]), (&[3000; 7][..], 6000));
        let creeps = |it: &[u128]| (it[0]..=(it[0] + 1) * 11 / 10).contains(&it[1]);
        assert!(quiet.windows(2).all(creeps), "{quiet:?}");
        assert_eq!(rhythm.beat(200).routine_below, Duration::ZERO);
    }

    #[test]
    fn load_or_a_waiting_client_ends_the_quiet_at_once() {
        let options = daemon(10);
        let rhythm = &mut Rhythm::new(&options);
        lengths(rhythm, 50);
        assert_eq!(lengths(rhythm, 1000)[1..], [3000; 29]);
        lengths(rhythm, 50);
        rhythm.end_period(Duration::from_secs(6), 0, false);
        assert_eq!(rhythm.beat(200).length.as_millis(), 3000);
    }

    #[test]
    fn only_the_default_interval_grows() {
        let (set, default) = (daemon(3), daemon(10));
        assert_eq!(lengths(&mut Rhythm::new(&set), 0), [3000; 30]);
        assert_eq!(Rhythm::new(&set).beat(50_000).length.as_secs(), 3);
        let large = Rhythm::new(&default).beat(8000);
        assert_eq!((large.length.as_secs(), large.routine_below.as_secs()), (8, 4));
        assert_eq!(Rhythm::new(&default).beat(50_000).length.as_secs(), 10);
    }
}
