//! The file around the records: header, event and features, and how it grows safely.
//!
//! perf wants the table of features right behind the records, so new records overwrite it. The
//! features themselves stand ahead of the records. An append first writes all that lies beyond
//! the old table, which harms nothing if it fails or is killed. Then three small writes in place
//! hide the table, overwrite it, and publish the new size with the new table. A file caught
//! between those has all earlier records and lacks only its features.

use super::abi::{self, Put, feature, field, flag, misc, record};
use super::journal;
use super::writer::Layout;
use crate::model::{BuildId, Header, Pid, Tid, Timestamp};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// perf before 6.3 refuses a larger one.
const ATTR_SIZE: usize = 128;
const SECTION_SIZE: usize = 16;
const IDS_OFFSET: usize = abi::FILE_HEADER_SIZE;
const KERNEL_NAME: &str = "[kernel.kallsyms]";

/// Where a file's bytes go. Tests put a disk here that fails.
pub trait Storage {
    fn put(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl Storage for File {
    fn put(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }
}

impl Storage for &mut Vec<u8> {
    fn put(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut cursor = io::Cursor::new(&mut **self);
        cursor.set_position(offset);
        io::Write::write_all(&mut cursor, bytes)
    }
}

/// A perf.data file that is whole between any two calls.
pub struct Container<S> {
    storage: S,
    data_offset: u64,
    data_size: u64,
    events: u64,
    /// The offset and size of each feature.
    features: BTreeMap<u32, (u64, u64)>,
    kernel_build_id: Vec<u8>,
}

impl<S: Storage> Container<S> {
    /// Writes all that precedes the records, then `records` and those that describe the kernel.
    pub fn create(
        mut storage: S,
        header: &Header,
        layout: Layout,
        mut records: Vec<u8>,
    ) -> io::Result<Self> {
        let events = &abi::EVENTS[..if layout == Layout::WithCpuClock { 2 } else { 1 }];
        let mut head = vec![0; abi::FILE_HEADER_SIZE];
        head.extend(events.iter().flat_map(|event| event.id.to_le_bytes()));
        let mut descriptions = Vec::new();
        descriptions.u32(events.len() as u32).u32(ATTR_SIZE as u32);
        for (event, ids_offset) in events.iter().zip((IDS_OFFSET as u64..).step_by(8)) {
            let attr = attr(event, layout == Layout::Full);
            head.padded(&attr, ATTR_SIZE).u64(ids_offset).u64(8);
            descriptions.padded(&attr, ATTR_SIZE).u32(1).extend(sized_text(event.name));
            descriptions.u64(event.id);
        }

        let mut kernel_build_id = Vec::new();
        if let Some(id) = header.kernel.as_ref().and_then(|kernel| kernel.build_id.as_ref()) {
            put_build_id(&mut kernel_build_id, misc::KERNEL, KERNEL_NAME.as_bytes(), id);
        }
        let mut features = BTreeMap::new();
        for (bit, body) in fixed_features(header, descriptions, &kernel_build_id) {
            features.insert(bit, (head.len() as u64, body.len() as u64));
            head.padded(&body, body.len().next_multiple_of(8));
        }
        storage.put(&head, 0)?;

        put_preamble(&mut records, header);
        let data_offset = head.len() as u64;
        let mut file = Self {
            storage,
            data_offset,
            data_size: 0,
            events: events.len() as u64,
            features,
            kernel_build_id,
        };
        file.append(&mut records)?;
        Ok(file)
    }

    /// Adds `records` and empties the vector. On failure the file keeps what it had.
    pub fn append(&mut self, records: &mut Vec<u8>) -> io::Result<()> {
        let end = self.data_offset + self.data_size;
        let added = records.len() as u64;
        self.put_table(records);
        let (over_table, beyond) = records.split_at(self.table_size());
        self.storage.put(beyond, end + over_table.len() as u64)?;
        self.put_header(false)?;
        self.storage.put(over_table, end)?;
        self.data_size += added;
        records.clear();
        self.put_header(true)
    }

    /// Lists the binaries that samples lie in, adds the late frames, and returns the file's size.
    pub fn finish(
        mut self,
        build_ids: &BTreeMap<PathBuf, BuildId>,
        late_frames: &[u8],
    ) -> io::Result<u64> {
        let mut body = std::mem::take(&mut self.kernel_build_id);
        for (path, id) in build_ids {
            put_build_id(&mut body, misc::USER, path.as_os_str().as_encoded_bytes(), id);
        }
        // The table's new entry is its last, so the header stays true of the others meanwhile.
        let offset = self.size() + if late_frames.is_empty() { 0 } else { SECTION_SIZE as u64 };
        self.features.insert(feature::BUILD_ID, (offset, body.len() as u64));
        if !late_frames.is_empty() {
            let section = (offset + body.len() as u64, late_frames.len() as u64);
            self.features.insert(feature::LATE_FRAMES, section);
            body.extend_from_slice(late_frames);
        }
        self.storage.put(&body, offset)?;
        let mut table = Vec::new();
        self.put_table(&mut table);
        self.storage.put(&table, self.data_offset + self.data_size)?;
        self.put_header(true)?;
        Ok(offset + body.len() as u64)
    }

    pub fn size(&self) -> u64 {
        self.data_offset + self.data_size + self.table_size() as u64
    }

    fn table_size(&self) -> usize {
        self.features.len() * SECTION_SIZE
    }

    fn put_table(&self, out: &mut Vec<u8>) {
        for &(offset, size) in self.features.values() {
            out.u64(offset).u64(size);
        }
    }

    fn put_header(&mut self, with_features: bool) -> io::Result<()> {
        let bits = self.features.keys().fold(0, |bits, bit| bits | 1 << bit);
        let attrs_size = (ATTR_SIZE + SECTION_SIZE) as u64;
        let mut header = abi::MAGIC.to_vec();
        header.u64(abi::FILE_HEADER_SIZE as u64).u64(attrs_size);
        header.u64(IDS_OFFSET as u64 + 8 * self.events).u64(attrs_size * self.events);
        header.u64(self.data_offset).u64(self.data_size);
        header.padded(&[], SECTION_SIZE).u64(if with_features { bits } else { 0 });
        header.resize(abi::FILE_HEADER_SIZE, 0);
        self.storage.put(&header, 0)
    }
}

fn attr(event: &abi::Event, raw: bool) -> Vec<u8> {
    const CLOCKID_OFFSET: usize = 92;
    let fields = field::IDENTIFIER
        | field::IP
        | field::TID
        | field::TIME
        | field::CPU
        | field::PERIOD
        | field::CALLCHAIN
        | field::CGROUP
        | if raw { field::RAW } else { 0 };
    let flags = flag::MMAP
        | flag::MMAP2
        | flag::COMM
        | flag::COMM_EXEC
        | flag::TASK
        | flag::CGROUP
        | flag::BUILD_ID
        | flag::SAMPLE_ID_ALL
        | flag::USE_CLOCKID;
    let (period, read_format) = (1, 0);
    let mut attr = Vec::new();
    attr.u32(abi::TYPE_SOFTWARE).u32(ATTR_SIZE as u32).u64(event.config);
    attr.u64(period).u64(fields).u64(read_format).u64(flags);
    attr.resize(CLOCKID_OFFSET, 0);
    attr.u32(libc::CLOCK_MONOTONIC as u32).resize(ATTR_SIZE, 0);
    attr
}

fn fixed_features(header: &Header, events: Vec<u8>, build_ids: &[u8]) -> [(u32, Vec<u8>); 9] {
    let version = format!("offcpud {} (format {})", env!("CARGO_PKG_VERSION"), journal::VERSION);
    let mut cpus = Vec::new();
    cpus.u32(header.cpus).u32(header.cpus);
    let mut command_line = Vec::new();
    command_line.u32(header.command_line.len() as u32);
    command_line.extend(header.command_line.iter().flat_map(|word| sized_text(word)));
    let mut clock = Vec::new();
    clock.u32(1).u32(libc::CLOCK_MONOTONIC as u32);
    clock.u64(journal::wall_nanos(header.start_wall)).u64(header.start.0);
    [
        (feature::BUILD_ID, build_ids.to_vec()),
        (feature::HOSTNAME, sized_text(&header.hostname)),
        (feature::OSRELEASE, sized_text(&header.kernel_release)),
        (feature::VERSION, sized_text(&version)),
        (feature::ARCH, sized_text(&header.arch)),
        (feature::NRCPUS, cpus),
        (feature::CMDLINE, command_line),
        (feature::EVENT_DESC, events),
        (feature::CLOCK_DATA, clock),
    ]
}

fn sized_text(text: &str) -> Vec<u8> {
    let size = (text.len() + 1).next_multiple_of(64);
    let mut out = Vec::new();
    out.u32(size as u32).padded(text.as_bytes(), size);
    out
}

fn put_build_id(out: &mut Vec<u8>, cpumode: u16, path: &[u8], id: &BuildId) {
    if id.0.len() <= abi::BUILD_ID_SIZE {
        out.record(0, cpumode | misc::BUILD_ID_SIZE, |out| {
            out.u32(u32::MAX).padded(&id.0, abi::BUILD_ID_SIZE).u32(id.0.len() as u32).text(path);
        });
    }
}

/// The event's name, for a file caught without its features, and the kernel's mapping.
fn put_preamble(out: &mut Vec<u8>, header: &Header) {
    const UPDATE_NAME: u64 = 2;
    out.record(record::EVENT_UPDATE, 0, |out| {
        out.u64(UPDATE_NAME).u64(abi::EVENT_ID).text(abi::EVENT_NAME.as_bytes());
    });
    if let Some(kernel) = &header.kernel {
        out.record(record::MMAP, misc::KERNEL, |out| {
            out.u32(u32::MAX).u32(0);
            out.u64(kernel.start).u64(kernel.end.saturating_sub(kernel.start)).u64(kernel.start);
            out.text(format!("{KERNEL_NAME}_text").as_bytes());
            out.sample_id(Pid(0), Tid(0), Timestamp(0));
        });
    }
}
