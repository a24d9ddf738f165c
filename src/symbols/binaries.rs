//! Finds the file behind a mapping, and opens each distinct one once.

use super::binary::Binary;
use super::debug_file::DebugFile;
use super::elf::Elf;
use super::image;
use super::root::{Root, open_regular};
use crate::deadline::Deadline;
use crate::model::{BuildId, Pid};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long one attempt to open a file may take.
const OPEN_LIMIT: Duration = Duration::from_secs(1);
/// How long a binary that nobody holds stays open, for the next short process to use.
const LINGER: Duration = Duration::from_secs(5);
/// How many such binaries stay open.
const MAX_LINGERING: usize = 128;
/// How many mount namespaces are remembered for one binary.
const MAX_NAMESPACES: usize = 256;

/// An executable mapping, as a perf MMAP2 record or `/proc/PID/maps` tells of it.
pub struct MappedFile<'a> {
    pub pid: Pid,
    /// Processes that likely share its mount namespace (ancestors), for when it has exited.
    pub neighbours: &'a [Pid],
    pub range: Range<u64>,
    /// May end in " (deleted)", or be `[vdso]`. Never anonymous memory.
    pub path: &'a Path,
    pub identity: Identity,
}

/// How the kernel identified a mapped file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(BuildId),
    Inode { major: u32, minor: u32, inode: u64 },
}

impl Identity {
    fn build_id(&self) -> Option<&BuildId> {
        match self {
            Self::BuildId(id) => Some(id),
            Self::Inode { .. } => None,
        }
    }

    /// Parses `file` if it is the one meant.
    fn confirm(&self, file: File) -> Option<Elf> {
        let &Self::Inode { major, minor, inode } = self else {
            return Elf::parse(file).filter(|elf| elf.build_id.as_ref() == self.build_id());
        };
        let stat = file.metadata().ok()?;
        // On these two, stat gives another device than the mapping does.
        let has_many_devices = || {
            let kinds =
                [libc::BTRFS_SUPER_MAGIC, libc::OVERLAYFS_SUPER_MAGIC].map(|kind| kind as u32);
            rustix::fs::fstatfs(&file).is_ok_and(|fs| kinds.contains(&(fs.f_type as u32)))
        };
        let same_device = stat.dev() == rustix::fs::makedev(major, minor) || has_many_devices();
        (stat.ino() == inode && same_device).then(|| Elf::parse(file))?
    }
}

/// Opens each distinct file once.
#[derive(Default)]
pub struct Binaries {
    /// Files of one build id and path can differ between containers: stripped, or damaged.
    open: HashMap<(Identity, PathBuf), Vec<Entry>>,
    vdso: Option<Arc<Binary>>,
    /// How many attempts timed out for each process since the last sweep.
    hung: HashMap<Pid, u8>,
    opened_since_trim: usize,
    deadline: Deadline,
}

struct Entry {
    binary: Arc<Binary>,
    /// The mount namespaces in which the path is known to name this file or its like.
    namespaces: Vec<u64>,
    used: Instant,
}

impl Binaries {
    /// Never fails or hangs: a file that cannot be had gives a binary without contents.
    pub fn open(&mut self, mapped: &MappedFile) -> Arc<Binary> {
        let path = mapped.path.as_os_str().as_bytes();
        let path = Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)));
        let found =
            if path == Path::new(VDSO) { self.vdso(mapped) } else { self.file(mapped, path) };
        found.unwrap_or_else(|| {
            tracing::debug!(pid = mapped.pid.0, ?path, "cannot read a mapped file");
            Arc::new(Binary::without_contents(path.into(), mapped.identity.build_id().cloned()))
        })
    }

    fn vdso(&mut self, mapped: &MappedFile) -> Option<Arc<Binary>> {
        if self.vdso.is_none() {
            self.vdso = own_vdso().map(|elf| Arc::new(Binary::new(VDSO.into(), elf, None)));
        }
        // A 32-bit process has another one.
        self.vdso.clone().filter(|_| mapped.range.start >= 1 << 32)
    }

    fn file(&mut self, mapped: &MappedFile, path: &Path) -> Option<Arc<Binary>> {
        let key = (mapped.identity.clone(), path.to_owned());
        let mut pids = std::iter::once(&mapped.pid).chain(mapped.neighbours);
        let namespace = pids.find_map(|&pid| mount_namespace(pid));
        let mut entries = self.open.remove(&key).unwrap_or_default();
        entries.retain(|entry| entry.binary.is_untouched());

        let is_known = |entry: &Entry| namespace.is_none_or(|ns| entry.namespaces.contains(&ns));
        let index = entries.iter().position(is_known).or_else(|| {
            let Some(binary) = self.search(mapped, path) else {
                return entries.len().checked_sub(1);
            };
            let index = entries
                .iter()
                .position(|entry| entry.binary.is_like(&binary))
                .unwrap_or_else(|| {
                    entries.push(Entry {
                        binary: binary.into(),
                        namespaces: Vec::new(),
                        used: Instant::now(),
                    });
                    entries.len() - 1
                });
            entries[index].namespaces.truncate(MAX_NAMESPACES - 1);
            entries[index].namespaces.splice(..0, namespace);
            Some(index)
        })?;
        entries[index].used = Instant::now();
        let binary = entries[index].binary.clone();
        self.open.insert(key, entries);
        if self.opened_since_trim >= MAX_LINGERING {
            self.trim(Instant::now());
        }
        Some(binary)
    }

    /// After one time-out, a process's mmap lock is avoided. After two, so is the process.
    fn search(&mut self, mapped: &MappedFile, path: &Path) -> Option<Binary> {
        self.opened_since_trim += 1;
        for attempt in self.hung.get(&mapped.pid).copied().unwrap_or(0)..2 {
            let search = Search {
                pid: mapped.pid,
                neighbours: mapped.neighbours.to_vec(),
                range: (attempt == 0).then(|| mapped.range.clone()),
                path: path.to_owned(),
                identity: mapped.identity.clone(),
            };
            match self.deadline.run(OPEN_LIMIT, move || search.run()) {
                Some(found) => return found,
                None => self.hung.insert(mapped.pid, attempt + 1),
            };
        }
        None
    }

    /// Lets go of binaries that nobody else holds. Called at every drain.
    pub fn sweep(&mut self) {
        self.hung.clear();
        self.trim(Instant::now());
    }

    fn trim(&mut self, now: Instant) {
        self.opened_since_trim = 0;
        let is_idle = |entry: &Entry| Arc::strong_count(&entry.binary) == 1;
        let idle = self.open.values().flatten().filter(|entry| is_idle(entry));
        let mut ages: Vec<_> = idle.map(|entry| now - entry.used).collect();
        ages.sort_unstable();
        let too_old = ages.get(MAX_LINGERING).map_or(LINGER, |&age| age.min(LINGER));
        self.open.retain(|_, entries| {
            entries.retain(|entry| !is_idle(entry) || now - entry.used < too_old);
            !entries.is_empty()
        });
    }
}

/// The ways to a mapped file, any of which can hang.
struct Search {
    pid: Pid,
    neighbours: Vec<Pid>,
    /// Looking the mapping up takes the process's mmap lock.
    range: Option<Range<u64>>,
    path: PathBuf,
    identity: Identity,
}

impl Search {
    fn run(self) -> Option<Binary> {
        let Self { pid, neighbours, range, path, identity } = self;
        let root = std::iter::once(pid).chain(neighbours.iter().copied()).find_map(Root::of);
        let confirm = |file| identity.confirm(file);
        let in_proc = |name: &str| confirm(open_regular(format!("/proc/{pid}/{name}"))?);
        let under = |root: &Root| confirm(root.file(&path)?);
        let elf = range
            .and_then(|range| in_proc(&format!("map_files/{:x}-{:x}", range.start, range.end)))
            .or_else(|| under(root.as_ref()?))
            .or_else(|| in_proc("exe"))
            .or_else(|| neighbours.iter().find_map(|&pid| under(&Root::of(pid)?)))
            .or_else(|| under(&Root::own()?))?;
        // The root is out of reach once the process is gone, so this cannot wait for a first name.
        let debug_file =
            root.or_else(Root::own).and_then(|root| DebugFile::find(&root, &path, &elf));
        Some(Binary::new(path, elf, debug_file))
    }
}

fn mount_namespace(pid: Pid) -> Option<u64> {
    rustix::fs::stat(format!("/proc/{pid}/ns/mnt")).ok().map(|stat| stat.st_ino)
}

const VDSO: &str = "[vdso]";

/// A copy of our vDSO, which all 64-bit processes share.
fn own_vdso() -> Option<Elf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps.lines().find(|line| line.ends_with(VDSO) && !line.contains('/'))?;
    let (start, end) = line.split_once(' ')?.0.split_once('-')?;
    let (start, end) =
        (usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?);
    // SAFETY: the kernel keeps this range mapped, readable and unchanged while we live.
    let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, end - start) };
    let mut file = image::memory_file().ok()?;
    file.write_all(bytes).ok()?;
    Elf::parse(file)
}
