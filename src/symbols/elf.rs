//! An ELF file's headers, and bounded reads of what they describe.

use super::ration::Ration;
use crate::model::{BuildId, Segment};
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{
    CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader,
};
use object::{LittleEndian as LE, Pod, pod};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

/// The most that is read into memory at once. A sparse file can claim any size.
const MAX_READ: u64 = 64 << 20;
/// The most program or section headers that are read.
const MAX_HEADERS: u16 = 1024;
/// The most that is read of notes and of section names.
const MAX_SMALL: u64 = 64 << 10;

/// A little-endian ELF file. It is never mapped, so its truncation only makes reads fail.
pub struct Elf {
    pub file: File,
    pub is_64: bool,
    pub entry: u64,
    pub build_id: Option<BuildId>,
    /// The loadable ones.
    pub segments: Vec<Segment>,
    pub eh_frame_hdr: Option<Segment>,
    pub sections: Vec<Section>,
    length: u64,
    _ration: Ration,
}

/// One section header.
pub struct Section {
    pub address: u64,
    pub offset: u64,
    /// In the file, so before decompression.
    pub size: u64,
    /// The index of a related section, such as a symbol table's strings.
    pub link: u32,
    pub is_code: bool,
    pub is_compressed: bool,
    has_contents: bool,
    name: Box<[u8]>,
}

impl Elf {
    /// Reads the headers. Damaged section headers leave it without sections.
    pub fn parse(file: File) -> Option<Self> {
        let mut elf = Self {
            length: file.metadata().ok()?.len(),
            file,
            is_64: false,
            entry: 0,
            build_id: None,
            segments: Vec::new(),
            eh_frame_hdr: None,
            sections: Vec::new(),
            _ration: Ration::take(),
        };
        let header = elf.read(0, size_of::<FileHeader64<LE>>() as u64)?;
        match FileHeader64::<LE>::parse(&*header) {
            Ok(header) => elf.read_headers(header)?,
            Err(_) => elf.read_headers(FileHeader32::<LE>::parse(&*header).ok()?)?,
        }
        Some(elf)
    }

    fn read_headers<H: FileHeader<Endian = LE>>(&mut self, header: &H) -> Option<()> {
        header.endian().ok()?;
        self.is_64 = header.is_type_64();
        self.entry = header.e_entry(LE).into();
        let count = header.e_phnum(LE).min(MAX_HEADERS);
        for program in self.array::<H::ProgramHeader>(header.e_phoff(LE).into(), count.into())? {
            let segment = Segment {
                file_offset: program.p_offset(LE).into(),
                file_size: program.p_filesz(LE).into(),
                address: program.p_vaddr(LE).into(),
                flags: program.p_flags(LE).0,
            };
            match program.p_type(LE) {
                elf::PT_LOAD => self.segments.push(segment),
                elf::PT_GNU_EH_FRAME => self.eh_frame_hdr = Some(segment),
                elf::PT_NOTE => {
                    self.find_build_id::<H>(
                        segment.file_offset,
                        segment.file_size,
                        program.p_align(LE),
                    );
                }
                _ => {}
            }
        }
        self.sections = self.read_sections(header).unwrap_or_default();
        Some(())
    }

    fn read_sections<H: FileHeader<Endian = LE>>(&mut self, header: &H) -> Option<Vec<Section>> {
        let count = header.e_shnum(LE).min(MAX_HEADERS);
        let headers = self.array::<H::SectionHeader>(header.e_shoff(LE).into(), count.into())?;
        let names = headers.get(usize::from(header.e_shstrndx(LE).0))?;
        let names =
            self.read(names.sh_offset(LE).into(), names.sh_size(LE).into().min(MAX_SMALL))?;
        let mut sections = Vec::with_capacity(headers.len());
        for header in &headers {
            let (offset, size) = (header.sh_offset(LE).into(), header.sh_size(LE).into());
            // The program headers of a debug file or a Go binary need not lead to the note.
            if header.sh_type(LE) == elf::SHT_NOTE {
                self.find_build_id::<H>(offset, size, header.sh_addralign(LE));
            }
            let name = c_string(&names, header.sh_name(LE) as usize).unwrap_or_default();
            sections.push(Section {
                address: header.sh_addr(LE).into(),
                offset,
                size,
                link: header.sh_link(LE),
                is_code: header.sh_flags(LE).contains(elf::SHF_EXECINSTR),
                is_compressed: header.sh_flags(LE).contains(elf::SHF_COMPRESSED),
                has_contents: header.sh_type(LE) != elf::SHT_NOBITS && size > 0,
                name: name[..name.len().min(64)].into(),
            });
        }
        Some(sections)
    }

    fn find_build_id<H: FileHeader<Endian = LE>>(
        &mut self,
        offset: u64,
        size: u64,
        align: H::Word,
    ) {
        if self.build_id.is_none() {
            let notes = self.read(offset, size.min(MAX_SMALL)).unwrap_or_default();
            self.build_id = build_id_in::<H>(&notes, align);
        }
    }

    /// The section of that name, unless it is empty or was stripped of its contents.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|s| *s.name == *name.as_bytes() && s.has_contents)
    }

    /// The virtual address that a file offset is loaded at.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        Segment::address_of(&self.segments, file_offset)
    }

    /// The file offset that a virtual address is loaded from.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            segment.file_offset.checked_add(within).filter(|_| within < segment.file_size)
        })
    }

    /// Exactly `length` bytes, at most 64 MiB.
    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        if length > MAX_READ || offset.checked_add(length)? > self.length {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// Exactly `count` records.
    pub fn array<T: Pod>(&self, offset: u64, count: u64) -> Option<Vec<T>> {
        if count == 0 {
            return Some(Vec::new());
        }
        let bytes = self.read(offset, count.checked_mul(size_of::<T>() as u64)?)?;
        Some(pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
    }

    /// Up to `length` bytes, as a stream.
    pub fn stream(&self, offset: u64, length: u64) -> impl BufRead + '_ {
        let length = length.min(self.length.saturating_sub(offset));
        BufReader::new(At { file: &self.file, offset }.take(length))
    }

    /// A section's decompressed size, as the file claims it, and a stream of at most that much.
    pub fn section_stream(&self, section: &Section) -> Option<(u64, Box<dyn Read + '_>)> {
        match (section.is_compressed, self.is_64) {
            (false, _) => Some((section.size, Box::new(self.stream(section.offset, section.size)))),
            (true, true) => self.decompress::<elf::CompressionHeader64<LE>>(section),
            (true, false) => self.decompress::<elf::CompressionHeader32<LE>>(section),
        }
    }

    fn decompress<C: CompressionHeader<Endian = LE>>(
        &self,
        section: &Section,
    ) -> Option<(u64, Box<dyn Read + '_>)> {
        let header = self.array::<C>(section.offset, 1)?.pop()?;
        let skip = size_of::<C>() as u64;
        let packed = self.stream(section.offset + skip, section.size.checked_sub(skip)?);
        let size = header.ch_size(LE).into();
        let stream: Box<dyn Read> = match header.ch_type(LE) {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed).take(size)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?.take(size)),
            _ => return None,
        };
        Some((size, stream))
    }
}

/// Reads without moving the file's position, which other threads share.
struct At<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// The GNU build id among ELF notes.
pub fn build_id_in<H: FileHeader<Endian = LE>>(notes: &[u8], align: H::Word) -> Option<BuildId> {
    let mut notes = NoteIterator::<H>::new(LE, align, notes).ok()?;
    std::iter::from_fn(|| notes.next().ok()?)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
        .map(|note| BuildId(note.desc().to_vec()))
        .filter(|id| (2..=64).contains(&id.0.len()))
}

/// The NUL-terminated string at `offset`.
pub fn c_string(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(bytes.get(offset..)?).ok()?.to_bytes())
}
