//! Compaction: what a thread does steadily is stored once, not at every drain.
//!
//! A series is a thread's waits in one stack and state, on one object. It is steady while it takes
//! about the same share of each period. Its waits in those periods are then summed into a run, which
//! is stored as a period of its own that overlaps them and follows the last. A window takes its share
//! of a run, so totals hold and only the times of single waits are lost. Stalls keep theirs, except
//! for the pieces of one long wait, where nothing is lost.

use super::brief_runs::BriefRuns;
use super::series::{Key, Keys};
use crate::analysis::{Classifier, Rules, Verdict};
use crate::model::period::{Gatherer, Period};
use crate::model::{ByAddress, Delivery, Drain, Timestamp, Update, Wait, WaitKind};
use crate::perfdata::{Layout, Reader, Writer};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// How far a steady series' share of a period may stray from its first one.
const STEADINESS: f64 = 0.1;
/// The share of a period that a steady series may spend waiting for a CPU.
const RUNQUEUE_SHARE: f64 = 0.01;
/// A run that has more kinds of waits than this ends, which bounds the search among them.
const KINDS_LIMIT: usize = 64;

/// Writes the compacted recording to `out`. Returns when it ends, if it holds any period.
pub fn compact(reader: Reader, rules: &Rules, out: &mut Vec<u8>) -> Result<Option<SystemTime>> {
    let mut writer = Writer::with_layout(out, reader.header(), Layout::WithoutSamples)?;
    let mut write = |periods: Vec<Period>| {
        periods.into_iter().flat_map(Period::into_stream).try_for_each(|u| writer.write(u))
    };
    let (mut gatherer, mut compactor) = (Gatherer::default(), Compactor::new(rules.clone()));
    let mut end = None;
    for update in reader {
        if let Some(period) = gatherer.add(update?) {
            end = end.max(Some(period.drain.end_wall));
            write(compactor.add(period))?;
        }
    }
    write(compactor.finish())?;
    writer.finish()?;
    Ok(end)
}

#[derive(Default)]
struct Series {
    share: f64,
    runqueue: f64,
    /// A stall in it has ended, or is only known as a total.
    eventful: bool,
}

struct Run {
    start: Timestamp,
    share: f64,
    sums: Vec<Wait>,
    /// The pieces of a wait that has not ended yet.
    open: Option<Wait>,
}

/// Holds back one period, since only the next one shows which of its series begin a run.
struct Compactor {
    classifier: Classifier,
    keys: Keys,
    held: Option<Period>,
    /// The steady-looking series of the held period that are in no run.
    candidates: FxHashMap<Key, f64>,
    runs: FxHashMap<Key, Run>,
    brief: BriefRuns,
}

impl Compactor {
    fn new(rules: Rules) -> Self {
        let (keys, candidates, runs, brief) = Default::default();
        Self { classifier: Classifier::new(rules), keys, held: None, candidates, runs, brief }
    }

    /// Returns the periods that are complete now.
    fn add(&mut self, mut period: Period) -> Vec<Period> {
        let adjoins = self.held.as_ref().is_some_and(|held| held.drain.end == period.drain.start);
        let mut shares = self.shares(&period);
        let continues = |key: &Key, first: f64| {
            adjoins && shares.get(key).is_some_and(|now| (now - first).abs() <= first * STEADINESS)
        };
        let ended =
            |key: &Key, run: &mut Run| !continues(key, run.share) || run.sums.len() > KINDS_LIMIT;
        let ended = self.runs.extract_if(ended).collect();
        if let Some(held) = &mut self.held {
            let mut begun: FxHashMap<Key, Run> = (self.candidates.drain())
                .filter(|(key, share)| continues(key, *share))
                .map(|(key, share)| {
                    (key, Run { start: held.drain.start, share, sums: Vec::new(), open: None })
                })
                .collect();
            absorb(&mut begun, held, &mut self.keys);
            self.runs.extend(begun);
        }
        absorb(&mut self.runs, &mut period, &mut self.keys);
        shares.retain(|key, _| !self.runs.contains_key(key));
        self.candidates = shares;
        let brief = if adjoins { None } else { self.brief.take() };
        self.brief.absorb(&mut period);
        with_runs(self.held.replace(period), ended, brief)
    }

    fn finish(mut self) -> Vec<Period> {
        with_runs(self.held, self.runs.into_iter().collect(), self.brief.take())
    }

    /// The series of a period that may be summed, with their shares of it.
    fn shares(&mut self, period: &Period) -> FxHashMap<Key, f64> {
        let length = period.length().max(Duration::from_nanos(1));
        let mut all: FxHashMap<Key, Series> = FxHashMap::default();
        for wait in period.waits() {
            let series = all.entry(self.keys.of(wait)).or_default();
            series.share += wait.duration.div_duration_f64(length);
            series.runqueue += wait.runqueue.div_duration_f64(length);
            series.eventful |= (!wait.open || wait.count > 0 || wait.longest < length)
                && self.classifier.classify(wait).verdict == Verdict::Stall;
        }
        let quiet = all.into_iter().filter(|(_, s)| !s.eventful && s.runqueue <= RUNQUEUE_SHARE);
        quiet.map(|(key, series)| (key, series.share)).collect()
    }
}

/// Moves the waits that belong to `runs` out of the period.
fn absorb(runs: &mut FxHashMap<Key, Run>, period: &mut Period, keys: &mut Keys) {
    let belongs =
        |update: &mut Update| update.wait().is_some_and(|w| runs.contains_key(&keys.of(w)));
    let mut waits: Vec<_> = period.updates.extract_if(.., belongs).collect();
    waits.sort_by_key(|update| update.wait().map(|wait| (wait.open, wait.time)));
    for update in waits {
        if let Update::Wait(wait) = update
            && let Some(run) = runs.get_mut(&keys.of(&wait))
        {
            run.add(wait);
        }
    }
}

impl Run {
    fn add(&mut self, mut wait: Wait) {
        match self.open.take() {
            Some(earlier) if wait.continues(&earlier) => wait.take_in(&earlier),
            Some(earlier) => self.add_to_sums(earlier),
            None => {}
        }
        if wait.open { self.open = Some(wait) } else { self.add_to_sums(wait) }
    }

    fn add_to_sums(&mut self, mut wait: Wait) {
        let likeness = wait.likeness(&mut ByAddress);
        let Some(sum) = self.sums.iter_mut().find(|sum| sum.likeness(&mut ByAddress) == likeness)
        else {
            return self.sums.push(wait);
        };
        if wait.longest > sum.longest {
            std::mem::swap(sum, &mut wait);
        }
        (sum.kind, sum.delivery) = (WaitKind::Sum, Delivery::Dumped);
        sum.duration += wait.duration;
        sum.runqueue += wait.runqueue;
        sum.count += wait.count;
        sum.sampled |= wait.sampled;
        if let (Some(all), Some(part)) = (sum.waker_time(), wait.waker_time()) {
            all.add(part);
        }
    }
}

/// A period, followed by one for each start among the runs that ended with it.
fn with_runs(
    period: Option<Period>,
    mut runs: Vec<(Key, Run)>,
    brief: Option<(Timestamp, Vec<Update>)>,
) -> Vec<Period> {
    let Some(period) = period else { return Vec::new() };
    runs.sort_unstable_by_key(|(key, _)| *key);
    let mut by_start = BTreeMap::from_iter(brief);
    for (_, Run { start, sums, open, .. }) in runs {
        by_start.entry(start).or_default().extend(sums.into_iter().chain(open).map(Update::Wait));
    }
    let Drain { end, end_wall, .. } = period.drain;
    let runs = by_start.into_iter().map(|(start, updates)| {
        let (last, health, lengths, runqueue) = Default::default();
        Period { updates, drain: Drain { start, end, end_wall, last, health, lengths, runqueue } }
    });
    std::iter::once(period).chain(runs).collect()
}
