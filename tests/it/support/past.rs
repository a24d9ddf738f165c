//! A long history, made of a short one.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

const NANOS_PER_MILLI: u64 = 1_000_000;
/// The length of a wall clock's nanoseconds in a journal, where a byte holds seven bits.
const TIME_BYTES: usize = 9;
/// What a record begins with that carries a stretch of the journal.
const CARRIER: &[u8; 16] = b"\xff\xff\xff\xff\xff\xff\xff\xffoffcpud\0";

/// Puts copies of the closed segments before them, each followed by a gap, until history is so
/// long. Returns how often each is there then.
pub fn repeat_backwards(state: &Path, length: Duration, gap: Duration) -> u64 {
    let parse = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (start, end) =
            name.strip_prefix("offcpud-v1-")?.strip_suffix(".data.zst")?.split_once('-')?;
        let plain = zstd::decode_all(fs::File::open(entry.path()).unwrap()).unwrap();
        Some((start.parse::<u64>().ok()?, end.parse::<u64>().ok()?, plain))
    };
    let segments: Vec<_> = fs::read_dir(state).unwrap().flatten().filter_map(parse).collect();
    let first = segments.iter().map(|it| it.0).min().expect("no segment is closed");
    let cycle = segments.iter().map(|it| it.1).max().unwrap() - first + gap.as_millis() as u64;
    let copies = (length.as_millis() as u64).div_ceil(cycle);
    for (start, end, mut plain) in segments {
        let own = (start - 1000) * NANOS_PER_MILLI..(end + 1000) * NANOS_PER_MILLI;
        let times = plain.windows(TIME_BYTES).map(decode).enumerate();
        let times: Vec<_> = times
            .filter_map(|(at, time)| Some((at, time.filter(|it| own.contains(it))?)))
            .collect();
        let marks = plain.windows(CARRIER.len()).enumerate().filter(|(_, bytes)| bytes == CARRIER);
        let carriers: Vec<_> = marks.map(|(at, _)| at + CARRIER.len()).collect();
        for back in (1..copies).map(|copy| copy * cycle) {
            for &(at, time) in &times {
                plain[at..][..TIME_BYTES].copy_from_slice(&encode(time - back * NANOS_PER_MILLI));
            }
            for &at in &carriers {
                put_checksum(&mut plain[at..]);
            }
            let name = format!("offcpud-v1-{:013}-{:013}.data.zst", start - back, end - back);
            fs::write(state.join(name), zstd::bulk::compress(&plain, 3).unwrap()).unwrap();
        }
    }
    copies
}

/// The fields are a version, the checksum, a length and the stretch.
fn put_checksum(fields: &mut [u8]) {
    let length = u64::from_le_bytes(fields[8..16].try_into().unwrap());
    let mut crc = flate2::Crc::new();
    crc.update(&fields[16..][..length as usize]);
    fields[4..8].copy_from_slice(&crc.sum().to_le_bytes());
}

fn decode(bytes: &[u8]) -> Option<u64> {
    let time = bytes.iter().rev().fold(0, |time, byte| time << 7 | u64::from(byte & 0x7f));
    (encode(time) == bytes).then_some(time)
}

fn encode(time: u64) -> [u8; TIME_BYTES] {
    std::array::from_fn(|at| (time >> (7 * at)) as u8 & 0x7f | u8::from(at + 1 < TIME_BYTES) << 7)
}

/// Returns once the daemon has made summaries, and none for so long.
pub fn await_summaries(state: &Path, calm: Duration) {
    let (mut count, mut changed) = (0, Instant::now());
    while count == 0 || changed.elapsed() < calm {
        assert!(changed.elapsed() < Duration::from_secs(120), "no summary is made");
        std::thread::sleep(calm / 10);
        let now = fs::read_dir(state.join("summaries")).map_or(0, Iterator::count);
        if std::mem::replace(&mut count, now) != now {
            changed = Instant::now();
        }
    }
}
