//! Walks the PHP frames of a thread that stays asleep, from outside.

use super::c::php_fact as fact;
use super::{Php, function};
use crate::runtime::frames::IN_NEXT_LOOP;
use crate::runtime::named::Named;
use crate::runtime::outside::{Frames, Memory, Walkable};
use crate::runtime::{Asleep, CodeRecord};

/// The function that these strings name: its own, its class's and its file's, or zero.
fn describe(memory: Memory, strings: [u64; 3]) -> Option<Named> {
    let mut record = CodeRecord::default();
    for (index, string) in strings.into_iter().enumerate().filter(|&(_, string)| string != 0) {
        memory.half(string, fact::STRING_TYPE.0).filter(|it| it & 15 == fact::IS_STRING.0)?;
        let content = string.wrapping_add(fact::STRING_CONTENT.0.into());
        memory.copy_text(
            &mut record,
            index,
            content,
            memory.word(string, fact::STRING_LENGTH.0)?,
        )?;
    }
    Some(function(&record))
}

impl Php {
    fn line(&self, memory: Memory, frame: u64, function: u64) -> Option<u32> {
        let instruction = memory.word(frame, fact::FRAME_INSTRUCTION.0)?;
        let offset = instruction.wrapping_sub(memory.word(function, self.function_instructions)?);
        let index = offset / u64::from(fact::INSTRUCTION_BYTES.0);
        match index < memory.half(function, self.function_length)?.into() {
            true => memory.half(instruction, fact::INSTRUCTION_LINE.0),
            false => memory.half(function, self.function_line),
        }
    }

    fn add(&self, memory: Memory, frame: u64, function: u64, frames: &mut Frames) -> Option<()> {
        let name = memory.word(function, fact::FUNCTION_NAME.0)?;
        let (mut file, mut line, mut anchor) = (0, 0, None);
        if memory.half(function, 0u64)? & 0xff != fact::WRITTEN_IN_C.0 {
            file = memory.word(function, self.function_file)?;
            line = self.line(memory, frame, function)?;
            let flags = memory.half(frame, fact::FRAME_FLAGS.0)?;
            anchor = (flags & fact::CALLED_FROM_C.0 != 0).then_some(IN_NEXT_LOOP);
        }
        if name == 0 && file == 0 {
            return Some(());
        }
        frames.add((function, line as i32), anchor, || {
            let class = match memory.word(function, fact::FUNCTION_CLASS.0)? {
                0 => 0,
                class => memory.word(class, fact::CLASS_NAME.0)?,
            };
            describe(memory, [name, class, file])
        })
    }
}

impl Walkable for Php {
    fn walk(&self, memory: Memory, thread: &Asleep, frames: &mut Frames) -> Option<()> {
        let mut frame =
            if thread.is_main { memory.word(self.globals, self.current_frame)? } else { 0 };
        for _ in 0..frames.most_steps() {
            if frame == 0 {
                return Some(());
            }
            match memory.word(frame, fact::FRAME_FUNCTION.0)? {
                0 => {}
                function => self.add(memory, frame, function, frames)?,
            }
            frame = memory.word(frame, fact::FRAME_PREVIOUS.0)?;
        }
        None
    }
}
