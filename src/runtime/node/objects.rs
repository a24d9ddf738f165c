//! Reads objects of V8's heap from outside, as the kernel's `describe_code` does.

use super::c::node_fact as fact;
use super::{Function, Layout};
use crate::runtime::CodeRecord;
use crate::runtime::named::TEXT_BYTES;
use crate::runtime::outside::Memory;

/// Characters that follow one another in memory.
pub struct Piece {
    pub address: u64,
    pub bytes: u64,
    pub is_wide: bool,
}

pub fn integer_at(memory: Memory, object: u64, offset: impl Into<u64>) -> Option<u32> {
    Some((memory.word(object, offset)? >> 32) as u32)
}

pub fn type_of(memory: Memory, object: u64) -> Option<u16> {
    let is_tagged = |word: &u64| word & 1 == 1;
    let map = memory.word(Some(object).filter(is_tagged)? - 1, 0u64).filter(is_tagged)?;
    Some(memory.half(map, fact::MAP_TYPE.0)? as u16)
}

/// Adds the pieces of a string from left to right. `None` if there is more than it could read.
pub fn pieces_of(memory: Memory, string: u64, pieces: &mut Vec<Piece>) -> Option<()> {
    let begin = |string| Some((string, 0, u64::from(memory.half(string, fact::STRING_LENGTH.0)?)));
    let ((mut string, mut skipped, mut length), mut pending) = (begin(string)?, Vec::new());
    for _ in 0..fact::STRING_STEPS.0 {
        let bits =
            type_of(memory, string).map(u32::from).filter(|&it| it < fact::STRING_TYPES.0)?;
        let [first, second] =
            [fact::STRING_FIRST, fact::STRING_SECOND].map(|at| move || memory.word(string, at.0));
        let content = match fact(bits & fact::FORM_MASK.0) {
            fact::FORM_FLAT => string.wrapping_add(fact::STRING_FIRST.0.into()),
            fact::FORM_EXTERNAL => second().filter(|_| bits & fact::IS_UNCACHED.0 == 0)?,
            fact::FORM_JOINED => {
                pending.push(second().filter(|_| pending.len() < fact::STRING_DEPTH.0 as usize)?);
                (string, skipped, length) = begin(first()?)?;
                continue;
            }
            form => {
                skipped += if form == fact::FORM_SLICE { second()? >> 32 } else { 0 };
                string = first()?;
                continue;
            }
        };
        let is_wide = bits & fact::IS_NARROW.0 == 0;
        let [offset, bytes] = [skipped, length].map(|count: u64| count << u8::from(is_wide));
        pieces.extend((bytes > 0).then_some(Piece {
            address: content.wrapping_add(offset),
            bytes,
            is_wide,
        }));
        let Some(next) = pending.pop() else { return Some(()) };
        (string, skipped, length) = begin(next)?;
    }
    None
}

/// Appends a string to a text, and notes the sizes of its pieces. `None` if it is cut short.
fn copy_string(memory: Memory, string: u64, text: &mut Vec<u8>, sizes: &mut [u16]) -> Option<()> {
    let mut pieces = Vec::new();
    let is_whole = pieces_of(memory, string, &mut pieces);
    for (index, piece) in pieces.iter().enumerate() {
        let size = sizes.get_mut(index)?;
        let bytes =
            memory.0(piece.address, piece.bytes.min((TEXT_BYTES - text.len()) as u64) as usize);
        *size = bytes.len() as u16 | if piece.is_wide { fact::PIECE_IS_WIDE.0 as u16 } else { 0 };
        text.extend(&bytes);
        (bytes.len() as u64 == piece.bytes).then_some(())?;
    }
    is_whole
}

impl Layout {
    /// The name of a scope's function, and where that starts.
    fn read_scope(&self, memory: Memory, scope: u64) -> Option<(u64, u32)> {
        let (rest, starts_early) = (u64::from(fact::SCOPE_REST.0), self.version >= 24);
        let flags = memory.word(scope, fact::SCOPE_FLAGS.0)?;
        let flags = (if starts_early { flags } else { flags >> 32 }) as u32;
        let locals = u64::from(integer_at(memory, scope, fact::SCOPE_LOCALS.0)?);
        let mut next =
            rest + 8 * (locals + if locals < fact::MANY_LOCALS.0.into() { locals } else { 1 });
        if starts_early {
            next += if flags & 15 == fact::IS_MODULE.0 { 24 } else { 16 };
        }
        let mut name = 0;
        if flags & fact::HAS_NAME.0 != 0 {
            name = memory.word(scope, next)?;
            next += 16;
        }
        if flags & fact::HAS_INFERRED_NAME.0 != 0 {
            if memory.half(name, fact::STRING_LENGTH.0).unwrap_or(0) == 0 {
                name = memory.word(scope, next)?;
            }
            next += 8;
        }
        Some((name, integer_at(memory, scope, if starts_early { rest } else { next })?))
    }

    /// The record that the kernel would make of what a function's closures share.
    pub(super) fn describe(&self, memory: Memory, shared: u64) -> Option<CodeRecord> {
        let (mut record, mut function) = (CodeRecord::default(), Function::default());
        let (mut name, mut file) = (memory.word(shared, self.shared_scope)?, 0);
        if type_of(memory, name) == Some(self.scope_type) {
            (name, function.start) = self.read_scope(memory, name)?;
        }
        let script = memory.word(shared, self.shared_script)?;
        if type_of(memory, script) == Some(self.script_type) {
            function.script = script;
            function.script_id = integer_at(memory, script, fact::SCRIPT_ID.0)?;
            file = memory.word(script, fact::SCRIPT_NAME.0)?;
        }
        for (index, string) in [name, file].into_iter().enumerate() {
            let (text, sizes) = (&mut record.texts[index], &mut function.pieces[index]);
            function.is_whole[index] = copy_string(memory, string, text, sizes).is_some().into();
        }
        record.table = crate::runtime::bytes_of(&function);
        Some(record)
    }
}
