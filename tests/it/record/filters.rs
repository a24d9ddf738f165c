//! Filters by length and by state.

use super::assert_measured;
use crate::support::offcpud::{Recording, record};
use crate::support::workload::{Measured, workload};
use std::time::Duration;

const BOUND: Duration = Duration::from_millis(200);

fn record_kinds(flags: &[&str]) -> Recording {
    record(flags, &workload("record/kinds"))
}

#[test]
fn min_block_time_leaves_out_shorter_waits() {
    let recording = record_kinds(&["--min-block-time", "200ms"]);
    let (time, count) = recording.tally(&["--grep", "^one_long$"]);
    assert!(count >= 1 && time >= Duration::from_millis(390), "{count} waits, {time:?}");
    // On a busy machine a short sleep can last that long too.
    let (time, count) = recording.tally(&["--grep", "^many_short$"]);
    assert!(time >= BOUND * count as u32, "{count} waits, {time:?}");
}

#[test]
fn max_block_time_leaves_out_longer_waits_even_across_drains() {
    let recording = record_kinds(&["--max-block-time", "200ms", "--drain-interval", "100ms"]);
    let folded = recording.folded().under("one_long");
    assert!(folded.total() < BOUND, "{folded}");
    let measured = Measured::labelled(&recording.stdout, "many_short");
    let overlong = measured.waited.div_duration_f64(BOUND) as u64;
    let (_, count) = recording.tally(&["--grep", "^many_short$"]);
    assert!(count + overlong >= 50, "{count} waits, {measured:?}");
}

#[test]
fn a_state_is_chosen_by_name_or_by_bit_mask() {
    for (state, kept, dropped) in [
        ("uninterruptible", "in_vfork", ["one_long", "stopped"]),
        ("2", "in_vfork", ["one_long", "stopped"]),
        ("interruptible", "one_long", ["in_vfork", "stopped"]),
        ("stopped", "stopped", ["in_vfork", "one_long"]),
    ] {
        let recording = record_kinds(&["--state", state]);
        let folded = recording.folded();
        assert!(!folded.under(kept).lines.is_empty(), "--state {state}\n{folded}");
        for frame in dropped {
            assert!(folded.under(frame).lines.is_empty(), "--state {state}\n{folded}");
        }
    }
}

#[test]
fn waits_in_every_state_are_recorded_by_default() {
    let recording = record_kinds(&[]);
    for frame in ["one_long", "in_vfork", "stopped"] {
        assert_measured(&recording, frame, 1);
    }
}
