//! What the walks from outside share: reading a process, and collecting a sleeper's frames.

use super::named::TEXT_BYTES;
use super::{Asleep, Code, CodeId, CodeRecord, Codes, InterpretedFrame, InterpretedStack};
use super::{Read, SleeperWalk};
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, RandomState};

/// A process's memory. Addresses wrap, as they do in a BPF walker.
#[derive(Clone, Copy)]
pub struct Memory<'a>(pub Read<'a>);

impl Memory<'_> {
    fn array<const N: usize>(self, object: u64, offset: impl Into<u64>) -> Option<[u8; N]> {
        self.0(object.wrapping_add(offset.into()), N).try_into().ok()
    }

    pub fn word(self, object: u64, offset: impl Into<u64>) -> Option<u64> {
        self.array(object, offset).map(u64::from_le_bytes)
    }

    pub fn half(self, object: u64, offset: impl Into<u64>) -> Option<u32> {
        self.array(object, offset).map(u32::from_le_bytes)
    }

    /// The first word near a thread pointer that passes a test, as in src/bpf/thread_local.h.
    pub fn thread_local(self, thread_pointer: u64, test: impl Fn(u64) -> bool) -> Option<u64> {
        use super::ruby::c::thread_locals as locals;
        let [below, above, part] =
            [locals::LOCALS_BELOW, locals::LOCALS_ABOVE, locals::LOCALS_PART].map(|it| it.0);
        let lowest = thread_pointer.wrapping_sub(below.into()) & u64::from(part).wrapping_neg();
        (0..=(below + above) / part).rev().find_map(|index| {
            let bytes = self.0(lowest.wrapping_add((index * part).into()), part as usize);
            let mut words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            words.find(|&word| word != 0 && word % 8 == 0 && word < 1 << 48 && test(word))
        })
    }

    /// As `copy_text` in src/bpf/interpreted.h.
    pub fn copy_text(self, to: &mut CodeRecord, index: usize, text: u64, size: u64) -> Option<()> {
        let wanted = size.min(TEXT_BYTES as u64) as usize;
        let bytes = Some(self.0(text, wanted)).filter(|bytes| bytes.len() == wanted)?;
        (to.words[index], to.texts[index]) = (size, bytes);
        Some(())
    }
}

/// An interpreter whose frames are followed one by one.
pub trait Walkable: Send + 'static {
    /// Adds a thread's frames, innermost first. `None` if there are more than it could read.
    fn walk(&self, memory: Memory, thread: &Asleep, frames: &mut Frames) -> Option<()>;
}

/// The frames of one thread, and the functions of its process that are known by now.
#[derive(Default)]
pub struct Frames {
    stack: InterpretedStack,
    limit: usize,
    new: Codes,
    known: FxHashMap<u64, CodeId>,
    ids: RandomState,
}

impl Frames {
    /// How many frames a walk may look at, shown or not.
    pub fn most_steps(&self) -> usize {
        2 * self.limit
    }

    /// Adds a frame of the function that lies at an address, unless there is no room.
    pub fn add<C: Code + 'static>(
        &mut self,
        (function, position): (u64, i32),
        anchor: Option<u64>,
        describe: impl FnOnce() -> Option<C>,
    ) -> Option<()> {
        (self.stack.frames.len() < self.limit).then_some(())?;
        if !self.known.contains_key(&function) {
            let id = CodeId(self.ids.hash_one(function));
            self.new.push((id, Box::new(describe()?)));
            self.known.insert(function, id);
        }
        let code = self.known.get(&function).copied();
        self.stack.frames.push(InterpretedFrame { code, position, anchor });
        Some(())
    }
}

struct Sleepers<W>(W, Frames);

/// A walker for the threads that sleep at this moment.
pub fn sleepers(interpreter: impl Walkable) -> Box<dyn SleeperWalk> {
    Box::new(Sleepers(interpreter, Frames::default()))
}

impl<W: Walkable> SleeperWalk for Sleepers<W> {
    fn walk(&mut self, read: Read, thread: &Asleep, limit: usize) -> (InterpretedStack, Codes) {
        let Self(interpreter, frames) = self;
        frames.limit = limit;
        frames.stack.truncated = interpreter.walk(Memory(read), thread, frames).is_none();
        (std::mem::take(&mut frames.stack), std::mem::take(&mut frames.new))
    }
}

/// Walks a thread of a process in which every address leads into `memory`, and names its frames.
/// Returns how many there were.
#[cfg(any(test, fuzzing))]
pub fn fuzz(interpreter: &dyn super::Interpreter, memory: &[u8]) -> usize {
    const LIMIT: usize = 16;
    let read = |address: u64, length: usize| {
        let rest = &memory[(address as usize).checked_rem(memory.len()).unwrap_or(0)..];
        rest[..length.min(rest.len())].to_vec()
    };
    let (stack, codes) = interpreter.sleepers().walk(&read, &Asleep::at(1 << 20), LIMIT);
    assert!(stack.frames.len() <= LIMIT);
    for (frame, (_, code)) in stack.frames.iter().zip(codes) {
        code.symbols(frame.position);
    }
    let words = [0, 8, 16, 24].map(|offset: u64| Memory(&read).word(0, offset).unwrap_or(0));
    let texts = [0, 1, 2].map(|index| read(index * 8, TEXT_BYTES));
    let mut record = CodeRecord { words, texts, table: read(32, 64) };
    interpreter.complete(&read, &mut record);
    assert_eq!(interpreter.code(&record).symbols(1).len(), 1);
    stack.frames.len()
}
