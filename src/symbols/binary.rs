//! One mapped file. It is held open while it is mapped, so that its deletion or its process's exit
//! do not matter, and no longer, since an open file keeps its volume busy.

use super::debug_file::DebugFile;
use super::elf::Elf;
use super::go::GoTable;
use crate::model::{BuildId, Module};
use rustix::fs::{AtFlags, StatxFlags};
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// What is kept of a file while it is closed. Files that would give the same names share one, and
/// with it all that has been worked out for them.
pub struct KnownBinary {
    /// Unique for the life of this process.
    pub id: u64,
    pub module: Arc<Module>,
}

/// An ELF file that some process maps. `Send + Sync`.
pub struct Binary {
    known: Arc<KnownBinary>,
    elf: Option<Arc<Elf>>,
    stamp: Option<Stamp>,
    debug_file: Option<DebugFile>,
    go: OnceLock<Option<GoTable>>,
}

/// What changes when a file is written to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    size: u64,
    modified: (i64, u32),
}

impl Stamp {
    fn of(file: &File) -> Option<Self> {
        // Cached attributes do not wait for a dead server.
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let stat = rustix::fs::statx(file, "", flags, StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
        Some(Self {
            size: stat.stx_size,
            modified: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
        })
    }
}

impl Binary {
    pub fn new(path: PathBuf, elf: Elf, debug_file: Option<DebugFile>) -> Self {
        let module =
            Module { path, build_id: elf.build_id.clone(), segments: elf.segments.clone() };
        Self {
            stamp: Stamp::of(&elf.file),
            elf: Some(Arc::new(elf)),
            debug_file,
            ..Self::of(module)
        }
    }

    pub(super) fn without_contents(path: PathBuf, build_id: Option<BuildId>) -> Self {
        Self::of(Module { path, build_id, segments: Vec::new() })
    }

    fn of(module: Module) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self::closed(Arc::new(KnownBinary { id, module: module.into() }))
    }

    /// One that has only the names that are still loaded, or that a debug file can give.
    pub fn closed(known: Arc<KnownBinary>) -> Self {
        Self { known, elf: None, stamp: None, debug_file: None, go: OnceLock::new() }
    }

    /// The same file, as one that is known already.
    pub(super) fn known_as(self, known: Arc<KnownBinary>) -> Self {
        Self { known, ..self }
    }

    pub fn known(&self) -> &Arc<KnownBinary> {
        &self.known
    }

    pub fn id(&self) -> u64 {
        self.known.id
    }

    pub fn module(&self) -> &Arc<Module> {
        &self.known.module
    }

    /// The open file, for positioned reads. The vDSO's is a memfd.
    pub fn file(&self) -> Option<&File> {
        self.elf.as_ref().map(|elf| &elf.file)
    }

    /// The file and its headers, if it could be had.
    pub fn elf(&self) -> Option<&Arc<Elf>> {
        self.elf.as_ref()
    }

    /// The function table, if this is a Go binary. The first call reads the file.
    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::find(self.elf.as_ref()?)).as_ref()
    }

    /// The debug file that lay inside the process's root.
    pub(super) fn debug_file(&self) -> Option<&DebugFile> {
        self.debug_file.as_ref()
    }

    /// Whether the file has not been written to since it was opened. Never blocks.
    pub(super) fn is_untouched(&self) -> bool {
        self.file().and_then(Stamp::of) == self.stamp
    }

    /// Whether the file still holds the code that was mapped, which `cp` over it would end.
    pub(super) fn is_intact(&self) -> bool {
        let build_id_now = || Elf::parse(self.file()?.try_clone().ok()?)?.build_id;
        self.is_untouched()
            || self.module().build_id.is_some() && build_id_now() == self.module().build_id
    }

    /// Files of one build id and path can differ between containers: stripped, or damaged. Those
    /// that agree in this too give the same names.
    pub(super) fn condition(&self) -> (Option<Stamp>, bool) {
        (self.stamp, self.debug_file.is_some())
    }
}
