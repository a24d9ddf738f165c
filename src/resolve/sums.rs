//! A thread's dumped waits of one period. Like waits come as several raw ones, since spills and
//! copied stacks pass the totals map by, so they are summed again here.

use super::scale::{Claim, apportion};
use crate::capture::{Account, Sum};
use crate::model::{ByAddress, Likeness, Object, State, Wait, WaitKind, WakerTime};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// How many objects a thread's stack keeps apart in one period. The rest are [`Object::Many`].
const OBJECTS_PER_STACK: usize = 8;

static MANY: LazyLock<Arc<Object>> = LazyLock::new(|| Arc::new(Object::Many));

struct Summed {
    wait: Wait,
    sum: Sum,
}

fn address<T>(value: Option<&Arc<T>>) -> usize {
    value.map_or(0, |value| Arc::as_ptr(value).addr())
}

impl Summed {
    fn add(&mut self, other: &Sum) {
        let sum = &mut self.sum;
        sum.time += other.time;
        sum.count += other.count;
        sum.estimated_time += other.estimated_time;
        sum.estimated_count += other.estimated_count;
        sum.runqueue += other.runqueue;
        sum.waker.add(&other.waker);
        if other.longest > sum.longest {
            (sum.longest, sum.longest_end, sum.cpu) = (other.longest, other.longest_end, other.cpu);
        }
    }

    /// The wait, standing for this much time and this many waits.
    fn into_wait(self, duration: Duration, count: u64) -> Wait {
        let Self { mut wait, sum, .. } = self;
        let part = |part: Duration| {
            let whole = sum.estimated_time.as_nanos().max(1);
            let nanoseconds = part.as_nanos() * duration.as_nanos() / whole;
            Duration::from_nanos(nanoseconds as u64).min(duration)
        };
        if let Some(time) = wait.waker_time() {
            // A wait whose stack is not known overlaps nothing.
            let overlap = if time.overlap.is_zero() { time.overlap } else { sum.waker.overlap };
            *time = WakerTime { overlap, ..sum.waker }.map(part);
        }
        // Weights are rounded, and a runnable thread's time is all in the run queue.
        let runqueue = if wait.state == State::Runnable { duration } else { part(sum.runqueue) };
        let (time, cpu, longest) = (sum.longest_end, sum.cpu, sum.longest);
        let kind = if count == 1 && !wait.sampled { WaitKind::Whole } else { WaitKind::Sum };
        Wait { kind, time, cpu, duration, runqueue, count, longest, ..wait }
    }
}

/// Waits that were drawn by lot stay apart from the others, since they stand for more.
#[derive(Default)]
pub struct Sums(FxHashMap<(Likeness, bool), Summed>);

impl Sums {
    pub fn add(&mut self, wait: Wait, sum: Sum) {
        match self.0.entry((wait.likeness(&mut ByAddress), wait.sampled)) {
            Entry::Occupied(mut old) => old.get_mut().add(&sum),
            Entry::Vacant(vacant) => drop(vacant.insert(Summed { wait, sum })),
        }
    }

    /// Keeps apart only the objects that each stack waited on longest.
    fn bound_objects(&mut self) {
        if self.0.len() <= OBJECTS_PER_STACK {
            return;
        }
        let place = |wait: &Wait| (address(Some(&wait.stack)), address(wait.object.as_ref()));
        let mut times = FxHashMap::<_, Duration>::default();
        for summed in self.0.values().filter(|summed| summed.wait.object.is_some()) {
            *times.entry(place(&summed.wait)).or_default() += summed.sum.estimated_time;
        }
        let mut ranked: Vec<_> = times.iter().map(|(&place, &time)| (place, time)).collect();
        ranked.sort_unstable_by_key(|&((stack, _), time)| (stack, Reverse(time)));
        let by_stack = ranked.chunk_by(|a, b| a.0.0 == b.0.0);
        for (kept, _) in by_stack.flat_map(|objects| objects.iter().take(OBJECTS_PER_STACK)) {
            times.remove(kept);
        }
        let folded = self.0.extract_if(|_, summed| times.contains_key(&place(&summed.wait)));
        for (_, Summed { wait, sum }) in folded.collect::<Vec<_>>() {
            self.add(Wait { object: Some(MANY.clone()), ..wait }, sum);
        }
    }

    /// Yields the period's waits. The sampled ones of each state take up that state's lottery
    /// time, and `lotteries` keeps what found no sample.
    pub fn settle(mut self, lotteries: &mut [Account], emit: &mut impl FnMut(Wait)) {
        self.bound_objects();
        let mut sampled = State::ALL.map(|_| Vec::new());
        for summed in self.0.into_values() {
            if summed.wait.sampled {
                sampled[summed.wait.state as usize].push(summed);
            } else {
                let Sum { time, count, .. } = summed.sum;
                emit(summed.into_wait(time, count));
            }
        }
        for (samples, lottery) in sampled.into_iter().zip(lotteries) {
            if samples.is_empty() {
                continue;
            }
            let nanoseconds = |time: Duration| time.as_nanos() as u64;
            let times = samples.iter().map(|Summed { sum, .. }| Claim {
                seen: nanoseconds(sum.time),
                estimate: nanoseconds(sum.estimated_time) as f64,
                samples: sum.count,
            });
            let counts = samples.iter().map(|Summed { sum, .. }| Claim {
                seen: sum.count,
                estimate: sum.estimated_count,
                samples: sum.count,
            });
            let total = nanoseconds(std::mem::take(&mut lottery.lottery_time));
            let times = apportion(total, &times.collect::<Vec<_>>());
            let total = std::mem::take(&mut lottery.lottery_count);
            let counts = apportion(total, &counts.collect::<Vec<_>>());
            for (sample, (time, count)) in samples.into_iter().zip(times.into_iter().zip(counts)) {
                if time > 0 || count > 0 {
                    emit(sample.into_wait(Duration::from_nanos(time), count));
                }
            }
        }
    }
}
