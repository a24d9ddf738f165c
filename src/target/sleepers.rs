//! Reads the stacks and locks of threads that sleep through a drain.

use super::KnownInterpreters;
use super::memory::{Memory, read_until_hole};
use crate::capture::{Copied, Event, Inspector, MAX_FRAMES, ObjectRef, Sleeper, UserStack, Walk};
use crate::model::{Object, Pid, Tid};
use crate::runtime::{Asleep, InterpretedStack, Lock, Read, Runtime, SleeperWalk};
use crate::unwind::{Registers, StackCopy};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;

pub struct Sleepers {
    memory: Memory,
    interpreters: KnownInterpreters,
    /// Those of this drain.
    walks: FxHashMap<Pid, Box<dyn SleeperWalk>>,
}

impl Sleepers {
    pub fn new(interpreters: KnownInterpreters) -> Self {
        Self { memory: Memory::default(), interpreters, walks: FxHashMap::default() }
    }

    /// Asks the walker of a sleeper's runtime about that thread.
    fn ask<T: Send + 'static>(
        &mut self,
        sleeper: &Sleeper,
        question: fn(&mut dyn SleeperWalk, Read, &Asleep) -> T,
    ) -> Option<T> {
        let Sleeper { pid, tid, thread_pointer, .. } = *sleeper;
        let found = self.interpreters.get(sleeper.generation)?;
        let Registers::All(registers) = sleeper.registers else { return None };
        let thread = Asleep { thread_pointer, is_main: tid.0 == pid.0, registers };
        let mut walk = self.walks.remove(&pid).unwrap_or_else(|| found.interpreter.sleepers());
        let (answer, walk) = self.memory.run(pid, move || {
            let read = |address, size| read_until_hole(tid, address, size);
            (question(&mut *walk, &read, &thread), walk)
        })?;
        self.walks.insert(pid, walk);
        Some(answer)
    }

    /// A sleeper's interpreted frames. The functions that they are the first to name go to `events`.
    fn walk(&mut self, sleeper: &Sleeper, events: &mut Vec<Event>) -> Option<InterpretedStack> {
        let language = self.interpreters.get(sleeper.generation)?.language();
        let (stack, codes) =
            self.ask(sleeper, |walk, read, thread| walk.walk(read, thread, MAX_FRAMES))?;
        events.extend(codes.into_iter().map(|(id, code)| Event::Code {
            id,
            language: language.clone(),
            code,
        }));
        Some(stack)
    }
}

impl Inspector for Sleepers {
    fn forecast(&self, processes: Vec<Pid>, program: Option<&OsStr>) -> Vec<&'static Runtime> {
        super::forecast::likely_runtimes(processes, program)
    }

    fn begin_drain(&mut self) {
        self.memory.forgive();
        self.walks.clear();
    }

    fn expect(&mut self, sleepers: &[Sleeper]) {
        self.memory
            .read_ahead(sleepers.iter().map(|it| (it.pid, it.tid, it.stack_memory[0].clone())));
    }

    fn read_stack(&mut self, sleeper: &Sleeper) -> Vec<Event> {
        let Sleeper { pid, tid, generation, stack: id, ref stack_memory, .. } = *sleeper;
        let walk = if stack_memory[0].is_empty() {
            Walk::Truncated
        } else {
            let ranges = stack_memory.iter().cloned();
            let chunks =
                ranges.flat_map(|range| self.memory.read(pid, tid, range).chunks).collect();
            let (registers, memory) = (sleeper.registers.clone(), StackCopy { chunks });
            Walk::Copied(Box::new(Copied { registers, memory, anywhere: false }))
        };
        let mut events = Vec::new();
        let interpreted = self.walk(sleeper, &mut events).unwrap_or_default();
        let (frames, stack_pointers, wants_hints) = Default::default();
        let stack = UserStack {
            id,
            pid,
            generation,
            frames,
            walk,
            interpreted,
            wants_hints,
            unread: None,
            stack_pointers,
        };
        events.push(Event::UserStack(Box::new(stack)));
        events
    }

    fn read_object(&mut self, sleeper: &Sleeper) -> Option<ObjectRef> {
        let address = self.memory.array(sleeper.pid, sleeper.tid, sleeper.futex_pointer?)?;
        Some(ObjectRef::Known(Object::Futex { address: u64::from_ne_bytes(address), owner: None }))
    }

    fn runtime_lock(&mut self, sleeper: &Sleeper) -> Option<Lock> {
        self.interpreters
            .get(sleeper.generation)
            .filter(|found| found.interpreter.knows_threads())?;
        self.ask(sleeper, |walk, read, thread| walk.lock(read, thread))?
    }

    fn mutex_owner(&mut self, pid: Pid, tid: Tid, address: u64) -> Option<u32> {
        self.memory.array(pid, tid, address).and_then(mutex_owner)
    }
}

/// The owner of a locked `pthread_mutex_t` of glibc, as its own PID namespace knows it. glibc's
/// inner locks, such as a malloc arena's, wait in the same way but are a bare word among other data.
pub(super) fn mutex_owner(bytes: [u8; 20]) -> Option<u32> {
    /// The type, and the flags for robustness, priorities, sharing and elision.
    const KIND_BITS: u32 = 0x3f3;
    let words = bytes.as_chunks().0;
    let [lock, _depth, owner, users, kind] = std::array::from_fn(|i| u32::from_ne_bytes(words[i]));
    let is_mutex = lock != 0 && (1..1 << 22).contains(&users) && kind & !KIND_BITS == 0;
    is_mutex.then_some(owner)
}
