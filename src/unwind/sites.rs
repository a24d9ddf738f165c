//! What lies at each code address, from the best source that knows, and a cache of the answers.

use super::arch::Arch;
use super::cfi::Tables;
use super::image::{Blocks, Image};
use super::root::Reader;
use super::row::Exit;
use super::{Code, Reach, UserFrame, flow, go};
use crate::symbols::{Binary, KnownBinary};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};

/// How many sites are kept, at about 300 bytes each. Working one out again takes some 30 µs.
const MAX_SITES: usize = 12_000;

/// One code address.
#[derive(Clone, Debug)]
pub struct Site {
    pub exit: Exit,
    /// Whether a real return address could point here.
    pub is_return_target: bool,
    /// How far before the address, and how far from it on, a stopped thread has the same exit.
    alike: (u64, u64),
}

impl Site {
    pub fn reach(&self, frame: UserFrame) -> Reach {
        let (address, (before, after)) = (frame.lookup(), self.alike);
        match frame.interrupted || self.exit == Exit::FramePointer {
            true => Reach::Range(address.saturating_sub(before)..address.saturating_add(after)),
            false => Reach::Return,
        }
    }
}

static UNREADABLE: Site = Site { exit: Exit::DeadEnd, is_return_target: true, alike: (0, 1) };
static JIT: Site =
    Site { exit: Exit::FramePointer, is_return_target: true, alike: (u64::MAX, u64::MAX) };

/// The sites that have been asked for.
pub struct Sites {
    arch: &'static Arch,
    /// By the binary's id.
    tables: FxHashMap<u64, (Weak<KnownBinary>, Tables)>,
    /// By the binary's id, the lookup address's file offset and whether the frame was interrupted.
    known: FxHashMap<(u64, u64, bool), Site>,
    blocks: Blocks,
}

impl Sites {
    pub fn new(arch: &'static Arch) -> Self {
        Self {
            arch,
            tables: FxHashMap::default(),
            known: FxHashMap::default(),
            blocks: Blocks::default(),
        }
    }

    /// `code` is what lies at the frame's lookup address.
    pub fn get(&mut self, code: Code, interrupted: bool) -> Option<&Site> {
        let (binary, offset) = match code {
            Code::File { binary, file_offset } => (binary, file_offset),
            Code::Anonymous => return Some(&JIT),
            Code::Generated { .. } | Code::Unmapped => return None,
        };
        if binary.elf().is_none() {
            // It may be open again next time, so this is not kept.
            return Some(
                self.known.get(&(binary.id(), offset, interrupted)).unwrap_or(&UNREADABLE),
            );
        }
        if self.known.len() >= MAX_SITES {
            self.known.clear();
        }
        Some(self.known.entry((binary.id(), offset, interrupted)).or_insert_with(|| {
            let fresh = || (Arc::downgrade(binary.known()), Tables::default());
            let (_, tables) = self.tables.entry(binary.id()).or_insert_with(fresh);
            let image = Image::new(self.arch, binary, &self.blocks);
            let site = image.and_then(|image| find(&image, binary, tables, offset, interrupted));
            site.unwrap_or(UNREADABLE.clone())
        }))
    }

    /// Whether the frame with this code at its lookup address cannot return.
    pub fn never_returns(&mut self, code: Code, interrupted: bool) -> bool {
        let past = u64::from(!interrupted);
        self.ask(code, |reader, lookup| {
            reader.never_returns(lookup.wrapping_add(past), !interrupted)
        })
    }

    /// Whether that frame has made a call through a pointer.
    pub fn calls_through_pointer(&mut self, code: Code) -> bool {
        self.ask(code, |reader, lookup| reader.follows_call_through_pointer(lookup.wrapping_add(1)))
    }

    /// Whether what reads as the caller of `callee` may be a planted function, behind another one
    /// that happens to end in a call.
    pub fn may_be_planted(&mut self, caller: Code, callee: Code) -> bool {
        let callee = match (&caller, callee) {
            (Code::File { binary: callers, .. }, Code::File { binary, file_offset })
                if binary.id() == callers.id() =>
            {
                binary.elf().and_then(|elf| elf.address_of(file_offset))
            }
            _ => None,
        };
        self.ask(caller, |reader, lookup| reader.may_be_planted(lookup.wrapping_add(1), callee))
    }

    /// These answers are not kept: only a stack that lacks an end needs them.
    fn ask(&mut self, code: Code, question: impl FnOnce(&mut Reader, u64) -> bool) -> bool {
        let Code::File { binary, file_offset } = code else { return false };
        if let Some(image) = Image::new(self.arch, binary, &self.blocks)
            && let Some(lookup) = image.elf.address_of(file_offset)
            && let Some((_, tables)) = self.tables.get_mut(&binary.id())
        {
            return question(&mut Reader::new(&image, tables), lookup);
        }
        false
    }

    /// Forgets the binaries that are gone.
    pub fn sweep(&mut self) {
        self.blocks = Blocks::default();
        self.tables.retain(|_, (binary, _)| binary.strong_count() > 0);
        self.known.retain(|(id, ..), _| self.tables.contains_key(id));
        self.known.shrink_to(2 * self.known.len());
    }
}

fn find(
    image: &Image,
    binary: &Binary,
    tables: &mut Tables,
    offset: u64,
    interrupted: bool,
) -> Option<Site> {
    let arch = image.arch;
    let lookup = image.elf.address_of(offset)?;
    let address = lookup.checked_add(u64::from(!interrupted))?;
    let follows_call = !interrupted && image.call_before(address).is_some();
    let go_function = binary.go().and_then(|table| table.function(lookup));
    let mut alike = None;
    let exit = if is_signal_return(image, address, interrupted) {
        Exit::Signal
    } else if let Some(exit) =
        go_function.as_ref().and_then(|found| go::exit(arch, found, lookup, interrupted))
    {
        alike = go_function.and_then(|found| found.same_frame_size(lookup));
        exit
    } else if follows_call && image.has(address, arch.thread_exit) {
        Exit::Outermost
    } else if !interrupted && !follows_call && tables.starts_function(image, address) {
        Exit::Planted
    } else {
        let exit = match tables.exit(image, lookup) {
            Some((exit, range)) => {
                alike = range;
                exit
            }
            None if flow::entry_code(image).contains(&lookup) => Exit::Outermost,
            None => flow::infer(image, address, interrupted).map_or(Exit::DeadEnd, Exit::Inferred),
        };
        let mut reader = Reader::new(image, tables);
        match exit {
            _ if interrupted => exit,
            _ if follows_call && reader.is_trampoline(address, &exit) => Exit::Outermost,
            _ if !follows_call && reader.is_last_label(address, &exit) => Exit::Planted,
            _ => exit,
        }
    };
    let is_return_target =
        follows_call || matches!(exit, Exit::Signal | Exit::Outermost | Exit::Planted);
    let alike = alike.filter(|range| range.contains(&lookup));
    let alike = alike.map_or((0, 1), |range| (lookup - range.start, range.end - lookup));
    Some(Site { exit, is_return_target, alike })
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
