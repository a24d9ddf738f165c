//! Lists the threads at a drain: their ledgers, and the waits that are still open.
//!
//! A thread may wake while its memory is being read. So what was read is kept only if the
//! thread has not run since it was listed. If not, the wait has ended and brings its own stacks.

use super::decode::{self, Decoder, nonzero};
use super::event::*;
use super::feedback::Inspector;
use super::load::Loaded;
use super::options::{Options, Pace};
use super::pump::Pump;
use super::skeleton::{Shared, c};
use super::survey::Polled;
use crate::model::{Object, Pid, Serial, State, Tid, Timestamp, WaitId};
use crate::unwind::Registers;
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// How many sleepers' stacks are read at once.
const READ_TOGETHER: usize = 32;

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
    threads: FxHashMap<Serial, Listed>,
    drains: u64,
    /// The open waits that may be for a mutex, whose owner can change.
    mutexes: FxHashMap<WaitId, Mutex>,
}

enum Mutex {
    /// By the address of its futex.
    Glibc(u64),
    /// That for which this thread waits, as its runtime tells.
    Runtime(Box<Sleeper>),
}

/// A thread's latest record. Of one that sleeps on, the kernel only says that it does.
struct Listed {
    record: Box<c::thread_record>,
    /// A copy, since most records are not looked at.
    pid: Pid,
    /// The last drain that found the thread, and the last at which its record was new.
    found_in: u64,
    changed_in: u64,
    rest: Rest,
}

#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Active,
    /// Its last ledger charged a wait that needs no more attention while it goes on.
    Drowsy,
    Dormant,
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
        let (threads, mutexes) = Default::default();
        Self { loaded, pump, options, inspector, threads, drains: 0, mutexes }
    }

    /// How many threads the last drains found.
    pub fn count(&self) -> u32 {
        self.threads.len().try_into().unwrap_or(u32::MAX)
    }

    /// Sends a ledger for every thread but the dormant ones.
    pub fn send_ledgers(&mut self, cut: Cut, polled: &Polled) -> Result<()> {
        self.inspector.begin_drain();
        let output = self.list()?;
        let mut descriptions = self.describe(&output, cut)?;
        for (id, description) in descriptions.iter_mut().filter(|(_, it)| it.object.is_none()) {
            let tid = self.threads.get(&id.thread).map(|listed| Tid(listed.record.who.tid));
            let object = tid.and_then(|tid| polled.object(tid, id.since));
            description.object = object.cloned().map(ObjectRef::Known);
        }
        let owners = self.find_owners();
        let (mut dormancy, mut threads) = (Dormancy::default(), std::mem::take(&mut self.threads));
        for (&serial, listed) in &mut threads {
            let was = std::mem::replace(&mut listed.rest, Rest::Active);
            if listed.found_in != self.drains {
                dormancy.unlisted.extend((was == Rest::Dormant).then_some(serial));
            } else if was != Rest::Active && listed.changed_in != self.drains && !cut.last {
                dormancy.begun.extend((was == Rest::Drowsy).then_some(serial));
                dormancy.processes.insert(listed.pid);
                listed.rest = Rest::Dormant;
            } else {
                let id = wait_of(&listed.record);
                let ledger =
                    self.ledger(&listed.record, cut, descriptions.remove(&id), owners.get(&id));
                if ledger.open.as_ref().is_some_and(|open| self.may_lie_dormant(id, open)) {
                    listed.rest = Rest::Drowsy;
                }
                self.pump.send(Event::Ledger(ledger))?;
            }
        }
        // The iterator can pass a thread by, so its record is kept for a little longer.
        threads.retain(|_, listed| listed.found_in + 4 >= self.drains);
        self.threads = threads;
        self.pump.send(Event::Dormancy(Box::new(dormancy)))
    }

    fn ledger(
        &self,
        thread: &c::thread_record,
        cut: Cut,
        description: Option<Description>,
        owner: Option<&Tid>,
    ) -> Box<Ledger> {
        let mut ledger = decode::ledger(thread, cut.end);
        ledger.read_at = ledger.read_at.max(cut.end);
        let was_read = description.is_some() || owner.is_some();
        if !was_read || self.loaded.programs.has_slept_on(thread) {
            let open = self.open_wait(thread, cut);
            ledger.open = open.map(|open| OpenWait { description, owner: owner.copied(), ..open });
        }
        ledger
    }

    fn may_lie_dormant(&self, id: WaitId, open: &OpenWait) -> bool {
        let is_long =
            |piece: Piece| !piece.last && piece.until.since(id.since) >= self.options.threshold;
        self.options.pace == Pace::Leisurely
            && open.piece.is_some_and(is_long)
            && open.runnable_since.is_none()
            && !self.mutexes.contains_key(&id)
    }

    /// Runs the iterator, brings the records up to date, and returns all that it wrote.
    fn list(&mut self) -> Result<Vec<u8>> {
        let output = self.loaded.list_threads()?;
        self.drains += 1;
        let (found_in, changed_in) = (self.drains, self.drains);
        for (kind, bytes) in decode::records(&output) {
            if kind == c::record_kind::RECORD_THREAD {
                let record = Box::new(c::thread_record::read(bytes));
                let (serial, pid) = (Serial(record.serial), Pid(record.who.pid));
                self.threads.insert(
                    serial,
                    Listed { record, pid, found_in, changed_in, rest: Rest::Active },
                );
            } else if kind == c::record_kind::RECORD_UNCHANGED {
                let serial = Serial(c::unchanged_record::read(bytes).serial);
                self.threads.entry(serial).and_modify(|listed| listed.found_in = found_in);
            }
        }
        Ok(output)
    }

    /// Sends the definitions of the waits that the iterator has described.
    fn describe(&mut self, output: &[u8], cut: Cut) -> Result<FxHashMap<WaitId, Description>> {
        let (mut decoder, mut descriptions) = (Decoder::default(), FxHashMap::default());
        let (mut sent, mut wanted) = (FxHashSet::default(), None);
        let opens = decode::records(output).filter(|it| it.0 == c::record_kind::RECORD_OPEN);
        let (mut opens, mut seen) = (opens.map(|(_, bytes)| c::open_record::read(bytes)), 0);
        for (kind, bytes) in decode::records(output) {
            if kind == c::record_kind::RECORD_OPEN {
                if seen % READ_TOGETHER == 0 {
                    let next = opens.by_ref().take(READ_TOGETHER).filter_map(|open| sleeper(&open));
                    self.inspector.expect(&next.collect::<Vec<_>>());
                }
                seen += 1;
            }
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
        let sleeper = sleeper(open);
        if let Some(sleeper) = &sleeper {
            self.pump.send_all(self.inspector.read_stack(sleeper))?;
            object = object.or_else(|| self.inspector.read_object(sleeper));
        }
        if let Some(ObjectRef::Known(Object::Futex { address, .. })) = object {
            let waiter = sleeper.filter(|sleeper| self.inspector.runtime_lock(sleeper).is_some());
            let mutex = waiter.map(|waiter| Mutex::Runtime(Box::new(waiter)));
            let mutex = mutex.or((open.mutex != 0).then_some(Mutex::Glibc(address)));
            self.mutexes.extend(mutex.map(|mutex| (id, mutex)));
        }
        Ok(Description { stacks, object })
    }

    fn find_owners(&mut self) -> FxHashMap<WaitId, Tid> {
        let mut owners = FxHashMap::default();
        let is_open =
            |id: &WaitId| self.threads.get(&id.thread).is_some_and(|it| wait_of(&it.record) == *id);
        self.mutexes.retain(|id, _| is_open(id));
        if self.mutexes.is_empty() {
            return owners;
        }
        let listed =
            self.threads.values().filter(|it| it.found_in == self.drains).map(|it| &it.record);
        let by_inner_id: FxHashMap<_, _> =
            listed.map(|t| ((t.inner_namespace, t.inner_tid), Tid(t.who.tid))).collect();
        for (id, mutex) in &self.mutexes {
            let thread = &self.threads[&id.thread].record;
            let (pid, tid) = (Pid(thread.who.pid), Tid(thread.who.tid));
            let inner = match mutex {
                Mutex::Glibc(address) => self.inspector.mutex_owner(pid, tid, *address),
                Mutex::Runtime(waiter) => {
                    self.inspector.runtime_lock(waiter).and_then(|lock| lock.owner)
                }
            };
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
