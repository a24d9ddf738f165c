//! Private ELF files for blazesym to read.
//!
//! blazesym maps the file that it is given, trusts the sizes of compressed sections and opens
//! whatever paths the file names. A copy of just the sections that it needs cannot be truncated
//! under it, is already decompressed and names nothing.

use super::root::path_of;
use blazesym::helper::ElfResolver;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::{LittleEndian as LE, Pod, U16, U32, U64, pod};
use rustix::fs::MemfdFlags;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// An ELF file in memory, written section by section.
pub struct Image {
    file: File,
    length: u64,
    headers: Vec<SectionHeader64<LE>>,
    names: Vec<u8>,
}

impl Image {
    pub fn new() -> io::Result<Self> {
        let length = size_of::<FileHeader64<LE>>() as u64;
        Ok(Self { file: memory_file()?, length, headers: vec![zeroed()], names: vec![0] })
    }

    /// How many bytes it holds.
    pub fn size(&self) -> u64 {
        self.length
    }

    /// Appends a section.
    pub fn add(&mut self, name: &str, mut contents: impl Read) -> io::Result<()> {
        let offset = self.file.seek(SeekFrom::Start(self.length.next_multiple_of(8)))?;
        let size =
            io::copy(&mut contents, &mut io::BufWriter::with_capacity(64 << 10, &self.file))?;
        self.length = offset + size;
        let kind = if name.starts_with(".note") { elf::SHT_NOTE } else { elf::SHT_PROGBITS };
        self.headers.push(SectionHeader64 {
            sh_name: U32::new(LE, self.names.len() as u32),
            sh_type: U32::new(LE, kind),
            sh_offset: U64::new(LE, offset),
            sh_size: U64::new(LE, size),
            ..zeroed()
        });
        self.names.extend(name.bytes().chain([0]));
        Ok(())
    }

    /// Writes the headers, and gives the file.
    pub fn finish(mut self) -> io::Result<File> {
        let names = [&self.names[..], b".shstrtab\0"].concat();
        self.add(".shstrtab", &names[..])?;
        let table = self.length.next_multiple_of(8);
        self.file.write_all_at(pod::bytes_of_slice(&self.headers), table)?;
        let mut header = FileHeader64 {
            e_phentsize: U16::new(LE, size_of::<elf::ProgramHeader64<LE>>() as u16),
            e_shoff: U64::new(LE, table),
            e_shentsize: U16::new(LE, size_of::<SectionHeader64<LE>>() as u16),
            e_shnum: U16::new(LE, self.headers.len() as u16),
            e_shstrndx: U16::new(LE, elf::SymbolSection(self.headers.len() as u16 - 1)),
            ..zeroed()
        };
        header.e_ident.magic = elf::ELFMAG;
        header.e_ident.class = elf::ELFCLASS64;
        header.e_ident.data = elf::ELFDATA2LSB;
        header.e_ident.version = elf::EV_CURRENT;
        self.file.write_all_at(pod::bytes_of(&header), 0)?;
        Ok(self.file)
    }
}

/// Hands a file to blazesym, which keeps a mapping of it and no descriptor.
pub fn resolver(file: &File) -> anyhow::Result<ElfResolver> {
    Ok(ElfResolver::open_with_debug_dirs(path_of(file), [] as [PathBuf; 0])?)
}

/// An empty file without a name.
pub fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("offcpud-symbols", MemfdFlags::CLOEXEC)?.into())
}

/// An ELF record of at most 64 bytes, all zero.
pub fn zeroed<T: Pod>() -> T {
    *pod::from_bytes(pod::bytes_of_slice(&[0u64; 8])).expect("a record of at most 64 bytes").0
}
