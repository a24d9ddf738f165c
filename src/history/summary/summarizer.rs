//! Turns a stream of any length into one of bounded length, with the same totals.

use super::fold::Folding;
use super::lives::Lives;
use super::surveys::Surveys;
use super::table::{BUSY, Row, Table, Time};
use super::values::Values;
use crate::analysis::{Filter, Rules, ratio};
use crate::model::{
    Census, Crowd, Drain, Histogram, OpenWaits, Pid, Running, Tid, Update, Wait, WaitKind,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// Surveys and lives grow even while the rows do not.
const FOLD_EVERY_DRAINS: usize = 512;
/// How much more the time matters that was asked for.
const FOCUS: f64 = 1e9;

/// It takes the updates of a window, which has no dormant waits.
pub struct Summarizer {
    limit: usize,
    /// What passes it is folded last.
    focus: Option<Filter>,
    values: Values,
    table: Table,
    open: OpenWaits,
    lives: Lives,
    surveys: Surveys,
    /// For how long the tasks of each process were seen, and how often each of them.
    censuses: FxHashMap<Pid, (Duration, f64)>,
    /// One for each stretch without a gap.
    drains: Vec<Drain>,
    rows_at_last_fold: usize,
    drains_since_fold: usize,
}

impl Summarizer {
    /// The summary will have about `limit` rows at most.
    pub fn new(rules: Rules, limit: usize) -> Self {
        let (table, open, lives, surveys, censuses, drains) = Default::default();
        let (rows_at_last_fold, drains_since_fold) = Default::default();
        let values = Values::new(rules);
        Self {
            limit,
            focus: None,
            values,
            table,
            open,
            lives,
            surveys,
            censuses,
            drains,
            rows_at_last_fold,
            drains_since_fold,
        }
    }

    /// Has it keep the processes that a filter names, if it can.
    pub fn focused_on(self, filter: Option<&Filter>) -> Self {
        let names_some =
            |it: &&Filter| it.pids.len() + it.tids.len() + it.comms.len() + it.cgroups.len() > 0;
        Self { focus: filter.filter(names_some).cloned(), ..self }
    }

    pub fn add(&mut self, update: Update) {
        match update {
            Update::Wait(wait) => self.add_wait(wait),
            Update::Running(Running { thread, cgroup, stack, time, cpu, duration, samples }) => {
                let plain = Wait::plain(thread, cgroup, stack, time, duration);
                let mut wait = Wait { cpu, count: samples, longest: Duration::ZERO, ..plain };
                self.values.adopt(&mut wait);
                self.add_row(Time::Running, wait);
            }
            Update::Census(census) => self.add_census(&census),
            Update::Life(life) => self.lives.add(life),
            Update::Survey(survey) => self.surveys.add(&survey),
            Update::Drain(drain) => self.add_drain(drain),
            Update::Dormant(_) => {}
        }
        let is_full = self.table.size() > self.rows_at_last_fold.max(self.limit) + self.limit;
        if is_full || self.drains_since_fold >= FOLD_EVERY_DRAINS {
            self.fold();
        }
    }

    /// All that was added, as one period for each stretch without a gap. The last has the waits.
    pub fn finish(mut self) -> Vec<Update> {
        for wait in std::mem::take(&mut self.open).0.into_values() {
            self.add_row(Time::OffCpu, wait);
        }
        self.fold();
        let threads = self.table.rows().map(|row| &row.wait.thread);
        let tids: FxHashSet<_> = threads.flat_map(|it| [it.tid, Tid(it.pid.0)]).collect();
        let last = self.drains.pop().map(|drain| Drain { last: true, ..drain });
        let mut updates: Vec<_> = self.drains.into_iter().map(Update::Drain).collect();
        let mut censuses = BTreeMap::new();
        for Row { time, wait, .. } in self.table.into_rows() {
            match time {
                Time::OffCpu => updates.push(Update::Wait(wait)),
                Time::Running => {
                    let Wait { thread, cgroup, stack, time, cpu, duration, count, .. } = wait;
                    let running =
                        Running { thread, cgroup, stack, time, cpu, duration, samples: count };
                    updates.push(Update::Running(running));
                }
                Time::Tasks(state) => {
                    let Wait { thread: kind, cgroup, stack, object, longest: oldest, .. } = wait;
                    let (pid, crowds) = (kind.pid, Vec::new());
                    let (span, sweeps) =
                        self.censuses.get(&pid).copied().unwrap_or((Duration::from_secs(1), 1.0));
                    let spacing =
                        Duration::try_from_secs_f64(span.as_secs_f64() / sweeps).unwrap_or(span);
                    let census = censuses.entry(pid).or_insert(Census {
                        pid,
                        cgroup,
                        span,
                        spacing,
                        is_settled: false,
                        crowds,
                    });
                    let mean = (1000.0 * ratio(wait.duration, span)).round() as u64;
                    census.crowds.push(Crowd {
                        kind,
                        stack,
                        state,
                        object,
                        mean,
                        first: 0,
                        last: 0,
                        oldest,
                    });
                }
            }
        }
        updates.extend(censuses.into_values().map(|census| Update::Census(census.into())));
        updates.extend(self.lives.exits(|tid| tids.contains(&tid)).into_iter().map(Update::Life));
        updates.extend(self.surveys.finish().map(|survey| Update::Survey(Arc::new(survey))));
        updates.extend(last.map(Update::Drain));
        updates
    }

    fn add_row(&mut self, time: Time, wait: Wait) {
        let mut row = Row::new(time, wait, &mut self.values);
        if self.focus.as_ref().is_some_and(|it| it.keeps_thread(&row.wait.thread, &row.wait.cgroup))
        {
            row.weight *= FOCUS;
        }
        self.table.add(row);
    }

    fn add_wait(&mut self, mut wait: Wait) {
        self.values.adopt(&mut wait);
        if !matches!(wait.kind, WaitKind::Piece(_)) || wait.thread.is_stand_in() {
            return self.add_row(Time::OffCpu, wait);
        }
        self.open.add(wait).for_each(|done| self.add_row(Time::OffCpu, done));
    }

    fn add_census(&mut self, census: &Census) {
        let (span, sweeps) = self.censuses.entry(census.pid).or_default();
        *span = span.saturating_add(census.span);
        *sweeps += ratio(census.span, census.spacing);
        for crowd in &census.crowds {
            let mut wait = census.as_wait(crowd, Default::default());
            self.values.adopt(&mut wait);
            self.add_row(Time::Tasks(crowd.state), wait);
        }
    }

    fn add_drain(&mut self, drain: Drain) {
        self.drains_since_fold += 1;
        let Some(stretch) = self.drains.last_mut().filter(|last| last.end == drain.start) else {
            return self.drains.push(Drain { last: false, ..drain });
        };
        (stretch.end, stretch.end_wall) = (drain.end, drain.end_wall);
        stretch.health.add(&drain.health);
        add_counts(&mut stretch.lengths, &drain.lengths);
        add_counts(&mut stretch.runqueue, &drain.runqueue);
    }

    fn fold(&mut self) {
        let ended: Vec<_> = self.open.0.extract_if(|&tid, _| self.lives.is_gone(tid)).collect();
        ended.into_iter().for_each(|(_, wait)| self.add_row(Time::OffCpu, wait));
        let mut clients = FxHashMap::default();
        for (pid, time) in self.surveys.clients() {
            *clients.entry(pid).or_default() += BUSY * time.as_secs_f64();
        }
        let mut folding = Folding::new(&mut self.table, &mut self.values);
        folding.fold_gone(|tid| self.lives.is_gone(tid));
        folding.fold_to(self.limit, &clients);
        let fates = folding.finish();
        self.surveys.follow(&fates);
        for (pid, (span, sweeps)) in std::mem::take(&mut self.censuses) {
            let sum = self.censuses.entry(fates.process(pid)).or_default();
            *sum = (sum.0.saturating_add(span), sum.1 + sweeps);
        }
        self.lives.forget_oldest();
        self.values.forget_unused();
        (self.rows_at_last_fold, self.drains_since_fold) = (self.table.size(), 0);
    }
}

fn add_counts(sum: &mut Histogram, part: &Histogram) {
    sum.counts.resize(sum.counts.len().max(part.counts.len()), 0);
    for (sum, &part) in sum.counts.iter_mut().zip(&part.counts) {
        *sum = sum.saturating_add(part);
    }
    sum.sum = sum.sum.saturating_add(part.sum);
}
