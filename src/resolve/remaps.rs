//! Where a process's stacks of a former generation go wrong.

use crate::capture::Generation;
use crate::model::{Pid, Timestamp};
use std::ops::Range;

/// Beyond this many ranges, one that covers them all takes their place.
const MAX_RANGES: usize = 64;

/// A process mapped new code over old. The kernel learns of that a little late, so from `time`
/// on, its stacks of the old generation are wrong from where they enter the range.
pub struct Remap {
    pub pid: Pid,
    pub generation: Generation,
    pub range: Range<u64>,
    pub time: Timestamp,
}

/// Those of one process and generation. It may cut a stack too early, but never too late.
#[derive(Default)]
pub struct Remaps(Vec<(Range<u64>, Timestamp)>);

impl Remaps {
    pub fn add(&mut self, mut range: Range<u64>, mut time: Timestamp) {
        let covers = |(old, since): &(Range<u64>, Timestamp)| {
            old.start <= range.start && range.end <= old.end && *since <= time
        };
        if self.0.iter().any(covers) {
            return;
        }
        if self.0.len() >= MAX_RANGES {
            for (old, since) in self.0.drain(..) {
                range = range.start.min(old.start)..range.end.max(old.end);
                time = time.min(since);
            }
        }
        self.0.push((range, time));
    }

    /// Whether other code may have lain at an address by then.
    pub fn has_replaced(&self, address: u64, time: Timestamp) -> bool {
        self.0.iter().any(|(range, since)| *since <= time && range.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn it_stays_small_and_forgets_no_replacement(
            added in prop::collection::vec((1u64..1000, 1u64..5, 1u64..100), 0..300),
        ) {
            let mut remaps = Remaps::default();
            for &(start, length, time) in &added {
                remaps.add(start..start + length, Timestamp(time));
                prop_assert!(remaps.0.len() <= MAX_RANGES);
            }
            for (start, length, time) in added {
                prop_assert!(remaps.has_replaced(start + length - 1, Timestamp(time)));
                prop_assert!(!remaps.has_replaced(start, Timestamp(0)));
                prop_assert!(!remaps.has_replaced(0, Timestamp(time)));
            }
        }
    }
}
