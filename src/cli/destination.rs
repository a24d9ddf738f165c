//! An output file, which takes its name only once it is worth more than what had that name.

use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, PersistError};

/// The mode of a recording, which holds addresses.
pub const PRIVATE: u32 = 0o600;

/// A new file beside the output. Dropped, it leaves all as it was.
pub struct Destination {
    path: PathBuf,
    /// The name that an existing file is to get.
    old: Option<PathBuf>,
    /// Whether to take another name if a file has this one.
    gives_way: bool,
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
            Ok(temporary) => Ok(Self { path: path.to_owned(), old, gives_way: false, temporary }),
            Err(error) => bail!("cannot write {shown}: {error}; name another place with -o"),
        }
    }

    /// Never touches an existing file: if `a.data` is taken, it becomes `a.2.data`, and so on.
    pub fn reserve_unused(path: &Path, mode: u32) -> Result<Self> {
        Ok(Self { gives_way: true, ..Self::reserve(path, mode, false)? })
    }

    /// The name that was asked for.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> Result<File> {
        Ok(self.temporary.as_file().try_clone()?)
    }

    /// Gives the file its name, and returns that. A symbolic link is replaced like a file, never
    /// written through.
    pub fn commit(self) -> Result<PathBuf> {
        if let Some(old) = &self.old
            && let Err(error) = std::fs::rename(&self.path, old)
            && error.kind() != ErrorKind::NotFound
        {
            bail!("cannot keep {}: {error}; name another file with -o", old.display())
        }
        let named = match self.gives_way {
            true => persist_unused(self.temporary, &self.path),
            false => self.temporary.persist(&self.path).map(|_| self.path.clone()),
        };
        let named = named.map_err(|refusal| refusal.error);
        named.with_context(|| format!("cannot write {}; use -o", self.path.display()))
    }
}

fn persist_unused(mut file: NamedTempFile, wanted: &Path) -> Result<PathBuf, PersistError> {
    let (mut path, mut number) = (wanted.to_owned(), 1);
    loop {
        match file.persist_noclobber(&path) {
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => file = taken.file,
            named => return named.map(|_| path),
        }
        number += 1;
        let extension = wanted.extension().unwrap_or_default().display();
        path = wanted.with_extension(format!("{number}.{extension}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_want_one_unused_name_each_get_their_own() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        std::fs::write(path("a.data"), "earlier").unwrap();
        let both = [(); 2].map(|()| Destination::reserve_unused(&path("a.data"), PRIVATE).unwrap());
        assert_eq!(both.map(|it| it.commit().unwrap()), [path("a.2.data"), path("a.3.data")]);
        assert_eq!(std::fs::read(path("a.data")).unwrap(), b"earlier");
    }
}
