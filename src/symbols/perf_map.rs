//! `/tmp/perf-PID.map`, in which a JIT compiler lists the code that it makes.

use super::names;
use super::ration::Ration;
use super::root::Root;
use crate::deadline::Deadline;
use crate::model::{Name, Pid};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

/// Of a longer map, only the end is read.
const MAX_READ: u64 = 64 << 20;
/// Beyond this many functions, the older half is forgotten.
const MAX_FUNCTIONS: usize = 500_000;
/// Longer lines are ignored.
const MAX_LINE: usize = 64 << 10;
const OPEN_LIMIT: Duration = Duration::from_secs(1);

/// A process's `/tmp/perf-PID.map`, which need not exist yet. `Send + Sync`.
pub struct PerfMap {
    id: u64,
    location: Mutex<Option<Arc<Location>>>,
}

struct Location {
    /// The process's own `/tmp`, which outlasts its mount namespace while we hold it.
    directory: Root,
    name: PathBuf,
    /// Anyone can write to `/tmp`, so only the process's own users and root are believed.
    owners: Vec<u32>,
    /// A map from before this was left by an earlier holder of the pid.
    born: SystemTime,
    _ration: Ration,
}

impl PerfMap {
    /// Cheap. Called while the process likely lives, when it first maps anonymous code.
    pub fn of(pid: Pid) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        static DEADLINE: LazyLock<Mutex<Deadline>> = LazyLock::new(Mutex::default);
        let location = DEADLINE
            .lock()
            .ok()
            .filter(|_| Ration::is_left())
            .and_then(|mut deadline| deadline.run(OPEN_LIMIT, move || Location::of(pid))?);
        let location = Mutex::new(location.map(Arc::new));
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), location })
    }

    fn location(&self) -> MutexGuard<'_, Option<Arc<Location>>> {
        self.location.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets go of the process's `/tmp`. The map gives no more names.
    pub fn close(&self) {
        self.location().take();
    }

    pub fn is_closed(&self) -> bool {
        self.location().is_none()
    }

    /// Unique for the life of this process.
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    /// Opens the map as it is now.
    pub(super) fn open(&self) -> Option<File> {
        let location = self.location().clone()?;
        let file = location.directory.file_itself(&location.name)?;
        let stat = file.metadata().ok()?;
        let is_own = stat.uid() == 0 || location.owners.contains(&stat.uid());
        (is_own && stat.modified().ok()? >= location.born).then_some(file)
    }
}

impl Location {
    fn of(pid: Pid) -> Option<Self> {
        let read = |name| {
            Some(
                String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{name}")).ok()?)
                    .into_owned(),
            )
        };
        let status = read("status")?;
        let numbers = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse().ok()).collect::<Vec<u32>>()
        };
        let ticks: u64 =
            read("stat")?.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let started = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        let uptime =
            Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime))
                .ok()?;
        // Some file systems keep whole seconds.
        let age = uptime.saturating_sub(started) + Duration::from_secs(1);
        Some(Self {
            directory: Root::of(pid)?.directory("/tmp".as_ref())?,
            name: format!("perf-{}.map", numbers("NSpid:").pop().unwrap_or(pid.0)).into(),
            owners: numbers("Uid:"),
            born: SystemTime::now().checked_sub(age)?,
            _ration: Ration::take(),
        })
    }
}

/// Where in a map each address's name is. The names themselves stay in the file.
#[derive(Default)]
pub struct Index {
    /// Disjoint, by start.
    functions: BTreeMap<u64, Function>,
    /// How far the file has been read, and the bytes that lay just before.
    position: u64,
    last_read: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Function {
    end: u64,
    /// The offset of its line.
    line: u64,
}

impl Index {
    /// The name at `address`, as of the last update.
    pub fn find(&self, file: &File, address: u64) -> Option<Name> {
        let (_, function) =
            self.functions.range(..=address).next_back().filter(|(_, f)| address < f.end)?;
        let text = read_at(file, function.line, 2048);
        let (start, end, name) = parse(text.split(|&byte| byte == b'\n').next()?)?;
        (start..end).contains(&address).then(|| names::bounded(name))
    }

    /// Reads what was added to `file`.
    pub fn update(&mut self, file: &File) {
        // Node appends. Java writes the whole map anew.
        if read_at(file, self.position - self.last_read.len() as u64, self.last_read.len())
            != self.last_read
        {
            *self = Self::default();
        }
        let length = file.metadata().map_or(0, |stat| stat.len());
        let mut position = self.position.max(length.saturating_sub(MAX_READ));
        let mut is_mid_line =
            position > self.position || self.last_read.last().is_some_and(|&byte| byte != b'\n');
        while position < length {
            let chunk = read_at(file, position, MAX_LINE);
            // A last line without its newline is still being written.
            let whole = match chunk.iter().rposition(|&byte| byte == b'\n') {
                Some(newline) => &chunk[..=newline],
                None if chunk.len() == MAX_LINE => &chunk[..],
                None => break,
            };
            for line in whole.split_inclusive(|&byte| byte == b'\n') {
                let text = line.strip_suffix(b"\n");
                if let Some((start, end, _)) = text.filter(|_| !is_mid_line).and_then(parse) {
                    self.insert(start, Function { end, line: position });
                }
                is_mid_line = text.is_none();
                position += line.len() as u64;
            }
            self.position = position;
            self.last_read = whole[whole.len().saturating_sub(256)..].to_vec();
        }
    }

    /// Newer code replaces all that it overlaps.
    fn insert(&mut self, start: u64, function: Function) {
        while let Some((&old, _)) =
            self.functions.range(..function.end).next_back().filter(|(_, old)| old.end > start)
        {
            self.functions.remove(&old);
        }
        self.functions.insert(start, function);
        if self.functions.len() > MAX_FUNCTIONS {
            let mut lines: Vec<_> = self.functions.values().map(|function| function.line).collect();
            let median = *lines.select_nth_unstable(MAX_FUNCTIONS / 2).1;
            self.functions.retain(|_, function| function.line >= median);
        }
    }
}

/// Up to `length` bytes.
fn read_at(file: &File, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let count = file.read_at(&mut bytes, offset).unwrap_or(0);
    bytes.truncate(count);
    bytes
}

/// Splits `START SIZE NAME` into start, end and name.
fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let text = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let name = fields.next()?.trim_ascii();
    (size > 0 && !name.is_empty()).then_some((start, start.checked_add(size)?, name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::io::{Seek, Write};

    impl Index {
        fn now(&mut self, file: &File, address: u64) -> Option<Name> {
            self.update(file);
            self.find(file, address)
        }
    }

    #[test]
    fn a_line_counts_once_it_is_whole() {
        let (mut file, mut index) = (tempfile::tempfile().unwrap(), Index::default());
        file.write_all(b"1000 10 JS:*first a.js:1\n0x2000 0x0010 void Sec").unwrap();
        assert_eq!(index.now(&file, 0x100f).as_deref(), Some("JS:*first a.js:1"));
        assert_eq!(index.now(&file, 0x1010), None);
        assert_eq!(index.now(&file, 0x2000), None);
        file.write_all(b"ond.run()\n").unwrap();
        assert_eq!(index.now(&file, 0x2000).as_deref(), Some("void Second.run()"));
    }

    #[test]
    fn a_map_that_is_written_anew_is_read_anew() {
        let (mut file, mut index) = (tempfile::tempfile().unwrap(), Index::default());
        file.write_all(b"1000 10 old\n").unwrap();
        assert_eq!(index.now(&file, 0x1000).as_deref(), Some("old"));
        file.rewind().unwrap();
        file.write_all(b"2000 10 new\n3000 10 newer\n").unwrap();
        assert_eq!(index.now(&file, 0x2000).as_deref(), Some("new"));
        assert_eq!(index.now(&file, 0x1000), None);
    }

    #[test]
    fn a_huge_map_is_read_from_near_its_end() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"\n1000 10 last\n", 1 << 40).unwrap();
        assert_eq!(Index::default().now(&file, 0x1000).as_deref(), Some("last"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_newest_code_names_an_address_whatever_lies_between_the_lines(
            functions in prop::collection::vec((0..100u64, 1..20u64, any::<Vec<u8>>()), 0..12),
        ) {
            let (mut file, mut index) = (tempfile::tempfile().unwrap(), Index::default());
            let mut live: Vec<(u64, u64, String)> = Vec::new();
            for (number, (start, size, junk)) in functions.into_iter().enumerate() {
                file.write_all(&junk).unwrap();
                write!(file, "\n{start:x} {size:x} f{number}\n").unwrap();
                live.retain(|old| old.1 <= start || old.0 >= start + size);
                live.push((start, start + size, format!("f{number}")));
                for address in (number as u64..120).step_by(13) {
                    let expected = live.iter().find(|f| (f.0..f.1).contains(&address));
                    let found = index.now(&file, address);
                    prop_assert_eq!(found.as_deref(), expected.map(|f| &*f.2));
                }
            }
        }
    }
}
