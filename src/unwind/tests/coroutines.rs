//! The roots of hand-written coroutines, on both architectures.

use super::compile;
use super::stepper::{Machine, Stepper};
use crate::unwind::arch::{aarch64, x86_64};
use crate::unwind::{StackCopy, Unwinder, Unwound};
use std::path::Path;

const FLAGS: &str = "-O2 -static -pthread -fomit-frame-pointer -fno-optimize-sibling-calls";

/// The styles of `switchers.c`, with the number of frames from `inner` to the root in its source.
const STYLES: [(&str, usize); 12] = [
    ("zero", 3),
    ("label", 3),
    ("label_linked", 3),
    ("function", 3),
    ("garbage", 3),
    ("garbage_loop", 3),
    ("garbage_deep", 5),
    ("no_slot", 3),
    ("trap", 4),
    ("leave", 4),
    ("tables", 4),
    ("linked", 4),
];

fn trapped(machine: Machine, program: &Path, style: &str) -> Stepper {
    let mut stepper = Stepper::start_with(machine, program, &["0", "1", style]);
    stepper.run_to_trap();
    stepper
}

fn unwind(stepper: &Stepper, stack: &StackCopy) -> Unwound {
    let arch = if stepper.machine == Machine::X86_64 { &x86_64::ARCH } else { &aarch64::ARCH };
    Unwinder::new(arch).unwind(&stepper.pt_regs(), stack, &|address| stepper.code(address), 127)
}

#[track_caller]
fn check(machine: Machine, compiler: &str) {
    let directory = tempfile::tempdir().unwrap();
    let program = compile(directory.path(), &format!("{compiler} {FLAGS}"), "fibers/switchers.c");
    for (style, depth) in STYLES {
        let stepper = trapped(machine, &program, style);
        let (start, bytes) = stepper.blind_copy().chunks.remove(0);
        let unwound = unwind(&stepper, &StackCopy { chunks: vec![(start, bytes.clone())] });
        assert_eq!((unwound.frames.len(), unwound.complete), (depth, true), "{style}");

        // Wherever a copy ends, the stack is complete only with all its frames.
        let at_page_end = |length: &usize| (start + *length as u64).is_multiple_of(4096);
        let lengths = (0..bytes.len()).step_by(8);
        for length in lengths.filter(|length| bytes.len() - length < 256 || at_page_end(length)) {
            let cut = StackCopy { chunks: vec![(start, bytes[..length].to_vec())] };
            let unwound = unwind(&stepper, &cut);
            assert!(!unwound.complete || unwound.frames.len() == depth, "{style}, {length} bytes");
        }
    }
    let stepper = trapped(machine, &program, "damaged");
    let unwound = unwind(&stepper, &stepper.blind_copy());
    assert_eq!((unwound.frames.len(), unwound.complete), (3, false));
}

#[test]
fn a_coroutine_is_complete_at_its_root_and_nowhere_else() {
    check(Machine::X86_64, "gcc");
}

#[test]
fn so_it_is_on_aarch64() {
    check(Machine::Aarch64, "aarch64-linux-gnu-gcc -mbranch-protection=standard");
}
