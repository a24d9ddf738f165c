//! Moves records from the perf buffers, through the ordered merge, to the reader.

use super::buffers::Buffers;
use super::clock::{self, nanoseconds};
use super::decode::{self, Decoder};
use super::event::{Event, RawWait, StackId};
use super::load::Loaded;
use super::merge::Merge;
use super::outbox::Outbox;
use super::sideband::{self, Record};
use super::skeleton::c;
use crate::model::Timestamp;
use anyhow::{Result, anyhow};
use libbpf_rs::{MapCore, MapFlags};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// How long after its stamp a record can take to show in its buffer.
const SLACK: Duration = Duration::from_millis(1);
/// A wait's record is emitted after its stacks are walked. Queueing it this long after the wait's
/// end puts waits in the order in which they ended, and still behind their definitions.
pub const WAIT_DELAY: Duration = Duration::from_millis(20);
/// How long quiet buffers go unread.
const IDLE: Duration = Duration::from_millis(25);
/// How often the stream has a tick. Where updates are batched, quiet buffers go unread for as long.
/// A stack copy still rings the bell, and so brings in the mappings before it.
const TICK: Duration = Duration::from_millis(300);
const MERGE_BYTES: usize = 32 << 20;

/// Shared by the thread that pumps and the one that drains.
pub struct Pump<'a> {
    loaded: &'a Loaded,
    outbox: Outbox,
    state: Mutex<State>,
    kernel_stacks_sent: Vec<AtomicBool>,
}

struct State {
    buffers: Buffers,
    decoder: Decoder,
    merge: Merge<Event>,
    /// A drain has its place in the stream, and nothing later may pass.
    held: bool,
    lost_records: u64,
    /// The time of the latest urgent event.
    urgent_until: Timestamp,
}

impl<'a> Pump<'a> {
    pub fn new(loaded: &'a Loaded, buffers: Buffers, outbox: Outbox) -> Self {
        let (decoder, merge) = (Decoder::default(), Merge::new(MERGE_BYTES));
        let state = Mutex::new(State {
            buffers,
            decoder,
            merge,
            held: false,
            lost_records: 0,
            urgent_until: Timestamp(0),
        });
        let slots = 0..c::limit::KERNEL_STACK_SLOTS.0;
        Self { loaded, outbox, state, kernel_stacks_sent: slots.map(|_| false.into()).collect() }
    }

    /// Pumps on a thread of its own while `work` runs.
    pub fn run_during(&self, batched: bool, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let pump = thread::Builder::new().name("pump".into());
            let pump = pump.spawn_scoped(scope, || self.run(batched, &done))?;
            let outcome = work();
            done.store(true, Ordering::Relaxed);
            outcome.and(pump.join().map_err(|_| anyhow!("the thread that reads buffers failed"))?)
        })
    }

    fn run(&self, batched: bool, done: &AtomicBool) -> Result<()> {
        let mut last_tick = clock::now();
        while !done.load(Ordering::Relaxed) {
            let mut state = self.lock();
            let now = clock::now();
            // While a drain holds the stream and the queue is full, records stay in the kernel's
            // buffers, which count what they lose.
            if !(state.held && state.merge.is_full()) {
                self.read(&mut state);
            }
            let vouched = Timestamp(now.0 - nanoseconds(SLACK));
            if vouched.since(last_tick) >= TICK {
                last_tick = vouched;
                state.merge.push(vouched, Event::Tick(vouched), 0);
            }
            if !state.held {
                self.release(&mut state, vouched)?;
            }
            let urgent = state.merge.oldest().is_some_and(|time| time <= state.urgent_until);
            let due = state.merge.oldest().filter(|_| !state.held);
            let bell = state.buffers.bell()?;
            drop(state);
            // However busy the buffers are, read them in batches.
            if batched && !urgent {
                bell.wait(TICK.saturating_sub(vouched.since(last_tick)));
                thread::sleep(SLACK.saturating_sub(clock::now().since(now)));
            } else if let Some(due) = due {
                thread::sleep(SLACK);
                bell.wait(due.since(now).min(IDLE));
            } else {
                bell.wait(IDLE);
                thread::sleep(SLACK);
            }
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends all that has happened so far, and then nothing from the buffers until `resume`.
    pub fn hold(&self) -> Result<()> {
        let mut state = self.lock();
        let now = clock::now();
        state.held = true;
        thread::sleep(SLACK);
        self.read(&mut state);
        state.decoder.sweep();
        self.release(&mut state, now)
    }

    pub fn resume(&self) {
        self.lock().held = false;
    }

    /// Sends whatever is left, while the stream is held for the last drain.
    pub fn finish(&self) -> Result<()> {
        let mut state = self.lock();
        self.read(&mut state);
        self.release(&mut state, Timestamp(u64::MAX))
    }

    /// Opens the buffers anew, for the CPUs that are online now.
    pub fn reopen(&self) -> Result<()> {
        let mut state = self.lock();
        let fresh = Buffers::open(&self.loaded.maps.buffers, state.buffers.bytes(), 0)?;
        self.loaded.control.copy_allowance().set(fresh.bytes() as u64 / 2);
        self.read(&mut state);
        // Closing the old buffers empties the BPF map.
        state.buffers = fresh;
        state.buffers.enter(&self.loaded.maps.buffers)?;
        state.merge.push(clock::now(), Event::Gap, 0);
        Ok(())
    }

    /// Puts events into the stream as of now.
    pub fn insert(&self, events: Vec<Event>) {
        let (mut state, now) = (self.lock(), clock::now());
        for event in events {
            state.merge.push(now, event, 0);
        }
    }

    /// How many records were lost since the last call.
    pub fn take_lost_records(&self) -> u64 {
        std::mem::take(&mut self.lock().lost_records)
    }

    fn read(&self, state: &mut State) {
        let records = state.buffers.read();
        if !records.is_empty() {
            self.loaded.control.polls().add(1);
        }
        // The pieces of a stack copy weigh on the event that they end up in.
        let mut bytes = 0;
        for record in &records {
            bytes += record.len();
            let Some((mut time, record)) = sideband::parse(record) else { continue };
            let mut event = match record {
                Record::Event(event) => Some(event),
                Record::Sample(raw) => decode::first_record(raw)
                    .and_then(|(kind, raw)| state.decoder.decode(kind, raw, time)),
                Record::Lost(count) => {
                    state.lost_records += count;
                    Some(Event::Gap)
                }
            };
            if let Some(Event::Wait(wait)) = &mut event {
                wait.cut = wait.sum.last_end.0 >= self.loaded.control.stop().get();
                time = time.max(Timestamp(wait.sum.last_end.0 + nanoseconds(WAIT_DELAY)));
            }
            if let Some(event) = event {
                if event.is_urgent() {
                    state.urgent_until = state.urgent_until.max(time);
                }
                state.merge.push(time, event, std::mem::take(&mut bytes));
            }
        }
    }

    fn release(&self, state: &mut State, watermark: Timestamp) -> Result<()> {
        self.send_all(std::iter::from_fn(|| state.merge.pop(watermark)))?;
        self.outbox.flush()
    }

    pub fn send_all(&self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        events.into_iter().try_for_each(|event| self.send(event))
    }

    /// Sends an event, after the stacks that it takes from the stack-trace map.
    pub fn send(&self, event: Event) -> Result<()> {
        if let Event::Wait(wait) = &event {
            self.send_all(kernel_stacks(wait).filter_map(|id| self.kernel_stack(id)))?;
        }
        self.outbox.put(event)
    }

    /// A stack from the stack-trace map, the first time that it is asked for.
    fn kernel_stack(&self, id: StackId) -> Option<Event> {
        let slot = u32::try_from(id.0 - 1).ok()?;
        if self.kernel_stacks_sent.get(slot as usize)?.swap(true, Ordering::Relaxed) {
            return None;
        }
        let map = &self.loaded.maps.kernel_stacks;
        let bytes = map.lookup(&slot.to_ne_bytes(), MapFlags::ANY).ok()??;
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        Some(Event::KernelStack { id, frames: words.take_while(|&word| word != 0).collect() })
    }

    /// Has the stack-trace map's stacks sent again when next used, like any other definition.
    pub fn begin_era(&self) {
        for sent in &self.kernel_stacks_sent {
            sent.store(false, Ordering::Relaxed);
        }
    }
}

fn kernel_stacks(wait: &RawWait) -> impl Iterator<Item = StackId> {
    let meanwhile = wait.waker.as_ref().and_then(|waker| waker.meanwhile.as_ref());
    [wait.stacks.kernel, meanwhile.and_then(|edge| edge.stacks.kernel)].into_iter().flatten()
}
