//! Addresses to names, with a cache in front and a deadline around the work.

use super::binary::{Binary, KnownBinary};
use super::debuginfod;
use super::kernel::{Kernel, Modules};
use super::perf_map::PerfMap;
use super::sources::Sources;
use crate::deadline::Deadline;
use crate::model::{Name, Symbol};
use lru::LruCache;
use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

const CACHED_ADDRESSES: NonZeroUsize = NonZeroUsize::new(16 << 10).unwrap();
/// How long one name may take, with the loading of its tables.
const NAME_LIMIT: Duration = Duration::from_secs(20);
const OPEN_LIMIT: Duration = Duration::from_secs(3);
/// So many offsets share one deadline at most.
const AT_ONCE: usize = 32;

/// Names addresses, with bounded caches. The caller has already stepped return addresses back by
/// one. No symbol gives an empty slice.
pub struct Namer {
    kernel: Arc<Kernel>,
    dwarf_limit: u64,
    is_thrifty: bool,
    modules: Modules,
    cache: LruCache<CodeAddress, Arc<[Symbol]>>,
    /// JIT code moves and its map grows, so these last only until the next sweep.
    jit_cache: HashMap<(u64, u64), Arc<[Symbol]>>,
    /// What hung or panicked once is not tried again.
    bad_binaries: HashMap<u64, Weak<KnownBinary>>,
    bad_maps: HashMap<u64, Weak<PerfMap>>,
    /// Binaries whose debug files have been asked for.
    awaited: HashMap<u64, Weak<KnownBinary>>,
    deadline: Deadline,
    /// For perf maps, so that a dead `/tmp` costs neither the full limit nor the loaded tables.
    opener: Deadline,
}

#[derive(PartialEq, Eq, Hash)]
enum CodeAddress {
    Kernel(u64),
    File { binary: u64, offset: u64 },
}

impl Namer {
    /// It holds at most `dwarf_limit` bytes of DWARF.
    pub fn new(kernel: Arc<Kernel>, dwarf_limit: u64) -> Self {
        Self {
            kernel,
            dwarf_limit,
            is_thrifty: false,
            modules: Modules::default(),
            cache: LruCache::new(CACHED_ADDRESSES),
            jit_cache: HashMap::new(),
            bad_binaries: HashMap::new(),
            bad_maps: HashMap::new(),
            awaited: HashMap::new(),
            deadline: Deadline::default(),
            opener: Deadline::default(),
        }
    }

    /// Has it let go of tables as soon as loading them again would cost little, as a daemon must.
    pub fn thrifty(self, is_thrifty: bool) -> Self {
        Self { is_thrifty, ..self }
    }

    pub fn kernel_symbols(&self) -> &Kernel {
        &self.kernel
    }

    pub fn kernel(&mut self, address: u64) -> Arc<[Symbol]> {
        if let Some(symbols) = self.cache.get(&CodeAddress::Kernel(address)) {
            return symbols.clone();
        }
        let symbols = if self.kernel.contains(address) {
            plain(self.kernel.function(address))
        } else {
            self.refresh_modules();
            plain(self.modules.function(address))
        };
        self.cache.put(CodeAddress::Kernel(address), symbols.clone());
        symbols
    }

    pub fn file(&mut self, binary: &Arc<Binary>, file_offset: u64) -> Arc<[Symbol]> {
        let place = CodeAddress::File { binary: binary.id(), offset: file_offset };
        match self.cache.get(&place).filter(|_| !self.bad_binaries.contains_key(&binary.id())) {
            Some(symbols) => symbols.clone(),
            None => self.learn(binary, vec![file_offset], true).unwrap_or_else(|| plain(None)),
        }
    }

    /// Names many offsets that will be asked next, since waking the worker costs more than a name.
    /// Samples find new innermost addresses for ever, so a thrifty one loads no DWARF just for those.
    pub fn prepare(&mut self, binary: &Arc<Binary>, callers: Vec<u64>, innermost: Vec<u64>) {
        for (mut offsets, loads_dwarf) in [(callers, true), (innermost, !self.is_thrifty)] {
            offsets.sort_unstable();
            offsets.dedup();
            offsets.retain(|&offset| {
                !self.cache.contains(&CodeAddress::File { binary: binary.id(), offset })
            });
            for some in offsets.chunks(AT_ONCE) {
                self.learn(binary, some.to_vec(), loads_dwarf);
            }
        }
    }

    /// Has the worker name these offsets, and gives the last one's symbols.
    fn learn(
        &mut self,
        binary: &Arc<Binary>,
        offsets: Vec<u64>,
        loads_dwarf: bool,
    ) -> Option<Arc<[Symbol]>> {
        if binary.module().segments.is_empty() || self.bad_binaries.contains_key(&binary.id()) {
            return None;
        }
        let (held, limit) = (binary.clone(), loads_dwarf.then_some(self.dwarf_limit));
        let answer = self.ask(move |sources| {
            let name = |offset| (offset, Arc::from(sources.file(&held, offset, limit)));
            let names: Vec<(u64, Arc<[Symbol]>)> = offsets.into_iter().map(name).collect();
            (names, sources.is_provisional(&held))
        });
        let Some((mut names, is_provisional)) = answer else {
            tracing::warn!("no symbols for {:?}: reading it hung or failed", binary.module().path);
            self.bad_binaries.insert(binary.id(), Arc::downgrade(binary.known()));
            return None;
        };
        if is_provisional {
            self.awaited.insert(binary.id(), Arc::downgrade(binary.known()));
        }
        for &(offset, ref symbols) in &names {
            if binary.elf().is_some() || !symbols.is_empty() {
                self.cache.put(CodeAddress::File { binary: binary.id(), offset }, symbols.clone());
            }
        }
        names.pop().map(|(_, symbols)| symbols)
    }

    /// Its answer can change at any time.
    pub fn jit(&mut self, map: &Arc<PerfMap>, address: u64) -> Arc<[Symbol]> {
        if let Some(symbols) = self.jit_cache.get(&(map.id(), address)) {
            return symbols.clone();
        }
        // A miss is not cached: its line may be written any moment.
        let Some(symbols) = self.jit_all(map, vec![address]).remove(&address) else {
            return plain(None);
        };
        if self.jit_cache.len() < CACHED_ADDRESSES.get() {
            self.jit_cache.insert((map.id(), address), symbols.clone());
        }
        symbols
    }

    /// Those of the addresses that have a name.
    pub(super) fn jit_all(
        &mut self,
        map: &Arc<PerfMap>,
        addresses: Vec<u64>,
    ) -> HashMap<u64, Arc<[Symbol]>> {
        if self.bad_maps.contains_key(&map.id()) {
            return HashMap::new();
        }
        let (opening, reading) = (map.clone(), map.clone());
        let names =
            self.opener.run(OPEN_LIMIT, move || opening.open()).and_then(|file| match file {
                Some(file) => self.ask(move |sources| sources.jit(&reading, &file, &addresses)),
                None => Some(Vec::new()),
            });
        if names.is_none() {
            tracing::warn!("no names for a process's JIT code: reading its perf map hung");
            self.bad_maps.insert(map.id(), Arc::downgrade(map));
        }
        names.into_iter().flatten().map(|(address, name)| (address, plain(Some(name)))).collect()
    }

    /// Whether the binary's names may improve when its debug file has arrived.
    pub(super) fn awaits_download(&self, binary: &Binary) -> bool {
        self.awaited.contains_key(&binary.id())
    }

    /// Evicts, and says whether a download has changed the answers of [`Self::file`]. Called at
    /// every drain.
    pub fn sweep(&mut self) -> bool {
        self.jit_cache = HashMap::new();
        self.bad_binaries.retain(|_, binary| binary.strong_count() > 0);
        self.bad_maps.retain(|_, map| map.strong_count() > 0);
        self.refresh_modules();
        let is_thrifty = self.is_thrifty;
        self.ask(move |sources| sources.sweep(is_thrifty));
        self.take_in_downloads()
    }

    fn refresh_modules(&mut self) {
        if self.modules.refresh() {
            self.cache.clear();
        }
    }

    fn take_in_downloads(&mut self) -> bool {
        let mut has_news = false;
        for binary in std::mem::take(&mut self.awaited).values().filter_map(Weak::upgrade) {
            let (Some(client), Some(id)) = (&*debuginfod::CLIENT, &binary.module.build_id) else {
                continue;
            };
            if client.is_pending(id) {
                self.awaited.insert(binary.id, Arc::downgrade(&binary));
            } else if client.in_cache(id).is_some() {
                self.cache.clear();
                self.ask(move |sources| sources.forget(&binary));
                has_news = true;
            }
        }
        has_news
    }

    /// blazesym's tables cannot leave their thread, so they belong to the deadline's worker. One
    /// that hangs or panics takes them along, and the next loads them again.
    fn ask<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Sources) -> T + Send + 'static,
    ) -> Option<T> {
        thread_local!(static SOURCES: RefCell<Sources> = RefCell::default());
        self.deadline.run(NAME_LIMIT, || SOURCES.with_borrow_mut(job))
    }
}

fn plain(name: Option<Name>) -> Arc<[Symbol]> {
    name.map(|name| Symbol { name, file: None, line: None }).into_iter().collect()
}
