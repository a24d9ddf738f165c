//! Writer and reader against each other, against a failing disk, and against damage.

mod arbitrary;
mod foreign;
mod view;

use super::container::Storage;
use super::{Layout, Reader, Writer, journal};
use crate::model::{Frame, Stack, Symbol, Update, Wait};
use arbitrary::{header, plain_drain, plain_wait, updates};
use proptest::prelude::*;
use proptest::sample::Index;
use std::io::{self, Write};
use std::sync::Arc;

/// Keeps every state that the file passes through, and refuses to grow beyond `capacity`.
struct Disk {
    states: Vec<Vec<u8>>,
    capacity: usize,
}

impl Disk {
    fn new(capacity: usize) -> Self {
        Self { states: vec![Vec::new()], capacity }
    }

    fn bytes(&self) -> &[u8] {
        self.states.last().unwrap()
    }
}

impl Storage for &mut Disk {
    fn put(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (start, mut state) = (offset as usize, self.bytes().to_vec());
        let end = (start + bytes.len()).min(self.capacity.max(start));
        state.resize(state.len().max(end), 0);
        state[start..end].copy_from_slice(&bytes[..end - start]);
        self.states.push(state);
        if end - start < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

fn write_to(disk: &mut Disk, updates: &[Update], layout: Layout) -> io::Result<u64> {
    let mut writer = Writer::with_layout(disk, &header(), layout)?;
    updates.iter().try_for_each(|update| writer.write(update.clone()))?;
    writer.finish()
}

fn written(updates: &[Update]) -> Vec<u8> {
    let mut disk = Disk::new(usize::MAX);
    let size = write_to(&mut disk, updates, Layout::Full).unwrap();
    assert_eq!(size, disk.bytes().len() as u64);
    disk.bytes().to_vec()
}

fn open(bytes: &[u8]) -> anyhow::Result<Reader> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    Reader::open(file.path())
}

fn read(bytes: &[u8]) -> anyhow::Result<Vec<Update>> {
    open(bytes)?.collect()
}

fn waits(updates: &[Update]) -> impl Iterator<Item = &Wait> {
    updates.iter().filter_map(Update::wait)
}

fn failure(bytes: &[u8]) -> String {
    format!("{:#}", read(bytes).unwrap_err())
}

fn two_periods() -> Vec<Update> {
    let wait = |tid| Update::Wait(plain_wait(tid, tid.into(), 3));
    vec![wait(1), plain_drain(), wait(2), wait(3), plain_drain()]
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn what_is_written_is_read_back(updates in updates()) {
        let bytes = written(&updates);
        prop_assert_eq!(open(&bytes).unwrap().header().clone(), header());
        prop_assert_eq!(read(&bytes).unwrap(), updates);
    }

    #[test]
    fn a_cut_or_damaged_file_yields_an_error_or_a_true_prefix(
        updates in updates(), at: Index, byte: u8, cut: bool,
    ) {
        let mut bytes = written(&updates);
        let at = at.index(bytes.len());
        if cut { bytes.truncate(at) } else { bytes[at] = byte }
        if let Ok(read) = read(&bytes) && cut {
            prop_assert!(updates.starts_with(&read));
        }
    }

    #[test]
    fn a_damaged_journal_with_right_checksums_never_panics(
        updates in updates(), damage: [(Index, u8); 3],
    ) {
        let mut stream = journal::begin(&header()).unwrap();
        stream.extend(journal::Encoder::default().encode(&updates).unwrap());
        for (at, byte) in damage {
            *at.get_mut(&mut stream) = byte;
        }
        let mut decoder = journal::Decoder::default();
        decoder.feed(&stream);
        let _ = decoder.header();
        let decoded = std::iter::from_fn(|| decoder.update().ok()?).count();
        prop_assert!(decoded <= stream.len());
    }
}

#[test]
fn a_writer_killed_after_any_write_leaves_whole_periods() {
    let (updates, mut disk) = (two_periods(), Disk::new(usize::MAX));
    write_to(&mut disk, &updates, Layout::Full).unwrap();
    let mut lengths = Vec::new();
    for state in disk.states.iter().skip_while(|state| open(state).is_err()) {
        let read = read(state).unwrap();
        assert!(updates.starts_with(&read));
        assert_eq!(view::replay(state).len(), waits(&read).count());
        lengths.push(read.len());
    }
    lengths.dedup();
    assert_eq!(lengths, [0, 2, 5]);
}

#[test]
fn a_disk_that_fills_at_any_point_keeps_the_earlier_periods() {
    let updates = two_periods();
    let mut lengths = Vec::new();
    for capacity in (written(&[]).len()..written(&updates).len()).step_by(23) {
        let mut disk = Disk::new(capacity);
        let error = write_to(&mut disk, &updates, Layout::Full).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        let read = read(disk.bytes()).unwrap();
        assert!(updates.starts_with(&read));
        assert_eq!(view::replay(disk.bytes()).len(), waits(&read).count());
        lengths.push(read.len());
    }
    lengths.dedup();
    assert_eq!(lengths[..2], [0, 2]);
}

#[test]
fn a_definition_larger_than_a_record_is_read_back() {
    let mut wait = plain_wait(1, 0, 40_000);
    wait.primitive = Some("long".repeat(50_000).as_str().into());
    let updates = [Update::Wait(wait), plain_drain()];
    assert!(read(&written(&updates)).unwrap() == updates);
}

#[test]
fn late_names_reach_earlier_frames_unless_they_conflict() {
    let wait = plain_wait(1, 0, 3);
    let renamed = |level: usize, name: &str| {
        let symbols = Arc::from([Symbol { name: name.into(), file: None, line: None }]);
        Arc::new(Frame { symbols, ..Frame::clone(&wait.stack.user[level]) })
    };
    let mut disk = Disk::new(usize::MAX);
    let mut writer = Writer::new(&mut disk, &header()).unwrap();
    writer.write(Update::Wait(wait.clone())).unwrap();
    writer.write(plain_drain()).unwrap();
    writer.name_late(&[renamed(0, "late"), renamed(1, "one"), renamed(1, "other")]).unwrap();
    assert_eq!(writer.finish().unwrap(), disk.bytes().len() as u64);

    let updates = read(disk.bytes()).unwrap();
    let frames = &waits(&updates).next().unwrap().stack.user;
    assert_eq!((&frames[0], &frames[1..]), (&renamed(0, "late"), &wait.stack.user[1..]));
}

#[test]
fn equal_stacks_are_read_as_one_value() {
    let wait = || Update::Wait(plain_wait(1, 0, 3));
    let read = read(&written(&[wait(), plain_drain(), wait(), plain_drain()])).unwrap();
    let stacks: Vec<&Arc<Stack>> = waits(&read).map(|wait| &wait.stack).collect();
    assert!(Arc::ptr_eq(stacks[0], stacks[1]));
}

#[test]
fn a_period_of_very_many_waits_is_written_in_several_rounds() {
    let wait = Update::Wait(plain_wait(1, 0, 1));
    let mut updates = vec![wait; 70_000];
    updates.push(plain_drain());
    let bytes = written(&updates);
    assert!(read(&bytes).unwrap() == updates);
    assert_eq!(view::replay(&bytes).len(), 3);
}

#[test]
fn thirty_seconds_of_a_thousand_idle_threads_stay_under_ten_megabytes() {
    let period: Vec<_> = (1..=1000).map(|tid| Update::Wait(plain_wait(tid, 0, 30))).collect();
    let mut writer = Writer::new(tempfile::tempfile().unwrap(), &header()).unwrap();
    for update in (0..11).flat_map(|_| period.iter().cloned().chain([plain_drain()])) {
        writer.write(update).unwrap();
    }
    assert!(writer.finish().unwrap() < 10_000_000);
}

#[test]
fn a_compressed_recording_is_read_like_a_plain_one() {
    let compressed = zstd::encode_all(&written(&two_periods())[..], 0).unwrap();
    assert_eq!(read(&compressed).unwrap(), two_periods());
}

#[test]
fn a_later_version_damage_and_other_files_are_each_named() {
    let bytes = written(&two_periods());
    let carrier = bytes.windows(9).position(|bytes| bytes == b"\xffoffcpud\0").unwrap() + 9;
    let changed = |at: usize| [&bytes[..at], &[bytes[at] + 2], &bytes[at + 1..]].concat();
    assert!(failure(&changed(carrier)).contains("format version 3"));
    assert!(failure(&changed(carrier + 20)).contains("damaged"));
    assert!(failure(b"#!/bin/sh\n").contains("not a perf.data file"));
    assert!(failure(b"").contains("empty"));
}

#[test]
fn a_huge_claimed_size_is_refused_at_once() {
    let mut decoder = journal::Decoder::default();
    decoder.feed(&postcard::to_stdvec(&(0u8, 1u64 << 40)).unwrap());
    assert!(decoder.update().unwrap_err().to_string().contains("claims a size"));
}
