//! Makes a snapshot by noting what the parsers read of a real process. For x86-64.

use super::snapshot::{self, Opened, Program};
use super::{Findings, read_all, replay};
use crate::model::{Pid, Tid, Timestamp};
use crate::target::{proc_maps, read_until_hole};
use crate::tasks::Host;
use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// A workload says that it is ready just before it falls asleep.
const SETTLING: Duration = Duration::from_millis(500);
/// A JVM's tables are read far beyond their ends.
const MAX_INTERPRETER_READ: usize = 64 << 10;
/// Where `struct user_regs_struct` has the thread pointer.
const FS_BASE: usize = 21;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a workload until it prints `ready`. Returns its snapshot, and what is found in that.
pub fn record(command: &mut Command) -> (Vec<u8>, Findings) {
    let mut child = Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("ready")), "{command:?} ended");
    std::thread::sleep(SETTLING);

    let pid = Pid(child.0.id());
    let (program, opened) = runtime_of(pid).expect("it has no runtime that can be followed");
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let threads = threads.filter_map(|entry| registers(entry.file_name().to_str()?.parse().ok()?));
    let threads = threads.flat_map(|registers| [registers[FS_BASE]].into_iter().chain(registers));
    let threads: Vec<_> = threads.flat_map(u64::to_le_bytes).collect();

    let most = if opened.found.is_some() { MAX_INTERPRETER_READ } else { usize::MAX };
    let reads = RefCell::new(Vec::new());
    let read = |address, size: usize| {
        let bytes = read_until_hole(Tid(pid.0), address, size.min(most));
        reads.borrow_mut().push((address, bytes.clone()));
        bytes
    };
    read_all(&opened, &read, &snapshot::threads(&threads));
    let input = snapshot::write(&program, [(0, threads)].into_iter().chain(merged(reads.take())));
    let findings = replay(&input).unwrap();
    (input, findings)
}

fn runtime_of(pid: Pid) -> Option<(Program, Opened)> {
    let (_, text) = proc_maps::read(pid, Tid(pid.0))?;
    let mut code = proc_maps::lines(pid, Timestamp(0), &text).filter(|line| line.is_code);
    code.find_map(|proc_maps::Line { mapped, .. }| {
        let program =
            Program { path: mapped.path, range: mapped.range, file_offset: mapped.file_offset };
        let opened = program.open()?;
        let has_tasks = Host::of(pid, Timestamp(0), &opened.binary, &opened.mapping).is_some();
        (opened.found.is_some() || has_tasks).then_some((program, opened))
    })
}

/// Stops the thread for a moment.
fn registers(thread: libc::pid_t) -> Option<[u64; 34]> {
    let mut words = [0u64; 34];
    let mut into =
        libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    // SAFETY: the kernel writes to `into`, and to no more of `words` than that allows.
    let is_read = unsafe {
        let is_read = libc::ptrace(libc::PTRACE_SEIZE, thread, 0usize, 0usize) == 0
            && libc::ptrace(libc::PTRACE_INTERRUPT, thread, 0usize, 0usize) == 0
            && libc::waitpid(thread, std::ptr::null_mut(), libc::__WALL) == thread
            && libc::ptrace(
                libc::PTRACE_GETREGSET,
                thread,
                libc::NT_PRSTATUS as usize,
                &raw mut into,
            ) == 0;
        libc::ptrace(libc::PTRACE_DETACH, thread, 0usize, 0usize);
        is_read
    };
    is_read.then_some(words)
}

/// Reads that meet or overlap become one chunk.
fn merged(mut reads: Vec<(u64, Vec<u8>)>) -> Vec<(u64, Vec<u8>)> {
    reads.retain(|read| !read.1.is_empty());
    reads.sort_by_key(|read| read.0);
    reads.dedup_by(|(address, bytes), (start, chunk)| {
        let Some(shared) = chunk.len().checked_sub((*address - *start) as usize) else {
            return false;
        };
        chunk.extend(bytes.get(shared..).unwrap_or_default());
        true
    });
    reads
}
