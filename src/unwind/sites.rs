//! What lies at each code address of one binary, from the best source that knows.

use super::arch::Arch;
use super::cfi::Tables;
use super::flow;
use super::image::{Blocks, Image, Layout};
use super::row::Row;
use crate::symbols::Binary;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How a frame at one code address is left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// By a row that the compiler wrote down.
    Recorded(Row),
    /// By a row that we worked out, so the caller that it gives is checked.
    Inferred(Row),
    FramePointer,
    Signal,
    Outermost,
    DeadEnd,
}

/// One code address.
#[derive(Clone, Debug)]
pub struct Site {
    pub exit: Exit,
    /// Whether a real return address could point here.
    pub is_return_target: bool,
}

/// The sites of one binary that have been asked for.
pub struct Sites {
    arch: &'static Arch,
    layout: Option<Layout>,
    tables: Tables,
    entry_code: Option<Range<u64>>,
    /// By the file offset of the lookup address, and whether the frame was interrupted.
    known: FxHashMap<(u64, bool), Site>,
}

impl Sites {
    pub fn new(arch: &'static Arch, binary: &Binary) -> Self {
        let layout = binary.file().and_then(|file| Layout::read(&Blocks::new(file), arch));
        Self { arch, layout, tables: Tables::default(), entry_code: None, known: <_>::default() }
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }

    pub fn knows(&self, offset: u64, interrupted: bool) -> bool {
        self.known.contains_key(&(offset, interrupted))
    }

    pub fn forget(&mut self) {
        self.known = FxHashMap::default();
    }

    /// `offset` is that of the frame's lookup address.
    pub fn get(&mut self, binary: &Binary, offset: u64, interrupted: bool) -> &Site {
        let key = (offset, interrupted);
        if !self.known.contains_key(&key) {
            let site = self.find(binary, offset, interrupted).unwrap_or_else(|| opaque(binary));
            self.known.insert(key, site);
        }
        &self.known[&key]
    }

    fn find(&mut self, binary: &Binary, offset: u64, interrupted: bool) -> Option<Site> {
        let layout = self.layout.as_ref()?;
        let image = &Image { arch: self.arch, layout, file: &Blocks::new(binary.file()?) };
        let lookup = layout.address_of(offset)?;
        let address = lookup.checked_add(u64::from(!interrupted))?;
        if is_signal_return(image, address, interrupted) {
            return Some(Site { exit: Exit::Signal, is_return_target: true });
        }
        let follows_call = !interrupted && image.follows_call(address);
        let mut starts_function = || {
            let described = self.tables.describe(image, address);
            described.is_some_and(|described| described.function.start == address)
        };
        // makecontext and other coroutines plant the start of a function as the last return address.
        if !interrupted && !follows_call && starts_function() {
            return Some(Site { exit: Exit::Outermost, is_return_target: true });
        }
        let exit = match self.tables.describe(image, lookup) {
            Some(found) if found.is_signal_trampoline => Exit::Signal,
            Some(found) if layout.is_program && found.function.start == layout.entry => {
                Exit::Outermost
            }
            _ if follows_call && image.has(address, self.arch.thread_exit) => Exit::Outermost,
            Some(found) => found.row.map_or(Exit::Outermost, Exit::Recorded),
            None => {
                let entry_code = self.entry_code.get_or_insert_with(|| flow::entry_code(image));
                if entry_code.contains(&lookup) {
                    Exit::Outermost
                } else {
                    flow::infer(image, address, interrupted).map_or(Exit::DeadEnd, Exit::Inferred)
                }
            }
        };
        let is_return_target = follows_call || matches!(exit, Exit::Signal | Exit::Outermost);
        Some(Site { exit, is_return_target })
    }
}

/// A site whose code we cannot read. JITs that map their code twice do so through such files.
fn opaque(binary: &Binary) -> Site {
    let path = binary.module().path.as_os_str().as_encoded_bytes();
    let is_jit = binary.module().segments.is_empty()
        && [&b"/memfd:"[..], b"/dev/zero"].iter().any(|prefix| path.starts_with(prefix));
    Site { exit: if is_jit { Exit::FramePointer } else { Exit::DeadEnd }, is_return_target: true }
}

/// A handler returns to a trampoline's start, but a thread can be stopped anywhere in it.
fn is_signal_return(image: &Image, address: u64, interrupted: bool) -> bool {
    image.arch.signal_returns.iter().any(|instructions| {
        let code = instructions.concat();
        let done = 0..if interrupted { instructions.len() } else { 1 };
        done.map(|done| instructions[..done].concat().len() as u64)
            .any(|distance| image.has(address.wrapping_sub(distance), &code))
    })
}
