//! The lines that functions start on. V8 keeps only offsets in the source, so that is read once.

use super::c::node_fact as fact;
use super::objects::{integer_at, pieces_of, type_of};
use super::{Function, Layout};
use crate::runtime::outside::Memory;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A larger source has no lines.
const MOST_SOURCE_BYTES: u64 = 32 << 20;
/// How many lines are remembered of one process before it starts afresh.
const MOST_LINES: usize = 1 << 21;
/// What remembering a script costs, in lines.
const LINES_PER_SCRIPT: usize = 16;

/// Those of one process.
#[derive(Default)]
pub struct Lines(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By a script's address and id.
    scripts: FxHashMap<(u64, u32), Arc<Script>>,
    size: usize,
}

struct Script {
    /// How many lines come before its first, as in a page or a template.
    offset: i32,
    starts: Vec<u32>,
}

/// The offset of each line but the first, by the ends of lines that ECMAScript knows.
pub fn starts_in(source: &[u8], is_wide: bool) -> Vec<u32> {
    let unit = |bytes: &[u8]| u16::from_le_bytes([bytes[0], if is_wide { bytes[1] } else { 0 }]);
    let mut units = source.chunks_exact(1 + usize::from(is_wide)).map(unit).zip(1..).peekable();
    let mut starts = Vec::new();
    while let Some((unit, next)) = units.next().filter(|_| starts.len() < MOST_LINES) {
        let is_lone_return = unit == 13 && units.peek().is_none_or(|&(after, _)| after != 10);
        if is_lone_return || matches!(unit, 10 | 0x2028 | 0x2029) {
            starts.push(next);
        }
    }
    starts
}

/// The collector may have moved the script since its function was seen, or move it meanwhile.
fn read_script(memory: Memory, layout: &Layout, (script, id): (u64, u32)) -> Option<Script> {
    let source = || {
        type_of(memory, script).filter(|&found| found == layout.script_type)?;
        integer_at(memory, script, fact::SCRIPT_ID.0).filter(|&found| found == id)?;
        memory.word(script, fact::SCRIPT_SOURCE.0)
    };
    // A source has been made one piece to be compiled.
    let (string, mut pieces) = (source()?, Vec::new());
    pieces_of(memory, string, &mut pieces)?;
    let text = pieces.pop().filter(|it| pieces.is_empty() && it.bytes <= MOST_SOURCE_BYTES)?;
    let bytes = memory.0(text.address, text.bytes as usize);
    let offset = integer_at(memory, script, fact::SCRIPT_FIRST_LINE.0)?.cast_signed();
    let is_intact = bytes.len() as u64 == text.bytes && source() == Some(string);
    is_intact.then(|| Script { offset, starts: starts_in(&bytes, text.is_wide) })
}

impl Lines {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn of(&self, memory: Memory, layout: &Layout, function: &Function) -> Option<u32> {
        let key = (function.script, function.script_id);
        let known = self.known().scripts.get(&key).cloned();
        let script =
            known.or_else(|| Some(self.remember(key, read_script(memory, layout, key)?)))?;
        let start = function.start.cast_signed().max(0).cast_unsigned();
        let before = script.starts.partition_point(|&line| line <= start);
        (before as u32 + 1).checked_add_signed(script.offset).filter(|_| before < MOST_LINES)
    }

    fn remember(&self, key: (u64, u32), script: Script) -> Arc<Script> {
        let (mut known, script) = (self.known(), Arc::new(script));
        if known.size > MOST_LINES {
            *known = Known::default();
        }
        known.size += script.starts.len() + LINES_PER_SCRIPT;
        known.scripts.insert(key, script.clone());
        script
    }
}
