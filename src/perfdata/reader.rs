//! Opens a recording, ours or perf's.

use super::abi::feature;
use super::foreign::{Foreign, NoSamples};
use super::journal::{self, Decoder, TooNew};
use super::records::{FileHeader, Records, SECTION_LIMIT, Unsupported};
use crate::model::{Header, Update};
use anyhow::{Context, Result, bail};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// Reads a recording as a stream. Equal stacks, threads and objects share one `Arc`, except
/// across the rare points at which a writer forgot them.
///
/// A truncated or unfinished file yields what it has, with a warning. A damaged one ends in an error.
pub struct Reader {
    path: PathBuf,
    header: Header,
    source: Option<Source>,
    /// Whether a last drain has come, or none is due.
    ended_well: bool,
}

enum Source {
    Journal(Box<Journal>),
    Foreign(Box<Foreign>),
}

struct Journal {
    records: Records<Box<dyn Read>>,
    decoder: Decoder,
}

impl Reader {
    /// Takes a perf.data file. One that offcpud wrote may be compressed by zstd, or be a pipe.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || Self::from_file(File::open(path)?, path);
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Reads an open file from its start. `path` names it in messages.
    pub fn from_file(file: File, path: &Path) -> Result<Self> {
        let mut buffered = BufReader::new(file.try_clone()?);
        let mut stream: Box<dyn Read> = if buffered.fill_buf()?.starts_with(ZSTD_MAGIC) {
            Box::new(zstd::Decoder::with_buffer(buffered)?)
        } else {
            Box::new(buffered)
        };
        let layout = FileHeader::read(&mut stream)?;
        let records = Records::new(stream, layout.data.size);
        let mut journal = Box::new(Journal { records, decoder: Decoder::default() });
        let (header, source) = match journal.header().map_err(explain)? {
            Some(header) => {
                if let Some(late) = layout.feature(&file, feature::LATE_FRAMES, SECTION_LIMIT) {
                    journal.name_late(&late).map_err(explain)?;
                }
                (header, Source::Journal(journal))
            }
            None if !file.metadata()?.is_file() => {
                bail!("one of perf's own files cannot be read from a pipe; name the file itself")
            }
            None => {
                let (header, foreign) = Foreign::open(file, &layout).map_err(explain)?;
                (header, Source::Foreign(Box::new(foreign)))
            }
        };
        Ok(Self { path: path.to_owned(), header, source: Some(source), ended_well: false })
    }

    /// Reads a stretch of a longer recording, which need not end in a last drain.
    pub fn open_part(path: &Path) -> Result<Self> {
        Ok(Self { ended_well: true, ..Self::open(path)? })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Whether the updates so far end as a finished recording does.
    pub fn ended_well(&self) -> bool {
        self.ended_well
    }
}

impl Iterator for Reader {
    type Item = Result<Update>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = match self.source.as_mut()? {
            Source::Journal(journal) => journal.update(),
            Source::Foreign(foreign) => foreign.update(),
        };
        let failure = match next {
            Ok(Some(update)) => {
                self.ended_well |= matches!(&update, Update::Drain(drain) if drain.last);
                return Some(Ok(update));
            }
            Ok(None) => None,
            Err(error) => Some(explain(error)),
        };
        let cut_short = match self.source.take()? {
            Source::Journal(journal) => journal.records.cut_short(),
            Source::Foreign(foreign) => foreign.cut_short(),
        };
        self.ended_well &= !cut_short;
        let path = self.path.display();
        if cut_short && failure.is_none() {
            tracing::warn!("{path} is truncated, so its last waits are missing; copy it again");
        } else if !self.ended_well && failure.is_none() {
            tracing::warn!(
                "{path} is unfinished, so its last seconds are missing: its recorder was killed, \
                 ran out of space or is still running"
            );
        }
        failure.map(|error| Err(error.context(format!("cannot read {path}"))))
    }
}

impl Journal {
    /// `None` if the file does not begin with a journal.
    fn header(&mut self) -> Result<Option<Header>> {
        loop {
            let Some(record) = self.records.next_record()? else {
                bail!("it ends before its first record does");
            };
            let Some(stretch) = journal::carried(&record)? else { return Ok(None) };
            self.decoder.feed(stretch);
            if let Some(header) = self.decoder.header()? {
                return Ok(Some(header));
            }
        }
    }

    fn name_late(&mut self, section: &[u8]) -> Result<()> {
        let mut records = Records::new(section, section.len() as u64);
        let mut late = Decoder::default();
        while let Some(record) = records.next_record()? {
            late.feed(journal::carried(&record)?.unwrap_or_default());
        }
        self.decoder.name_late(late)
    }

    fn update(&mut self) -> Result<Option<Update>> {
        loop {
            if let Some(update) = self.decoder.update()? {
                return Ok(Some(update));
            }
            loop {
                let Some(record) = self.records.next_record()? else { return Ok(None) };
                if let Some(stretch) = journal::carried(&record)? {
                    break self.decoder.feed(stretch);
                }
            }
        }
    }
}

/// Most errors mean damage, which their own words do not say.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let clear = error.is::<TooNew>() || error.is::<Unsupported>() || error.is::<NoSamples>();
    if clear || error.is::<io::Error>() {
        error
    } else {
        error.context("the file is damaged or truncated; copy or record it again")
    }
}
