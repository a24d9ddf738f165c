//! The samples that perf reads, in an order and at times that it accepts.

use super::abi::{self, Put, misc, record};
use super::announce::{self, Announcer};
use super::writer::Layout;
use crate::model::{
    BuildId, Delivery, Life, LifeEvent, Running, Stack, Tid, Timestamp, Update, Wait,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

/// Frames in each half of a chain. A sample holds the chain twice within 64 KiB.
const FRAME_LIMIT: usize = 1000;

/// One or more waits of one thread, cgroup and stack.
struct Sample<'a> {
    event: &'static abi::Event,
    longest: &'a Wait,
    period: u64,
}

enum Item<'a> {
    Life(Life),
    Sample(Sample<'a>),
}

/// Writes rounds of samples whose times never go back.
pub struct View {
    layout: Layout,
    announcer: Announcer,
    /// Exits wait for the drain, which brings their threads' last waits.
    exits: Vec<Life>,
    chain: Vec<u8>,
}

impl View {
    pub fn new(start: Timestamp, layout: Layout) -> Self {
        Self { layout, announcer: Announcer::new(start), exits: Vec::new(), chain: Vec::new() }
    }

    pub fn build_ids(&self) -> &BTreeMap<PathBuf, BuildId> {
        self.announcer.build_ids()
    }

    pub fn put_round(&mut self, out: &mut Vec<u8>, updates: &[Update], drained: bool) {
        let mut lives = std::mem::take(&mut self.exits);
        lives.extend(updates.iter().filter_map(|update| match update {
            Update::Life(life) => Some(*life),
            _ => None,
        }));
        if !drained {
            self.exits.extend(lives.extract_if(.., |life| life.event == LifeEvent::Exited));
        }
        // perf needs the same to be said of running time as of a wait.
        let as_wait = |update: &Update| match update {
            Update::Running(it) if self.layout == Layout::WithCpuClock => {
                let Running { thread, cgroup, stack, time, cpu, duration, .. } = it.clone();
                Some(Wait { cpu, ..Wait::plain(thread, cgroup, stack, time, duration) })
            }
            _ => None,
        };
        let running: Vec<_> = updates.iter().filter_map(as_wait).collect();
        let tasks =
            if self.layout == Layout::OfTasks { waits_of_tasks(updates) } else { Vec::new() };
        let mut all =
            samples(&abi::EVENTS[0], updates.iter().filter_map(Update::wait).chain(&tasks));
        all.extend(samples(&abi::EVENTS[1], running.iter()));
        for (time, item) in in_order(lives, all) {
            match item {
                Item::Life(life) => self.announcer.put_life(out, &life),
                Item::Sample(sample) => self.put_sample(out, &sample, time),
            }
        }
    }

    fn put_sample(&mut self, out: &mut Vec<u8>, sample: &Sample, time: Timestamp) {
        let Wait { thread, cgroup, stack, cpu, .. } = sample.longest;
        let time = self.announcer.prepare(out, sample.longest, time);
        self.chain.clear();
        put_chain(&mut self.chain, stack);
        let (chain, entries) = (&self.chain, self.chain.len() as u64 / 8);
        // perf takes the address from the chain's second entry, so the mode must be that frame's.
        let cpumode = if stack.kernel.is_empty() { misc::USER } else { misc::KERNEL };
        out.record(record::SAMPLE, cpumode, |out| {
            out.u64(sample.event.id).extend_from_slice(&chain[8..16]);
            out.u32(thread.pid.0).u32(thread.tid.0).u64(time.0).u32(*cpu).u32(0);
            out.u64(sample.period).u64(entries).extend_from_slice(chain);
            if self.layout == Layout::Full {
                out.u32(chain.len() as u32 + 4 * 8 + 4).u32(thread.pid.0).u32(thread.tid.0);
                out.u64(sample.period).u64(entries).extend_from_slice(chain);
                out.u64(cgroup.id.0).u32(0);
            }
            out.u64(cgroup.id.0);
        });
    }
}

/// They stand at the end of the round's period.
fn waits_of_tasks(updates: &[Update]) -> Vec<Wait> {
    let end = match updates.last() {
        Some(Update::Drain(drain)) => drain.end,
        _ => Timestamp(0),
    };
    let mut waits = Vec::new();
    for update in updates {
        if let Update::Census(census) = update {
            waits.extend(census.crowds.iter().map(|crowd| census.as_wait(crowd, end)));
        }
    }
    waits
}

/// One sample for each direct wait, and one for all dumped waits that perf cannot tell apart.
fn samples<'a>(
    event: &'static abi::Event,
    waits: impl Iterator<Item = &'a Wait>,
) -> Vec<Sample<'a>> {
    let mut samples: Vec<Sample> = Vec::new();
    let mut sums = FxHashMap::default();
    for wait in waits {
        let index = match wait.delivery {
            Delivery::Direct => samples.len(),
            Delivery::Dumped => *sums
                .entry((&*wait.thread, wait.cgroup.id, Arc::as_ptr(&wait.stack)))
                .or_insert(samples.len()),
        };
        let period = super::journal::nanos(wait.duration);
        match samples.get_mut(index) {
            None => samples.push(Sample { event, longest: wait, period }),
            Some(sum) => {
                sum.period = sum.period.saturating_add(period);
                if wait.longest > sum.longest.longest {
                    sum.longest = wait;
                }
            }
        }
    }
    samples
}

/// Sorts by time, with every sample moved to where its thread lives.
fn in_order(mut lives: Vec<Life>, samples: Vec<Sample>) -> Vec<(Timestamp, Item)> {
    lives.sort_by_key(|life| life.time);
    let mut by_thread: FxHashMap<Tid, Vec<Life>> = FxHashMap::default();
    for life in &lives {
        by_thread.entry(life.tid).or_default().push(*life);
    }
    let mut items: Vec<_> = lives.into_iter().map(|life| (life.time, Item::Life(life))).collect();
    items.extend(samples.into_iter().map(|sample| {
        let Wait { thread, time, .. } = sample.longest;
        let time = by_thread.get(&thread.tid).map_or(*time, |lives| while_alive(lives, *time));
        (time, Item::Sample(sample))
    }));
    items.sort_by_key(|(time, item)| match item {
        Item::Life(Life { event: LifeEvent::Born { .. }, .. }) => (*time, 0),
        Item::Sample(_) => (*time, 1),
        Item::Life(_) => (*time, 2),
    });
    items
}

/// The instant nearest to `time` at which a thread with these births and exits lived.
fn while_alive(lives: &[Life], time: Timestamp) -> Timestamp {
    let (before, after) = lives.split_at(lives.partition_point(|life| life.time <= time));
    let exit = before.last().filter(|life| life.event == LifeEvent::Exited);
    let birth = after.first().filter(|life| life.event != LifeEvent::Exited);
    let edges = exit.into_iter().chain(birth).map(|life| life.time);
    edges.min_by_key(|edge| edge.0.abs_diff(time.0)).unwrap_or(time)
}

/// Always at least a context marker and one address.
fn put_chain(out: &mut Vec<u8>, stack: &Stack) {
    if !stack.kernel.is_empty() {
        out.u64(abi::CONTEXT_KERNEL);
        for frame in stack.kernel.iter().take(FRAME_LIMIT) {
            out.u64(frame.address);
        }
    }
    let marker = announce::marker_address(stack.ending);
    if stack.user.iter().any(|frame| !frame.is_interpreted()) || marker.is_some() {
        out.u64(abi::CONTEXT_USER);
        let native = stack.user.iter().filter(|frame| !frame.is_interpreted());
        let frames = native.take(FRAME_LIMIT).map(|frame| frame.address);
        for address in frames.chain(marker) {
            out.u64(address);
        }
    }
    if out.is_empty() {
        out.u64(abi::CONTEXT_USER).u64(0);
    }
}
