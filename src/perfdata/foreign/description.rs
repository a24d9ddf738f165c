//! What one of perf's files says of itself: its events and features.

use crate::model::{BuildId, Header, Name, Timestamp};
use crate::perfdata::abi::{self, Fields, feature, field, flag, misc};
use crate::perfdata::records::{FileHeader, Record, SECTION_LIMIT, Section, read_section};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::time::{Duration, SystemTime};

/// perf's default for `--off-cpu-thresh`. The file does not state it.
const THRESHOLD: Duration = Duration::from_millis(500);
/// The largest feature that is read, and the most events or words of a command line. A hole in a
/// sparse file reads as any number of empty ones.
const FEATURE_LIMIT: u64 = 8 << 20;
const COUNT_LIMIT: usize = 1 << 14;

/// One event of the recording.
pub struct Attr {
    pub fields: u64,
    pub read_format: u64,
    pub has_sample_id: bool,
    pub off_cpu: bool,
    name: Name,
}

/// Everything outside the records.
pub struct Description {
    attrs: Vec<Attr>,
    by_id: FxHashMap<u64, usize>,
    features: FxHashMap<u32, Vec<u8>>,
    build_ids: FxHashMap<Vec<u8>, BuildId>,
    modified: SystemTime,
}

impl Description {
    pub fn read(file: &File, layout: &FileHeader) -> Result<Self> {
        let mut this = Self {
            attrs: Vec::new(),
            by_id: FxHashMap::default(),
            features: read_features(file, layout),
            build_ids: FxHashMap::default(),
            modified: file.metadata()?.modified()?,
        };
        let names = event_names(this.feature(feature::EVENT_DESC)).unwrap_or_default();
        let attrs = read_section(file, layout.attrs)?;
        let count = layout.attrs.size / layout.attr_size.max(1);
        ensure!(count <= COUNT_LIMIT as u64, "it claims {count} events");
        let mut attrs = Fields(&attrs);
        let mut id_bytes = 0u64;
        while !attrs.0.is_empty() {
            let attr = Fields(attrs.bytes(layout.attr_size.saturating_sub(16))?);
            let ids = Section::parse(&mut attrs)?;
            id_bytes = id_bytes.saturating_add(ids.size);
            ensure!(id_bytes <= SECTION_LIMIT, "its events claim {id_bytes} bytes of ids");
            for id in read_section(file, ids)?.as_chunks().0 {
                this.by_id.insert(u64::from_le_bytes(*id), this.attrs.len());
            }
            this.attrs.push(parse_attr(attr, names.get(this.attrs.len()))?);
        }
        ensure!(!this.attrs.is_empty(), "it describes no event");
        this.build_ids = build_ids(this.feature(feature::BUILD_ID)).unwrap_or_default();
        Ok(this)
    }

    /// The event that a record belongs to. All events keep their id in the same place.
    pub fn attr_of(&self, record: &Record) -> &Attr {
        let words = record.body.as_chunks().0;
        let fields = self.attrs[0].fields;
        let count = |mask: u64| (fields & mask).count_ones() as usize;
        let position = match (fields & field::IDENTIFIER != 0, record.kind == abi::record::SAMPLE) {
            (true, true) => Some(0),
            (true, false) => words.len().checked_sub(1),
            _ if fields & field::ID == 0 => None,
            (_, true) => Some(count(field::IP | field::TID | field::TIME | field::ADDR)),
            (_, false) => words.len().checked_sub(1 + count(field::STREAM_ID | field::CPU)),
        };
        let id = position.and_then(|position| words.get(position)).copied().map(u64::from_le_bytes);
        &self.attrs[id.and_then(|id| self.by_id.get(&id)).copied().unwrap_or(0)]
    }

    pub fn build_id_of(&self, path: &[u8]) -> Option<BuildId> {
        self.build_ids.get(path).cloned()
    }

    pub fn event_names(&self) -> String {
        self.attrs.iter().map(|attr| &*attr.name).collect::<Vec<_>>().join(", ")
    }

    pub fn header(&self, start: Timestamp, end: Timestamp) -> Header {
        let text = |bit| Name::from_bytes(self.feature(bit).sized_text().unwrap_or_default());
        let mut words = self.feature(feature::CMDLINE);
        let _count = words.u32();
        let ended_at_last_write = self.modified.checked_sub(end.since(start));
        Header {
            hostname: text(feature::HOSTNAME),
            kernel_release: text(feature::OSRELEASE),
            arch: text(feature::ARCH),
            boot_id: Name::default(),
            cpus: self.feature(feature::NRCPUS).u32().unwrap_or(1),
            command_line: std::iter::from_fn(|| words.sized_text().ok().map(Name::from_bytes))
                .take(COUNT_LIMIT)
                .collect(),
            start,
            start_wall: self
                .wall_clock(start)
                .ok()
                .or(ended_at_last_write)
                .unwrap_or(self.modified),
            threshold: THRESHOLD,
            kernel: None,
        }
    }

    /// Only a recording made with `-k` pairs its clock with the wall clock.
    fn wall_clock(&self, time: Timestamp) -> Result<SystemTime> {
        let mut fields = self.feature(feature::CLOCK_DATA);
        let (_version_and_clock, wall, own) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let nanos = wall.wrapping_add(time.0).wrapping_sub(own);
        Ok(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos))
    }

    fn feature(&self, bit: u32) -> Fields<'_> {
        Fields(self.features.get(&bit).map_or(&[], Vec::as_slice))
    }
}

/// Features only add names, so those that a truncated file lacks are left out.
fn read_features(file: &File, layout: &FileHeader) -> FxHashMap<u32, Vec<u8>> {
    use feature::{ARCH, BUILD_ID, CLOCK_DATA, CMDLINE, EVENT_DESC, HOSTNAME, NRCPUS, OSRELEASE};
    [BUILD_ID, HOSTNAME, OSRELEASE, ARCH, NRCPUS, CMDLINE, EVENT_DESC, CLOCK_DATA]
        .into_iter()
        .filter_map(|bit| Some((bit, layout.feature(file, bit, FEATURE_LIMIT)?)))
        .collect()
}

fn parse_attr(mut attr: Fields, name: Option<&Name>) -> Result<Attr> {
    let (kind, _size, config, _period) = (attr.u32()?, attr.u32()?, attr.u64()?, attr.u64()?);
    let (fields, read_format, flags) = (attr.u64()?, attr.u64()?, attr.u64()?);
    let bpf_output = kind == abi::TYPE_SOFTWARE && config == abi::CONFIG_BPF_OUTPUT;
    Ok(Attr {
        fields,
        read_format,
        has_sample_id: flags & flag::SAMPLE_ID_ALL != 0,
        off_cpu: bpf_output && name.is_none_or(|name| name.starts_with(abi::EVENT_NAME)),
        name: name.cloned().unwrap_or_else(|| format!("{kind}:{config}").as_str().into()),
    })
}

fn event_names(mut section: Fields) -> Result<Vec<Name>> {
    let (count, attr_size) = (section.u32()?, section.u32()?);
    let name = |_| {
        section.bytes(attr_size.into())?;
        let ids = section.u32()?;
        let name = Name::from_bytes(section.sized_text()?);
        section.bytes(8 * u64::from(ids))?;
        Ok(name)
    };
    ensure!(count as usize <= COUNT_LIMIT, "it claims {count} events");
    (0..count).map(name).collect()
}

fn build_ids(mut section: Fields) -> Result<FxHashMap<Vec<u8>, BuildId>> {
    let mut ids = FxHashMap::default();
    while !section.0.is_empty() {
        let (_kind, rest) = (section.u32()?, section.u32()?);
        let mut body = Fields(section.bytes(u64::from(rest >> 16).saturating_sub(8))?);
        let (_pid, id, size) = (body.u32()?, body.bytes(abi::BUILD_ID_SIZE as u64)?, body.u32()?);
        let size = if rest as u16 & misc::BUILD_ID_SIZE != 0 { size as u8 } else { u8::MAX };
        ids.insert(body.text().to_vec(), BuildId(id[..id.len().min(size.into())].to_vec()));
    }
    Ok(ids)
}
