//! Adds to a period's survey what `/proc` and the cgroups say of the processes that were held up.

use crate::capture::Pace;
use crate::deadline::Deadline;
use crate::model::{Pid, State, Survey, Wait};
use crate::target::{Limits, titles};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::time::Duration;

/// How many processes are looked up for each purpose, in a period.
const MOST: usize = 256;
/// Those of a daemon must have lost this much time together.
const WORTH_A_LOOK: Duration = Duration::from_millis(100);

/// Time by process.
#[derive(Default)]
struct Suspects(FxHashMap<Pid, Duration>);

impl Suspects {
    fn add(&mut self, pid: Pid, time: Duration) {
        *self.0.entry(pid).or_default() += time;
    }

    fn take(&mut self, least: Duration) -> Vec<Pid> {
        let mut all: Vec<_> = self.0.drain().collect();
        if all.iter().map(|(_, time)| *time).sum::<Duration>() < least {
            return Vec::new();
        }
        all.sort_unstable_by_key(|&(pid, time)| (Reverse(time), pid));
        all.into_iter().take(MOST).map(|(pid, _)| pid).collect()
    }
}

#[derive(Default)]
pub struct Circumstances {
    /// A daemon reads only the titles of processes in the survey.
    is_thrifty: bool,
    throttled: Suspects,
    reading: Suspects,
    titled: Suspects,
    limits: Limits,
    deadline: Deadline,
}

impl Circumstances {
    pub fn new(pace: Pace) -> Self {
        Self { is_thrifty: pace == Pace::Leisurely, ..Self::default() }
    }

    pub fn note(&mut self, wait: &Wait) {
        if wait.throttled {
            self.throttled.add(wait.thread.pid, wait.runqueue);
        }
        if wait.iowait || wait.state == State::Uninterruptible {
            self.reading.add(wait.thread.pid, wait.duration);
        }
    }

    pub fn note_process(&mut self, pid: Pid) {
        if !self.is_thrifty {
            self.titled.add(pid, Duration::from_nanos(1));
        }
    }

    /// Ends a period.
    pub fn complete(&mut self, survey: &mut Survey) {
        let least = if self.is_thrifty { WORTH_A_LOOK } else { Duration::ZERO };
        survey.sightings.iter().for_each(|it| self.titled.add(it.pid, it.time));
        survey.titles = titles::read(&mut self.deadline, self.titled.take(least));
        survey.limits = self.limits.read(&self.throttled.take(least), &self.reading.take(least));
    }
}
