//! The part of a period that lies within a window.
//!
//! A single wait is cut exactly, and so is the longest wait of a sum. Nobody knows where the rest of
//! a sum lies, so it is spread evenly over the room that its thread had for it, and marked.

use super::whereabouts::{Span, Whereabouts, intersection, length_of, placed_part};
use crate::model::period::{Period, REACH};
use crate::model::{Census, Delivery, Drain, Running, Timestamp, Update, Wait, WaitKind};
use crate::perfdata::nanos;
use std::sync::Arc;
use std::time::Duration;

/// Where a period comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Drain,
    /// Compaction. A wait in it may have begun earlier, and then that piece is in another period.
    Run,
}

impl Period {
    /// Whether an edge of the window lies inside it. Only then does [`Self::clip`] need whereabouts.
    pub fn is_cut_by(&self, window: &Span) -> bool {
        let Drain { start, end, .. } = self.drain;
        [window.start, window.end].iter().any(|&edge| start < edge && edge < end)
    }

    /// What lies within `window`. A period that begins just after it can still have waits there,
    /// and then comes with a length of zero.
    pub fn clip(mut self, window: &Span, origin: Origin, threads: &Whereabouts) -> Option<Self> {
        let Drain { start, end, .. } = self.drain;
        if window.start >= end || start.since(window.end) > REACH {
            return None;
        }
        let clipper = Clipper { window, period: start..end, origin, threads };
        for update in std::mem::take(&mut self.updates) {
            match update {
                Update::Wait(wait) => {
                    self.updates
                        .extend(clipper.parts(wait).into_iter().flatten().map(Update::Wait));
                }
                Update::Running(running) => {
                    self.updates.extend(clipper.running(running).map(Update::Running))
                }
                Update::Life(life) if window.contains(&life.time) => self.updates.push(update),
                // Its means stand for any part of its period.
                Update::Survey(_) if start < window.end => self.updates.push(update),
                Update::Census(census) => {
                    self.updates.extend(clipper.census(census).map(Update::Census))
                }
                Update::Life(_) | Update::Survey(_) | Update::Dormant(_) | Update::Drain(_) => {}
            }
        }
        let kept = start.max(window.start).min(window.end)..end.min(window.end);
        self.drain.end_wall -= end.since(kept.end);
        (self.drain.start, self.drain.end) = (kept.start, kept.end);
        Some(self)
    }
}

struct Clipper<'a> {
    window: &'a Span,
    period: Span,
    origin: Origin,
    threads: &'a Whereabouts,
}

impl Clipper<'_> {
    /// What the window holds of a wait: a part that is exact, and one that is an estimate.
    fn parts(&self, wait: Wait) -> [Option<Wait>; 2] {
        if wait.is_single() {
            return [self.cut(wait), None];
        }
        let mut longest = placed_part(&wait);
        if let (Origin::Run, Some(longest)) = (self.origin, &mut longest) {
            longest.start = longest.start.max(self.period.start).min(longest.end);
        }
        let is_inside = |span: &Span| intersection(span, self.window) == *span;
        let room = self.threads.room_for(wait.thread.tid, wait.time, &self.period);
        if room.iter().chain(&longest).all(is_inside) {
            return [Some(wait), None];
        }
        match longest {
            Some(longest) => {
                let (longest, rest) = split_off_longest(wait, longest.end.since(longest.start));
                [self.cut(longest), self.prorate(rest, &room)]
            }
            None => [None, self.prorate(wait, &room)],
        }
    }

    fn cut(&self, mut wait: Wait) -> Option<Wait> {
        let window = self.window;
        if wait.time <= window.start {
            return None;
        }
        let beyond = wait.time.since(window.end);
        let duration = wait.duration.min(wait.time.since(window.start)).saturating_sub(beyond);
        if wait.kind == WaitKind::Whole && (duration != wait.longest || !beyond.is_zero()) {
            wait.kind = WaitKind::Piece(wait.id_by_its_fields());
        }
        wait.runqueue = wait.runqueue.saturating_sub(beyond).min(duration);
        wait.resize(duration);
        if !beyond.is_zero() {
            (wait.time, wait.longest) = (window.end, wait.longest.saturating_sub(beyond));
            (wait.open, wait.count) = (true, 0);
        }
        (!duration.is_zero() || wait.count > 0).then_some(wait)
    }

    fn running(&self, running: Running) -> Option<Running> {
        if self.window.start <= self.period.start && self.period.end <= self.window.end {
            return Some(running);
        }
        let room = self.threads.room_for(running.thread.tid, running.time, &self.period);
        let duration = Duration::from_nanos(self.share(nanos(running.duration), &room));
        let (time, samples) = (self.last_moment(&room)?, self.share(running.samples, &room));
        (!duration.is_zero()).then_some(Running { time, duration, samples, ..running })
    }

    /// Its means stand for any part of its period, but its first and last counts do not.
    fn census(&self, mut census: Arc<Census>) -> Option<Arc<Census>> {
        let span = self.share(nanos(census.span), std::slice::from_ref(&self.period));
        if span != nanos(census.span) {
            let part = Arc::make_mut(&mut census);
            (part.span, part.is_settled) = (Duration::from_nanos(span), false);
        }
        (span > 0).then_some(census)
    }

    /// The end of what the window holds of `room`.
    fn last_moment(&self, room: &[Span]) -> Option<Timestamp> {
        let mut inside = room.iter().map(|span| intersection(span, self.window));
        inside.rfind(|span| !span.is_empty()).map(|span| span.end)
    }

    /// The window's share of an amount that is spread over `room`. Rounding at each edge, not the
    /// share between them, makes adjoining windows add up.
    fn share(&self, whole: u64, room: &[Span]) -> u64 {
        let until = |edge| {
            let passed = room.iter().map(|span| span.end.min(edge).since(span.start)).sum();
            scale(whole, passed, length_of(room))
        };
        until(self.window.end) - until(self.window.start)
    }

    fn prorate(&self, mut sum: Wait, room: &[Span]) -> Option<Wait> {
        sum.time = self.last_moment(room)?;
        sum.longest = sum.longest.min(sum.duration.div_f64(sum.count.max(1) as f64));
        (sum.kind, sum.open, sum.delivery) = (WaitKind::Share, false, Delivery::Dumped);
        let share = |whole| self.share(whole, room);
        let duration = Duration::from_nanos(share(nanos(sum.duration)));
        sum.count = share(sum.count);
        sum.runqueue = Duration::from_nanos(share(nanos(sum.runqueue))).min(duration);
        sum.resize(duration);
        (!duration.is_zero() || sum.count > 0).then_some(sum)
    }
}

/// The longest wait of a sum, of which `length` is in it, and the sum of the others.
fn split_off_longest(sum: Wait, length: Duration) -> (Wait, Wait) {
    let runqueue = Duration::from_nanos(scale(nanos(sum.runqueue), length, sum.duration));
    let mut longest =
        Wait { kind: WaitKind::Whole, count: 1, runqueue, sampled: false, ..sum.clone() };
    longest.resize(length);
    let (duration, runqueue) = (sum.duration - length, sum.runqueue.saturating_sub(runqueue));
    let mut rest = Wait { count: sum.count - 1, runqueue, ..sum };
    rest.resize(duration);
    (longest, rest)
}

/// `value × part / whole`, rounded.
fn scale(value: u64, part: Duration, whole: Duration) -> u64 {
    let (part, whole) = (u128::from(nanos(part)), u128::from(nanos(whole)).max(1));
    ((u128::from(value) * part + whole / 2) / whole) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::samples::{at, stack, thread, wait, waits};
    use crate::model::period::tests::{born, exited, period};
    use proptest::prelude::*;

    fn clipped(period: &Period, from: u64, to: u64) -> Vec<Wait> {
        let threads = Whereabouts::of([period]);
        let clipped = period.clone().clip(&(at(from)..at(to)), Origin::Drain, &threads);
        clipped.iter().flat_map(Period::waits).cloned().collect()
    }

    fn within(period: &Period, from: u64, to: u64) -> (Duration, u64) {
        let waits = clipped(period, from, to);
        (waits.iter().map(|wait| wait.duration).sum(), waits.iter().map(|wait| wait.count).sum())
    }

    /// One wait of thread 1.
    fn single(millis: u64, end: u64) -> Wait {
        Wait { time: at(end), ..wait(&thread(1, "app"), &stack("", "once"), millis) }
    }

    /// 100 equal waits of thread 1, of which one ends at `end`.
    fn sum(millis: u64, end: u64) -> Wait {
        Wait { time: at(end), ..waits(&thread(1, "app"), &stack("", "often"), millis) }
    }

    const fn millis(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn a_window_cuts_a_single_wait_exactly() {
        let period = period(0, 4000, vec![single(1000, 3000)]);
        assert_eq!(within(&period, 0, 2000), (Duration::ZERO, 0));
        assert_eq!(within(&period, 0, 2250), (millis(250), 0));
        assert_eq!(within(&period, 2250, 9000), (millis(750), 1));
        assert!(clipped(&period, 0, 2250)[0].is_single());
    }

    #[test]
    fn the_longest_wait_of_a_sum_keeps_its_time_and_the_rest_is_marked() {
        // The other 99 waits have 1980 ms of room.
        let period = period(0, 1990, vec![sum(1000, 1990)]);
        let facts = |from, to| -> Vec<_> {
            let waits = clipped(&period, from, to).into_iter();
            waits
                .map(|wait| (wait.kind == WaitKind::Share, wait.duration, wait.count, wait.longest))
                .collect()
        };
        assert_eq!(facts(0, 660), [(true, millis(330), 33, millis(10))]);
        let longest = (false, millis(10), 1, millis(10));
        assert_eq!(facts(660, 5000), [longest, (true, millis(660), 66, millis(10))]);
        assert_eq!(clipped(&period, 0, 1990), [sum(1000, 1990)]);
    }

    #[test]
    fn a_share_lies_inside_its_threads_life() {
        let mut period = period(0, 4000, vec![sum(400, 2100)]);
        period.updates.extend([born(1, 2000), exited(1, 2500)]);
        assert_eq!((clipped(&period, 0, 2000), clipped(&period, 2500, 4000)), (vec![], vec![]));
        assert_eq!(clipped(&period, 1000, 3000), [sum(400, 2100)]);

        // Its id was another thread's before, and is a third's afterwards.
        period.updates.extend([exited(1, 1000), born(1, 2501)]);
        assert_eq!(clipped(&period, 2000, 2500), [sum(400, 2100)]);
    }

    #[test]
    fn a_share_does_not_lie_inside_another_wait_of_its_thread() {
        let period = period(0, 3000, vec![single(2000, 2000), sum(900, 2500)]);
        assert_eq!(within(&period, 500, 1500), (millis(1000), 0));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn adjoining_windows_add_up_to_the_whole(
            split in 1..4000u64, end in 995..4005u64, length in 1..990u64, summed: bool,
            lives in prop::collection::vec((0..5000u64, any::<bool>()), 0..4),
        ) {
            let one = if summed { sum(length, end) } else { single(length, end) };
            let mut period = period(1000, 4000, vec![one.clone()]);
            for (time, is_birth) in lives {
                period.updates.push(if is_birth { born(1, time) } else { exited(1, time) });
            }
            let (before, after) = (within(&period, 0, split), within(&period, split, 9000));
            prop_assert_eq!((before.0 + after.0, before.1 + after.1), (one.duration, one.count));
        }

        #[test]
        fn no_window_holds_more_than_the_thread_lived_in_it(
            birth in 0..1000u64, long in 1..1000u64, rest in 10..1000u64, percent in 10..=100u64,
            from in 0..3000u64, length in 1..3000u64,
        ) {
            let (exit, to) = (birth + long + rest, from + length);
            let waits = vec![single(long, birth + long), sum(rest * percent / 100, exit)];
            let mut period = period(0, 3000, waits);
            period.updates.extend([born(1, birth), exited(1, exit)]);
            let lived = millis(to.min(exit).saturating_sub(from.max(birth)));
            prop_assert!(within(&period, from, to).0 <= lived);
            for wait in clipped(&period, from, to) {
                prop_assert!((at(birth)..=at(exit)).contains(&wait.time));
            }
        }
    }
}
