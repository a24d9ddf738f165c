//! The perf records in a buffer: our samples, and the kernel's own news of mappings and names.

use super::event::{Event, Mapped};
use crate::model::{Name, Pid, Timestamp};
use crate::symbols::Identity;
use libbpf_rs::libbpf_sys as sys;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// What every record is stamped with and every sample holds.
pub const SAMPLE_TYPE: u64 = (sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_RAW) as u64;

const MISC_COMM_EXEC: u16 = 1 << 13;

/// A perf record that matters to us.
pub enum Record<'a> {
    /// What a BPF program wrote.
    Sample(&'a [u8]),
    Event(Event),
    /// This many records found the buffer full.
    Lost(u64),
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_ne_bytes)
    }
}

/// Reads one record, header included, and when it was emitted.
pub fn parse(bytes: &[u8]) -> Option<(Timestamp, Record<'_>)> {
    let mut fields = Fields(bytes);
    let kind = fields.u32()?;
    let misc = u16::from_ne_bytes(fields.bytes()?);
    fields.bytes::<2>()?;
    if kind == sys::PERF_RECORD_SAMPLE {
        let time = Timestamp(fields.u64()?);
        let size = fields.u32()?;
        return Some((time, Record::Sample(fields.0.get(..size as usize)?)));
    }
    let (body, time) = fields.0.split_last_chunk()?;
    let (mut fields, time) = (Fields(body), Timestamp(u64::from_ne_bytes(*time)));
    let record = match kind {
        sys::PERF_RECORD_LOST => Record::Lost(fields.u64().and(fields.u64())?),
        sys::PERF_RECORD_COMM => {
            let (pid, tid) = (fields.u32()?, fields.u32()?);
            if pid != tid {
                return None;
            }
            let (name, exec) = (Name::from_c_field(fields.0), misc & MISC_COMM_EXEC != 0);
            Record::Event(Event::Named { pid: Pid(pid), name, exec })
        }
        sys::PERF_RECORD_MMAP2 => Record::Event(Event::Mapped(mapping(fields, time)?)),
        _ => return None,
    };
    Some((time, record))
}

fn mapping(mut fields: Fields, time: Timestamp) -> Option<Box<Mapped>> {
    let (pid, _tid) = (Pid(fields.u32()?), fields.u32()?);
    let (start, length, file_offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let (major, minor, inode) = (fields.u32()?, fields.u32()?, fields.u64()?);
    let _generation = fields.u64()?;
    // Another tool's wish for build ids leaves that flag in our records, but not the ids.
    let identity = Identity::Inode { major, minor, inode };
    let _protection_and_flags = fields.u64()?;
    let path = OsStr::from_bytes(fields.0.split(|&byte| byte == 0).next()?).into();
    let range = start..start.checked_add(length)?;
    Some(Box::new(Mapped { time, pid, range, file_offset, path, identity }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_mapping_reads_as_the_kernel_lays_it_out_and_a_cut_one_does_not_panic(
            pid: u32, start in 0u64..1 << 47, length in 1u64..1 << 32, offset: u64, time: u64,
            major: u32, minor: u32, inode: u64, flags in prop::sample::select(&[0u32, 1 << 14][..]),
            path in "/[a-z ]{1,40}",
            cut: prop::sample::Index,
        ) {
            let mut bytes = [10u32.to_ne_bytes(), flags.to_ne_bytes()].concat();
            bytes.extend([pid, 7].map(u32::to_ne_bytes).concat());
            bytes.extend([start, length, offset].map(u64::to_ne_bytes).concat());
            bytes.extend([major, minor].map(u32::to_ne_bytes).concat());
            bytes.extend(inode.to_ne_bytes());
            bytes.resize(72, 0);
            bytes.extend(path.bytes());
            bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
            bytes.extend(time.to_ne_bytes());

            let Some((_, Record::Event(Event::Mapped(mapped)))) = parse(&bytes) else {
                panic!("not read as a mapping");
            };
            let expected = Mapped {
                time: Timestamp(time),
                pid: Pid(pid),
                range: start..start + length,
                file_offset: offset,
                path: path.into(),
                identity: Identity::Inode { major, minor, inode },
            };
            prop_assert_eq!(*mapped, expected);
            parse(&bytes[..cut.index(bytes.len())]);
        }
    }
}
