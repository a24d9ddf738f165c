//! Waits that last for period after period. Most threads of a machine are in one, so the daemon
//! carries them along as a list, and does not make a piece of each at every drain.

use super::{Drain, Wait};
use std::sync::Arc;
use std::time::Duration;

/// The waits that went on through the whole of a period, each as its last piece before that.
///
/// From one period to the next they keep their order and their allocations, and new ones come last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dormant(pub Arc<[Arc<Wait>]>);

/// How one list follows from the one before.
pub struct Changes<'a> {
    /// Positions in the earlier list, in order.
    pub ended: Vec<usize>,
    pub begun: &'a [Arc<Wait>],
}

impl Dormant {
    /// This looks at no wait, so it is cheap.
    pub fn changes_since(&self, earlier: &Self) -> Changes<'_> {
        let (mut ended, mut rest) = (Vec::new(), &self.0[..]);
        for (position, wait) in earlier.0.iter().enumerate() {
            match rest {
                [first, others @ ..] if Arc::ptr_eq(first, wait) => rest = others,
                _ => ended.push(position),
            }
        }
        Changes { ended, begun: rest }
    }

    /// The list that has these changes since this one.
    pub fn changed(&self, Changes { ended, begun }: Changes) -> Self {
        let mut ended = ended.into_iter().peekable();
        let kept = self.0.iter().enumerate().filter(|(at, _)| ended.next_if_eq(at).is_none());
        Self(kept.map(|(_, wait)| wait).chain(begun).cloned().collect())
    }

    /// What they stand for.
    pub fn pieces(&self, period: &Drain) -> impl Iterator<Item = Wait> {
        self.0.iter().map(|wait| wait.going_on_through(period))
    }
}

impl Wait {
    /// The piece of this open wait that fills a later period.
    pub fn going_on_through(&self, &Drain { start, end, .. }: &Drain) -> Self {
        let longest = self.longest.saturating_add(end.since(self.time));
        Self {
            time: end,
            duration: end.since(start),
            runqueue: Duration::ZERO,
            longest,
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::samples::{stack, thread, wait};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Lists that break the order only take more changes.
        #[test]
        fn any_list_follows_from_any_other(lists in [prop::collection::vec(0..6usize, 0..8), prop::collection::vec(0..6usize, 0..8)]) {
            let waits: Vec<_> = (0..6).map(|tid| Arc::new(wait(&thread(tid, "a"), &stack("", "f"), 1))).collect();
            let [before, after] = lists.map(|list| Dormant(list.iter().map(|&at| waits[at].clone()).collect()));
            prop_assert_eq!(before.changed(after.changes_since(&before)), after);
        }
    }
}
