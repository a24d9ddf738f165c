//! Opens files whose paths an untrusted process controls. Any of these calls can hang on a dead
//! mount.

use crate::model::Pid;
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

/// Names a file without opening it: opening a FIFO blocks, and opening a device can act on it.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A directory that no path or symbolic link leads out of.
pub struct Root(OwnedFd);

impl Root {
    /// The recorder's own root.
    pub fn own() -> Option<Self> {
        fs::open("/", HANDLE, Mode::empty()).ok().map(Self)
    }

    /// The root of a living process, with its mounts.
    pub fn of(pid: Pid) -> Option<Self> {
        fs::open(format!("/proc/{pid}/root"), HANDLE, Mode::empty()).ok().map(Self)
    }

    pub fn directory(&self, path: &Path) -> Option<Self> {
        self.handle(path, OFlags::DIRECTORY).map(Self)
    }

    /// Opens a regular file for reading.
    pub fn file(&self, path: &Path) -> Option<File> {
        open_if_regular(self.handle(path, OFlags::empty())?)
    }

    /// As [`Self::file`], but refuses a symbolic link.
    pub fn file_itself(&self, path: &Path) -> Option<File> {
        open_if_regular(self.handle(path, OFlags::NOFOLLOW)?)
    }

    fn handle(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = || fs::openat2(&self.0, path, HANDLE | flags, Mode::empty(), resolve);
        // A rename or mount anywhere on the machine fails a lookup through ".." with EAGAIN.
        (0..4).map(|_| open()).find(|result| !matches!(result, Err(rustix::io::Errno::AGAIN)))?.ok()
    }
}

/// Opens a regular file at a path of our own making, such as a link under `/proc/PID`.
pub fn open_regular(path: impl AsRef<Path>) -> Option<File> {
    open_if_regular(fs::open(path.as_ref(), HANDLE, Mode::empty()).ok()?)
}

/// A path that leads to an open file.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

fn open_if_regular(handle: OwnedFd) -> Option<File> {
    if !fs::FileType::from_raw_mode(fs::fstat(&handle).ok()?.st_mode).is_file() {
        return None;
    }
    // Without O_NONBLOCK, the holder of a lease could make us wait.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    fs::open(path_of(&handle), flags, Mode::empty()).ok().map(File::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::read_to_string;
    use std::os::unix::fs::symlink;

    #[test]
    fn only_regular_files_inside_the_root_are_opened() {
        let outside = tempfile::tempdir().unwrap();
        let inside = outside.path().join("root");
        std::fs::create_dir(&inside).unwrap();
        std::fs::write(outside.path().join("file"), "outside").unwrap();
        std::fs::write(inside.join("file"), "inside").unwrap();
        symlink("../file", inside.join("relative")).unwrap();
        symlink(outside.path().join("file"), inside.join("absolute")).unwrap();
        fs::mknodat(fs::CWD, inside.join("fifo"), fs::FileType::Fifo, Mode::RUSR, 0).unwrap();

        let root = Root::own().unwrap().directory(&inside).unwrap();
        let read = |path: &str| root.file(path.as_ref()).map(|file| read_to_string(file).unwrap());
        assert_eq!(read("/file").as_deref(), Some("inside"));
        assert_eq!(read("relative").as_deref(), Some("inside"));
        assert_eq!(read("absolute"), None);
        assert_eq!(read("fifo"), None);
        assert!(root.file_itself("relative".as_ref()).is_none());
        assert!(open_regular("/dev/zero").is_none());
    }
}
