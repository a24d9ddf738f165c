//! What one period adds to the metrics.

use super::clients::{Clients, clients};
use crate::analysis::{Classifier, Reason, Rules, Verdict};
use crate::model::period::Period;
use crate::model::{Census, Changes, Dormant, Ending, Name, State, Update, Wait};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;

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
    /// The same for goroutines.
    pub goroutines: [[T; 2]; Reason::ALL.len()],
}

impl<T> Counters<T> {
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let by_state = self.seconds.iter_mut().chain(&mut self.waits);
        let by_reason = self.reasons.iter_mut().chain(&mut self.goroutines).flatten();
        by_state.chain([&mut self.running]).chain(by_reason)
    }
}

/// A cgroup's part of a period.
#[derive(Clone, Default)]
pub struct Share {
    pub counters: Counters<f64>,
    /// In seconds, as `HANGS`.
    pub longest_open: [f64; HANGS.len()],
}

/// The seconds of a program's threads and goroutines in a period.
#[derive(Clone, Copy, Default)]
pub struct ProgramTime {
    waited: f64,
    pub stalled: f64,
}

/// A period's waits, summed. Times are in seconds.
#[derive(Clone, Default)]
pub struct Tally {
    pub cgroups: FxHashMap<Name, Share>,
    /// By cgroup and process name.
    pub programs: FxHashMap<(Name, Name), ProgramTime>,
    pub clients: Clients,
    pub all: f64,
    pub complete: f64,
    pub lost: f64,
    /// The time between two readings of a goroutine, in the process where that is longest.
    pub goroutine_spacing: f64,
}

/// Tallies one period after another.
pub struct Tallier {
    rules: Rules,
    classifier: Classifier,
    dormant: Dormant,
    /// What the dormant waits add in a second.
    rate: Tally,
    /// Those of them that count as hangs, by their addresses.
    hangs: FxHashMap<usize, Arc<Wait>>,
}

impl Tallier {
    pub fn new(rules: Rules) -> Self {
        let (dormant, rate, hangs) = Default::default();
        Self { classifier: Classifier::new(rules.clone()), rules, dormant, rate, hangs }
    }

    pub fn tally(&mut self, period: &Period) -> Tally {
        self.follow(&period.dormant);
        let (mut tally, seconds) = (self.rate.clone(), period.length().as_secs_f64());
        let counters = tally.cgroups.values_mut().flat_map(|share| share.counters.iter_mut());
        let totals = [&mut tally.all, &mut tally.complete, &mut tally.lost];
        let stalled = tally.programs.values_mut().map(|time| &mut time.stalled);
        counters.chain(totals).chain(stalled).for_each(|counter| *counter *= seconds);
        for hang in self.hangs.values() {
            tally.add(&hang.going_on_through(&period.drain), 0.0, &mut self.classifier);
        }
        for wait in period.waits() {
            tally.add(wait, 1.0, &mut self.classifier);
        }
        for running in period.running() {
            let share = tally.cgroups.entry(running.cgroup.path.clone()).or_default();
            share.counters.running += running.duration.as_secs_f64();
        }
        for update in &period.updates {
            if let Update::Census(census) = update {
                tally.add_census(census, &mut self.classifier);
            }
        }
        Tally { clients: clients(period, &self.rules), ..tally }
    }

    fn follow(&mut self, dormant: &Dormant) {
        let earlier = std::mem::replace(&mut self.dormant, dormant.clone());
        let Changes { ended, begun } = dormant.changes_since(&earlier);
        let ended = ended.iter().map(|&at| (&earlier.0[at], -1.0));
        for (wait, sign) in ended.chain(begun.iter().map(|wait| (wait, 1.0))) {
            let (duration, runqueue) = (Duration::from_secs(1), Duration::ZERO);
            let second = Wait { duration, runqueue, ..Wait::clone(wait) };
            let is_hang = self.rate.add(&second, sign, &mut self.classifier);
            if self.hangs.remove(&Arc::as_ptr(wait).addr()).is_none() && is_hang {
                self.hangs.insert(Arc::as_ptr(wait).addr(), wait.clone());
            }
        }
        self.rate.programs.retain(|_, time| time.waited > 0.0);
        self.rate.cgroups.retain(|_, share| {
            share.longest_open = Default::default();
            share.counters.seconds.iter().any(|&threads| threads > 0.0)
        });
    }
}

impl Tally {
    fn add_census(&mut self, census: &Census, classifier: &mut Classifier) {
        self.goroutine_spacing = self.goroutine_spacing.max(census.spacing.as_secs_f64());
        let counters = &mut self.cgroups.entry(census.cgroup.path.clone()).or_default().counters;
        for crowd in &census.crowds {
            let class = classifier.classify_crowd(census, crowd);
            let seconds = census.span.as_secs_f64() * crowd.mean as f64 / 1000.0;
            counters.goroutines[class.reason as usize]
                [usize::from(class.verdict == Verdict::Idle)] += seconds;
            if class.verdict == Verdict::Stall {
                let program = (census.cgroup.path.clone(), crowd.kind.process.clone());
                self.programs.entry(program).or_default().stalled += seconds;
            }
        }
    }

    /// Adds a wait so many times, and says whether it is a hang.
    fn add(&mut self, wait: &Wait, times: f64, classifier: &mut Classifier) -> bool {
        let seconds = times * wait.duration.as_secs_f64();
        self.all += seconds;
        match wait.stack.ending {
            Ending::Complete => self.complete += seconds,
            Ending::Lost => self.lost += seconds,
            Ending::Truncated | Ending::Unsampled => {}
        }
        let share = self.cgroups.entry(wait.cgroup.path.clone()).or_default();
        share.counters.seconds[wait.state as usize] += seconds;
        share.counters.waits[wait.state as usize] += times * wait.count as f64;
        let program = (wait.cgroup.path.clone(), wait.thread.process.clone());
        let program = self.programs.entry(program).or_default();
        program.waited += seconds;
        let mut is_hang = false;
        for part in classifier.parts(wait) {
            if part.class.verdict == Verdict::Stall {
                program.stalled += times * part.duration.as_secs_f64();
            }
            let (reason, idle) = (part.class.reason, part.class.verdict == Verdict::Idle);
            share.counters.reasons[reason as usize][usize::from(idle)] +=
                times * part.duration.as_secs_f64();
            let hangs = [wait.state == State::Uninterruptible, reason == Reason::Lock && !idle];
            for (longest, hangs) in share.longest_open.iter_mut().zip(hangs) {
                if hangs && wait.open {
                    (*longest, is_hang) = (longest.max(wait.longest.as_secs_f64()), true);
                }
            }
        }
        is_hang
    }
}
