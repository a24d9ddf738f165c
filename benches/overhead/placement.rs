//! Moves the programs of each turn to another place in the kernel's memory.
//!
//! A hook competes with the scheduler for the sets of the instruction cache, so its offset in a page
//! changes its cost by some 10 ns. The kernel gives the same programs the same place every time, which
//! would make that luck a property of the build.

use libbpf_rs::libbpf_sys as sys;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

/// The kernel has freed the last turn's programs by then.
const FREED_AFTER: Duration = Duration::from_millis(250);
/// So many fill a page on x86-64.
const MOVES_IN_A_PAGE: u64 = 4096 / 5;

/// Loads a program of random length, which those that are loaded while it lasts come to lie behind.
pub fn shift() -> OwnedFd {
    std::thread::sleep(FREED_AFTER);
    let instruction =
        |code: u32, imm| sys::bpf_insn { code: code as u8, imm, ..Default::default() };
    let moves = MOVES_IN_A_PAGE + RandomState::new().hash_one(0) % MOVES_IN_A_PAGE;
    let mut code = vec![instruction(sys::BPF_ALU64 | sys::BPF_MOV | sys::BPF_K, 1); moves as usize];
    code.push(instruction(sys::BPF_JMP | sys::BPF_EXIT, 0));
    let (kind, name, licence) = (sys::BPF_PROG_TYPE_SOCKET_FILTER, c"filler", c"Dual MIT/GPL");
    // SAFETY: the strings and the code outlive the call, and a result that is no error is a new
    // descriptor.
    unsafe {
        let (name, licence, options) = (name.as_ptr(), licence.as_ptr(), std::ptr::null_mut());
        let program =
            sys::bpf_prog_load(kind, name, licence, code.as_ptr(), code.len() as _, options);
        assert!(program >= 0, "the kernel refuses the filler");
        OwnedFd::from_raw_fd(program)
    }
}
