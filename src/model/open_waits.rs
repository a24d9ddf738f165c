//! Joins the pieces of waits.

use super::{Tid, Wait};
use rustc_hash::FxHashMap;

/// Each thread's open wait, held back so that all of it goes to the waker that ends it.
#[derive(Default)]
pub struct OpenWaits(pub FxHashMap<Tid, Wait>);

impl OpenWaits {
    /// Takes a piece. Returns the waits that can grow no further, in order.
    pub fn add(&mut self, mut wait: Wait) -> impl Iterator<Item = Wait> + use<> {
        let (tid, mut superseded) = (wait.thread.tid, None);
        if let Some(earlier) = self.0.remove(&tid) {
            if wait.can_take_in(&earlier) {
                wait.take_in(&earlier);
            } else if earlier.time > wait.time && !wait.open {
                self.0.insert(tid, earlier);
            } else {
                superseded = Some(earlier);
            }
        }
        let mut ended = None;
        if wait.open {
            self.0.insert(tid, wait);
        } else {
            ended = Some(wait);
        }
        superseded.into_iter().chain(ended)
    }
}
