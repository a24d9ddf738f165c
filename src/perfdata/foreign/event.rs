//! The records of perf's files that matter to off-CPU time.

use super::description::{Attr, Description};
use crate::model::{BuildId, Cgroup, CgroupId, Name, Pid, Tid};
use crate::perfdata::abi::{self, Fields, field, misc, record};
use crate::perfdata::records::Record;
use anyhow::Result;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub enum Event {
    Sample(Sample),
    /// A sample of another event, which only shows that the recording still ran.
    Tick,
    Comm {
        pid: Pid,
        tid: Tid,
        name: Name,
        exec: bool,
    },
    Fork {
        pid: Pid,
        tid: Tid,
        parent_pid: Pid,
        parent_tid: Tid,
    },
    Exit {
        pid: Pid,
        tid: Tid,
    },
    Map(Map),
    Cgroup(Cgroup),
    Lost(u64),
    RoundEnd,
}

#[derive(Default)]
pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub period: u64,
    pub chain: Vec<u64>,
    pub cgroup: u64,
}

pub struct Map {
    pub pid: Pid,
    pub range: Range<u64>,
    pub file_offset: u64,
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
}

/// A record's time and meaning. Records that describe the start have time zero.
pub fn parse(description: &Description, record: &Record) -> Result<Option<(u64, Event)>> {
    let attr = description.attr_of(record);
    let mut body = Fields(record.body);
    let event = match record.kind {
        record::SAMPLE => return sample(attr, body).map(Some),
        record::FINISHED_ROUND => return Ok(Some((0, Event::RoundEnd))),
        record::COMM => Event::Comm {
            pid: Pid(body.u32()?),
            tid: Tid(body.u32()?),
            name: Name::from_bytes(body.text()),
            exec: record.misc & misc::COMM_EXEC != 0,
        },
        record::FORK | record::EXIT => {
            let (pid, parent_pid) = (Pid(body.u32()?), Pid(body.u32()?));
            let (tid, parent_tid) = (Tid(body.u32()?), Tid(body.u32()?));
            match record.kind {
                record::FORK => Event::Fork { pid, tid, parent_pid, parent_tid },
                _ => Event::Exit { pid, tid },
            }
        }
        record::MMAP | record::MMAP2
            if record.misc & (misc::CPUMODE | misc::MMAP_DATA) == misc::USER =>
        {
            Event::Map(map(description, record)?)
        }
        record::CGROUP => {
            Event::Cgroup(Cgroup { id: CgroupId(body.u64()?), path: Name::from_bytes(body.text()) })
        }
        record::LOST => {
            let (_id, count) = (body.u64()?, body.u64()?);
            Event::Lost(count)
        }
        _ => return Ok(None),
    };
    Ok(Some((trailing_time(attr, record.body).unwrap_or(0), event)))
}

fn trailing_time(attr: &Attr, body: &[u8]) -> Option<u64> {
    if !attr.has_sample_id || attr.fields & field::TIME == 0 {
        return None;
    }
    let later = attr.fields & (field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER);
    let word = body.as_chunks().0.iter().nth_back(later.count_ones() as usize)?;
    Some(u64::from_le_bytes(*word))
}

fn map(description: &Description, record: &Record) -> Result<Map> {
    let mut body = Fields(record.body);
    let (pid, _tid) = (Pid(body.u32()?), body.u32()?);
    let (start, size, file_offset) = (body.u64()?, body.u64()?, body.u64()?);
    let mut build_id = None;
    if record.kind == record::MMAP2 {
        let (size, id) = (body.u32()? as u8, body.bytes(abi::BUILD_ID_SIZE as u64)?);
        let _protection_and_flags = body.u64()?;
        if record.misc & misc::MMAP_BUILD_ID != 0 {
            build_id = id.get(..size.into()).map(|id| BuildId(id.to_vec()));
        }
    }
    Ok(Map {
        pid,
        range: start..start.saturating_add(size),
        file_offset,
        path: OsStr::from_bytes(body.text()).into(),
        build_id: build_id.or_else(|| description.build_id_of(body.text())),
    })
}

fn sample(attr: &Attr, mut body: Fields) -> Result<(u64, Event)> {
    let has = |field| attr.fields & field != 0;
    let mut word = |field| if has(field) { body.u64() } else { Ok(0) };
    let (_id, ip) = (word(field::IDENTIFIER)?, word(field::IP)?);
    let (ids, time) = (word(field::TID)?, word(field::TIME)?);
    if !attr.off_cpu {
        return Ok((time, Event::Tick));
    }
    let _unused = (word(field::ADDR)?, word(field::ID)?, word(field::STREAM_ID)?);
    let (cpu, period) = (word(field::CPU)? as u32, word(field::PERIOD)?);
    let mut sample =
        Sample { pid: ids as u32, tid: (ids >> 32) as u32, cpu, period, ..Sample::default() };
    if has(field::READ) {
        skip_counts(&mut body, attr.read_format)?;
    }
    sample.chain = if has(field::CALLCHAIN) { chain(&mut body)? } else { vec![ip] };
    if has(field::RAW) {
        let size = body.u32()?;
        let mut raw = Fields(body.bytes(size.into())?);
        // Before 6.16 the field, where present at all, is empty.
        if size > 4 {
            (sample.pid, sample.tid, sample.period) = (raw.u32()?, raw.u32()?, raw.u64()?);
            (sample.chain, sample.cgroup) = (chain(&mut raw)?, raw.u64()?);
            return Ok((time, Event::Sample(sample)));
        }
    }
    if has(field::CGROUP) {
        sample.cgroup = body.u64()?;
    }
    Ok((time, Event::Sample(sample)))
}

fn chain(fields: &mut Fields) -> Result<Vec<u64>> {
    let size = fields.u64()?.saturating_mul(8);
    Ok(fields.bytes(size)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

fn skip_counts(body: &mut Fields, format: u64) -> Result<()> {
    const TIMES: u64 = 0b11;
    const GROUP: u64 = 1 << 3;
    const ID_AND_LOST: u64 = 1 << 2 | 1 << 4;
    let members = if format & GROUP != 0 { body.u64()? } else { 1 };
    let words = members.saturating_mul(1 + u64::from((format & ID_AND_LOST).count_ones()));
    body.bytes(words.saturating_add((format & TIMES).count_ones().into()).saturating_mul(8))?;
    Ok(())
}
