//! Where each task of a process was last seen.
//!
//! A *sweep* reads every task once, a block of neighbours at a time, and takes as long as the budget
//! makes it. Until its next reading a task is taken to stay where it is. When it is read does not
//! depend on what it does, so the time that this gives each place is right on average.
//!
//! Neighbours are alike, so a sweep strides over the list. What the first has read so far is then a
//! fair sample, and is scaled up. Of a very long list, only every nth block is ever read.

use super::Reading;
use super::places::{Count, PlaceId, Places};
use crate::model::Timestamp;
use std::time::Duration;

/// How many neighbours are read together.
pub const BLOCK: usize = 64;
/// How many blocks of one process are followed. Each takes 1.5 KiB.
const MAX_BLOCKS: usize = 2048;
/// A first sweep that ends this early in a period gives the numbers at its start.
const PROMPT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct Slot {
    mark: u64,
    since: Timestamp,
    place: Option<PlaceId>,
}

/// A block to read.
pub struct Errand {
    /// Its first position in the list.
    pub start: usize,
    pub marks: [u64; BLOCK],
}

/// What a roster has found in one period.
pub struct Tally {
    pub span: Duration,
    pub spacing: Duration,
    pub is_settled: bool,
    pub counts: Vec<Count>,
}

#[derive(Default)]
pub struct Roster {
    blocks: Vec<[Slot; BLOCK]>,
    places: Places,
    /// The list's length as the sweep began, and how many of its blocks each of ours stands for.
    length: usize,
    thinning: usize,
    /// The sweep's stride, and how many blocks and positions it has read.
    stride: usize,
    done: usize,
    positions: usize,
    /// A sweep has been completed, and had been when the period began.
    is_whole: bool,
    was_whole: bool,
    /// Up to when time has been counted. `None` while nothing is known.
    counted: Option<Timestamp>,
    /// The first readings stand for the time from here on, unless the list could not be read.
    awaited: Option<Timestamp>,
    span: Duration,
    sweeps: f64,
    spacing: Duration,
}

impl Roster {
    pub fn new(since: Timestamp) -> Self {
        Self { awaited: Some(since), ..Self::default() }
    }

    /// Whether a sweep has begun and not ended.
    pub fn is_sweeping(&self) -> bool {
        self.done < self.blocks.len()
    }

    fn block_at(&self, step: usize) -> usize {
        step * self.stride % self.blocks.len()
    }

    /// Begins a sweep over a list of this length.
    pub fn begin_sweep(&mut self, length: usize, now: Timestamp) {
        let thinning = length.div_ceil(BLOCK * MAX_BLOCKS).next_power_of_two();
        if self.counted.is_some() && (thinning != self.thinning || length < self.length) {
            self.forget(now);
        }
        let blocks = length.div_ceil(BLOCK * thinning);
        self.blocks.resize(blocks, [Slot::default(); BLOCK]);
        (self.length, self.thinning, self.done, self.positions) = (length, thinning, 0, 0);
        // The golden section spreads any number of steps evenly.
        self.stride =
            (blocks * 618 / 1000..).find(|&it| are_coprime(it, blocks.max(1))).unwrap_or(1);
    }

    /// The next blocks of the sweep.
    pub fn errands(&self, most: usize) -> Vec<Errand> {
        let errand = |at: usize| Errand {
            start: at * self.thinning * BLOCK,
            marks: self.blocks[at].map(|slot| slot.mark),
        };
        (self.done..self.blocks.len()).take(most).map(|step| errand(self.block_at(step))).collect()
    }

    /// Takes the readings of the first few errands.
    pub fn enter(&mut self, blocks: Vec<Vec<Reading>>, now: Timestamp) {
        self.count_until(now);
        for readings in blocks.into_iter().take(self.blocks.len() - self.done) {
            let at = self.block_at(self.done);
            let listed = (self.length - at * self.thinning * BLOCK).min(BLOCK);
            (self.done, self.positions) = (self.done + 1, self.positions + listed);
            self.sweeps += listed as f64 / self.length as f64;
            for (slot, reading) in self.blocks[at].iter_mut().zip(readings) {
                slot.take(reading, &mut self.places, now);
            }
            self.counted = self.counted.or(self.awaited.take()).or(Some(now));
        }
        if !self.is_whole && self.done > 0 && !self.is_sweeping() {
            self.count_until(now);
            (self.is_whole, self.was_whole) = (true, self.span <= PROMPT);
            self.places.count_as_first(self.scale());
        }
    }

    /// Nothing is known from now on.
    pub fn forget(&mut self, now: Timestamp) {
        self.count_until(now);
        let slots = std::mem::take(&mut self.blocks).into_iter().flatten();
        slots.filter_map(|slot| slot.place).for_each(|place| self.places.leave(place));
        (self.done, self.counted, self.is_whole, self.was_whole) = (0, None, false, false);
        self.awaited = None;
    }

    /// How many tasks each known one stands for.
    fn scale(&self) -> f64 {
        match self.is_whole {
            true => self.thinning as f64,
            false => self.length as f64 / self.positions.max(1) as f64,
        }
    }

    fn count_until(&mut self, now: Timestamp) {
        let Some(since) = self.counted else { return };
        self.places.pass(now.since(since), self.scale());
        self.span += now.since(since);
        self.counted = Some(now.max(since));
    }

    /// Ends a period. `None` if nothing was known in it.
    pub fn take(&mut self, now: Timestamp) -> Option<Tally> {
        self.count_until(now);
        self.awaited = self.awaited.map(|since| since.max(now));
        let (span, sweeps) = (std::mem::take(&mut self.span), std::mem::take(&mut self.sweeps));
        self.spacing = if sweeps > 0.0 { span.div_f64(sweeps) } else { self.spacing + span };
        let is_settled = std::mem::replace(&mut self.was_whole, self.is_whole);
        let counts = self.places.take(span, self.scale());
        (!span.is_zero()).then_some(Tally { span, spacing: self.spacing, is_settled, counts })
    }
}

impl Slot {
    fn take(&mut self, reading: Reading, places: &mut Places, now: Timestamp) {
        let (place, mark) = match (reading, self.place) {
            (Reading::Unmoved, Some(place)) => {
                return places.note_age(place, now.since(self.since));
            }
            (Reading::At(spot, mark), _) => (Some(places.enter(spot)), mark),
            _ => (None, 0),
        };
        self.place.into_iter().for_each(|place| places.leave(place));
        *self = Self { mark, since: now, place };
    }
}

fn are_coprime(a: usize, b: usize) -> bool {
    if b == 0 { a == 1 } else { are_coprime(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::super::Spot;
    use super::*;
    use crate::analysis::samples::{at, stack};
    use crate::model::{Object, Primitive, Stack, TaskState};
    use proptest::prelude::*;
    use std::sync::Arc;

    fn spot(stack: &Arc<Stack>, object: Option<Object>) -> Reading {
        let (kind, state) = ("worker".into(), TaskState::Parked);
        Reading::At(Spot { kind, stack: stack.clone(), state, object }, 1)
    }

    /// A second after so many blocks of a list have been read.
    fn tally(length: usize, blocks: usize, read: impl Fn(usize) -> Reading) -> (Roster, Tally) {
        let mut roster = Roster::default();
        roster.begin_sweep(length, at(0));
        let block = |it: Errand| (it.start..length.min(it.start + BLOCK)).map(&read).collect();
        roster.enter(roster.errands(blocks).into_iter().map(block).collect(), at(0));
        let tally = roster.take(at(1000)).unwrap();
        (roster, tally)
    }

    fn seconds(tally: &Tally, stack: Option<&Arc<Stack>>) -> f64 {
        let there = tally.counts.iter().filter(|it| stack.is_none_or(|own| it.spot.stack == *own));
        there.map(|it| it.seconds).sum()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_sweep_reads_each_task_once(length in 1..2000usize, split in 0..2000usize) {
            let [early, late] = ["early", "late"].map(|name| stack("", name));
            let (_, tally) = tally(length, usize::MAX, |at| spot(if at < split { &early } else { &late }, None));
            prop_assert_eq!(seconds(&tally, Some(&early)), split.min(length) as f64);
            prop_assert_eq!(seconds(&tally, None), length as f64);
        }
    }

    #[test]
    fn a_part_of_a_huge_list_stands_for_all_of_it_in_bounded_memory() {
        let [early, late] = ["early", "late"].map(|name| stack("", name));
        let read = |at| spot(if at < 3_000_000 { &early } else { &late }, None);
        let (roster, tally) = tally(10_000_000, 100, read);
        assert!(roster.blocks.len() <= MAX_BLOCKS && !tally.is_settled);
        assert!((seconds(&tally, Some(&early)) / 1e7 - 0.3).abs() < 0.02);
        assert_eq!(seconds(&tally, None).round(), 1e7);
        assert_eq!(tally.spacing.as_secs(), 10_000_000 / 6400);
    }

    #[test]
    fn countless_objects_and_stacks_take_few_places_and_lose_no_time() {
        let shared = stack("", "receive");
        let channel = |at| Some(Object::Primitive { kind: Primitive::Receive, address: at as u64 });
        let (_, by_object) = tally(10_000, usize::MAX, |at| spot(&shared, channel(at)));
        let (_, by_stack) = tally(10_000, usize::MAX, |_| spot(&stack("", "own"), None));
        assert_eq!((by_object.counts.len(), seconds(&by_object, None)), (17, 1e4));
        assert_eq!((by_stack.counts.len(), seconds(&by_stack, None)), (4097, 1e4));
    }

    #[test]
    fn the_first_readings_stand_for_their_period_from_when_the_process_was_found() {
        let seconds = |found, drained: Option<u64>| {
            let mut roster = Roster::new(at(found));
            assert!(drained.and_then(|time| roster.take(at(time))).is_none());
            roster.begin_sweep(1, at(4000));
            roster.enter(vec![vec![spot(&stack("", "parked"), None)]], at(4000));
            seconds(&roster.take(at(6000)).unwrap(), None)
        };
        assert_eq!([seconds(2000, None), seconds(2000, Some(3000))], [4.0, 3.0]);
    }

    #[test]
    fn an_unmoved_task_ages_and_one_that_cannot_be_read_takes_no_time() {
        let (mut roster, _) = tally(1, 1, |_| spot(&stack("", "parked"), None));
        roster.begin_sweep(1, at(1500));
        assert_eq!(roster.errands(1)[0].marks[0], 1);
        roster.enter(vec![vec![Reading::Unmoved]], at(1500));
        roster.forget(at(2000));
        let tally = roster.take(at(9000)).unwrap();
        assert_eq!((tally.counts[0].seconds, tally.counts[0].oldest.as_millis()), (1.0, 1500));
        assert!(roster.take(at(9999)).is_none());
    }
}
