//! Compaction of running time: that of threads which hardly run is stored once for a segment.
//!
//! A window takes its share of that, and so is off by at most `BRIEF` of its length for a thread.

use crate::analysis::Interners;
use crate::model::period::Period;
use crate::model::{Numbering, Running, Tid, Timestamp, Update};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// The share of a period up to which a thread's running time is summed.
const BRIEF: f64 = 0.01;

#[derive(Default)]
pub struct BriefRuns {
    start: Option<Timestamp>,
    sums: Vec<Running>,
    /// By thread, cgroup and stack.
    index: FxHashMap<[usize; 3], usize>,
    numbers: Interners,
}

impl BriefRuns {
    /// Moves what is brief out of a period, which must adjoin the last.
    pub fn absorb(&mut self, period: &mut Period) {
        self.start.get_or_insert(period.drain.start);
        let mut totals: FxHashMap<Tid, Duration> = FxHashMap::default();
        for running in period.running() {
            let total = totals.entry(running.thread.tid).or_default();
            *total = total.saturating_add(running.duration);
        }
        let most = period.length().mul_f64(BRIEF);
        period.updates.retain(|update| match update {
            Update::Running(running) if totals[&running.thread.tid] <= most => {
                self.add(running);
                false
            }
            _ => true,
        });
    }

    fn add(&mut self, running: &Running) {
        let (Running { thread, cgroup, stack, .. }, numbers) = (running, &mut self.numbers);
        let key = [numbers.thread(thread), numbers.cgroup(cgroup), numbers.stack(stack)];
        let at = *self.index.entry(key).or_insert(self.sums.len());
        match self.sums.get_mut(at) {
            Some(sum) => {
                sum.duration = sum.duration.saturating_add(running.duration);
                sum.samples = sum.samples.saturating_add(running.samples);
            }
            None => self.sums.push(running.clone()),
        }
    }

    /// Ends the run. Gives its start and its sums, if it has any.
    pub fn take(&mut self) -> Option<(Timestamp, Vec<Update>)> {
        let Self { start, sums, .. } = std::mem::take(self);
        Some((start.filter(|_| !sums.is_empty())?, sums.into_iter().map(Update::Running).collect()))
    }
}
