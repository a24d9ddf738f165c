//! Names the frames of perf's files from this machine's binaries, where their build ids match.

use crate::model::{Frame, Module, Pid, Symbol};
use crate::symbols::{Binaries, Binary, Identity, MappedFile, Namer};
use lru::LruCache;
use std::num::NonZeroUsize;
use std::sync::Arc;

/// Each holds a descriptor.
const OPEN_BINARIES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const DWARF_LIMIT: u64 = 512 << 20;

pub struct Names {
    binaries: Binaries,
    open: LruCache<Arc<Module>, Arc<Binary>>,
    namer: Namer,
}

impl Default for Names {
    fn default() -> Self {
        let namer = Namer::new(Arc::default(), DWARF_LIMIT);
        Self { binaries: Binaries::default(), open: LruCache::new(OPEN_BINARIES), namer }
    }
}

impl Names {
    /// A return address is looked up in the call before it.
    pub fn of(&mut self, frame: &Frame, is_return_address: bool) -> Arc<[Symbol]> {
        self.find(frame, is_return_address.into()).unwrap_or_default()
    }

    fn find(&mut self, frame: &Frame, step_back: u64) -> Option<Arc<[Symbol]>> {
        let mapping = frame.mapping.as_ref()?;
        let Module { path, build_id, .. } = &*mapping.module;
        let identity = Identity::BuildId(build_id.clone()?);
        let binary = self.open.get_or_insert(mapping.module.clone(), || {
            // No process has pid 0, which leaves only our own root to look in.
            let range = mapping.start..mapping.end;
            self.binaries.open(&MappedFile { pid: Pid(0), neighbours: &[], range, path, identity })
        });
        let offset = frame.file_offset()?.checked_sub(step_back)?;
        (binary.module().build_id == *build_id).then(|| self.namer.file(binary, offset))
    }
}
