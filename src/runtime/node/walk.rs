//! Walks the JavaScript frames of threads that stay asleep, from outside.

use super::c::{node_fact as fact, register_index as register};
use super::objects::type_of;
use super::{Node, named};
use crate::runtime::outside::{Frames, Memory, Walkable};
use crate::runtime::{Asleep, Interpreter};

fn below(memory: Memory, frame: u64, offset: fact) -> Option<u64> {
    memory.word(frame.wrapping_sub(offset.0.into()), 0u64)
}

impl Node {
    /// Adds a frame if it is a function's, and returns the next.
    fn step(&self, memory: Memory, frame: u64, frames: &mut Frames) -> Option<u64> {
        let (layout, context) = (&self.layout, below(memory, frame, fact::BELOW_CONTEXT)?);
        if [fact::KIND_ENTRY, fact::KIND_CONSTRUCT_ENTRY].map(|it| it.0.into()).contains(&context) {
            return match below(memory, frame, fact::BELOW_LAST_EXIT)? {
                0 if layout.version >= 24 => below(memory, frame, fact::BELOW_LAST_FAST_EXIT),
                exit => Some(exit),
            };
        }
        if context & 1 == 1 {
            let function = below(memory, frame, fact::BELOW_FUNCTION)?;
            let shared = memory.word(function, layout.function_shared)?;
            type_of(memory, shared).filter(|&found| found == layout.shared_type)?;
            frames.add((shared, 0), Some(frame), || {
                let mut record = layout.describe(memory, shared)?;
                self.complete(memory.0, &mut record);
                Some(named(&record))
            })?;
        }
        memory.word(frame, 0u64)
    }
}

impl Walkable for Node {
    fn walk(&self, memory: Memory, thread: &Asleep, frames: &mut Frames) -> Option<()> {
        let layout = &self.layout;
        let is_isolate = |word| memory.word(word, layout.isolate_self) == Some(word);
        let Some(isolate) = memory.thread_local(thread.thread_pointer, is_isolate) else {
            return Some(());
        };
        let [top, frame_pointer] = [register::STACK_POINTER, register::FRAME_POINTER]
            .map(|index| thread.registers[index.0 as usize]);
        let outermost = memory.word(isolate, layout.isolate_entry)?;
        // It runs no JavaScript, or those frames are another thread's.
        if outermost < top || (top..outermost).contains(&thread.thread_pointer) {
            return Some(());
        }
        let exits = [layout.isolate_fast_exit, layout.isolate_exit];
        let exit = exits.into_iter().find_map(|at| memory.word(isolate, at).filter(|&it| it != 0));
        let (mut frame, mut lowest) = (exit.unwrap_or(frame_pointer), top);
        for _ in 0..frames.most_steps() {
            if !(lowest..outermost).contains(&frame) {
                break;
            }
            lowest = frame.saturating_add(16);
            frame = match frame - top < fact::BELOW_FUNCTION.0.into() {
                true => memory.word(frame, 0u64)?,
                false => self.step(memory, frame, frames)?,
            };
        }
        (frame == outermost).then_some(())
    }
}
