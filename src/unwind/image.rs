//! An ELF file's layout and bytes. Reads are positioned: a mapped file that is cut raises SIGBUS.

use super::arch::Arch;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{self, Pod};
use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// A part of the file, and the address that it is linked at.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
    pub address: u64,
}

/// Where a file keeps what unwinding needs.
#[derive(Default)]
pub struct Layout {
    pub entry: u64,
    /// Whether the kernel starts it, so that nothing calls its entry point.
    pub is_program: bool,
    pub segments: Vec<Extent>,
    pub eh_frame_hdr: Option<Extent>,
    pub eh_frame: Option<Extent>,
    pub debug_frame: Option<Extent>,
}

impl Layout {
    /// `None` unless it is an ELF file for `arch`.
    pub fn read(file: &Blocks, arch: &Arch) -> Option<Self> {
        let header: FileHeader64<Le> = file.structure(0)?;
        if !pod::bytes_of(&header).starts_with(b"\x7fELF\x02\x01")
            || header.e_machine.get(Le).0 != arch.machine
        {
            return None;
        }
        let mut layout = Self {
            entry: header.e_entry.get(Le),
            is_program: header.e_type.get(Le) == elf::ET_EXEC,
            ..Self::default()
        };
        for segment in file.table(header.e_phoff.get(Le), header.e_phnum.get(Le).min(256)) {
            let segment: ProgramHeader64<Le> = segment;
            let extent = Extent {
                offset: segment.p_offset.get(Le),
                size: segment.p_filesz.get(Le),
                address: segment.p_vaddr.get(Le),
            };
            match segment.p_type.get(Le) {
                elf::PT_LOAD => layout.segments.push(extent),
                elf::PT_GNU_EH_FRAME => layout.eh_frame_hdr = Some(extent),
                elf::PT_INTERP => layout.is_program = true,
                _ => {}
            }
        }
        layout.find_sections(file, &header);
        Some(layout)
    }

    fn find_sections(&mut self, file: &Blocks, header: &FileHeader64<Le>) {
        let sections: Vec<SectionHeader64<Le>> =
            file.table(header.e_shoff.get(Le), header.e_shnum.get(Le).min(1024)).collect();
        let Some(names) = sections.get(usize::from(header.e_shstrndx.get(Le).0)) else { return };
        for section in &sections {
            let name = names.sh_offset.get(Le).wrapping_add(section.sh_name.get(Le).into());
            let name = file.at_most(name, 16);
            let extent = Extent {
                offset: section.sh_offset.get(Le),
                size: section.sh_size.get(Le),
                address: section.sh_addr.get(Le),
            };
            if name.starts_with(b".eh_frame\0") {
                self.eh_frame = Some(extent);
            } else if name.starts_with(b".debug_frame\0") {
                self.debug_frame = Some(extent);
            }
        }
    }

    /// The address that a byte of the file is linked at.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut segments = self.segments.iter();
        let segment =
            segments.find(|segment| offset.wrapping_sub(segment.offset) < segment.size)?;
        segment.address.checked_add(offset.checked_sub(segment.offset)?)
    }

    /// The segment that holds an address.
    pub fn segment_at(&self, address: u64) -> Option<Extent> {
        let holds = |segment: &Extent| {
            address.checked_sub(segment.address).is_some_and(|inside| inside < segment.size)
        };
        self.segments.iter().copied().find(holds)
    }

    /// What lies from an address to the end of its segment.
    pub fn rest_from(&self, address: u64) -> Option<Extent> {
        let segment = self.segment_at(address)?;
        let inside = address - segment.address;
        let offset = segment.offset.checked_add(inside)?;
        Some(Extent { offset, size: segment.size - inside, address })
    }
}

/// Reads a file through a few cached blocks. Lives for one lookup.
pub struct Blocks<'a> {
    file: &'a File,
    /// By block number, the most recent last.
    cached: RefCell<Vec<(u64, Vec<u8>)>>,
}

impl<'a> Blocks<'a> {
    const SIZE: u64 = 4096;
    const CACHED: usize = 8;

    pub fn new(file: &'a File) -> Self {
        Self { file, cached: RefCell::default() }
    }

    /// Fewer bytes where the file ends or cannot be read.
    pub fn at_most(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        let mut cached = self.cached.borrow_mut();
        while bytes.len() < length {
            let position = offset.wrapping_add(bytes.len() as u64);
            let number = position / Self::SIZE;
            let block = match cached.iter().rposition(|(cached, _)| *cached == number) {
                Some(index) => cached.remove(index).1,
                None => self.read_block(number),
            };
            let rest = block.get((position % Self::SIZE) as usize..).unwrap_or_default();
            let count = rest.len().min(length - bytes.len());
            bytes.extend_from_slice(&rest[..count]);
            if cached.len() == Self::CACHED {
                cached.remove(0);
            }
            cached.push((number, block));
            if count == 0 {
                break;
            }
        }
        bytes
    }

    fn read_block(&self, number: u64) -> Vec<u8> {
        let mut block = vec![0; Self::SIZE as usize];
        let length = self.file.read_at(&mut block, number * Self::SIZE).unwrap_or(0);
        block.truncate(length);
        block
    }

    /// Bytes of an extent, from `start` within it. Fewer where it ends.
    pub fn within(&self, extent: Extent, start: u64, length: usize) -> Vec<u8> {
        let length = extent.size.saturating_sub(start).min(length as u64);
        self.at_most(extent.offset.wrapping_add(start), length as usize)
    }

    fn structure<T: Pod>(&self, offset: u64) -> Option<T> {
        let bytes = self.at_most(offset, size_of::<T>());
        pod::from_bytes(&bytes).ok().map(|(&value, _)| value)
    }

    fn table<T: Pod>(&self, offset: u64, count: u16) -> impl Iterator<Item = T> {
        let place = move |index| offset.wrapping_add(index * size_of::<T>() as u64);
        (0..u64::from(count)).map_while(move |index| self.structure(place(index)))
    }
}

/// A file, read by the addresses that it is linked at.
pub struct Image<'a> {
    pub arch: &'static Arch,
    pub layout: &'a Layout,
    pub file: &'a Blocks<'a>,
}

impl Image<'_> {
    /// Fewer bytes where the segment ends.
    pub fn from(&self, address: u64, length: usize) -> Vec<u8> {
        let rest = self.layout.rest_from(address);
        rest.map(|rest| self.file.within(rest, 0, length)).unwrap_or_default()
    }

    /// Whether these very bytes lie at an address.
    pub fn has(&self, address: u64, bytes: &[u8]) -> bool {
        self.from(address, bytes.len()) == bytes
    }

    /// Whether a call instruction ends at an address.
    pub fn follows_call(&self, address: u64) -> bool {
        let Some(segment) = self.layout.segment_at(address.wrapping_sub(1)) else { return false };
        let length = address.wrapping_sub(segment.address).min(8);
        (self.arch.ends_in_call)(&self.from(address.wrapping_sub(length), length as usize))
    }
}
