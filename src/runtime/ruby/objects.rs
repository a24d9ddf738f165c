//! Reads the names and lines of methods from outside.

use super::c::ruby_fact as fact;
use super::{Ruby, method};
use crate::runtime::CodeRecord;
use crate::runtime::named::Named;
use crate::runtime::outside::Memory;

/// An object's flags, if it has this type.
fn flags_of(memory: Memory, object: u64, its_type: fact) -> Option<u32> {
    memory.half(object, 0u64).filter(|flags| flags & fact::TYPE_MASK.0 == its_type.0)
}

fn element(memory: Memory, array: u64, index: u64) -> Option<u64> {
    let flags = flags_of(memory, array, fact::TYPE_ARRAY)?;
    let (length, content) = match flags & fact::OTHER_FORM.0 {
        0 => {
            (memory.word(array, fact::OBJECT_LENGTH.0)?, memory.word(array, fact::ARRAY_CONTENT.0)?)
        }
        _ => ((flags >> 15 & 0x7f).into(), array.wrapping_add(fact::ARRAY_EMBEDDED.0.into())),
    };
    memory.word(content, index.wrapping_mul(8)).filter(|_| index < length)
}

/// How many entries begin at a position or before it. The first positions have seven bits each for
/// that. Then come blocks of 512 bits, each with the count before it and before each of its words.
pub fn rank_of(memory: Memory, ranks: u64, position: u64) -> Option<u64> {
    let Some(rest) = position.checked_sub(fact::RANKS_AT_ONCE.0.into()) else {
        return Some(memory.word(ranks, position / 9 * 8)? >> (position % 9 * 7) & 0x7f);
    };
    let block = u64::from(fact::RANKS_BLOCKS.0) + rest / 512 * u64::from(fact::BLOCK_BYTES.0);
    let word = rest % 512 / 64;
    let before_word = match word {
        0 => 0,
        _ => memory.word(ranks, block + 8)? >> ((word - 1) * 9) & 0x1ff,
    };
    let in_word = (memory.word(ranks, block + 16 + word * 8)? << (63 - rest % 64)).count_ones();
    Some(u64::from(memory.half(ranks, block)?) + before_word + u64::from(in_word))
}

impl Ruby {
    fn copy_string(
        &self,
        memory: Memory,
        to: &mut CodeRecord,
        index: usize,
        string: u64,
    ) -> Option<()> {
        let flags = flags_of(memory, string, fact::TYPE_STRING)?;
        let size = memory.word(string, fact::OBJECT_LENGTH.0)?;
        let inside = |offset: fact| string.wrapping_add(offset.0.into());
        let (content, size) = match flags & fact::OTHER_FORM.0 {
            0 if self.version == 301 => (inside(fact::OBJECT_LENGTH), (flags >> 14 & 0x1f).into()),
            0 => (inside(fact::STRING_CONTENT), size),
            _ => (memory.word(string, fact::STRING_CONTENT.0)?, size),
        };
        memory.copy_text(to, index, content, size)
    }

    pub(super) fn compiled(&self, memory: Memory, body: u64) -> Option<Named> {
        let (mut record, path) = (CodeRecord::default(), memory.word(body, fact::BODY_PATH.0)?);
        self.copy_string(memory, &mut record, 0, memory.word(body, fact::BODY_LABEL.0)?)?;
        self.copy_string(memory, &mut record, 1, element(memory, path, 0).unwrap_or(path))?;
        Some(method(&record))
    }

    /// It is `[unknown]` if the names cannot be found.
    pub(super) fn c_method(&self, memory: Memory, id: u64) -> Named {
        let index = if id > self.last_operator.into() { id >> fact::ID_SHIFT.0 } else { id };
        let (mut record, at_once) = (CodeRecord::default(), u64::from(fact::NAMES_AT_ONCE.0));
        memory
            .word(self.names, 0u64)
            .and_then(|all| element(memory, all, index / at_once))
            .and_then(|names| element(memory, names, index % at_once * 2))
            .and_then(|name| self.copy_string(memory, &mut record, 0, name));
        method(&record)
    }

    pub(super) fn line_at(&self, memory: Memory, body: u64, pc: u64) -> Option<i32> {
        let next = pc.wrapping_sub(memory.word(body, fact::BODY_INSTRUCTIONS.0)?) / 8;
        let length = memory.half(body, fact::BODY_LENGTH.0)?;
        let position = next.checked_sub(1).filter(|&it| it < length.into()).unwrap_or(0);
        let lines = body.wrapping_add(self.body_lines.into());
        let count = memory.half(lines, fact::LINES_COUNT.0)?;
        let rank = match count {
            0 | 1 => 1,
            _ => rank_of(memory, memory.word(lines, fact::LINES_RANKS.0)?, position)?,
        };
        let index = rank.checked_sub(1).filter(|&index| index < count.into())?;
        let line = memory.half(memory.word(lines, 0u64)?, index * u64::from(fact::LINE_BYTES.0))?;
        line.try_into().ok()
    }
}
