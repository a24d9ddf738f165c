//! Walks the Java frames of threads that stay asleep, from outside. Code cannot be freed while a
//! frame stands in it, and what is read of a thread that wakes meanwhile is dropped.

use super::Jvm;
use super::c::java_fact;
use super::memory::{Memory, rationed};
use super::metadata::Metadata;
use super::method::Methods;
use super::threads::Threads;
use crate::runtime::{
    Asleep, CodeId, Codes, InterpretedFrame, InterpretedStack, Lock, Read, SleeperWalk,
};
use rustc_hash::FxHashSet;
use std::cell::Cell;
use std::hash::{BuildHasher, Hash, RandomState};

/// Enough for some 10,000 threads of 50 frames.
const READS: u32 = 4_000_000;

/// Good for one moment: it remembers the process's threads and code.
pub struct Walker {
    jvm: Jvm,
    threads: Threads,
    defined: Defined,
    reads_left: Cell<u32>,
}

/// The code that walks have named.
#[derive(Default)]
pub struct Defined {
    ids: FxHashSet<CodeId>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Position {
    ip: u64,
    sp: u64,
    fp: u64,
}

/// One thread's walk.
struct Walk<'a> {
    metadata: Metadata<'a>,
    defined: &'a mut Defined,
    frames: Vec<InterpretedFrame>,
    codes: Codes,
}

impl Walker {
    pub fn new(jvm: Jvm) -> Self {
        Self {
            jvm,
            threads: Threads::default(),
            defined: Defined::default(),
            reads_left: READS.into(),
        }
    }
}

impl Defined {
    /// As [`SleeperWalk::walk`].
    pub fn walk(
        &mut self,
        metadata: Metadata,
        thread_pointer: u64,
        limit: usize,
    ) -> (InterpretedStack, Codes) {
        let mut walk = Walk { metadata, defined: self, frames: Vec::new(), codes: Vec::new() };
        let truncated = walk.run(thread_pointer, limit).is_none();
        (InterpretedStack { frames: walk.frames, truncated }, walk.codes)
    }
}

impl Walk<'_> {
    fn add(
        &mut self,
        identity: impl Hash,
        position: i32,
        read: impl FnOnce() -> Option<Methods>,
    ) -> Option<()> {
        let id = CodeId(self.defined.hasher.hash_one(identity));
        if !self.defined.ids.contains(&id) {
            self.codes.push((id, Box::new(read()?)));
            self.defined.ids.insert(id);
        }
        self.frames.push(InterpretedFrame { code: Some(id), position, anchor: None });
        Some(())
    }

    fn below(&self, fp: u64, bytes: java_fact) -> Option<u64> {
        self.metadata.memory.word(fp.wrapping_sub(bytes.0.into()))
    }

    /// The frame in a `JavaFrameAnchor`, if it has one.
    fn anchored(&self, anchor: u64) -> Option<Option<Position>> {
        let memory = self.metadata.memory;
        let sp @ 1.. = memory.word(anchor)? else { return Some(None) };
        let ip = memory.pointer(anchor, 8u8).or_else(|| memory.word(sp.wrapping_sub(8)))?;
        Some(Some(Position { ip, sp, fp: memory.u64(anchor, 16u8)? }))
    }

    /// The caller of a frame that ends at `top`.
    fn caller(&self, top: u64) -> Option<Position> {
        let (record, memory) = (top.wrapping_sub(16), self.metadata.memory);
        Some(Position { fp: memory.word(record)?, ip: memory.u64(record, 8u8)?, sp: top })
    }

    fn step_interpreted(&mut self, fp: u64) -> Option<Position> {
        let metadata @ Metadata { java, memory } = self.metadata;
        let method = self.below(fp, java_fact::FRAME_METHOD)?;
        let saved = memory.word(fp.wrapping_sub(java.frame_bytecode.into()))?;
        let (code, size) = metadata.bytecodes(method)?;
        // While it collects, Java 8 keeps the index in place of the address.
        let index = [saved.wrapping_sub(code), saved].into_iter().find(|&index| index <= size);
        let index = index.or((size == 0).then_some(0))?;
        self.add((method, code), index as i32, || {
            metadata.with_method(method, |method| method.interpreted(java.number_bias))
        })?;
        let sp = self.below(fp, java_fact::FRAME_CALLER_SP)?;
        Some(Position { sp, ..self.caller(fp.wrapping_add(16))? })
    }

    fn step_compiled(&mut self, Position { mut ip, sp, .. }: Position) -> Option<Position> {
        let metadata @ Metadata { java, memory } = self.metadata;
        let blob = metadata.blob_at(ip)?;
        if metadata.is_nmethod(&blob)? {
            if [java.deopt, java.deopt_handle].iter().any(|&part| blob.part(part) == Some(ip)) {
                ip = memory.word(sp.wrapping_add_signed(blob.int(java.nmethod_original_pc)?))?;
            }
            let offset = i32::try_from(ip.checked_sub(blob.part(java.code)?)?).ok()?;
            let identity = (blob.address, blob.int(java.nmethod_id)?, offset);
            self.add(identity, 0, || metadata.methods_at(&blob, offset))?;
        }
        self.caller(sp.wrapping_add_signed(blob.int(java.blob_frame_size)? * 8))
    }

    /// The next Java frame, if there is one.
    fn step(&mut self, at: Position) -> Option<Option<Position>> {
        let java = self.metadata.java;
        let next = if at.ip == java.call_stub_return {
            let wrapper = self.below(at.fp, java_fact::FRAME_CALL_WRAPPER)?;
            let anchor = Some(at.fp.checked_add(16).filter(|&top| top > at.sp)?);
            self.frames.push(InterpretedFrame { code: None, position: 0, anchor });
            self.anchored(wrapper.wrapping_add(java.wrapper_anchor.into()))?
        } else if (java.interpreter_start..java.interpreter_end).contains(&at.ip) {
            Some(self.step_interpreted(at.fp)?)
        } else if (java.code_start..java.code_end).contains(&at.ip) {
            Some(self.step_compiled(at)?)
        } else {
            return None;
        };
        next.is_none_or(|next| next.sp > at.sp).then_some(next)
    }

    /// Where a thread has left Java code. The JVM's other threads have an object of another class.
    fn first_frame(&self, thread_pointer: u64) -> Option<Position> {
        let Metadata { java, memory } = self.metadata;
        let thread = memory.pointer(thread_pointer, java.thread_slot)?;
        let at = self.anchored(thread.wrapping_add(java.thread_anchor.into()))??;
        let is_own = at.sp < memory.u64(thread, java.thread_stack_base)?;
        (is_own && (java.code_start..java.code_end).contains(&at.ip)).then_some(at)
    }

    /// `None` if there are more frames than it has found.
    fn run(&mut self, thread_pointer: u64, limit: usize) -> Option<()> {
        let Some(mut at) = self.first_frame(thread_pointer) else { return Some(()) };
        if self.metadata.memory.u8(self.metadata.java.is_collecting, 0u8) == Some(1) {
            self.add((), 0, || Some(Methods::Collection));
        }
        for _ in self.frames.len()..limit {
            let Some(next) = self.step(at)? else { return Some(()) };
            at = next;
        }
        None
    }
}

impl SleeperWalk for Walker {
    fn walk(&mut self, read: Read, thread: &Asleep, limit: usize) -> (InterpretedStack, Codes) {
        let Some(vm) = self.jvm.vm() else { return Default::default() };
        let read = rationed(read, &self.reads_left);
        let metadata = Metadata { java: &vm.java, memory: Memory(&read) };
        self.defined.walk(metadata, thread.thread_pointer, limit)
    }

    fn lock(&mut self, read: Read, thread: &Asleep) -> Option<Lock> {
        let read = rationed(read, &self.reads_left);
        self.threads.lock(self.jvm.vm()?, Memory(&read), thread.thread_pointer)
    }
}
