//! Copies that end too soon, code without a file, and files that are damaged.

use super::compile;
use super::stepper::{Machine, Stepper, open};
use crate::testing::seeded;
use crate::unwind::arch::{aarch64, x86_64};
use crate::unwind::{Base, Code, Recipe, Registers, StackCopy, Unwinder, Unwound, UserFrame};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use std::os::unix::fs::FileExt;
use std::path::Path;

const FRAME_POINTER: Recipe = Recipe::Step {
    base: Base::PresumedFramePointer,
    offset: 16,
    saved_fp: Some(16),
    saved_return: Some(8),
};

/// Stops a program at its first stack of six frames.
fn six_deep(directory: &Path, compiler: &str) -> Stepper {
    let program = compile(directory, compiler, "frame_shapes.c");
    let mut stepper = Stepper::start(Machine::X86_64, &program);
    while stepper.frames().len() < 6 {
        assert!(stepper.step());
    }
    stepper.follow_mappings();
    stepper
}

fn unwind(stepper: &Stepper, stack: &StackCopy, max_frames: usize) -> Unwound {
    let code = |address| stepper.code(address);
    Unwinder::new(&x86_64::ARCH).unwind(&stepper.pt_regs(), stack, &code, max_frames)
}

#[test]
fn a_short_copy_or_a_frame_limit_ends_the_stack_early() {
    let directory = tempfile::tempdir().unwrap();
    let stepper = six_deep(directory.path(), "musl-gcc -O2 -static");
    let (truth, (start, bytes)) = (stepper.frames(), stepper.stack().chunks.remove(0));
    let mut depths = Vec::new();
    for length in (0..=bytes.len()).step_by(8) {
        // Chunks need not end between words.
        let chunks = bytes[..length].chunks(12).zip((start..).step_by(12));
        let stack = StackCopy { chunks: chunks.map(|(bytes, at)| (at, bytes.to_vec())).collect() };
        let unwound = unwind(&stepper, &stack, 127);
        assert!(truth.starts_with(&unwound.frames));
        assert_eq!(unwound.complete, unwound.frames == truth);
        assert_eq!(
            unwound.lessons.len(),
            unwound.frames.len(),
            "the last frame has its recipe too"
        );
        depths.push(unwound.frames.len());
    }
    depths.dedup();
    assert_eq!(depths, [1, 2, 3, 4, 5, 6]);

    assert!(unwind(&stepper, &stepper.stack(), 6).complete);
    let limited = unwind(&stepper, &stepper.stack(), 5);
    assert_eq!((&limited.frames[..], limited.complete), (&truth[..5], false));
}

#[test]
fn anonymous_code_is_walked_by_frame_pointers_up_to_a_broken_link() {
    let unwind = |words: [u64; 4]| {
        let stack = StackCopy { chunks: vec![(0x8000, words.map(u64::to_le_bytes).concat())] };
        let registers = Registers::Frame { ip: 0x100, sp: 0x8000, fp: 0x8000, interrupted: true };
        let code = |address| if address < 0x1000 { Code::Anonymous } else { Code::Unmapped };
        Unwinder::default().unwind(&registers, &stack, &code, 127)
    };
    let addresses = |unwound: &Unwound| Vec::from_iter(unwound.frames.iter().map(|f| f.address));

    let null = unwind([0x8010, 0x200, 0, 0x300]);
    assert_eq!((addresses(&null), null.complete), (vec![0x100, 0x200, 0x300], false));
    let taught: Vec<_> = null.lessons.iter().map(|it| (it.address, it.recipe)).collect();
    assert_eq!(taught, [0x100, 0x1ff, 0x2ff].map(|address| (address, FRAME_POINTER)));
    let cycle = unwind([0x8010, 0x200, 0x8000, 0x300]);
    assert_eq!((addresses(&cycle), cycle.complete), (vec![0x100, 0x200, 0x300], false));
    let not_code = unwind([0x8010, 0x200, 0, 0x5000]);
    assert_eq!((addresses(&not_code), not_code.complete), (vec![0x100, 0x200], false));
}

#[test]
fn a_new_thread_has_no_caller_and_teaches_no_recipe() {
    let mut words = [0; 34];
    (words[15], words[16]) = (435, 0x100);
    let (registers, stack) = (Registers::All(words), StackCopy::default());
    let unwound = Unwinder::new(&x86_64::ARCH).unwind(&registers, &stack, &|_| Code::Anonymous, 9);
    assert_eq!(unwound.frames, [UserFrame { address: 0x100, interrupted: true }]);
    assert!(unwound.complete && unwound.lessons.is_empty());
}

#[test]
fn a_damaged_file_costs_only_the_stack() {
    let directory = tempfile::tempdir().unwrap();
    let stepper = six_deep(directory.path(), "musl-gcc -O2 -static -s -Wl,--eh-frame-hdr");
    let original = std::fs::read(directory.path().join("program")).unwrap();
    let Code::File { binary, .. } = stepper.code(stepper.ip()) else { panic!("no file") };
    let elf = binary.elf().unwrap();
    let section = |name| elf.section(name).map(|found| (found.offset, found.size)).unwrap();
    let parts = [(0, 512), section(".text"), section(".eh_frame_hdr"), section(".eh_frame")];
    let text = elf.section(".text").unwrap();
    let damage = vec((0..parts.len(), any::<Index>(), any::<[u8; 2]>()), 1..40);
    proptest!(seeded(), |(damage in damage, ip: Index, cut: Option<Index>, interrupted: bool)| {
        let file = tempfile::NamedTempFile::new_in(&directory).unwrap();
        file.as_file().write_all_at(&original, 0).unwrap();
        for (part, place, bytes) in damage {
            let (start, size) = parts[part];
            file.as_file().write_all_at(&bytes, start + place.index(size as usize) as u64).unwrap();
        }
        let binary = open(file.path());
        if let Some(cut) = cut {
            file.as_file().set_len(cut.index(original.len()) as u64).unwrap();
        }
        let code = |address| match stepper.code(address) {
            Code::File { file_offset, .. } => Code::File { binary: &binary, file_offset },
            other => other,
        };
        let ip = text.address + 1 + ip.index(text.size as usize) as u64;
        let anywhere = Registers::Frame { ip, sp: stepper.sp(), fp: stepper.fp(), interrupted };
        for registers in [stepper.pt_regs(), anywhere] {
            let mut unwinder = Unwinder::new(&x86_64::ARCH);
            let frames = unwinder.unwind(&registers, &stepper.stack(), &code, 20).frames;
            prop_assert!(frames.len() <= 20);
            prop_assert!(frames.iter().all(|frame| !matches!(code(frame.lookup()), Code::Unmapped)));
        }
    });
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_bytes_decode_within_their_length(code in vec(any::<u8>(), 0..64), address: u64) {
        for arch in [&x86_64::ARCH, &aarch64::ARCH] {
            for start in 0..code.len() {
                let length = (arch.decode)(&code[start..], address).map_or(1, |found| found.length);
                prop_assert!((1..=code.len() - start).contains(&(length as usize)));
            }
        }
    }
}
