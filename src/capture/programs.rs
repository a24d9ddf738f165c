//! What user space asks of the loaded programs themselves.

use super::code_sizes::CodeSize;
use super::skeleton::{OffcpuSkel, c};
use anyhow::Result;
use libbpf_rs::{Program, libbpf_sys as sys};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

pub struct Programs {
    /// The hooks for forks and execs. Since 7.0 they can be preempted, and until such a run goes
    /// on, the kernel skips that program on that CPU.
    lifecycle: [OwnedFd; 2],
    has_slept_on: OwnedFd,
    pub code_size: CodeSize,
    /// `None` unless running threads are sampled.
    pub on_cpu_clock: Option<OwnedFd>,
}

/// A descriptor that outlasts the program's object.
pub fn keep(program: &Program) -> std::io::Result<OwnedFd> {
    program.as_fd().try_clone_to_owned()
}

impl Programs {
    pub fn new(skeleton: &OffcpuSkel) -> Result<Self> {
        let programs = &skeleton.progs;
        let sampler = Some(&programs.on_cpu_clock).filter(|program| program.autoload());
        Ok(Self {
            lifecycle: [keep(&programs.on_new_task)?, keep(&programs.on_exec)?],
            has_slept_on: keep(&programs.has_slept_on)?,
            code_size: CodeSize::new(skeleton)?,
            on_cpu_clock: sampler.map(|program| keep(program)).transpose()?,
        })
    }

    /// Whether a thread has been off the CPU since this record of it.
    pub fn has_slept_on(&self, thread: &c::thread_record) -> bool {
        run_once(&self.has_slept_on, &[thread.task, thread.switches]) == Some(1)
    }

    /// How many forks and execs the kernel has run no hook for.
    pub fn skipped_hooks(&self) -> u64 {
        self.lifecycle.iter().map(|program| information(program).recursion_misses).sum()
    }
}

/// All zero where the kernel does not tell.
fn information(program: &OwnedFd) -> sys::bpf_prog_info {
    let mut information = sys::bpf_prog_info::default();
    let mut size = size_of_val(&information) as u32;
    // SAFETY: the kernel writes at most `size` bytes, and the pointers in it are null.
    unsafe { sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut information, &mut size) };
    information
}

/// Runs a raw_tp program on this CPU, and returns its result.
pub fn run_once(program: impl AsFd, arguments: &[u64]) -> Option<u32> {
    let mut options = sys::bpf_test_run_opts {
        sz: size_of::<sys::bpf_test_run_opts>() as _,
        ctx_in: arguments.as_ptr().cast(),
        ctx_size_in: size_of_val(arguments) as u32,
        ..Default::default()
    };
    // SAFETY: the options and the arguments that they point to outlive the call.
    let status = unsafe { sys::bpf_prog_test_run_opts(program.as_fd().as_raw_fd(), &mut options) };
    (status == 0).then_some(options.retval)
}
