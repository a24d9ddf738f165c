//! Reads a perf.data file's header and walks its records, in constant memory.

use super::abi::{self, Fields, RECORD_HEADER_SIZE, record};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

const BUFFER_SIZE: usize = 256 << 10;
/// The largest section that is read whole.
pub const SECTION_LIMIT: u64 = 64 << 20;

/// A stretch of the file, as the file claims it.
#[derive(Clone, Copy)]
pub struct Section {
    pub offset: u64,
    pub size: u64,
}

impl Section {
    pub fn parse(fields: &mut Fields) -> Result<Self> {
        Ok(Self { offset: fields.u64()?, size: fields.u64()? })
    }
}

/// The bytes of a section.
pub fn read_section(file: &File, Section { offset, size }: Section) -> Result<Vec<u8>> {
    let end = offset.checked_add(size).filter(|_| size <= SECTION_LIMIT);
    let end = end.with_context(|| format!("a section claims a size of {size} bytes"))?;
    ensure!(end <= file.metadata()?.len(), "a section lies beyond the file's end");
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// The fixed start of a file.
pub struct FileHeader {
    pub attr_size: u64,
    pub attrs: Section,
    pub data: Section,
    /// The first 64 feature bits.
    pub features: u64,
}

impl FileHeader {
    /// Reads the header and skips to the first record.
    pub fn read(source: &mut impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        source.take(abi::FILE_HEADER_SIZE as u64).read_to_end(&mut bytes)?;
        ensure!(!bytes.is_empty(), "it is empty");
        ensure!(!bytes.starts_with(b"2ELIFREP"), "it is from a big-endian machine; use perf on it");
        ensure!(
            bytes.starts_with(abi::MAGIC),
            "it is not a perf.data file; `offcpud record` and `perf record --off-cpu` write those"
        );
        ensure!(
            bytes.get(8..16) != Some(&16u64.to_le_bytes()),
            "perf wrote it to a pipe; record with `-o FILE` instead"
        );
        ensure!(bytes.len() == abi::FILE_HEADER_SIZE, "it is cut short within its header");
        let mut fields = Fields(&bytes[16..]);
        let attr_size = fields.u64()?;
        let (attrs, data) = (Section::parse(&mut fields)?, Section::parse(&mut fields)?);
        let _event_types = Section::parse(&mut fields)?;
        let gap = data.offset.saturating_sub(bytes.len() as u64);
        ensure!(gap <= SECTION_LIMIT, "it claims {gap} bytes ahead of its first record");
        let skipped = io::copy(&mut source.take(gap), &mut io::sink())?;
        ensure!(skipped == gap, "it is cut short before its first record");
        Ok(Self { attr_size, attrs, data, features: fields.u64()? })
    }

    /// The body of a feature, if the file has it whole and it takes at most `limit` bytes.
    pub fn feature(&self, file: &File, bit: u32, limit: u64) -> Option<Vec<u8>> {
        if self.features & 1 << bit == 0 {
            return None;
        }
        let index = u64::from((self.features & ((1 << bit) - 1)).count_ones());
        let table = self.data.offset.saturating_add(self.data.size);
        let entry = Section { offset: table.saturating_add(16 * index), size: 16 };
        let body = Section::parse(&mut Fields(&read_section(file, entry).ok()?)).ok()?;
        (body.size <= limit).then(|| read_section(file, body).ok())?
    }
}

/// One record, without its header.
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: &'a [u8],
}

/// The records of a data section.
pub struct Records<R> {
    source: io::Take<R>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl<R: Read> Records<R> {
    /// `source` stands at the first record.
    pub fn new(source: R, size: u64) -> Self {
        Self { source: source.take(size), buffer: vec![0; BUFFER_SIZE], start: 0, end: 0 }
    }

    /// After the last record: whether the file ended before its header says it does.
    pub fn cut_short(&self) -> bool {
        self.source.limit() > 0 || self.start < self.end
    }

    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        if !self.fill(RECORD_HEADER_SIZE)? {
            return Ok(None);
        }
        let mut header = Fields(&self.buffer[self.start..self.end]);
        let (kind, rest) = (header.u32()?, header.u32()?);
        let (misc, size) = (rest as u16, (rest >> 16) as usize);
        ensure!(size >= RECORD_HEADER_SIZE, "a record claims a size of {size} bytes");
        ensure!(
            !matches!(kind, record::COMPRESSED | record::COMPRESSED2 | record::AUXTRACE),
            Unsupported
        );
        if !self.fill(size)? {
            return Ok(None);
        }
        let body = &self.buffer[self.start + RECORD_HEADER_SIZE..self.start + size];
        self.start += size;
        Ok(Some(Record { kind, misc, body }))
    }

    /// Whether `size` bytes could be made available.
    fn fill(&mut self, size: usize) -> io::Result<bool> {
        while self.end - self.start < size {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= std::mem::take(&mut self.start);
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Ok(false),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

/// The file is sound, but holds records that only perf can walk.
#[derive(Debug, thiserror::Error)]
#[error("it holds compressed records or a hardware trace; record without `-z` and such events")]
pub struct Unsupported;
