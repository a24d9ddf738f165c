//! Which waits compaction takes for the same activity.
//!
//! It goes by what a report shows. Addresses would not do: a script's frames have none, and one
//! address can hold different code over time.

use crate::analysis::Interners;
use crate::model::{Numbering, Object, Standing, Tid, Wait};
use std::sync::Arc;

/// Equal for the waits of one series. It leaves out what the pieces of an open wait lack, such as
/// the waker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// First, so that runs are stored in its order.
    tid: Tid,
    standing: Standing,
    object: Option<ObjectKey>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum ObjectKey {
    /// Without its owner, which only an open wait has.
    Futex {
        address: u64,
    },
    Other(usize),
}

/// Makes the keys of one segment.
#[derive(Default)]
pub struct Keys(Interners);

impl Keys {
    pub fn of(&mut self, wait: &Wait) -> Key {
        Key {
            tid: wait.thread.tid,
            standing: wait.standing(&mut self.0),
            object: wait.object.as_ref().map(|object| self.object(object)),
        }
    }

    fn object(&mut self, object: &Arc<Object>) -> ObjectKey {
        match **object {
            Object::Futex { address, .. } => ObjectKey::Futex { address },
            _ => ObjectKey::Other(self.0.object(object)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::samples::{at, futex, script_stack, stack, thread, waits};
    use crate::history::tests::{PERIOD, closed, profile};
    use crate::model::period::Period;
    use crate::model::period::tests::{born, exited, period};
    use crate::model::{Ending, Stack, Wait};
    use std::sync::Arc;
    use std::time::Duration;

    /// A sum that fills nine tenths of a period.
    fn naps(stack: &Arc<Stack>) -> Wait {
        waits(&thread(1, "app"), stack, PERIOD * 9 / 10)
    }

    /// A period for each sum.
    fn periods_of(sums: &[&Wait]) -> Vec<Period> {
        let mut periods = Vec::new();
        for (start, &sum) in (0..).step_by(PERIOD as usize).zip(sums) {
            let sum = Wait { time: at(start + PERIOD / 2), ..sum.clone() };
            periods.push(period(start, start + PERIOD, vec![sum]));
        }
        periods
    }

    #[test]
    fn a_change_of_activity_keeps_its_time_though_no_user_address_changes() {
        let usual = naps(&stack("do_nanosleep", "nap main"));
        let mut other_code = Stack::clone(&usual.stack);
        Arc::make_mut(&mut other_code.user[0]).symbols = stack("", "pan").user[0].symbols.clone();
        let missing = |ending| naps(&Arc::new(Stack { ending, ..Stack::default() }));
        let on = |address| Wait { object: futex(address, None), ..usual.clone() };
        for (what, first, second) in [
            ("script", naps(&script_stack("one")), naps(&script_stack("two"))),
            ("code", usual.clone(), naps(&Arc::new(other_code))),
            ("kernel", usual.clone(), naps(&stack("do_sigtimedwait", "nap main"))),
            ("marker", missing(Ending::Lost), missing(Ending::Unsampled)),
            ("object", on(8), on(16)),
            ("name", usual.clone(), Wait { thread: thread(1, "renamed"), ..usual.clone() }),
        ] {
            let directory = closed(&periods_of(&[[&first; 5], [&second; 5]].concat()));
            for (start, expected) in [(0, &first), (5 * PERIOD, &second)] {
                let half = profile(directory.path(), start, start + 5 * PERIOD);
                let [entry] = &half.entries[..] else { panic!("{what}: {:#?}", half.entries) };
                assert_eq!(
                    (&entry.thread, &entry.stack, &entry.object, entry.stats.time),
                    (&expected.thread, &expected.stack, &expected.object, expected.duration * 5),
                    "{what}"
                );
            }
        }
    }

    #[test]
    fn a_share_of_a_run_is_an_estimate_inside_its_threads_life() {
        let mut periods = periods_of(&[&naps(&script_stack("one")); 4]);
        periods[0].updates.push(born(1, 200));
        periods[3].updates.push(exited(1, 11_800));
        let directory = closed(&periods);
        assert!(profile(directory.path(), 0, 200).entries.is_empty());
        assert!(profile(directory.path(), 11_800, 12_000).entries.is_empty());
        assert_eq!(profile(directory.path(), 100, 11_900).totals().estimated, Duration::ZERO);

        // This is a whole period, so an estimate shows that it went into a run.
        let third = profile(directory.path(), 2 * PERIOD, 3 * PERIOD);
        assert_eq!(third.totals().estimated, third.totals().time);
        assert!(third.totals().time.abs_diff(Duration::from_millis(2700)).as_millis() < 270);
        assert!(third.entries[0].timeline.is_empty());
    }
}
