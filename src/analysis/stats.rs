//! Sums of waits that keep their outliers.

use smallvec::SmallVec;
use std::time::{Duration, SystemTime};

/// Length buckets per doubling.
const STEPS: u32 = 8;

/// One wait, placed in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// The whole wait, run-queue time included.
    pub length: Duration,
    /// On the wall clock, so that recordings of different boots line up.
    pub end: SystemTime,
    /// The last part of `length`, spent ready to run. The mean, for a wait that was in a sum.
    pub runqueue: Duration,
    pub cpu: u32,
    /// The thread still waited at `end`.
    pub open: bool,
    /// It stands for a window's share of a sum: `length` is the mean, and `end` no wait's end.
    pub estimated: bool,
}

impl Moment {
    /// When the wait began.
    pub fn start(&self) -> SystemTime {
        self.end.checked_sub(self.length).unwrap_or(self.end)
    }
}

/// The time, number and lengths of some waits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stats {
    pub time: Duration,
    /// A wait counts once, where it blocked.
    pub count: u64,
    /// Waits whose run-queue time is here, and that count elsewhere.
    pub wakeups: u64,
    /// The samples that running time rests on.
    pub samples: u64,
    /// The run-queue time that followed this blocked time. It is in another `time`, not in this.
    pub queued_after: Duration,
    /// The part of `time` in waits that were not seen to end.
    pub unfinished: Duration,
    /// Some of `time` is estimated from samples.
    pub sampled: bool,
    /// The part of `time` that is a window's share of sums.
    pub estimated: Duration,
    /// `None` where only totals are known.
    pub longest: Option<Moment>,
    /// Counts by length bucket, in order.
    lengths: SmallVec<[(u16, u64); 2]>,
}

impl Stats {
    /// Adds other waits to these.
    pub fn merge(&mut self, other: &Self) {
        self.merge_sums(other);
        self.merge_lengths(other);
    }

    pub(super) fn merge_sums(&mut self, other: &Self) {
        self.time = self.time.saturating_add(other.time);
        self.count = self.count.saturating_add(other.count);
        self.wakeups = self.wakeups.saturating_add(other.wakeups);
        self.samples = self.samples.saturating_add(other.samples);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.queued_after = self.queued_after.saturating_add(other.queued_after);
        self.sampled |= other.sampled;
        self.estimated = self.estimated.saturating_add(other.estimated);
    }

    pub(super) fn merge_lengths(&mut self, other: &Self) {
        self.longest = self.longest.max(other.longest);
        for &(bucket, count) in &other.lengths {
            self.add_to_bucket(bucket, count);
        }
    }

    /// How often threads waited here, wherever those waits count.
    pub fn occurrences(&self) -> u64 {
        self.timed().max(self.count)
    }

    /// How many of those have a known length.
    pub fn timed(&self) -> u64 {
        self.lengths.iter().fold(0, |sum: u64, &(_, count)| sum.saturating_add(count))
    }

    /// The length that the fraction `q` of the waits stay within. Waits that the kernel summed
    /// stand at their mean, so it can be off by their spread, at most a factor of four.
    pub fn quantile(&self, q: f64) -> Option<Duration> {
        let longest = self.longest?.length;
        let total: f64 = self.lengths.iter().map(|&(_, count)| count as f64).sum();
        let mut seen = 0.0;
        let at = self.lengths.iter().position(|&(_, count)| {
            seen += count as f64;
            seen >= total * q
        });
        let below_top = at.filter(|at| at + 1 < self.lengths.len() || self.lengths[*at].1 > 1);
        Some(below_top.map_or(longest, |at| middle(self.lengths[at].0).min(longest)))
    }

    /// Notes the lengths of `count` waits that took `time` in all.
    pub(super) fn add_lengths(&mut self, count: u64, time: Duration, longest: Duration) {
        if count > 0 {
            self.add_to_bucket(bucket(longest), 1);
        }
        if count > 1 {
            let others = mean(time.saturating_sub(longest), count - 1);
            self.add_to_bucket(bucket(others.clamp(longest / 4, longest)), count - 1);
        }
    }

    fn add_to_bucket(&mut self, bucket: u16, count: u64) {
        match self.lengths.binary_search_by_key(&bucket, |&(bucket, _)| bucket) {
            Ok(at) => self.lengths[at].1 = self.lengths[at].1.saturating_add(count),
            Err(at) => self.lengths.insert(at, (bucket, count)),
        }
    }
}

/// The mean length of `count` waits, or all of `time` if none has ended.
pub(super) fn mean(time: Duration, count: u64) -> Duration {
    Duration::from_nanos(nanos(time) / count.max(1))
}

fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

fn bucket(length: Duration) -> u16 {
    let nanos = nanos(length).max(STEPS.into());
    let shift = nanos.ilog2() - STEPS.ilog2();
    (shift * STEPS + (nanos >> shift) as u32 % STEPS) as u16
}

fn middle(bucket: u16) -> Duration {
    let (shift, step) = (u32::from(bucket) / STEPS, u32::from(bucket) % STEPS);
    Duration::from_nanos((u64::from(STEPS + step) << shift) + (1 << shift) / 2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn quantiles_of_single_waits_are_within_a_bucket_of_the_sorted_lengths(
            mut lengths in prop::collection::vec(1_000..10_000_000_000_u64, 1..300),
        ) {
            let mut all = Stats::default();
            for length in lengths.iter().copied().map(Duration::from_nanos) {
                let (end, runqueue) = (SystemTime::UNIX_EPOCH, Duration::ZERO);
                let (cpu, open, estimated) = Default::default();
                let longest = Some(Moment { length, end, runqueue, cpu, open, estimated });
                let mut one = Stats { longest, ..Stats::default() };
                one.add_lengths(1, length, length);
                all.merge(&one);
            }
            lengths.sort_unstable();
            for q in [0.5, 0.99] {
                let exact = lengths[(lengths.len() as f64 * q).ceil() as usize - 1] as f64;
                let ratio = all.quantile(q).unwrap().as_nanos() as f64 / exact;
                prop_assert!((0.93..1.07).contains(&ratio), "{ratio}");
            }
        }
    }
}
