//! What a chart needs of a stretch of history: its stalls, in a few equal slots.

use super::fold::Folding;
use super::table::{BUSY, Row, Table, Time};
use super::values::Values;
use crate::analysis::{Rules, Verdict};
use crate::history::whereabouts::{Span, intersection, placed_part};
use crate::model::period::Period;
use crate::model::{Delivery, Drain, Header, Name, State, Timestamp, Update, Wait, WaitKind};
use crate::perfdata::nanos;
use rustc_hash::FxHashMap;
use std::time::Duration;

pub const SLOTS: u32 = 32;
/// How many rows a slot keeps, and how many it may have meanwhile.
const ROWS: usize = 64;
const ROWS_MEANWHILE: usize = 512;
/// So many programs of a period have a chance of rows of their own. Folding the thousands of others
/// step by step would take longer than all else that a summary needs.
const PROGRAMS: usize = ROWS;

pub struct Charter {
    header: Header,
    slot_length: u64,
    slots: Vec<Table>,
    values: Values,
    /// The stretches without a gap.
    recorded: Vec<Span>,
}

impl Charter {
    /// For periods that lie within `length` from the header's start.
    pub fn new(rules: Rules, header: &Header, length: Duration) -> Self {
        Self {
            header: header.clone(),
            slot_length: nanos(length / SLOTS).max(1),
            slots: (0..SLOTS).map(|_| Table::default()).collect(),
            values: Values::new(rules),
            recorded: Vec::new(),
        }
    }

    /// A run adds no recorded time.
    pub fn add(&mut self, period: &Period, is_run: bool) {
        let whole = period.drain.start..period.drain.end;
        let (mut stalls, mut programs) = (Vec::new(), FxHashMap::<_, Duration>::default());
        for wait in period.waits() {
            let stack = self.values.stack(&wait.stack);
            for part in self.values.classifier.parts(&Wait { stack, ..wait.clone() }) {
                if part.class.verdict == Verdict::Stall && !part.duration.is_zero() {
                    *programs.entry(program(wait)).or_default() += part.duration;
                    stalls.push((wait, part.class.reason.is_cpu(), part.duration));
                }
            }
        }
        let mut totals = Vec::from_iter(programs.values().copied());
        totals.sort_unstable_by(|a, b| b.cmp(a));
        let least = totals.get(PROGRAMS).copied().unwrap_or_default();
        for (wait, is_ready, time) in stalls {
            let span = placed_part(wait).filter(|_| wait.is_single()).unwrap_or(whole.clone());
            let share = self.share(wait, is_ready);
            self.spread(&share, is_ready, time, &span, programs[&program(wait)] <= least);
        }
        match self.recorded.last_mut().filter(|last| last.end == whole.start) {
            _ if is_run => {}
            Some(stretch) => stretch.end = whole.end,
            None => self.recorded.push(whole),
        }
        self.values.forget_unused();
    }

    /// A period for each slot, and for each stretch in it. Its waits are shares.
    pub fn finish(mut self) -> Vec<Update> {
        let (mut updates, mut waits, mut last_drain) = (Vec::new(), Vec::new(), 0);
        for (at, mut table) in std::mem::take(&mut self.slots).into_iter().enumerate() {
            fold(&mut table, &mut self.values, ROWS);
            // Those of a slot in a gap go with the next.
            waits.extend(table.into_rows().map(|row| row.wait));
            let stretches = self.recorded.iter().map(|it| intersection(it, &self.slot(at)));
            for Span { start, end } in stretches.filter(|it| !it.is_empty()) {
                updates
                    .extend(waits.drain(..).map(|wait| Update::Wait(Wait { time: end, ..wait })));
                let (last, health, lengths, runqueue) = Default::default();
                let end_wall =
                    crate::analysis::wall_clock(self.header.start, self.header.start_wall, end);
                last_drain = updates.len();
                updates.push(Update::Drain(Drain {
                    start,
                    end,
                    end_wall,
                    last,
                    health,
                    lengths,
                    runqueue,
                }));
            }
        }
        updates.splice(last_drain..last_drain, waits.into_iter().map(Update::Wait));
        updates
    }

    /// The first and the last take all that lies beyond them.
    fn slot(&self, at: usize) -> Span {
        let edge = |at: usize| match at {
            0 => 0,
            _ if at >= SLOTS as usize => u64::MAX,
            _ => self.header.start.0.saturating_add(self.slot_length.saturating_mul(at as u64)),
        };
        Timestamp(edge(at))..Timestamp(edge(at + 1))
    }

    /// What a chart keeps of a wait, but for its time.
    fn share(&mut self, wait: &Wait, is_ready: bool) -> Wait {
        let mut share = Wait {
            kind: WaitKind::Share,
            delivery: Delivery::Dumped,
            count: 0,
            longest: Duration::ZERO,
            open: false,
            waker: None,
            rivals: Vec::new(),
            ..wait.clone()
        };
        if is_ready {
            let state =
                if wait.state == State::Runnable { wait.state } else { State::Interruptible };
            let stack = self.values.no_stack();
            share = Wait { state, stack, object: None, primitive: None, iowait: false, ..share };
        }
        self.values.adopt(&mut share);
        share
    }

    fn spread(&mut self, share: &Wait, is_ready: bool, time: Duration, span: &Span, slight: bool) {
        let slot_of = |time: Timestamp| {
            let at = time.0.saturating_sub(self.header.start.0) / self.slot_length;
            at.min((SLOTS - 1).into()) as usize
        };
        let (mut given, length) = (Duration::ZERO, span.end.since(span.start));
        for at in slot_of(span.start)..=slot_of(span.end).max(slot_of(span.start)) {
            let passed = self.slot(at).end.since(span.start);
            let due =
                if passed < length { time.mul_f64(passed.div_duration_f64(length)) } else { time };
            let duration = due.saturating_sub(std::mem::replace(&mut given, due));
            if duration.is_zero() {
                continue;
            }
            let runqueue = if is_ready { duration } else { Duration::ZERO };
            let (wait, table) = (Wait { duration, runqueue, ..share.clone() }, &mut self.slots[at]);
            let row =
                Box::new(Row { time: Time::OffCpu, wait, weight: BUSY * duration.as_secs_f64() });
            match slight {
                true => Folding::new(table, &mut self.values).add_slight(row),
                false => table.add(row),
            }
            // Only at this size, so that a table which cannot shrink is not tried at every row.
            if table.size() == ROWS_MEANWHILE {
                fold(table, &mut self.values, ROWS_MEANWHILE / 2);
            }
        }
    }
}

fn program(wait: &Wait) -> (&Name, &Name) {
    (&wait.thread.process, &wait.cgroup.path)
}

fn fold(table: &mut Table, values: &mut Values, limit: usize) {
    Folding::new(table, values).fold_to(limit, &Default::default());
}
