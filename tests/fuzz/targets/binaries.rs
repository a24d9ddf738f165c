//! What a profiled process maps, and what it holds in memory.

use super::file_of;
#[cfg(not(test))]
use crate::arch::{aarch64, x86_64};
use crate::runtime::{self, Loaded};
use crate::symbols::sources::Sources;
use crate::symbols::{Binary, Elf};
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
        let _ =
            runtime::find(&Loaded { elf: &elf, file_name: &runtime.name.to_lowercase(), bias: 0 });
    }
    let (first, stride) = (u16::from_le_bytes([input[9], input[10]]), input[11]);
    let places: Vec<_> = (0..PLACES).map(|n| u64::from(first) + n * u64::from(stride)).collect();

    let binary = Arc::new(Binary::new("input".into(), elf, None));
    let mut sources = Sources::default();
    for &place in &places {
        sources.file(&binary, place, DWARF_LIMIT);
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

/// A byte that chooses the runtime, and then the memory of a process that has it.
pub fn runtime(input: &[u8]) {
    if let Some((&choice, memory)) = input.split_first()
        && let Some(index) = usize::from(choice).checked_rem(runtime::ALL.len())
    {
        (runtime::ALL[index].fuzz)(memory);
    }
}
