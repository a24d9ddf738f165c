//! An output file, which takes its name only once it is worth more than what had that name.

use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// The mode of a recording, which holds addresses.
pub const PRIVATE: u32 = 0o600;

/// A new file beside the output. Dropped, it leaves all as it was.
pub struct Destination {
    path: PathBuf,
    /// The name that an existing file is to get.
    old: Option<PathBuf>,
    temporary: NamedTempFile,
}

impl Destination {
    pub fn reserve(path: &Path, mode: u32, keep_old: bool) -> Result<Self> {
        let shown = path.display();
        let is_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if is_directory || path == "-" || path.metadata().is_ok_and(|found| !found.is_file()) {
            bail!("cannot write {shown}: it is not a regular file; name one with -o");
        }
        let mut old = path.as_os_str().to_owned();
        old.push(".old");
        let old = keep_old.then(|| PathBuf::from(old));
        ensure!(
            !(path.exists() && old.as_ref().is_some_and(|old| old.is_dir())),
            "cannot keep {shown} as {shown}.old, which is a directory; name another file with -o"
        );
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = directory.unwrap_or(Path::new("."));
        let create = |path: &Path| {
            File::options().read(true).write(true).create_new(true).mode(mode).open(path)
        };
        match tempfile::Builder::new().prefix(".offcpud-").make_in(directory, create) {
            Ok(temporary) => Ok(Self { path: path.to_owned(), old, temporary }),
            Err(error) => bail!("cannot write {shown}: {error}; name another place with -o"),
        }
    }

    pub fn file(&self) -> Result<File> {
        Ok(self.temporary.as_file().try_clone()?)
    }

    /// Gives the file its name. A symbolic link is replaced like a file, never written through.
    pub fn commit(self) -> Result<()> {
        if let Some(old) = &self.old
            && let Err(error) = std::fs::rename(&self.path, old)
            && error.kind() != ErrorKind::NotFound
        {
            bail!("cannot keep {}: {error}; name another file with -o", old.display())
        }
        let named = self.temporary.persist(&self.path).map_err(|error| error.error);
        named.with_context(|| format!("cannot write {}; use -o", self.path.display()))?;
        Ok(())
    }
}
