//! A long history, made of a short one.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const NANOS_PER_MILLI: u64 = 1_000_000;
/// The length of a wall clock's nanoseconds in a journal, where a byte holds seven bits.
const TIME_BYTES: usize = 9;
/// What a record begins with that carries a stretch of the journal.
const CARRIER: &[u8; 16] = b"\xff\xff\xff\xff\xff\xff\xff\xffoffcpud\0";

/// A closed segment or a summary, whose name is `PREFIX-START-END` and the rest.
struct Stored {
    prefix: PathBuf,
    start: u64,
    end: u64,
    rest: String,
    plain: Vec<u8>,
}

fn stored(directory: &Path) -> Vec<Stored> {
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.ends_with(".zst"))?;
        let (prefix, times) = name.split_at("offcpud-v1".len());
        let [start, end] = [1, 15].map(|at| times[at..][..13].parse().unwrap());
        let plain = zstd::decode_all(fs::File::open(entry.path()).unwrap()).unwrap();
        Some(Stored {
            prefix: directory.join(prefix),
            start,
            end,
            rest: times[28..].to_owned(),
            plain,
        })
    };
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(read).collect()
}

/// Puts copies of the closed segments and their summaries before them, each followed by a gap, until
/// history is so long. Returns how often each is there then.
pub fn repeat_backwards(state: &Path, length: Duration, gap: Duration) -> u64 {
    let segments = stored(state);
    let first = segments.iter().map(|it| it.start).min().expect("no segment is closed");
    let cycle = segments.iter().map(|it| it.end).max().unwrap() - first + gap.as_millis() as u64;
    let copies = (length.as_millis() as u64).div_ceil(cycle);
    let files = segments.into_iter().chain(stored(&state.join("summaries")));
    for Stored { prefix, start, end, rest, mut plain } in files {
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
            let path =
                format!("{}-{:013}-{:013}{rest}", prefix.display(), start - back, end - back);
            fs::write(path, zstd::bulk::compress(&plain, 3).unwrap()).unwrap();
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
