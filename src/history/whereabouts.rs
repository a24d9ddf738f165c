//! When threads lived, and where their single waits lie. What is left is where a sum can lie.

use crate::model::period::Period;
use crate::model::{Life, LifeEvent, Tid, Timestamp, Update, Wait, WaitKind};
use crate::perfdata::nanos;
use rustc_hash::FxHashMap;
use std::borrow::Borrow;
use std::ops::Range;
use std::time::Duration;

/// A thread's last wait can be stamped a moment after its exit.
const EXIT_SLACK: Duration = Duration::from_millis(10);

/// A stretch of time.
pub type Span = Range<Timestamp>;

/// What some periods tell of their threads.
#[derive(Default)]
pub struct Whereabouts {
    threads: FxHashMap<Tid, Known>,
}

/// Both in time order.
#[derive(Default)]
struct Known {
    lives: Vec<Life>,
    placed_waits: Vec<Span>,
}

impl Whereabouts {
    pub fn of(periods: impl IntoIterator<Item = impl Borrow<Period>>) -> Self {
        let mut threads: FxHashMap<Tid, Known> = FxHashMap::default();
        for period in periods {
            for update in &period.borrow().updates {
                match update {
                    Update::Life(life) => threads.entry(life.tid).or_default().lives.push(*life),
                    Update::Wait(wait) => {
                        let known = threads.entry(wait.thread.tid).or_default();
                        known.placed_waits.extend(placed_part(wait));
                    }
                    _ => {}
                }
            }
        }
        for known in threads.values_mut() {
            known.lives.sort_by_key(|life| life.time);
            known.placed_waits.sort_unstable_by_key(|span| span.start);
        }
        Self { threads }
    }

    /// The parts of `span` in which the thread that had this id at `time` lived and was in no wait
    /// whose place is known. They are in time order, and there is at least a nanosecond of them.
    pub fn room_for(&self, tid: Tid, time: Timestamp, span: &Span) -> Vec<Span> {
        let unknown = Known::default();
        let known = self.threads.get(&tid).unwrap_or(&unknown);
        let alive = intersection(&known.life_around(time), span);
        if alive.is_empty() {
            let last = Timestamp(span.end.0.saturating_sub(1));
            let nearest = time.min(last).max(span.start);
            return vec![nearest..Timestamp(nearest.0.saturating_add(1))];
        }
        let (mut room, mut free_from) = (Vec::new(), alive.start);
        for wait in known.placed_waits.iter().take_while(|wait| wait.start < alive.end) {
            if wait.start > free_from {
                room.push(free_from..wait.start);
            }
            free_from = free_from.max(wait.end);
        }
        if free_from < alive.end {
            room.push(free_from..alive.end);
        }
        if room.is_empty() { vec![alive] } else { room }
    }
}

impl Known {
    /// Ids are used again, so any birth or exit parts one life from the next.
    fn life_around(&self, time: Timestamp) -> Span {
        let is_past = |life: &Life| match life.event {
            LifeEvent::Born { .. } => life.time <= time,
            LifeEvent::Exited => time.since(life.time) > EXIT_SLACK,
        };
        let next = self.lives.iter().rposition(is_past).map_or(0, |last| last + 1);
        let (past, coming) = self.lives.split_at(next);
        let start = past.last().map_or(Timestamp(0), |life| life.time);
        start..coming.first().map_or(Timestamp(u64::MAX), |life| life.time)
    }
}

/// Where a single wait lies, or the longest wait of a sum.
pub fn placed_part(wait: &Wait) -> Option<Span> {
    let is_known = wait.is_single() || (wait.count > 0 && wait.kind == WaitKind::Sum);
    let length = wait.longest.min(wait.duration);
    let start = Timestamp(wait.time.0.saturating_sub(nanos(length)));
    (is_known && start < wait.time).then_some(start..wait.time)
}

/// Empty if they do not meet.
pub fn intersection(a: &Span, b: &Span) -> Span {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The length of all spans together.
pub fn length_of(spans: &[Span]) -> Duration {
    spans.iter().map(|span| span.end.since(span.start)).sum()
}
