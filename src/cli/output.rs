//! Where a report goes.

use super::progress::Progress;
use crate::render::style::Style;
use anyhow::{Context, bail};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A file, or standard output.
pub struct Output(Option<PathBuf>);

impl Output {
    /// Takes `-` for standard output, and refuses a file that is one of `inputs`.
    pub fn new(path: Option<PathBuf>, inputs: &[PathBuf]) -> anyhow::Result<Self> {
        let identity = |path: &PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let path = path.filter(|path| path != Path::new("-"));
        if let Some(path) = &path
            && let Some(file) = identity(path)
            && inputs.iter().any(|input| identity(input) == Some(file))
        {
            bail!("{} is an input and would be overwritten; choose another output", path.display());
        }
        Ok(Self(path))
    }

    /// `None` for standard output.
    pub fn path(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    /// The colours and width that suit it.
    pub fn style(&self) -> Style {
        if self.0.is_some() { Style::default() } else { Style::of_stdout() }
    }

    /// Whether a person would see what is written.
    pub fn is_terminal(&self) -> bool {
        self.0.is_none() && io::stdout().is_terminal()
    }

    /// Creates the file only now, and fills it. A reader that closes the pipe is no error.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        // Standard output may reach the same terminal, if only through a pager.
        let _progress =
            self.path().map(|path| Progress::spinner(&format!("Writing {}", path.display())));
        let sink: io::Result<Box<dyn Write>> = match &self.0 {
            Some(path) => File::create(path).map(|file| Box::new(file) as _),
            None => Ok(Box::new(io::stdout().lock())),
        };
        let written = sink.map(BufWriter::new).and_then(|mut out| {
            fill(&mut out)?;
            out.flush()
        });
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.with_context(|| {
                format!("cannot write {}", self.path().unwrap_or(Path::new("the output")).display())
            }),
        }
    }
}
