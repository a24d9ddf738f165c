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

    #[test]
    fn items_wait_for_the_watermark_and_equal_times_keep_their_order() {
        let mut merge = Merge::new(3);
        for (time, item) in [(3, "second"), (3, "third"), (1, "first")] {
            merge.push(Timestamp(time), item, 1);
        }
        assert!(merge.is_full());
        assert_eq!([2, 2].map(|time| merge.pop(Timestamp(time))), [Some("first"), None]);
        assert_eq!([3, 3].map(|time| merge.pop(Timestamp(time))), [Some("second"), Some("third")]);
    }
}
