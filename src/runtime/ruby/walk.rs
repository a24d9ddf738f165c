//! Walks the Ruby frames of threads that stay asleep, from outside.

use super::c::{register_index as register, ruby_fact as fact};
use super::{Kind, Ruby, method};
use crate::runtime::outside::{Frames, Memory, Walkable};
use crate::runtime::{Asleep, CodeRecord};

impl Ruby {
    /// The addresses of a context's frames, innermost first, without the dummy at the bottom.
    fn frames_of(&self, memory: Memory, context: u64) -> Option<impl Iterator<Item = u64>> {
        let stack = memory.word(context, fact::CONTEXT_STACK.0)?;
        let bytes = memory.word(context, fact::CONTEXT_STACK_WORDS.0)?.checked_mul(8)?;
        let (first, end) =
            (memory.word(context, fact::CONTEXT_FRAME.0)?, stack.checked_add(bytes)?);
        let frames = first..end.saturating_sub(self.frame_bytes.into());
        (stack..end).contains(&first).then(|| frames.step_by(self.frame_bytes.into()))
    }

    fn is_context(&self, memory: Memory, context: u64, thread_pointer: u64) -> Option<bool> {
        let thread = memory.word(context, fact::CONTEXT_THREAD.0)?;
        let runs_on = || memory.word(memory.word(thread, fact::THREAD_NATIVE.0)?, self.native_id);
        Some(
            memory.word(thread, self.thread_context)? == context
                && (self.version < 302 || runs_on()? == thread_pointer)
                && self.frames_of(memory, context).is_some(),
        )
    }

    /// As `waits_for_gvl` in the kernel.
    fn waits_for_gvl(&self, memory: Memory, context: u64, asleep: &Asleep) -> Option<bool> {
        let [call, futex] = [register::SYSTEM_CALL, register::FIRST_ARGUMENT]
            .map(|index| asleep.registers[index.0 as usize]);
        let thread = memory.word(context, fact::CONTEXT_THREAD.0)?;
        let owner = match self.version {
            301 => thread,
            _ => memory.word(thread, fact::THREAD_NATIVE.0)?,
        };
        let within = futex.wrapping_sub(owner).wrapping_sub(self.condition.into());
        let interrupts = memory.half(context, fact::CONTEXT_INTERRUPTS.0)?;
        Some(
            call as i32 >= 0
                && within < fact::CONDITION_BYTES.0.into()
                && memory.word(thread, self.thread_unblock)? == 0
                && (self.version < 303 || interrupts & fact::WOKEN.0 == 0),
        )
    }

    /// The tags of the calls of the interpreter's loop. See `find_loop` in the kernel.
    fn loops(&self, memory: Memory, context: u64) -> Vec<u64> {
        let first = memory.word(context, fact::CONTEXT_TAG.0);
        let resume = first.and_then(|tag| memory.word(tag, fact::TAG_RESUME.0));
        let (resume, previous) = match resume {
            Some(code) if (self.code_start..self.code_end).contains(&code) => {
                (fact::TAG_RESUME, fact::TAG_PREVIOUS)
            }
            _ => (fact::LONG_TAG_RESUME, fact::LONG_TAG_PREVIOUS),
        };
        let previous = |&tag: &u64| memory.word(tag, previous.0).filter(|&it| it != 0);
        let tags = std::iter::successors(first, previous);
        let mut tags: Vec<_> = tags.take(fact::MOST_TAGS.0 as usize + 1).collect();
        tags.pop();
        let is_nil = |&&tag: &&u64| memory.word(tag, fact::TAG_RESULT.0) == Some(self.nil.into());
        let resume = |&tag: &u64| memory.word(tag, resume.0);
        let in_loop = tags.iter().rfind(is_nil).and_then(resume);
        tags.retain(|tag| resume(tag) == in_loop);
        tags
    }

    fn add(
        &self,
        memory: Memory,
        frame: u64,
        loops: &mut impl Iterator<Item = u64>,
        frames: &mut Frames,
    ) -> Option<()> {
        let pc = memory.word(frame, fact::FRAME_PC.0)?;
        let environment = memory.word(frame, fact::FRAME_ENVIRONMENT.0)?;
        let flags = memory.half(environment, 0u64)?;
        if flags & fact::KIND_MASK.0 == fact::KIND_C_METHOD.0 {
            let entry = memory.word(environment.wrapping_sub(fact::ENTRY_BELOW.0.into()), 0u64)?;
            let definition = memory.word(entry, fact::ENTRY_DEFINITION.0)?;
            let id = || memory.word(definition, fact::DEFINITION_ID.0);
            return frames.add((definition, 0), None, || Some(self.c_method(memory, id()?)));
        }
        if pc == 0 || flags & fact::RUNS_C.0 != 0 || flags & fact::KIND_MASK.0 == fact::KIND_DUMMY.0
        {
            return Some(());
        }
        let body = memory.word(memory.word(frame, fact::FRAME_CODE.0)?, fact::CODE_BODY.0)?;
        let line = self.line_at(memory, body, pc).unwrap_or(0);
        let anchor = (flags & fact::ENDS_A_LOOP.0 != 0).then(|| loops.next().unwrap_or(u64::MAX));
        frames.add((body, line), anchor, || self.compiled(memory, body))
    }
}

impl Walkable for Ruby {
    fn walk(&self, memory: Memory, thread: &Asleep, frames: &mut Frames) -> Option<()> {
        let is_context = |word| self.is_context(memory, word, thread.thread_pointer) == Some(true);
        let Some(context) = memory.thread_local(thread.thread_pointer, is_context) else {
            return Some(());
        };
        if self.waits_for_gvl(memory, context, thread) == Some(true) {
            let gvl = CodeRecord { words: [0, 0, 0, Kind::GVL.0.into()], ..CodeRecord::default() };
            frames.add((0, 0), None, || Some(method(&gvl)))?;
        }
        let mut loops = self.loops(memory, context).into_iter();
        let mut all = self.frames_of(memory, context)?;
        for frame in all.by_ref().take(frames.most_steps()) {
            self.add(memory, frame, &mut loops, frames)?;
        }
        all.next().is_none().then_some(())
    }
}
