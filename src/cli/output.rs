//! Where a report goes.

use super::destination::Destination;
use super::progress::Progress;
use crate::render::style::Style;
use anyhow::{Context, bail};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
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

    /// Fills it. A reader that closes the pipe is no error.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
        self.write_with_mode(0o666, fill)
    }

    /// The same, with at most this mode. A regular file is replaced only by a whole new one, and is
    /// kept as `.old` if it is a recording.
    pub fn write_with_mode(
        &self,
        mode: u32,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let Some(path) = self.path() else {
            return write_all(io::stdout().lock(), fill).context("cannot write the output");
        };
        // Standard output gets none: it may reach the same terminal, if only through a pager.
        let _progress = Progress::spinner(&format!("Writing {}", path.display()));
        let cannot_write = || format!("cannot write {}", path.display());
        let (mode, is_recording) = match path.symlink_metadata() {
            Err(_) => (mode, false),
            Ok(old) if old.is_file() => (mode & old.mode(), is_recording(path)),
            Ok(_) => {
                let mut options = File::options();
                let file = options.write(true).create(true).truncate(true).mode(mode).open(path);
                return file.and_then(|file| write_all(file, fill)).with_context(cannot_write);
            }
        };
        let destination = Destination::reserve(path, mode, is_recording)?;
        write_all(destination.file()?, fill).with_context(cannot_write)?;
        destination.commit()?;
        if is_recording {
            tracing::warn!("{0} held a recording, which is now {0}.old", path.display());
        }
        Ok(())
    }
}

fn is_recording(path: &Path) -> bool {
    let mut magic = [0; 8];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && &magic == crate::perfdata::MAGIC
}

fn write_all(
    sink: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(sink);
    match fill(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
