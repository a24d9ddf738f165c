//! Which threads are gone.

use crate::model::{Life, LifeEvent, Tid};
use rustc_hash::FxHashMap;

/// How many threads are remembered. Their last sums can come minutes after their exits.
const REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub struct Lives(FxHashMap<Tid, Known>);

struct Known {
    last: Life,
    was_born_here: bool,
}

impl Lives {
    pub fn add(&mut self, life: Life) {
        let known = self.0.entry(life.tid).or_insert(Known { last: life, was_born_here: false });
        known.was_born_here |= life.event != LifeEvent::Exited;
        if life.time >= known.last.time {
            known.last = life;
        }
    }

    pub fn is_gone(&self, tid: Tid) -> bool {
        self.0.get(&tid).is_some_and(|known| known.last.event == LifeEvent::Exited)
    }

    pub fn forget_oldest(&mut self) {
        if self.0.len() > REMEMBERED {
            let mut times: Vec<_> = self.0.values().map(|known| known.last.time).collect();
            let middle = *times.select_nth_unstable(self.0.len() - REMEMBERED / 2).1;
            self.0.retain(|_, known| known.last.time >= middle);
        }
    }

    /// The exits that a longer summary needs: of threads that have rows here, or may have them in an
    /// earlier one.
    pub fn exits(self, has_rows: impl Fn(Tid) -> bool) -> Vec<Life> {
        let needed = self.0.into_values().filter(|it| !it.was_born_here || has_rows(it.last.tid));
        let mut exits: Vec<_> =
            needed.map(|it| it.last).filter(|it| it.event == LifeEvent::Exited).collect();
        exits.sort_unstable_by_key(|life| (life.time, life.tid));
        exits
    }
}
