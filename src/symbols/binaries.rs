//! Finds the file behind a mapping, and opens each distinct one once.

use super::binary::{Binary, KnownBinary, Stamp};
use super::debug_file::DebugFile;
use super::elf::Elf;
use super::image;
use super::ration::Ration;
use super::root::{Root, open_regular};
use crate::deadline::Deadline;
use crate::model::{BuildId, Module, Pid};
use lru::LruCache;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long one attempt to open a file may take.
const OPEN_LIMIT: Duration = Duration::from_secs(1);
/// How long a binary that nobody holds stays open, for the next short process to use.
const LINGER: Duration = Duration::from_millis(300);
/// How many such binaries stay open.
const MAX_LINGERING: usize = 128;
/// How long a closed binary that nobody maps is still known, should it be opened again.
const REMEMBERED_FOR: Duration = Duration::from_secs(120);
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const RECENT_PROCESSES: NonZeroUsize = NonZeroUsize::new(8).unwrap();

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
        let is_on =
            |kind: i64| rustix::fs::fstatfs(&file).is_ok_and(|fs| fs.f_type as u32 == kind as u32);
        // On these two, stat gives another device than the mapping does. An overlay may also put
        // the number of its layer into the inode's upper bits.
        let is_it = (stat.dev() == rustix::fs::makedev(major, minor) && stat.ino() == inode)
            || (stat.ino() == inode && is_on(libc::BTRFS_SUPER_MAGIC))
            || (stat.ino() << 16 == inode << 16 && is_on(libc::OVERLAYFS_SUPER_MAGIC));
        is_it.then(|| Elf::parse(file))?
    }
}

/// Opens each distinct file once. A file is closed when its last `Arc` goes.
pub struct Binaries {
    /// A descriptor keeps the mount busy that it was opened through, so each mount namespace has
    /// its own.
    open: HashMap<(Identity, PathBuf), Vec<Opened>>,
    /// By address, each with the time of its last use.
    lingering: LruCache<usize, (Arc<Binary>, Instant)>,
    known: LruCache<Likeness, (Arc<KnownBinary>, Instant)>,
    vdso: Option<Arc<Binary>>,
    /// How many attempts timed out for each process since the last sweep.
    hung: HashMap<Pid, u8>,
    has_run_out: bool,
    /// A process maps several files in a row, and short ones share their ancestors.
    namespaces: LruCache<Pid, Option<u64>>,
    deadline: Deadline,
}

struct Opened {
    binary: Weak<Binary>,
    namespace: Option<u64>,
}

/// What files with the same names have in common.
type Likeness = (Identity, PathBuf, (Option<Stamp>, bool));

impl Default for Binaries {
    fn default() -> Self {
        let (open, vdso, hung, has_run_out, deadline) = Default::default();
        let (lingering, known) = (LruCache::unbounded(), LruCache::new(MAX_REMEMBERED));
        let namespaces = LruCache::new(RECENT_PROCESSES);
        Self { open, lingering, known, vdso, hung, has_run_out, namespaces, deadline }
    }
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
        let namespace =
            pids.find_map(|&pid| *self.namespaces.get_or_insert(pid, || mount_namespace(pid)));
        let opened = self.open.get(&key).into_iter().flatten();
        let mut usable =
            opened.filter(|opened| namespace.is_none() || opened.namespace == namespace);
        let at_hand =
            usable.find_map(|opened| opened.binary.upgrade().filter(|it| it.is_untouched()));
        let binary = match at_hand {
            Some(binary) => binary,
            None => {
                let binary = self.search(mapped, path)?;
                let binary = Arc::new(self.recognize(binary, &mapped.identity));
                let opened = Opened { binary: Arc::downgrade(&binary), namespace };
                self.open.entry(key).or_default().push(opened);
                binary
            }
        };
        self.lingering.put(Arc::as_ptr(&binary).addr(), (binary.clone(), Instant::now()));
        while self.lingering.len() > if Ration::is_plenty() { MAX_LINGERING } else { 1 } {
            self.lingering.pop_lru();
        }
        Some(binary)
    }

    /// Gives a file that was just opened the identity of its like, if one has been open before.
    fn recognize(&mut self, binary: Binary, identity: &Identity) -> Binary {
        let Module { path, build_id, .. } = &**binary.module();
        let identity = build_id.clone().map_or_else(|| identity.clone(), Identity::BuildId);
        let likeness = (identity, path.clone(), binary.condition());
        let (known, used) =
            self.known.get_or_insert_mut(likeness, || (binary.known().clone(), Instant::now()));
        *used = Instant::now();
        binary.known_as(known.clone())
    }

    /// After one time-out, a process's mmap lock is avoided. After two, so is the process.
    fn search(&mut self, mapped: &MappedFile, path: &Path) -> Option<Binary> {
        if !Ration::is_left() {
            if !std::mem::replace(&mut self.has_run_out, true) {
                tracing::warn!(
                    "the limit on open files leaves no room for more binaries, so some frames \
                     lack names: raise `ulimit -Hn`, or LimitNOFILE in a unit"
                );
            }
            return None;
        }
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

    /// Closes the binaries that only lingered. True if none lingers on. Called several times a second.
    pub fn close_unused(&mut self) -> bool {
        self.namespaces.clear();
        while self.lingering.peek_lru().is_some_and(|(_, (_, used))| used.elapsed() >= LINGER) {
            self.lingering.pop_lru();
        }
        self.lingering.is_empty()
    }

    /// Forgets what has not been mapped for long. Called at every drain.
    pub fn sweep(&mut self) {
        self.hung.clear();
        self.open.retain(|_, opened| {
            opened.retain(|opened| opened.binary.strong_count() > 0);
            !opened.is_empty()
        });
        let is_stale = |(known, used): &(Arc<KnownBinary>, Instant)| {
            Arc::strong_count(known) == 1 && used.elapsed() >= REMEMBERED_FOR
        };
        let stale = self.known.iter().filter(|(_, entry)| is_stale(entry));
        for likeness in stale.map(|(likeness, _)| likeness.clone()).collect::<Vec<_>>() {
            self.known.pop(&likeness);
        }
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
