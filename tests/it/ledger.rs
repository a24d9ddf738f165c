//! The BPF ledger, run in the kernel on inputs that no scheduler can be made to produce.

use crate::support::bpf::{self, run};

#[test]
fn an_interval_that_ends_before_it_starts_adds_no_time_and_is_an_anomaly() {
    let object = bpf::load("interval");
    let time_and_anomalies = |start: u64, end: u64| {
        let packed = run(&object, "close_interval", &[start, end]);
        (packed >> 8, packed & 0xff)
    };
    assert_eq!(time_and_anomalies(1000, 1700), (700, 0));
    assert_eq!(time_and_anomalies(1000, 1000), (0, 0));
    assert_eq!(time_and_anomalies(1700, 1000), (0, 1));
}

#[test]
fn a_sleeper_queues_from_its_waking_and_a_preempted_thread_all_the_time() {
    let object = bpf::load("interval");
    let queued = |state: u64| {
        let wakings = [0, 1, 999, 1000, 1001, 1699, 1700, 1701, 1 << 62];
        wakings.map(|woken_at| run(&object, "time_in_queue", &[state, 1000, 1700, woken_at]))
    };
    assert_eq!(queued(0), [700; 9]);
    for asleep in 1..5 {
        assert_eq!(queued(asleep), [0, 700, 700, 700, 699, 1, 0, 0, 0]);
    }
}

#[test]
fn a_time_is_counted_in_the_bucket_of_its_logarithm() {
    let object = bpf::load("interval");
    let edges = (0..63).flat_map(|bits| [(1u64 << bits) - 1, 1 << bits, 3 << bits >> 1]);
    for time in edges.chain((0..1 << 25).step_by(499)) {
        let expected = 1 << (time >> 9).max(1).ilog2().min(27);
        for is_short in 0..=u64::from(time < 1 << 25) {
            assert_eq!(run(&object, "bucket_bits", &[time, is_short]), expected, "{time} ns");
        }
    }
}

/// A thread that takes the same waits over and over, each as its length and the stint before it.
/// Gives the time that each one's samples stand for, as a multiple of its own, and the share of all
/// waits for which the thread drew.
fn lots(waits: &[(u64, u64)], times: u64, quanta: [u64; 3]) -> (Vec<f64>, f64) {
    let (object, mut now) = (bpf::load("lot"), 1 << 40);
    let (mut estimates, mut draws) = (vec![0.0; waits.len()], 0);
    for _ in 0..times {
        for (estimate, &(length, stint)) in estimates.iter_mut().zip(waits) {
            now += stint;
            let bits = run(&object, "wait", &[&[now, length], &quanta[..]].concat());
            assert_ne!(bits & 3, 3, "a winner was passed over at {now}");
            assert!(bits & 2 == 0 || length < 1 << 25, "a long wait was passed over at {now}");
            let stands_for = (bits & 1) * length.max(1 << (bits >> 3));
            *estimate += stands_for as f64 / (length * times) as f64;
            (draws, now) = (draws + (bits >> 2 & 1), now + length);
        }
    }
    (estimates, draws as f64 / (times * waits.len() as u64) as f64)
}

#[test]
fn samples_stand_for_each_wait_fairly_whatever_its_rhythm_and_the_quanta_of_its_cpus() {
    const EIGHTH: u64 = 1 << 21;
    let in_step_with_the_rounds = [(EIGHTH - 1000, 1000); 8];
    let in_bursts = [(EIGHTH, 50_000_000), (EIGHTH, 10), (EIGHTH, 10), (3 * EIGHTH, 10)];
    let of_all_lengths = [(2_000_000, 7), (9_000_000, 300), (40_000_000, 5000)];
    for waits in [&in_step_with_the_rounds[..], &in_bursts, &of_all_lengths] {
        for quanta in [[22; 3], [26; 3], [22, 25, 25], [24, 25, 24], [24, 24, 25], [0, 24, 24]] {
            // The rarest has some 600 wins, so that is four standard deviations.
            let (estimates, _) = lots(waits, 20_000, quanta);
            let is_fair = |estimate: &f64| (estimate - 1.0).abs() < 0.16;
            assert!(estimates.iter().all(is_fair), "{estimates:?} of {waits:?} with {quanta:?}");
        }
    }
}

#[test]
fn a_busy_thread_draws_twice_in_a_round_and_not_for_each_wait() {
    let (_, draws) = lots(&[(90_000, 10_000)], 100_000, [24; 3]);
    let in_a_round = draws * f64::from(1 << 24) / 100_000.0;
    assert!((1.0..2.1).contains(&in_a_round), "{in_a_round}");
}
