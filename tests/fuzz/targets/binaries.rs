//! What a profiled process maps, and what it holds in memory.

use super::file_of;
#[cfg(not(test))]
use crate::arch::{aarch64, x86_64};
use crate::model::{Mapping, Tid};
use crate::runtime::{self, Loaded};
use crate::symbols::sources::Sources;
use crate::symbols::{Binary, Elf};
use crate::target::text_copy::{self, Anchor};
use crate::tasks;
#[cfg(test)]
use crate::unwind::arch::{aarch64, x86_64};
use crate::unwind::{Code, Registers, StackCopy, Unwinder};
use std::sync::Arc;

const DWARF_LIMIT: u64 = 16 << 20;
const PLACES: u64 = 8;
const STACK: u64 = 1 << 40;

/// An ELF file. The padding of its `e_ident` chooses the places that are named and unwound from.
pub fn binary(input: &[u8]) {
    let Some(elf) = Elf::parse(file_of(input)) else { return };
    for runtime in runtime::ALL {
        // Some runtimes go by the file's name.
        let file_name = "libjvm.so.python";
        if let Some(Ok(interpreter)) = (runtime.find)(&Loaded { elf: &elf, file_name, bias: 0 }) {
            interpreter.for_the_kernel();
            interpreter.version();
        }
    }
    let (first, stride) = (u16::from_le_bytes([input[9], input[10]]), input[11]);
    let places: Vec<_> = (0..PLACES).map(|n| u64::from(first) + n * u64::from(stride)).collect();

    let binary = Arc::new(Binary::new("input".into(), elf, None));
    as_loaded(&binary, input);
    let mut sources = Sources::default();
    for &place in &places {
        sources.file(&binary, place, Some(DWARF_LIMIT));
    }

    // The file is mapped at zero. The stack holds frame records that return to those places.
    let records = (1..64).zip(places.iter().cycle()).map(|(n, &place)| [STACK + 16 * n, place]);
    let stack = records.flatten().flat_map(u64::to_le_bytes).collect();
    let stack = StackCopy { chunks: vec![(STACK, stack)] };
    let code = |file_offset| match file_offset < STACK {
        true => Code::File { binary: &binary, file_offset },
        false => Code::Unmapped,
    };
    let arch =
        if input[18] == aarch64::ARCH.machine as u8 { &aarch64::ARCH } else { &x86_64::ARCH };
    let mut unwinder = Unwinder::new(arch);
    for &ip in &places {
        let mut words = [STACK; 34];
        words[arch.pt_regs.iter().position(|&held| held == Some(arch.ip)).unwrap()] = ip;
        let called = Registers::Frame { ip, sp: STACK, fp: STACK, interrupted: false };
        for registers in [Registers::All(words), called] {
            let unwound = unwinder.unwind(&registers, &stack, &code, 8);
            assert!(unwound.frames.len() <= 8);
            assert_eq!(unwound.frames.len(), unwound.stack_pointers.len());
        }
    }
}

/// Takes the file for the memory of its own process too.
fn as_loaded(binary: &Arc<Binary>, input: &[u8]) {
    let read = |address, size: usize| {
        let offset = binary.elf().and_then(|elf| elf.offset_of(address));
        let rest = offset.and_then(|offset| input.get(offset as usize..)).unwrap_or_default();
        rest[..size.min(rest.len())].to_vec()
    };
    let module = binary.module().clone();
    let start = binary.elf().and_then(|elf| elf.address_of(0)).unwrap_or(0);
    let mapping = Mapping { start, end: u64::MAX, file_offset: 0, module };
    tasks::fuzz::sample(binary, &Arc::new(mapping), &read);

    let address = input.as_ptr().expose_provenance() as u64;
    let (own, range) = (Tid(std::process::id()), address..address + input.len() as u64);
    if let Some((copy, _)) =
        text_copy::find(own, &range, binary, Anchor { address, file_offset: 0 })
    {
        assert!(range.start <= copy.start && copy.start < copy.end && copy.end <= range.end);
    }
}

/// A byte that chooses the runtime, and then the memory of a process that has it.
pub fn runtime(input: &[u8]) {
    if let Some((&choice, memory)) = input.split_first()
        && let Some(index) = usize::from(choice).checked_rem(runtime::ALL.len())
    {
        (runtime::ALL[index].fuzz)(memory);
    }
}
