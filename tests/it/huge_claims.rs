//! A file's word for its own sizes costs neither memory nor time.

use crate::support::offcpud::offcpud;
use crate::support::process::{Finished, run, wrapped};
use crate::support::{repository, scratch};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

const HUGE: u64 = 1 << 39;
/// Places in a file's header.
const ATTR_SIZE: usize = 16;
const ATTRS: usize = 24;
const DATA: usize = 40;
const FEATURES: usize = 72;

/// Reports on `bytes` and a terabyte of zeros behind them, with 128 MiB of memory and 20 s of CPU.
fn report(bytes: &[u8]) -> Finished {
    let directory = scratch();
    let path = directory.path().join("huge.data");
    let file = File::create(&path).unwrap();
    file.write_all_at(bytes, 0).unwrap();
    file.set_len(2 * HUGE).unwrap();
    // Unlike RLIMIT_AS, this leaves out the address space that malloc only reserves.
    let limits = ["prlimit", "--data=134217728", "--cpu=20"];
    run(&mut wrapped(&limits, offcpud(&["report"]).arg(path)))
}

fn from_perf() -> Vec<u8> {
    fs::read(repository("tests/data/perf-7.2.data")).unwrap()
}

fn word(bytes: &[u8], at: usize) -> usize {
    usize::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

fn with(mut bytes: Vec<u8>, at: usize, words: &[u64]) -> Vec<u8> {
    bytes.splice(at..at + 8 * words.len(), words.iter().flat_map(|word| word.to_le_bytes()));
    bytes
}

/// perf's file with these records ahead of its own.
fn with_records(records: &[u8]) -> Vec<u8> {
    let mut bytes = from_perf();
    let (start, size) = (word(&bytes, DATA), word(&bytes, DATA + 8));
    bytes.splice(start..start, records.iter().copied());
    with(with(bytes, FEATURES, &[0]), DATA + 8, &[(size + records.len()) as u64])
}

fn record(kind: u64, misc: u64, words: &[u64]) -> Vec<u8> {
    let header = kind | misc << 32 | (8 + 8 * words.len() as u64) << 48;
    [header].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn a_header_that_claims_huge_sizes_is_refused() {
    let perf = from_perf();
    let ids = word(&perf, ATTRS) + word(&perf, ATTR_SIZE) - 16;
    for (at, words, cause) in [
        (ATTR_SIZE, &[HUGE][..], "ends before its fields"),
        (ATTRS + 8, &[HUGE], "claims a size"),
        (ATTR_SIZE, &[64, 1 << 20, 32 << 20], "524288 events"),
        (ids + 8, &[HUGE], "bytes of ids"),
        (DATA, &[HUGE], "first record"),
    ] {
        report(&with(perf.clone(), at, words)).failed_saying(&["huge.data", cause]);
    }
}

#[test]
fn a_journal_that_claims_huge_sizes_is_refused() {
    let journal = |claimed: u64, load: [u8; 8]| {
        let mut crc = flate2::Crc::new();
        crc.update(&load);
        let (path, version_and_sum) = (*b"offcpud\0", 1 | u64::from(crc.sum()) << 32);
        let [path, load] = [path, load].map(u64::from_le_bytes);
        with_records(&record(19, 0, &[u64::MAX, path, version_and_sum, claimed, load]))
    };
    let huge_entry = *b"\x20\xff\xff\xff\xff\xff\x7f\0";
    let huge_host_name = *b"\x20\x06\xff\xff\xff\xff\xff\x7f";
    report(&journal(HUGE, [0; 8])).failed_saying(&["huge.data", "ends before its fields"]);
    report(&journal(8, huge_entry)).failed_saying(&["huge.data", "claims a size"]);
    report(&journal(8, huge_host_name)).failed_saying(&["huge.data", "damaged"]);
}

#[test]
fn features_that_claim_huge_sizes_and_counts_cost_only_their_names() {
    for size in [4 << 20, 60 << 20, HUGE] {
        let mut bytes = from_perf();
        let (table, end) = (word(&bytes, DATA) + word(&bytes, DATA + 8), bytes.len() as u64);
        for feature in 0..word(&bytes, FEATURES).count_ones() as usize {
            bytes = with(bytes, table + 16 * feature, &[end, size]);
        }
        bytes.extend(u32::MAX.to_le_bytes());
        report(&bytes).succeeded();
    }
}

#[test]
fn forks_do_not_multiply_the_memory_that_mappings_take() {
    const PARENT: u64 = 1 << 24;
    let ids = |pid: u64| pid | PARENT << 32;
    // The words behind each record's own hold its time, wherever that is looked for.
    let timed = |kind, misc, words: &[u64]| record(kind, misc, &[words, &[1; 6]].concat());
    let maps = (1..6000).flat_map(|page| timed(1, 2, &[ids(PARENT), page << 12, 4096, 0, 0]));
    let forks = (1..6000).flat_map(|n| timed(7, 0, &[ids(PARENT + n), ids(PARENT + n), 1]));
    report(&with_records(&maps.chain(forks).collect::<Vec<_>>())).succeeded();
}
