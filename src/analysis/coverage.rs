//! The time that a profile's inputs cover.

use std::time::{Duration, SystemTime};

/// The drains of one input.
#[derive(Clone, Copy)]
struct Stretch {
    start: SystemTime,
    end: SystemTime,
    /// Less than `end - start` if there are gaps.
    length: Duration,
}

/// Inputs may follow one another, or have run at the same time.
#[derive(Default)]
pub struct Coverage {
    earlier: Vec<Stretch>,
    current: Option<Stretch>,
}

impl Coverage {
    pub fn next_input(&mut self) {
        self.earlier.extend(self.current.take());
    }

    pub fn add(&mut self, start: SystemTime, end: SystemTime, length: Duration) {
        let all = self.current.get_or_insert(Stretch { start, end, length: Duration::ZERO });
        (all.start, all.end) = (all.start.min(start), all.end.max(end));
        all.length = all.length.saturating_add(length);
    }

    /// The end of the current input so far.
    pub fn current_end(&self) -> Option<SystemTime> {
        self.current.map(|stretch| stretch.end)
    }

    /// The first start, the last end, and the time that any input covers.
    pub fn whole(mut self) -> Option<(SystemTime, SystemTime, Duration)> {
        self.next_input();
        self.earlier.sort_by_key(|stretch| stretch.start);
        let all = self.earlier.into_iter().reduce(|all, next| {
            let overlap = all.end.min(next.end).duration_since(next.start).unwrap_or_default();
            let length = all.length.saturating_add(next.length.saturating_sub(overlap));
            Stretch { start: all.start, end: all.end.max(next.end), length }
        })?;
        Some((all.start, all.end, all.length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_second_counts_once_however_many_inputs_cover_it(
            inputs in prop::collection::vec((0u64..20, 0u64..10), 1..5),
        ) {
            let (mut coverage, mut covered) = (Coverage::default(), [0; 30]);
            let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            for (start, length) in inputs {
                coverage.next_input();
                coverage.add(at(start), at(start + length), Duration::from_secs(length));
                covered[start as usize..][..length as usize].fill(1);
            }
            prop_assert_eq!(coverage.whole().unwrap().2.as_secs(), covered.iter().sum::<u64>());
        }
    }
}
