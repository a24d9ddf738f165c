//! Binaries, and the names of addresses in them.

use crate::model::{BuildId, KernelImage, Module, Pid, Symbol};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// An executable mapping, as a perf MMAP2 record or `/proc/PID/maps` tells of it.
pub struct MappedFile<'a> {
    pub pid: Pid,
    /// Processes that likely share its mount namespace (ancestors), for when it has exited.
    pub neighbours: &'a [Pid],
    pub range: Range<u64>,
    /// May end in " (deleted)", or be `[vdso]`. Never anonymous memory.
    pub path: &'a Path,
    pub identity: Identity,
}

/// How the kernel identified a mapped file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(BuildId),
    Inode { major: u32, minor: u32, inode: u64 },
}

/// Opens each distinct file once.
#[derive(Default)]
pub struct Binaries;

impl Binaries {
    /// Never fails or hangs: a file that cannot be had gives a binary without contents.
    pub fn open(&mut self, _mapped: &MappedFile) -> Arc<Binary> {
        todo!()
    }
    /// Lets go of binaries that nobody else holds. Called at every drain.
    pub fn sweep(&mut self) {}
}

/// An ELF file that some process maps. `Send + Sync`.
pub struct Binary;

impl Binary {
    /// Unique for the life of this process.
    pub fn id(&self) -> u64 {
        todo!()
    }
    pub fn module(&self) -> &Arc<Module> {
        todo!()
    }
    /// The open file, for positioned reads. The vDSO's is a memfd.
    pub fn file(&self) -> Option<&std::fs::File> {
        todo!()
    }
}

/// A process's `/tmp/perf-PID.map`, which need not exist yet. `Send + Sync`.
pub struct PerfMap;

impl PerfMap {
    /// Cheap. Called while the process likely lives, when it first maps anonymous code.
    pub fn of(_pid: Pid) -> Arc<Self> {
        todo!()
    }
}

/// The kernel's symbols, modules included. `Send + Sync`.
pub struct Kernel;

impl Kernel {
    /// Reads them once, quickly. Empty, with a warning, where the kernel hides its addresses.
    pub fn load() -> Self {
        todo!()
    }
    pub fn image(&self) -> Option<KernelImage> {
        todo!()
    }
    /// The address of a text symbol or marker, such as `__sched_text_start`.
    pub fn address_of(&self, _name: &str) -> Option<u64> {
        todo!()
    }
    /// The names that start with `prefix`. Works with hidden addresses too.
    pub fn names_from(&self, _prefix: &str) -> Vec<String> {
        todo!()
    }
}

/// Names addresses, with bounded caches. Stays on the thread that made it. The caller has
/// already stepped return addresses back by one. No symbol gives an empty slice.
pub struct Namer;

impl Namer {
    pub fn new(_kernel: Arc<Kernel>) -> Self {
        todo!()
    }
    pub fn kernel(&mut self, _address: u64) -> Arc<[Symbol]> {
        todo!()
    }
    pub fn file(&mut self, _binary: &Arc<Binary>, _file_offset: u64) -> Arc<[Symbol]> {
        todo!()
    }
    pub fn jit(&mut self, _map: &Arc<PerfMap>, _address: u64) -> Arc<[Symbol]> {
        todo!()
    }
    /// Evicts. Called at every drain.
    pub fn sweep(&mut self) {}
}
