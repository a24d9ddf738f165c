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

/// A sleep, as `struct wait` in lot.bpf.c has it.
#[derive(Clone, Copy, Debug)]
struct Sleep {
    length: u64,
    stint_before: u64,
    /// From its start. A waking can come just before that.
    woken_after: i64,
    /// Of the CPUs at its start, its waking and its end.
    quanta: [u64; 3],
    thinning: u64,
}

/// It queues for half of its length.
fn sleep(length: u64, stint_before: u64, quanta: [u64; 3]) -> Sleep {
    Sleep { length, stint_before, woken_after: length as i64 / 2, quanta, thinning: 0 }
}

#[derive(Debug, Default)]
struct Lots {
    /// The time that each sleep's samples stand for, as a multiple of its own.
    estimates: Vec<f64>,
    draws: u64,
    samples: u64,
    samples_with_waker: u64,
    wakers: u64,
}

impl Lots {
    /// Of a thread that takes the same sleeps over and over.
    fn of(sleeps: &[Sleep], times: u64) -> Self {
        let (object, mut now) = (bpf::load("lot"), 1u64 << 40);
        let mut lots = Self { estimates: vec![0.0; sleeps.len()], ..Self::default() };
        for _ in 0..times {
            for (estimate, sleep) in lots.estimates.iter_mut().zip(sleeps) {
                now += sleep.stint_before;
                let when = [now, sleep.length, now.wrapping_add_signed(sleep.woken_after)];
                let bits =
                    run(&object, "wait", &[&when, &sleep.quanta, &[sleep.thinning][..]].concat());
                let [is_sample, is_passed_over, draws, has_waker] =
                    [0, 1, 2, 3].map(|n| bits >> n & 1);
                assert_eq!(is_sample & is_passed_over, 0, "a winner was passed over at {now}");
                assert!(is_passed_over == 0 || sleep.length < 1 << 25, "a long one was, at {now}");
                let stands_for = is_sample * sleep.length.max(bits >> 4 << 14);
                *estimate += stands_for as f64 / (sleep.length * times) as f64;
                lots.draws += draws;
                lots.samples += is_sample;
                lots.samples_with_waker += is_sample & has_waker;
                lots.wakers += has_waker;
                now += sleep.length;
            }
        }
        lots
    }

    /// The rarest sleep of any test has some 600 wins, so that is four standard deviations.
    fn are_fair(&self) -> bool {
        self.estimates.iter().all(|estimate| (estimate - 1.0).abs() < 0.16)
    }
}

const EIGHTH: u64 = 1 << 21;

#[test]
fn samples_stand_for_each_wait_fairly_whatever_its_rhythm_and_the_quanta_of_its_cpus() {
    let in_step_with_the_rounds = [(EIGHTH - 1000, 1000); 8];
    let in_bursts = [(EIGHTH, 50_000_000), (EIGHTH, 10), (EIGHTH, 10), (3 * EIGHTH, 10)];
    let of_all_lengths = [(2_000_000, 7), (9_000_000, 300), (40_000_000, 5000)];
    for waits in [&in_step_with_the_rounds[..], &in_bursts, &of_all_lengths] {
        for quanta in [[22; 3], [26; 3], [22, 25, 25], [24, 25, 24], [24, 24, 25], [0, 24, 24]] {
            let sleeps: Vec<_> =
                waits.iter().map(|&(it, stint)| sleep(it, stint, quanta)).collect();
            let lots = Lots::of(&sleeps, 20_000);
            assert!(lots.are_fair(), "{lots:?} of {sleeps:?}");
            assert_eq!(
                lots.samples_with_waker, lots.wakers,
                "wakers were taken in vain: {sleeps:?}"
            );
        }
    }
}

#[test]
fn a_waking_that_races_with_the_switch_out_leaves_the_next_lot_fair() {
    let racing = Sleep { woken_after: -1, ..sleep(EIGHTH, 20_000_000, [24, 0, 24]) };
    let lots = Lots::of(&[sleep(EIGHTH, 20_000_000, [0; 3]), racing], 20_000);
    assert!(lots.are_fair(), "{lots:?}");
}

#[test]
fn a_thinned_flood_stands_for_its_time_with_an_eighth_of_the_samples_and_their_wakers() {
    let [whole, thinned] = [0, 3].map(|thinning| {
        let woken_after = EIGHTH as i64 / 2 - 1;
        Lots::of(&[Sleep { thinning, woken_after, ..sleep(EIGHTH / 2, 1000, [24; 3]) }], 100_000)
    });
    assert!(thinned.are_fair(), "{thinned:?}");
    assert!(thinned.samples.abs_diff(whole.samples / 8) <= 2, "{thinned:?} of {whole:?}");
    assert_eq!([thinned.wakers, thinned.samples_with_waker], [thinned.samples; 2]);
}

#[test]
fn a_busy_thread_draws_twice_in_a_round_and_not_for_each_wait() {
    let lots = Lots::of(&[sleep(90_000, 10_000, [24; 3])], 100_000);
    let in_a_round = lots.draws as f64 * f64::from(1 << 24) / 1e10;
    assert!((1.0..2.1).contains(&in_a_round), "{in_a_round}");
}

#[test]
fn a_capture_takes_more_of_the_budget_under_a_fine_quantum_and_less_in_a_young_thread() {
    const COST: u64 = 1000;
    const BURST: u64 = 1 << 24;
    const STEP: u64 = 1 << 20;
    const OLD: u64 = 32;
    let object = bpf::load("price");
    let price =
        |lead, switches, length, quantum| run(&object, "price", &[lead, switches, length, quantum]);
    // Within its burst, a CPU has no quantum but one that a wait brings along.
    assert_eq!(price(0, OLD, 1000, 0), COST);
    assert_eq!(price(0, OLD, 1 << 20, 24), COST);
    assert_eq!(price(0, OLD, (1 << 20) - 1, 24), 16 * COST);

    let amid_the_step_of_16_ms = BURST + 10 * STEP + STEP / 2;
    assert_eq!(price(BURST + 1, OLD, 1 << 20, 14), 16 * COST);
    assert_eq!(price(amid_the_step_of_16_ms - 3 * COST, OLD, 1000, 24), 3 * COST);
    assert_eq!(price(amid_the_step_of_16_ms, OLD, 1000, 24), COST);
    assert_eq!(price(BURST + 1, OLD - 1, 1000, 6), COST / 8);
}
