//! Files that perf wrote. `tests/data/README.md` has the figures that perf gives for them.

use super::{failure, open, read, waits};
use crate::model::Delivery::{self, Direct, Dumped};
use proptest::prelude::*;
use proptest::sample::Index;

const OLD: &[u8] = include_bytes!("../../../tests/data/perf-6.1.data");
const NEW: &[u8] = include_bytes!("../../../tests/data/perf-7.2.data");

fn summary(bytes: &[u8]) -> Vec<(u32, u32, String, u128, Delivery)> {
    let updates = read(bytes).unwrap();
    waits(&updates)
        .map(|wait| {
            let comm = wait.thread.comm.to_string();
            (wait.thread.pid.0, wait.thread.tid.0, comm, wait.duration.as_nanos(), wait.delivery)
        })
        .collect()
}

#[test]
fn the_older_layout_gives_perfs_totals_without_its_other_events() {
    assert_eq!(summary(OLD), [(91, 91, "perf".into(), 336_287_180, Dumped)]);
    assert_eq!(&*open(OLD).unwrap().header().kernel_release, "6.1.0-50-amd64");
}

#[test]
fn the_raw_layout_gives_perfs_totals() {
    let direct = (106, 106, "naps".into(), 300_466_107, Direct);
    assert_eq!(summary(NEW), [direct, (106, 107, "naps".into(), 208_281_821, Dumped)]);
}

#[test]
fn frames_of_absent_binaries_read_as_file_and_offset() {
    let updates = read(NEW).unwrap();
    let frames = &waits(&updates).next().unwrap().stack.user;
    let frames: Vec<_> = frames.iter().map(|frame| frame.placeholder()).collect();
    assert_eq!(frames, ["naps+0x117b", "naps+0x1190", "naps+0x11f8", "libc.so.6+0x2724a"]);
}

#[test]
fn swapped_ids_in_a_direct_sample_are_put_right() {
    const DIRECT_SAMPLES_IDS: usize = 0x644;
    let mut bytes = NEW.to_vec();
    bytes[DIRECT_SAMPLES_IDS] = 107;
    assert_eq!(summary(&bytes)[0], (106, 107, "naps".into(), 300_466_107, Direct));
}

#[test]
fn a_recording_of_other_events_says_so() {
    let mut bytes = OLD.to_vec();
    while let Some(at) = bytes.windows(11).position(|bytes| bytes == b"offcpu-time") {
        bytes[at..at + 11].copy_from_slice(b"other-event");
    }
    assert!(failure(&bytes).contains("no off-CPU samples (its events: cpu-clock, other-event"));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn damage_never_panics_or_invents_samples(damage: [(Index, u8); 4], length: Index, cut: bool) {
        let mut bytes = NEW.to_vec();
        for (at, byte) in damage {
            bytes[at.index(0x900)] = byte;
        }
        if cut {
            bytes.truncate(length.index(NEW.len()));
        }
        prop_assert!(read(&bytes).map_or(0, |updates| waits(&updates).count()) <= 2);
    }
}
