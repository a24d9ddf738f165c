//! A code object's name, file and lines, from the bytes of the objects that hold them.

use crate::model::{Name, Symbol};
use crate::runtime::Code;

/// In a `str` or `bytes` object.
const LENGTH: usize = 16;
const TEXT_STATE: usize = 32;
pub const BYTES_CONTENT: usize = super::c::python_fact::BYTES_CONTENT.0 as usize;

/// A Python function.
pub struct Function {
    minor: u16,
    name: Option<Name>,
    file: Option<Name>,
    first_line: i32,
    lines: Vec<u8>,
}

/// How many items an object has.
pub fn length(object: &[u8]) -> Option<usize> {
    Some(u64::from_le_bytes(*object.get(LENGTH..)?.first_chunk()?) as usize)
}

/// A compact `str`, which the names in code objects always are. What is cut off reads `…`.
fn text(minor: u16, object: &[u8]) -> Option<Name> {
    let state = *object.get(TEXT_STATE)?;
    let (width, compact, ascii) = (usize::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
    if !compact || !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let start = match (minor < 12, ascii) {
        (true, true) => 48,
        (true, false) => 72,
        (false, true) => 40,
        (false, false) => 56,
    };
    let (length, units) = (length(object)?, object.get(start..)?.chunks_exact(width));
    let cut = (units.len() < length).then_some('…');
    let characters = units.take(length).map(|unit| {
        let point = unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    Some(characters.chain(cut).collect::<String>().as_str().into())
}

/// 3.10's table: pairs of a length in bytes of code and a change of line, or -128 for no line.
fn line_in_pairs(table: &[u8], mut line: i64, mut position: i64) -> Option<i64> {
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|&change| change != i8::MIN);
        line += i64::from(change.unwrap_or(0));
        position -= i64::from(length);
        if position < 0 {
            return change.map(|_| line);
        }
    }
    None
}

/// The table since 3.11. An entry's first byte alone has its top bit set, and holds its form and
/// how many two-byte instructions it covers.
fn line_in_entries(table: &[u8], mut line: i64, mut position: i64) -> Option<i64> {
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => {
                // Six bits a byte, lowest first, and then the sign in the lowest bit of all.
                let size = entry[1..].iter().take(6).position(|byte| byte & 64 == 0)? + 1;
                let digits = entry[1..=size].iter().rev();
                let value = digits.fold(0, |value, &byte| value << 6 | i64::from(byte & 63));
                if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
            }
            _ => 0,
        };
        position -= 2 * (i64::from(entry[0] & 7) + 1);
        if position < 0 {
            return (form != 15).then_some(line);
        }
    }
    None
}

impl Function {
    /// Each slice begins with an object, and may end before it does or after.
    pub fn new(minor: u16, name: &[u8], file: &[u8], first_line: i32, lines: &[u8]) -> Self {
        let content = lines.iter().skip(BYTES_CONTENT).take(length(lines).unwrap_or(0));
        let (name, file) = (text(minor, name), text(minor, file));
        Self { minor, name, file, first_line, lines: content.copied().collect() }
    }

    /// `position` counts bytes of code, and is negative before the first instruction.
    pub fn symbol(&self, position: i32) -> Option<Symbol> {
        // Since 3.13 a call of a class runs under a trampoline that no traceback shows.
        if self.minor >= 13 && self.file.as_deref() == Some("__init__") {
            return None;
        }
        let find = if self.minor == 10 { line_in_pairs } else { line_in_entries };
        let line = match position {
            ..0 => Some(self.first_line.into()),
            _ => find(&self.lines, self.first_line.into(), position.into()),
        };
        Some(Symbol {
            name: self.name.clone().unwrap_or_else(|| "[unknown]".into()),
            file: self.file.clone(),
            line: line.and_then(|line| line.try_into().ok()),
        })
    }
}

impl Code for Function {
    fn symbols(&self, position: i32) -> Vec<Symbol> {
        self.symbol(position).into_iter().collect()
    }
}
