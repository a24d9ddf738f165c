//! Surveys the threads at a drain: their ledgers, and the waits that are still open.
//!
//! A thread may wake while its memory is being read. So what was read is kept only if a second
//! pass finds the thread in the same wait. If not, the wait has ended and brings its own stacks.

use super::decode::{self, Decoder, nonzero};
use super::event::*;
use super::load::Loaded;
use super::memory::Memory;
use super::options::Options;
use super::pump::Pump;
use super::rules::Generation;
use super::scripts::OpenScripts;
use super::skeleton::{Shared, c};
use crate::model::{Object, Pid, State, Tid, Timestamp};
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

/// One wait of one thread.
type WaitId = (u64, u64);

pub struct Surveyor<'a> {
    loaded: &'a Loaded,
    pump: &'a Pump<'a>,
    options: &'a Options,
    memory: Memory,
    /// The futexes of open waits that may be for a mutex, whose owner can change.
    mutexes: FxHashMap<WaitId, u64>,
}

fn threads(output: &[u8]) -> impl Iterator<Item = c::thread_record> {
    let records = decode::records(output).filter(|r| r.0 == c::record_kind::RECORD_THREAD);
    records.map(|(_, bytes)| c::thread_record::read(bytes))
}

/// The owner of a locked `pthread_mutex_t` of glibc, as its own PID namespace knows it. glibc's
/// inner locks, such as a malloc arena's, wait in the same way but are a bare word among other data.
fn mutex_owner(bytes: [u8; 20]) -> Option<u32> {
    /// The type, and the flags for robustness, priorities, sharing and elision.
    const KIND_BITS: u32 = 0x3f3;
    let words = bytes.as_chunks().0;
    let [lock, _depth, owner, users, kind] = std::array::from_fn(|i| u32::from_ne_bytes(words[i]));
    let is_mutex = lock != 0 && (1..1 << 22).contains(&users) && kind & !KIND_BITS == 0;
    is_mutex.then_some(owner)
}

impl<'a> Surveyor<'a> {
    pub fn new(loaded: &'a Loaded, pump: &'a Pump, options: &'a Options) -> Self {
        Self { loaded, pump, options, memory: Memory::default(), mutexes: FxHashMap::default() }
    }

    /// Sends a ledger for every thread.
    pub fn survey(&mut self, cut: Cut) -> Result<()> {
        self.memory.forgive();
        let mut output = self.loaded.survey()?;
        let mut descriptions = self.describe(&output, cut)?;
        let owners = self.find_owners(&output);
        if !descriptions.is_empty() || !owners.is_empty() {
            self.loaded.control.describe_from().set(u64::MAX);
            output = self.loaded.survey()?;
        }
        for thread in threads(&output) {
            let id = (thread.serial, thread.since);
            let mut ledger = decode::ledger(&thread, cut.end);
            ledger.open = self.open_wait(&thread, cut).map(|open| OpenWait {
                description: descriptions.remove(&id),
                owner: owners.get(&id).copied(),
                ..open
            });
            self.pump.send(Event::Ledger(ledger))?;
        }
        Ok(())
    }

    /// Sends the definitions of the waits that the iterator has described.
    fn describe(&mut self, output: &[u8], cut: Cut) -> Result<FxHashMap<WaitId, Description>> {
        let (mut decoder, mut descriptions) = (Decoder::default(), FxHashMap::default());
        let mut scripts = OpenScripts::default();
        let (mut sent, mut wanted) = (FxHashSet::default(), false);
        for (kind, bytes) in decode::records(output) {
            match kind {
                c::record_kind::RECORD_THREAD => {
                    wanted = self.open_wait(&c::thread_record::read(bytes), cut).is_some();
                }
                c::record_kind::RECORD_OPEN if wanted => {
                    let open = c::open_record::read(bytes);
                    descriptions
                        .insert((open.serial, open.since), self.read_stack(&open, &mut scripts)?);
                }
                _ if wanted && sent.insert(bytes) => {
                    self.pump.send_all(decoder.decode(kind, bytes, cut.end))?;
                }
                _ => {}
            }
        }
        Ok(descriptions)
    }

    fn read_stack(
        &mut self,
        open: &c::open_record,
        scripts: &mut OpenScripts,
    ) -> Result<Description> {
        let (stacks, mut object) = (decode::stacks(&open.stacks), decode::object(open.object));
        let pid = Pid(open.pid);
        if let Some(pointer) = nonzero(open.futex_pointer) {
            let address = self.memory.array(pid, Tid(open.tid), pointer).map(u64::from_ne_bytes);
            object =
                address.map(|address| ObjectRef::Known(Object::Futex { address, owner: None }));
        }
        if let Some(id) = stacks.user {
            let walk = if open.copy.end == 0 {
                Walk::Truncated
            } else {
                let c::copy_plan { start, end, interrupted_start, interrupted_end } = open.copy;
                let mut read = |range| self.memory.read(pid, Tid(open.tid), range);
                let mut copy = read(start..end);
                copy.pieces.extend(read(interrupted_start..interrupted_end).pieces);
                Walk::Copied(Box::new(Registers::All(open.registers)), copy)
            };
            let generation = Generation(open.generation);
            let script = scripts.read(&self.loaded.maps.runtimes, &mut self.memory, open);
            let (script, codes) = script.unwrap_or_default();
            let define = |(id, code)| Event::Code { id, code: Box::new(code) };
            self.pump.send_all(codes.into_iter().map(define))?;
            let (frames, stack_pointers) = Default::default();
            let wants_hints = false;
            let stack = UserStack {
                id,
                pid,
                generation,
                frames,
                walk,
                script,
                wants_hints,
                stack_pointers,
            };
            self.pump.send(Event::UserStack(Box::new(stack)))?;
        }
        if let Some(ObjectRef::Known(Object::Futex { address, .. })) = object
            && open.mutex != 0
        {
            self.mutexes.insert((open.serial, open.since), address);
        }
        Ok(Description { stacks, object })
    }

    fn find_owners(&mut self, output: &[u8]) -> FxHashMap<WaitId, Tid> {
        let (mutexes, mut owners) = (std::mem::take(&mut self.mutexes), FxHashMap::default());
        if mutexes.is_empty() {
            return owners;
        }
        let by_inner_id: FxHashMap<_, _> =
            threads(output).map(|t| ((t.inner_namespace, t.inner_tid), Tid(t.who.tid))).collect();
        for thread in threads(output) {
            let id = (thread.serial, thread.since);
            let Some(&address) = mutexes.get(&id) else { continue };
            self.mutexes.insert(id, address);
            let mutex = self.memory.array(Pid(thread.who.pid), Tid(thread.who.tid), address);
            let owner = mutex.and_then(mutex_owner).map(|owner| (thread.inner_namespace, owner));
            owners.extend(owner.and_then(|owner| Some((id, *by_inner_id.get(&owner)?))));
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
