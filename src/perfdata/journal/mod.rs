//! The updates of a recording as a stream of bytes, and the records that carry it.
//!
//! A record type of our own would stop perf, and a feature section is complete only at the end.
//! So the stream travels in CGROUP records for a cgroup that does not exist, behind the NUL of
//! its path. Every reader skips those bytes, and no sample names that cgroup.

mod census;
mod decode;
mod encode;
mod extras;
mod stored;
mod survey;

pub use decode::Decoder;
pub use encode::{Encoder, begin, frames};
pub use stored::{nanos, wall_nanos};

use super::abi::{Fields, Put, record};
use super::records::Record;
use crate::model::{Pid, Tid, Timestamp};
use anyhow::ensure;

/// The format's version. It rises with any change that an older reader would misread.
pub const VERSION: u32 = 1;
/// That of a stretch with dormant waits, whose time a reader of version 1 would miss.
pub const VERSION_WITH_DORMANT: u32 = 2;
/// The largest entry that is written or believed.
const ENTRY_LIMIT: usize = 16 << 20;
/// The id and path of the made-up cgroup.
const CARRIER_MARK: &[u8; 16] = b"\xff\xff\xff\xff\xff\xff\xff\xffoffcpud\0";
const CARRIER_LOAD: usize = 65_000;

/// Wraps a stretch of the stream in as many records as it takes.
pub fn put_carriers(out: &mut Vec<u8>, stream: &[u8]) {
    put_carriers_of(VERSION, out, stream);
}

pub fn put_carriers_of(version: u32, out: &mut Vec<u8>, stream: &[u8]) {
    for load in stream.chunks(CARRIER_LOAD) {
        out.record(record::CGROUP, 0, |out| {
            out.extend_from_slice(CARRIER_MARK);
            out.u32(version).u32(checksum(load)).u64(load.len() as u64);
            out.padded(load, load.len().next_multiple_of(8));
            out.sample_id(Pid(0), Tid(0), Timestamp(0));
        });
    }
}

/// The file is of a later format than this release knows.
#[derive(Debug, thiserror::Error)]
#[error(
    "it has format version {0}, and this offcpud reads up to {VERSION_WITH_DORMANT}: use a newer offcpud"
)]
pub struct TooNew(u32);

/// The stretch of the stream in a record, if it carries one.
pub fn carried<'a>(record: &Record<'a>) -> anyhow::Result<Option<&'a [u8]>> {
    if record.kind != record::CGROUP {
        return Ok(None);
    }
    let Some(mut fields) = record.body.strip_prefix(CARRIER_MARK).map(Fields) else {
        return Ok(None);
    };
    let version = fields.u32()?;
    ensure!(version <= VERSION_WITH_DORMANT, TooNew(version));
    let (sum, size) = (fields.u32()?, fields.u64()?);
    let load = fields.bytes(size)?;
    ensure!(checksum(load) == sum, "a record does not match its checksum");
    Ok(Some(load))
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
