//! How many tasks of one process stand at each place, and for how long they have.

use super::Spot;
use crate::model::{Ending, Name, Object, Stack, TaskState};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;

/// Tasks at further places are `[lost]`.
const MAX_PLACES: usize = 4096;
/// Further objects at one stack are [`Object::Many`].
const MAX_OBJECTS: usize = 16;

pub type PlaceId = u32;

/// A kind, the address of a stack and an object.
type Key = (Name, usize, Option<Object>);

/// The figures of a place in one period.
#[derive(Clone)]
pub struct Count {
    pub spot: Spot,
    /// Tasks times seconds.
    pub seconds: f64,
    pub first: f64,
    pub last: f64,
    pub oldest: Duration,
}

struct Place {
    count: Count,
    present: u32,
}

#[derive(Default)]
pub struct Places {
    all: Vec<Option<Place>>,
    free: Vec<PlaceId>,
    index: FxHashMap<Key, PlaceId>,
    /// How many places have an object, by the address of their stack.
    objects: FxHashMap<usize, usize>,
    overflow: Option<Arc<Stack>>,
}

fn address(spot: &Spot) -> usize {
    Arc::as_ptr(&spot.stack).addr()
}

fn key(spot: &Spot) -> Key {
    (spot.kind.clone(), address(spot), spot.object.clone())
}

impl Places {
    /// Puts one task there.
    pub fn enter(&mut self, spot: Spot) -> PlaceId {
        let id = self.index.get(&key(&spot)).copied().unwrap_or_else(|| self.add(spot));
        self.change(id, |place| place.present += 1);
        id
    }

    pub fn leave(&mut self, id: PlaceId) {
        self.change(id, |place| place.present -= 1);
    }

    /// One that is there has not moved for this long.
    pub fn note_age(&mut self, id: PlaceId, age: Duration) {
        self.change(id, |place| place.count.oldest = age.max(place.count.oldest));
    }

    fn change(&mut self, id: PlaceId, change: impl FnOnce(&mut Place)) {
        if let Some(Some(place)) = self.all.get_mut(id as usize) {
            change(place);
        }
    }

    fn add(&mut self, mut spot: Spot) -> PlaceId {
        if self.index.len() >= MAX_PLACES {
            let lost = || Arc::new(Stack { ending: Ending::Lost, ..Stack::default() });
            let stack = self.overflow.get_or_insert_with(lost).clone();
            spot = Spot { kind: "[many]".into(), stack, state: TaskState::Parked, object: None };
        } else if self.objects.get(&address(&spot)).is_some_and(|&known| known >= MAX_OBJECTS) {
            spot.object = spot.object.and(Some(Object::Many));
        }
        *self.index.entry(key(&spot)).or_insert_with(|| {
            *self.objects.entry(address(&spot)).or_default() += usize::from(spot.object.is_some());
            let id = self.free.pop().unwrap_or_else(|| {
                self.all.push(None);
                self.all.len() as PlaceId - 1
            });
            let count = Count { spot, seconds: 0.0, first: 0.0, last: 0.0, oldest: Duration::ZERO };
            self.all[id as usize] = Some(Place { count, present: 0 });
            id
        })
    }

    /// Lets time pass, in which each task stands for `scale` of them.
    pub fn pass(&mut self, time: Duration, scale: f64) {
        for place in self.all.iter_mut().flatten() {
            place.count.seconds += f64::from(place.present) * scale * time.as_secs_f64();
        }
    }

    /// Takes the present numbers for those at the period's start.
    pub fn count_as_first(&mut self, scale: f64) {
        for place in self.all.iter_mut().flatten() {
            place.count.first = f64::from(place.present) * scale;
        }
    }

    /// Ends a period of this length, and forgets the places that are empty.
    pub fn take(&mut self, span: Duration, scale: f64) -> Vec<Count> {
        let mut counts = Vec::new();
        self.objects.clear();
        for (id, slot) in self.all.iter_mut().enumerate() {
            let Some(Place { count, present }) = slot else { continue };
            count.last = f64::from(*present) * scale;
            counts.extend((count.seconds > 0.0).then(|| count.clone()));
            (count.seconds, count.first, count.oldest) = (0.0, count.last, Duration::ZERO);
            if *present == 0 {
                self.index.remove(&key(&count.spot));
                self.free.push(id as PlaceId);
                *slot = None;
            } else if count.spot.object.is_some() {
                *self.objects.entry(address(&count.spot)).or_default() += 1;
            }
        }
        without_passing_objects(counts, span)
    }
}

/// A channel that is made for one request tells nothing, and a long recording would have no end of
/// them. So an address stays only if it is waited on for half of the time, or from two places.
fn without_passing_objects(counts: Vec<Count>, span: Duration) -> Vec<Count> {
    let address_of = |count: &Count| match count.spot.object {
        Some(Object::Primitive { address, .. }) => Some(address),
        _ => None,
    };
    let mut places = FxHashMap::<u64, usize>::default();
    counts.iter().filter_map(address_of).for_each(|at| *places.entry(at).or_default() += 1);
    let (mut kept, mut index) = (Vec::<Count>::new(), FxHashMap::default());
    for mut count in counts {
        let is_brief = count.seconds < span.as_secs_f64() / 2.0;
        if is_brief && address_of(&count).is_some_and(|at| places[&at] == 1) {
            count.spot.object = None;
        }
        let at = *index.entry(key(&count.spot)).or_insert(kept.len());
        match kept.get_mut(at) {
            Some(sum) => {
                sum.seconds += count.seconds;
                sum.first += count.first;
                sum.last += count.last;
                sum.oldest = sum.oldest.max(count.oldest);
            }
            None => kept.push(count),
        }
    }
    kept
}
