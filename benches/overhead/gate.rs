//! Takes a profiler off the scheduler and puts it back, once a second.
//!
//! A recording needs seconds to start and to settle, in which the machine's speed drifts by more than
//! a recording costs. Behind a gate it goes on running, and only its hooks and samplers come and go.

use crate::profiler::{Attached, Empty, Profiler};
use crate::series::Series;
use crate::support::workload::Workload;
use std::thread::sleep;
use std::time::Duration;

/// The gate is mostly open, since a budget that is saved while it is shut is spent afterwards.
const OPEN: Duration = Duration::from_millis(800);
const SHUT: Duration = Duration::from_millis(100);
/// Taking a program off any tracepoint slows a server by up to 8% for some 70 ms.
const AFTER_SHUTTING: Duration = Duration::from_millis(100);
/// The kernel has just patched its code, and the recorder makes up for the switches that it missed.
const AFTER_OPENING: Duration = Duration::from_millis(3);

pub struct Gate {
    pub attached: Attached,
    changes: u64,
}

/// CPU time, and how many units of work it was for.
#[derive(Clone, Copy)]
pub struct Work {
    pub time: Duration,
    pub units: f64,
}

impl Work {
    fn microseconds_each_since(self, earlier: Self) -> f64 {
        (self.time - earlier.time).as_secs_f64() * 1e6 / (self.units - earlier.units)
    }
}

impl Gate {
    pub fn before(profiler: Profiler, targets: &[&str]) -> Self {
        let is_at_tracepoints =
            |flag: &&str| !flag.contains("kprobe") && !flag.contains("switch-out");
        assert!(
            profiler != Profiler::Kprobe && targets.iter().all(is_at_tracepoints),
            "no gate for that hook"
        );
        if profiler == Profiler::None {
            // So its row shows what the gate's own changes do.
            return Self { attached: Attached::Empty(Empty::at(&["elsewhere"])), changes: 0 };
        }
        let library = Workload::new("gate.c").flags(&["-shared", "-fPIC"]).build();
        Self { attached: profiler.attach_with(targets, Some(&library)), changes: 0 }
    }

    fn change(&mut self) {
        let shuts = self.changes.is_multiple_of(2);
        if let Attached::Empty(empty) = &mut self.attached {
            empty.set_attached(!shuts);
        } else if let Some(recorder) = self.attached.process_mut() {
            recorder.go();
            let label = format!("gate {} ", self.changes);
            let off: u32 = recorder.await_stdout(&label)[label.len()..].parse().unwrap();
            assert_eq!(off > 0, shuts, "the gate has missed the recorder's hooks");
        }
        self.changes += 1;
        sleep(if shuts { AFTER_SHUTTING } else { AFTER_OPENING });
    }

    /// Microseconds a unit while it is shut, and the percentage that it takes more while it is open.
    /// Both are medians of so many swings, since the machine's speed can leap by a fifth in any one.
    /// `so_far` tells the work of each party to a unit.
    pub fn swing<const PARTIES: usize>(
        &mut self,
        times: u32,
        so_far: impl Fn() -> [Work; PARTIES],
    ) -> [f64; 2] {
        let measure = |length| -> f64 {
            let before = so_far();
            sleep(length);
            so_far().iter().zip(before).map(|(to, from)| to.microseconds_each_since(from)).sum()
        };
        let (mut bare, mut added) = (Series::default(), Series::default());
        // Open on both sides, so that a steady drift cancels.
        for _ in 0..times {
            let before = measure(OPEN / 2);
            self.change();
            let shut = measure(SHUT);
            self.change();
            let open = before.midpoint(measure(OPEN / 2));
            bare.push(shut);
            added.push(100.0 * (open / shut - 1.0));
        }
        [bare.median(), added.median()]
    }
}
