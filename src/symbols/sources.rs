//! The tables that names come from, loaded at first need and dropped when they fall idle.
//!
//! Everything here reads untrusted files, and may hang or panic.

use super::binary::{Binary, KnownBinary};
use super::debug_file::DebugFile;
use super::debuginfod;
use super::dwarf::Dwarf;
use super::names;
use super::perf_map::{Index, PerfMap};
use super::symbol_table::SymbolTable;
use crate::model::{Name, Segment, Symbol};
use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// Past this many bytes of symbol tables, the least recently used go at once.
const MAX_SYMBOL_TABLES: u64 = 128 << 20;
/// Programs wait at few places, so a table is soon of no more use. Where memory is dear, it stays
/// unused for this many times as long as it took to load, within bounds.
const IDLE_FACTOR: u32 = 50;
const MIN_IDLE: Duration = Duration::from_secs(5);
const MAX_IDLE: Duration = Duration::from_secs(120);

/// What is loaded, by the id of its binary or map.
#[derive(Default)]
pub struct Sources {
    binaries: HashMap<u64, Slot<KnownBinary, Tables>>,
    maps: HashMap<u64, Slot<PerfMap, Index>>,
}

struct Slot<Owner, T> {
    owner: Weak<Owner>,
    used: Instant,
    idle_limit: Duration,
    loaded: T,
}

impl<Owner, T> Slot<Owner, T> {
    fn load(owner: &Arc<Owner>, load: impl FnOnce() -> T) -> Self {
        let start = Instant::now();
        let loaded = load();
        let idle_limit = (start.elapsed() * IDLE_FACTOR).clamp(MIN_IDLE, MAX_IDLE);
        Self { owner: Arc::downgrade(owner), used: Instant::now(), idle_limit, loaded }
    }

    fn get(&mut self) -> &mut T {
        self.used = Instant::now();
        &mut self.loaded
    }

    fn is_wanted(&self, is_thrifty: bool) -> bool {
        let limit = if is_thrifty { self.idle_limit } else { MAX_IDLE };
        self.owner.strong_count() > 0 && self.used.elapsed() < limit
    }
}

impl Sources {
    /// The functions at an offset in a binary, the innermost first. Without a limit for DWARF, that
    /// is used only if it is loaded already.
    pub fn file(
        &mut self,
        binary: &Arc<Binary>,
        file_offset: u64,
        dwarf_limit: Option<u64>,
    ) -> Vec<Symbol> {
        let Some(address) = Segment::address_of(&binary.module().segments, file_offset) else {
            return Vec::new();
        };
        let in_go = binary.go().and_then(|table| table.function(address)?.symbols(address));
        if let Some(symbols) = in_go.filter(|_| binary.is_intact()) {
            return symbols;
        }
        let serves = |slot: &Slot<_, Tables>| !slot.loaded.is_partial || dwarf_limit.is_none();
        if !self.binaries.get(&binary.id()).is_some_and(serves) {
            self.load(binary, dwarf_limit);
        }
        self.binaries.get_mut(&binary.id()).map(|slot| slot.get().find(address)).unwrap_or_default()
    }

    /// Whether a download might add to what [`Self::file`] gives.
    pub fn is_provisional(&self, binary: &Binary) -> bool {
        self.binaries.get(&binary.id()).is_some_and(|slot| slot.loaded.is_provisional)
    }

    /// Has a binary's tables loaded anew when they are next needed.
    pub fn forget(&mut self, binary: &KnownBinary) {
        self.binaries.remove(&binary.id);
    }

    /// The names that a perf map now has for these addresses.
    pub fn jit(&mut self, map: &Arc<PerfMap>, file: &File, addresses: &[u64]) -> Vec<(u64, Name)> {
        let read = || {
            let mut index = Index::default();
            index.update(file);
            index
        };
        let index = self.maps.entry(map.id()).or_insert_with(|| Slot::load(map, read)).get();
        index.update(file);
        addresses
            .iter()
            .filter_map(|&address| Some((address, index.find(file, address)?)))
            .collect()
    }

    pub fn sweep(&mut self, is_thrifty: bool) {
        self.maps.retain(|_, slot| slot.is_wanted(is_thrifty));
        self.binaries.retain(|_, slot| slot.is_wanted(is_thrifty));
    }

    fn load(&mut self, binary: &Arc<Binary>, dwarf_limit: Option<u64>) {
        let size =
            |slot: &Slot<_, Tables>| slot.loaded.symbols.as_ref().map_or(0, |table| table.size);
        while self.binaries.values().map(size).sum::<u64>() > MAX_SYMBOL_TABLES {
            let oldest = self.binaries.values().map(|slot| slot.used).min();
            self.binaries.retain(|_, slot| Some(slot.used) != oldest);
        }
        // DWARF is not evicted for more: two large binaries would take turns at every new address.
        let dwarf = self.binaries.values().filter_map(|slot| slot.loaded.dwarf.as_ref());
        let room = dwarf_limit.map(|it| it.saturating_sub(dwarf.map(|dwarf| dwarf.size).sum()));
        let slot = Slot::load(binary.known(), || Tables::load(binary, room));
        // What a closed file cannot give, it may once it is open again.
        if binary.elf().is_some() || slot.loaded.symbols.is_some() {
            self.binaries.insert(binary.id(), slot);
        }
    }
}

#[derive(Default)]
struct Tables {
    symbols: Option<SymbolTable>,
    dwarf: Option<Dwarf>,
    /// There is DWARF, and it was not asked for.
    is_partial: bool,
    is_provisional: bool,
}

impl Tables {
    fn load(binary: &Binary, room: Option<u64>) -> Self {
        let path = &binary.module().path;
        let Some(elf) = binary.elf() else {
            return Self::downloaded(binary, room).unwrap_or_default();
        };
        // Go's own table says as much as its DWARF, which is large.
        let wants_dwarf = binary.go().is_none();
        let lacking =
            elf.build_id.as_ref().filter(|_| wants_dwarf && elf.section(".debug_info").is_none());
        let installed = lacking.and_then(DebugFile::installed);
        let is_trusted = installed.is_some();
        let debug_file = installed
            .or_else(|| binary.debug_file().cloned())
            .or_else(|| debuginfod::CLIENT.as_ref()?.find(lacking?));
        let separate = debug_file.as_ref().and_then(DebugFile::separate).map(|elf| &**elf);
        let supplement = debug_file.as_ref().and_then(|file| file.supplement.as_deref());

        let symbols = SymbolTable::load(elf, separate)
            .inspect_err(|error| tracing::warn!("no symbols for {path:?}: {error:#}"))
            .ok();
        let described =
            Some(separate.unwrap_or(elf)).filter(|elf| elf.section(".debug_info").is_some());
        let described = described.filter(|_| wants_dwarf);
        let dwarf = described.zip(room).and_then(|(elf, room)| {
            Dwarf::load(elf, supplement, is_trusted, room)
                .inspect_err(|error| tracing::warn!("not using the DWARF of {path:?}: {error:#}"))
                .ok()
        });
        if !binary.is_intact() {
            tracing::warn!("no symbols for {path:?}: it was overwritten");
            return Self::default();
        }
        let is_provisional =
            debug_file.is_none() && lacking.is_some() && debuginfod::CLIENT.is_some();
        Self { symbols, dwarf, is_partial: described.is_some() && room.is_none(), is_provisional }
    }

    /// The tables of a binary whose debug file has arrived since it was closed.
    fn downloaded(binary: &Binary, room: Option<u64>) -> Option<Self> {
        let file = debuginfod::CLIENT.as_ref()?.in_cache(binary.module().build_id.as_ref()?)?;
        let elf = file.separate()?;
        let symbols = SymbolTable::load(elf, None).ok();
        let dwarf =
            room.and_then(|it| Dwarf::load(elf, file.supplement.as_deref(), false, it).ok());
        Some(Self { symbols, dwarf, is_partial: room.is_none(), is_provisional: false })
    }

    /// The symbol table names the outermost function, so that debug information only adds.
    fn find(&self, address: u64) -> Vec<Symbol> {
        let mut symbols = self.dwarf.as_ref().map(|dwarf| dwarf.find(address)).unwrap_or_default();
        let name = self.symbols.as_ref().and_then(|table| table.find(address)).map(names::function);
        match (symbols.last_mut(), name) {
            (Some(outer), Some(name)) => outer.name = name,
            (None, Some(name)) => symbols.push(Symbol { name, file: None, line: None }),
            (Some(outer), None) if outer.name.is_empty() => symbols.clear(),
            (_, None) => {}
        }
        symbols
    }
}
