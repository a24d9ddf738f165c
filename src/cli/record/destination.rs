//! The output file, which takes its name only once recording has begun.

use anyhow::{Context, Result, bail};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// A new file of mode 0600 beside the output. Dropped, it leaves all as it was.
pub struct Destination {
    path: PathBuf,
    temporary: NamedTempFile,
}

impl Destination {
    pub fn reserve(path: &Path) -> Result<Self> {
        let shown = path.display();
        let is_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if is_directory || path == "-" || path.metadata().is_ok_and(|found| !found.is_file()) {
            bail!("cannot write {shown}: it is not a regular file; name one with -o");
        }
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let directory = directory.unwrap_or(Path::new("."));
        let create = |path: &Path| {
            use std::os::unix::fs::OpenOptionsExt;
            File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
        };
        match tempfile::Builder::new().prefix(".offcpud-").make_in(directory, create) {
            Ok(temporary) => Ok(Self { path: path.to_owned(), temporary }),
            Err(error) => bail!("cannot write {shown}: {error}; name another place with -o"),
        }
    }

    pub fn file(&self) -> Result<File> {
        Ok(self.temporary.as_file().try_clone()?)
    }

    /// Gives the file its name, and what had that name `.old` after it. A symbolic link is
    /// renamed like a file, never written through.
    pub fn commit(self) -> Result<()> {
        let mut old = self.path.clone().into_os_string();
        old.push(".old");
        match std::fs::rename(&self.path, &old) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                bail!("cannot keep {}: {error}; name another file with -o", old.display())
            }
            _ => {}
        }
        let named = self.temporary.persist(&self.path).map_err(|error| error.error);
        named.with_context(|| format!("cannot write {}; use -o", self.path.display()))?;
        Ok(())
    }
}
