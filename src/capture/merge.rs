//! The ordered merge. Each CPU's buffer is in order, but not with the others, so records wait
//! here until the reader can vouch that nothing older is still to come.

use crate::model::Timestamp;
use std::collections::BTreeMap;

/// A queue by time. Items with equal times keep the order in which they came.
pub struct Merge<T> {
    queue: BTreeMap<(Timestamp, u64), (T, usize)>,
    arrivals: u64,
    bytes: usize,
    capacity: usize,
}

impl<T> Merge<T> {
    pub fn new(capacity: usize) -> Self {
        Self { queue: BTreeMap::new(), arrivals: 0, bytes: 0, capacity }
    }

    /// Whether it has reached its capacity in bytes.
    pub fn is_full(&self) -> bool {
        self.bytes >= self.capacity
    }

    /// The time of the oldest item.
    pub fn oldest(&self) -> Option<Timestamp> {
        self.queue.first_key_value().map(|(&(time, _), _)| time)
    }

    pub fn push(&mut self, time: Timestamp, item: T, bytes: usize) {
        self.arrivals += 1;
        self.bytes += bytes;
        self.queue.insert((time, self.arrivals), (item, bytes));
    }

    /// The oldest item, if it is no younger than the watermark.
    pub fn pop(&mut self, watermark: Timestamp) -> Option<T> {
        let oldest = self.queue.first_entry().filter(|entry| entry.key().0 <= watermark)?;
        let (item, bytes) = oldest.remove();
        self.bytes -= bytes;
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::VecDeque;

    /// How long after its stamp a record can take to show in its buffer.
    const SLACK: u64 = 5;

    #[test]
    fn a_quiet_cpu_holds_nothing_back() {
        let mut merge = Merge::new(10);
        merge.push(Timestamp(3), "only", 1);
        assert_eq!(merge.pop(Timestamp(2)), None);
        assert_eq!(merge.pop(Timestamp(3)), Some("only"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// CPUs, some of them quiet, emit records that show up to SLACK late. The reader polls at
        /// random, and now and then is held up by a drain.
        #[test]
        fn every_record_comes_out_once_in_order_from_a_bounded_queue(
            gaps in prop::collection::vec(prop::collection::vec(1u64..20, 0..60), 1..6),
            lateness in 0..=SLACK,
            polls in prop::collection::vec((1u64..10, any::<bool>()), 0..200),
            capacity in 1usize..40,
        ) {
            let mut buffers: Vec<VecDeque<_>> = Vec::new();
            for (cpu, gaps) in gaps.iter().enumerate() {
                let times = gaps.iter().scan(0, |time, gap| { *time += gap; Some(*time) });
                buffers.push(times.map(|time| (time, cpu)).collect());
            }
            let mut emitted: Vec<_> = buffers.iter().flatten().copied().collect();

            let (mut merge, mut released, mut now) = (Merge::new(capacity), Vec::new(), SLACK);
            for (pause, held) in polls.into_iter().chain([(10_000, false)]) {
                now += pause;
                if held && merge.is_full() {
                    continue;
                }
                let mut read = 0;
                for (cpu, buffer) in buffers.iter_mut().enumerate() {
                    let late = lateness * (cpu as u64 % 2);
                    while buffer.front().is_some_and(|record| record.0 + late <= now) {
                        let record = buffer.pop_front().unwrap();
                        merge.push(Timestamp(record.0), record, 1);
                        read += 1;
                    }
                }
                if held {
                    prop_assert!(merge.queue.len() < capacity + read);
                } else {
                    released.extend(std::iter::from_fn(|| merge.pop(Timestamp(now - SLACK))));
                    prop_assert!(merge.queue.len() <= SLACK as usize * buffers.len());
                }
            }
            prop_assert!(released.is_sorted_by_key(|record| record.0));
            released.sort_unstable();
            emitted.sort_unstable();
            prop_assert_eq!(released, emitted);
        }
    }
}
