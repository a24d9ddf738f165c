//! What one period adds to the metrics.

use crate::analysis::{Classifier, Reason, Verdict};
use crate::model::period::Period;
use crate::model::{Ending, Name, State, Wait};
use rustc_hash::FxHashMap;

/// The kinds of open wait whose longest is a gauge.
pub const HANGS: [&str; 2] = ["uninterruptible", "lock"];

/// One `T` for each counter of a cgroup.
#[derive(Clone, Default)]
pub struct Counters<T> {
    /// Both as `State::ALL`.
    pub seconds: [T; State::ALL.len()],
    pub waits: [T; State::ALL.len()],
    pub running: T,
    /// As `Reason::ALL`: not idle, then idle.
    pub reasons: [[T; 2]; Reason::ALL.len()],
}

impl<T> Counters<T> {
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let by_state = self.seconds.iter_mut().chain(&mut self.waits);
        by_state.chain([&mut self.running]).chain(self.reasons.as_flattened_mut())
    }
}

/// A cgroup's part of a period.
#[derive(Default)]
pub struct Share {
    pub counters: Counters<f64>,
    /// In seconds, as `HANGS`.
    pub longest_open: [f64; HANGS.len()],
}

/// A period's waits, summed. Times are in seconds.
#[derive(Default)]
pub struct Tally {
    pub cgroups: FxHashMap<Name, Share>,
    pub all: f64,
    pub complete: f64,
    pub lost: f64,
}

impl Tally {
    pub fn of(period: &Period, classifier: &mut Classifier) -> Self {
        let mut tally = Self::default();
        period.waits().for_each(|wait| tally.add(wait, classifier));
        for running in period.running() {
            let share = tally.cgroups.entry(running.cgroup.path.clone()).or_default();
            share.counters.running += running.duration.as_secs_f64();
        }
        tally
    }

    fn add(&mut self, wait: &Wait, classifier: &mut Classifier) {
        let seconds = wait.duration.as_secs_f64();
        self.all += seconds;
        match wait.stack.ending {
            Ending::Complete => self.complete += seconds,
            Ending::Lost => self.lost += seconds,
            Ending::Truncated | Ending::Unsampled => {}
        }
        let share = self.cgroups.entry(wait.cgroup.path.clone()).or_default();
        share.counters.seconds[wait.state as usize] += seconds;
        share.counters.waits[wait.state as usize] += wait.count as f64;
        for part in classifier.parts(wait) {
            let (reason, idle) = (part.class.reason, part.class.verdict == Verdict::Idle);
            share.counters.reasons[reason as usize][usize::from(idle)] +=
                part.duration.as_secs_f64();
            let hangs = [wait.state == State::Uninterruptible, reason == Reason::Lock && !idle];
            for (longest, hangs) in share.longest_open.iter_mut().zip(hangs) {
                if hangs && wait.open {
                    *longest = longest.max(wait.longest.as_secs_f64());
                }
            }
        }
    }
}
