//! Compaction: what a thread does steadily is stored once, not at every drain.
//!
//! A series is a thread's waits in one stack and state, on one object. It is steady while it takes
//! about the same share of its thread's time. Its waits in those periods are then summed into a run, which
//! is stored as a period of its own that overlaps them and follows the last. A window takes its share
//! of a run, so totals hold and only the times of single waits are lost. Stalls keep theirs, except
//! for the pieces of one long wait, where nothing is lost. A dormant wait becomes one such piece.

use super::brief_runs::BriefRuns;
use super::series::{Key, Keys};
use crate::analysis::{Classifier, Rules, Verdict};
use crate::model::period::{Gatherer, Period};
use crate::model::{ByAddress, Changes, Dormant, Drain, Timestamp, Update, Wait};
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

/// The same without compaction.
pub fn copy(reader: Reader, out: &mut Vec<u8>) -> Result<Option<SystemTime>> {
    let mut writer = Writer::with_layout(out, reader.header(), Layout::WithoutSamples)?;
    let (mut gatherer, mut end) = (Gatherer::default(), None);
    for update in reader {
        if let Some(period) = gatherer.add(update?) {
            end = end.max(Some(period.drain.end_wall));
            period.into_stream().try_for_each(|update| writer.write(update))?;
        }
    }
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
    /// Those of the held period, and since when each has been dormant.
    dormant: Dormant,
    dormant_since: Vec<Timestamp>,
}

impl Compactor {
    fn new(rules: Rules) -> Self {
        let (keys, candidates, runs, brief, dormant, dormant_since) = Default::default();
        Self {
            classifier: Classifier::new(rules),
            keys,
            held: None,
            candidates,
            runs,
            brief,
            dormant,
            dormant_since,
        }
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
        let mut ended: Vec<_> = self.runs.extract_if(ended).collect();
        if !adjoins {
            ended.extend(self.follow_dormant(Dormant::default(), period.drain.start));
        }
        ended.extend(self.follow_dormant(std::mem::take(&mut period.dormant), period.drain.start));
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
        let mut ended = self.follow_dormant(Dormant::default(), Timestamp(0));
        ended.extend(self.runs);
        with_runs(self.held, ended, self.brief.take())
    }

    /// Takes the dormant waits of a period that begins at `start`. Those of the held period that
    /// are not among them become runs.
    fn follow_dormant(&mut self, dormant: Dormant, start: Timestamp) -> Vec<(Key, Run)> {
        let earlier = std::mem::replace(&mut self.dormant, dormant);
        let Changes { ended, begun } = self.dormant.changes_since(&earlier);
        let mut runs = Vec::new();
        for (&at, held) in ended.iter().zip(self.held.iter().cycle()) {
            let start = self.dormant_since[at];
            let piece = earlier.0[at].going_on_through(&Drain { start, ..held.drain.clone() });
            runs.push((
                self.keys.of(&piece),
                Run { start, share: 1.0, sums: Vec::new(), open: Some(piece) },
            ));
        }
        let mut position = 0..;
        self.dormant_since
            .retain(|_| position.next().is_none_or(|at| ended.binary_search(&at).is_err()));
        self.dormant_since.extend(begun.iter().map(|_| start));
        runs
    }

    /// The series of a period that may be summed, with their shares of it.
    fn shares(&mut self, period: &Period) -> FxHashMap<Key, f64> {
        let length = period.length().max(Duration::from_nanos(1));
        let (mut all, mut threads) = (FxHashMap::<Key, Series>::default(), FxHashMap::default());
        // Young waits are left to the next period, so a thread has more in some than in others.
        let waited = period.waits().map(|wait| (wait.thread.tid, wait.duration));
        for (tid, time) in waited.chain(period.running().map(|it| (it.thread.tid, it.duration))) {
            *threads.entry(tid).or_insert(1e-9) += time.as_secs_f64();
        }
        for wait in period.waits() {
            let series = all.entry(self.keys.of(wait)).or_default();
            // So do sums of long sleeps.
            let whole = match wait.is_single() || wait.longest > length / 20 {
                true => threads[&wait.thread.tid],
                false => length.as_secs_f64(),
            };
            series.share += wait.duration.as_secs_f64() / whole;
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
    // A wait that reaches back before its run keeps its place.
    let is_inside =
        |wait: &Wait, run: &Run| !wait.is_single() || wait.time.since(run.start) >= wait.duration;
    let belongs = |update: &mut Update| {
        update
            .wait()
            .is_some_and(|wait| runs.get(&keys.of(wait)).is_some_and(|run| is_inside(wait, run)))
    };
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

    fn add_to_sums(&mut self, wait: Wait) {
        let likeness = wait.likeness(&mut ByAddress);
        match self.sums.iter_mut().find(|sum| sum.likeness(&mut ByAddress) == likeness) {
            Some(sum) => sum.add_like(wait),
            None => self.sums.push(wait),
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
        Period {
            updates,
            dormant: Dormant::default(),
            drain: Drain { start, end, end_wall, last, health, lengths, runqueue },
        }
    });
    std::iter::once(period).chain(runs).collect()
}
