//! The fuzz target for what is read of a JVM.

use super::metadata::Metadata;
use super::walk::Defined;
use super::{Code, CodeRecord, Interpreter, Jvm, Memory, Methods, c};

/// A process's memory, which every address leads into. Its start is also taken for the table of a
/// code record, and for the offsets that a walk goes by.
pub fn run(memory: &[u8]) {
    let Some(&first) = memory.first() else { return };
    let words = [u64::from(first % 5), 0, 0, 0];
    let record = CodeRecord { words, table: memory[1..].to_vec(), ..CodeRecord::default() };
    for (bias, position) in [(0, -1), (1, 0), (0, 50), (1, i32::MAX)] {
        Methods::from_record(&record, bias).symbols(position);
    }

    let read = |address: u64, length: usize| {
        let rest = &memory[address as usize % memory.len()..];
        rest[..length.min(rest.len())].to_vec()
    };
    Jvm::new(std::array::from_fn(|index| 8 * index as u64)).prepare(&read);

    let mut java = c::java::default();
    if plain::copy_from_bytes(&mut java, memory).is_ok() {
        java.segment_shift %= 16;
        let metadata = Metadata { java: &java, memory: Memory(&read) };
        for (_, code) in Defined::default().walk(metadata, 0, 16).1 {
            code.symbols(0);
        }
    }
}
