//! Lists the threads at a drain: their ledgers, and the waits that are still open.
//!
//! A thread may wake while its memory is being read. So what was read is kept only if a second
//! pass finds the thread in the same wait. If not, the wait has ended and brings its own stacks.

use super::decode::{self, Decoder, nonzero};
use super::event::*;
use super::feedback::Inspector;
use super::load::Loaded;
use super::options::Options;
use super::pump::Pump;
use super::skeleton::{Shared, c};
use crate::model::{Object, Pid, Serial, State, Tid, Timestamp, WaitId};
use crate::unwind::Registers;
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// Where a drain falls.
#[derive(Clone, Copy)]
pub struct Cut {
    pub end: Timestamp,
    /// Open waits that began later are left alone.
    pub charged_before: Timestamp,
    pub last: bool,
}

pub struct ThreadList<'a> {
    loaded: &'a Loaded,
    pump: &'a Pump<'a>,
    options: &'a Options,
    inspector: Box<dyn Inspector>,
    /// Each thread's latest record, and the pass that last listed it. Of a thread that sleeps on,
    /// the kernel only says that it does.
    records: FxHashMap<Serial, (Box<c::thread_record>, u64)>,
    passes: u64,
    /// The futexes of open waits that may be for a mutex, whose owner can change.
    mutexes: FxHashMap<WaitId, u64>,
}

fn wait_of(thread: &c::thread_record) -> WaitId {
    WaitId { thread: Serial(thread.serial), since: Timestamp(thread.since) }
}

fn sleeper(open: &c::open_record) -> Option<Sleeper> {
    let c::copy_plan { start, end, interrupted_start, interrupted_end } = open.copy;
    Some(Sleeper {
        pid: Pid(open.pid),
        tid: Tid(open.tid),
        generation: Generation(open.generation),
        stack: StackId(nonzero(open.stacks.user)?),
        registers: Registers::All(open.registers),
        thread_pointer: open.thread_pointer,
        stack_memory: [start..end, interrupted_start..interrupted_end],
        futex_pointer: nonzero(open.futex_pointer),
    })
}

impl<'a> ThreadList<'a> {
    pub fn new(
        loaded: &'a Loaded,
        pump: &'a Pump,
        options: &'a Options,
        inspector: Box<dyn Inspector>,
    ) -> Self {
        let (records, mutexes) = Default::default();
        Self { loaded, pump, options, inspector, records, passes: 0, mutexes }
    }

    /// Sends a ledger for every thread.
    pub fn send_ledgers(&mut self, cut: Cut) -> Result<()> {
        self.inspector.begin_drain();
        let first_pass = self.passes + 1;
        let output = self.pass()?;
        let mut descriptions = self.describe(&output, cut)?;
        let owners = self.find_owners();
        if !descriptions.is_empty() || !owners.is_empty() {
            self.loaded.control.describe_from().set(u64::MAX);
            self.pass()?;
        }
        // The iterator can pass a thread by, so its record is kept for a little longer.
        self.records.retain(|_, (_, pass)| *pass + 4 >= first_pass);
        for thread in self.listed() {
            let mut ledger = decode::ledger(thread, cut.end);
            ledger.read_at = ledger.read_at.max(cut.end);
            ledger.open = self.open_wait(thread, cut).map(|open| OpenWait {
                description: descriptions.remove(&wait_of(thread)),
                owner: owners.get(&wait_of(thread)).copied(),
                ..open
            });
            self.pump.send(Event::Ledger(ledger))?;
        }
        Ok(())
    }

    /// Runs the iterator, brings the records up to date, and returns all that it wrote.
    fn pass(&mut self) -> Result<Vec<u8>> {
        let output = self.loaded.list_threads()?;
        self.passes += 1;
        for (kind, bytes) in decode::records(&output) {
            if kind == c::record_kind::RECORD_THREAD {
                let record = Box::new(c::thread_record::read(bytes));
                self.records.insert(Serial(record.serial), (record, self.passes));
            } else if kind == c::record_kind::RECORD_UNCHANGED {
                let serial = Serial(c::unchanged_record::read(bytes).serial);
                self.records.entry(serial).and_modify(|(_, pass)| *pass = self.passes);
            }
        }
        Ok(output)
    }

    /// The threads that the last pass found.
    fn listed(&self) -> impl Iterator<Item = &c::thread_record> {
        self.records.values().filter(|(_, pass)| *pass == self.passes).map(|(record, _)| &**record)
    }

    /// Sends the definitions of the waits that the iterator has described.
    fn describe(&mut self, output: &[u8], cut: Cut) -> Result<FxHashMap<WaitId, Description>> {
        let (mut decoder, mut descriptions) = (Decoder::default(), FxHashMap::default());
        let (mut sent, mut wanted) = (FxHashSet::default(), None);
        for (kind, bytes) in decode::records(output) {
            match (kind, wanted) {
                (c::record_kind::RECORD_THREAD, _) => {
                    let thread = c::thread_record::read(bytes);
                    wanted = self.open_wait(&thread, cut).map(|_| wait_of(&thread));
                }
                (c::record_kind::RECORD_UNCHANGED, _) | (_, None) => {}
                (c::record_kind::RECORD_OPEN, Some(id)) => {
                    descriptions.insert(id, self.inspect(id, &c::open_record::read(bytes))?);
                }
                _ if sent.insert(bytes) => {
                    self.pump.send_all(decoder.decode(kind, bytes, cut.end))?
                }
                _ => {}
            }
        }
        Ok(descriptions)
    }

    fn inspect(&mut self, id: WaitId, open: &c::open_record) -> Result<Description> {
        let (stacks, mut object) = (decode::stacks(&open.stacks), decode::object(open.object));
        if let Some(sleeper) = sleeper(open) {
            self.pump.send_all(self.inspector.read_stack(&sleeper))?;
            object = object.or_else(|| self.inspector.read_object(&sleeper));
        }
        if let Some(ObjectRef::Known(Object::Futex { address, .. })) = object
            && open.mutex != 0
        {
            self.mutexes.insert(id, address);
        }
        Ok(Description { stacks, object })
    }

    fn find_owners(&mut self) -> FxHashMap<WaitId, Tid> {
        let mut owners = FxHashMap::default();
        let waiter =
            |id: &WaitId| self.records.get(&id.thread).filter(|(it, _)| wait_of(it) == *id);
        self.mutexes.retain(|id, _| waiter(id).is_some());
        if self.mutexes.is_empty() {
            return owners;
        }
        let by_inner_id: FxHashMap<_, _> =
            self.listed().map(|t| ((t.inner_namespace, t.inner_tid), Tid(t.who.tid))).collect();
        for (id, &address) in &self.mutexes {
            let (thread, _) = &self.records[&id.thread];
            let inner =
                self.inspector.mutex_owner(Pid(thread.who.pid), Tid(thread.who.tid), address);
            if let Some(&owner) =
                inner.and_then(|tid| by_inner_id.get(&(thread.inner_namespace, tid)))
            {
                owners.insert(*id, owner);
            }
        }
        owners
    }

    /// The thread's open wait, unless it is too young or the filters have ruled it out.
    fn open_wait(&self, thread: &c::thread_record, cut: Cut) -> Option<OpenWait> {
        let since = Timestamp(nonzero(thread.since)?);
        let state = decode::state(thread.state.into());
        let ended = nonzero(thread.end).map(Timestamp).filter(|&end| end <= cut.end);
        let piece = Piece { until: ended.unwrap_or(cut.end), last: cut.last || ended.is_some() };
        let length = piece.until.since(since);
        let too_long = self.options.max_length.is_some_and(|most| length > most);
        if since >= cut.charged_before || too_long || !self.options.wants(state) {
            return None;
        }
        // Under an upper limit, only the end of a wait tells whether it is wanted.
        let decided = piece.last || self.options.max_length.is_none();
        let woken_at = nonzero(thread.woken_at).map(Timestamp);
        Some(OpenWait {
            since,
            state,
            iowait: decode::has_flag(thread.flags, c::wait_flag::WAIT_IOWAIT),
            throttled: decode::has_flag(thread.flags, c::wait_flag::WAIT_THROTTLED),
            cpu: thread.cpu,
            runnable_since: match state {
                State::Runnable => Some(since),
                _ => woken_at.filter(|&woken_at| woken_at >= since),
            },
            description: None,
            owner: None,
            piece: (decided && length >= self.options.min_length).then_some(piece),
        })
    }
}
