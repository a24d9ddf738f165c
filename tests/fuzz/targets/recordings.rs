//! perf.data files, and all that is done with what they hold.

use super::file_of;
use crate::analysis::{By, ProfileBuilder, Rules};
use crate::history::{Detail, Past, compact::compact};
use crate::model::{Header, Update};
use crate::perfdata::journal::put_carriers;
use crate::perfdata::{Layout, Reader, Writer};
use crate::render::{self, Format, Options};
use clap::ValueEnum;
use std::io;
use std::time::{Duration, SystemTime};

/// A whole file, ours or perf's.
pub fn recording(input: &[u8]) {
    if let Some((header, updates)) = read(&with_right_checksums(input)) {
        report(&header, &updates, 0);
    }
}

/// A byte that chooses what is done, then the journal of one of our files, then perhaps `LATE` and
/// the journal of its late frames.
pub fn journal(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else { return };
    let file = match rest.windows(4).position(|bytes| bytes == b"LATE") {
        Some(at) => contain(&rest[..at], &rest[at + 4..]),
        None => contain(rest, &[]),
    };
    let Some((header, updates)) = read(&file) else { return };
    match choice % 4 {
        0 => rewrite(&header, &updates),
        1 => look_back(&file, &header, choice / 4),
        _ => report(&header, &updates, usize::from(choice / 4)),
    }
}

fn open(file: &[u8]) -> Option<Reader> {
    Reader::from_file(file_of(file), "input".as_ref()).ok()
}

/// All that comes before the first error.
fn read(file: &[u8]) -> Option<(Header, Vec<Update>)> {
    let reader = open(file)?;
    Some((reader.header().clone(), reader.map_while(Result::ok).collect()))
}

/// Mutations would otherwise all end at the checksum of their record.
fn with_right_checksums(input: &[u8]) -> Vec<u8> {
    let mut file = input.to_vec();
    for (at, _) in input.windows(9).enumerate().filter(|(_, mark)| mark == b"\xffoffcpud\0") {
        let Some((size, rest)) = input.get(at + 17..).and_then(<[u8]>::split_first_chunk) else {
            break;
        };
        let mut crc = flate2::Crc::new();
        crc.update(rest.get(..usize::from_le_bytes(*size)).unwrap_or_default());
        file[at + 13..at + 17].copy_from_slice(&crc.sum().to_le_bytes());
    }
    file
}

/// The least perf.data file that holds these journals.
fn contain(journal: &[u8], late: &[u8]) -> Vec<u8> {
    const HEADER_SIZE: usize = 104;
    let [records, late] = [journal, late].map(|stream| {
        let mut records = Vec::new();
        put_carriers(&mut records, stream);
        records
    });
    let late_frames = 1 << 63;
    let header = [HEADER_SIZE, 0, 0, 0, HEADER_SIZE, records.len(), 0, 0, late_frames, 0, 0, 0];
    let table = [HEADER_SIZE + records.len() + 16, late.len()];
    let (header, table) = (header.map(usize::to_le_bytes), table.map(usize::to_le_bytes));
    [b"PERFILE2", header.as_flattened(), &records, table.as_flattened(), &late].concat()
}

fn report(header: &Header, updates: &[Update], choice: usize) {
    let mut builder = ProfileBuilder::new(Rules::default());
    builder.begin(header);
    updates.iter().for_each(|update| builder.add(update));
    let formats = Format::value_variants();
    let (format, variant) = (formats[choice % formats.len()], choice / formats.len());
    let all = variant % 2 == 1;
    let options = Options {
        by: variant.checked_sub(2).and_then(|at| By::value_variants().get(at)).copied(),
        lines: all,
        wakers: all,
        idle: all,
        stacks: all,
        explain: all,
        addresses: all,
        ..Options::default()
    };
    let _ = render::render(&builder.finish(), format, &options, &mut io::sink());
}

/// Whatever can be read can be written, and is then read back the same.
fn rewrite(header: &Header, updates: &[Update]) {
    let mut file = Vec::new();
    // A file with samples has pieces in place of dormant waits, and no file needs an empty list.
    let has_dormant = updates.iter().any(|it| matches!(it, Update::Dormant(_)));
    let layout = if has_dormant { Layout::WithoutSamples } else { Layout::Full };
    let counts = |update: &&Update| !matches!(update, Update::Dormant(it) if it.0.is_empty());
    let mut writer = Writer::with_layout(&mut file, header, layout).unwrap();
    updates.iter().for_each(|update| writer.write(update.clone()).unwrap());
    writer.finish().unwrap();
    let (header_again, updates_again) = read(&file).unwrap();
    let [before, after] =
        [updates, &updates_again[..]].map(|it| Vec::from_iter(it.iter().filter(counts)));
    assert_eq!((header, before), (&header_again, after));
}

/// Takes the file for a segment of history, and reads a window of it before and after compaction.
fn look_back(file: &[u8], header: &Header, choice: u8) {
    let directory = tempfile::tempdir().unwrap();
    let step = Duration::from_millis(100);
    let start = header.start_wall + step * u32::from(choice % 8);
    let range = match choice / 8 {
        0 => SystemTime::UNIX_EPOCH..start + Duration::from_secs(1 << 36),
        steps => start..start + step * u32::from(steps),
    };
    let past = Past { directory: directory.path().to_owned(), range };
    let mut compacted = Vec::new();
    let _ = compact(open(file).unwrap(), &Rules::default(), &mut compacted);
    for segment in [file, &compacted] {
        std::fs::write(past.directory.join("offcpud-v1-0000000000000.data"), segment).unwrap();
        for detail in [Detail::FULL, Detail { bytes: 0, entries: 0, rows: 2, ..Detail::FULL }] {
            let _ = past.profile(Rules::default(), detail, |window| window);
        }
    }
}
