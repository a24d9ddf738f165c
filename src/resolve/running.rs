//! Gives each thread's exact running time to the stacks that samples found it at.
//!
//! A thread that ran for a few sampling intervals has its time divided by its own samples. One that
//! ran for less has none, or one that says little. But a pool of such threads has as many samples
//! as one thread with all their time would have, so they share them.

use super::accounts::{Holder, UNSAMPLED};
use super::scale::divide;
use crate::model::{CgroupId, Ending, Name, Pid, Running, Stack, Timestamp};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

/// A thread that ran for this many sampling intervals is told by its own samples.
const ENOUGH_INTERVALS: u32 = 3;
/// So many of a stack's outermost frames reach the function that its thread was started with.
const ROOT_FRAMES: usize = 3;

/// One thread's running time.
#[derive(Default)]
pub struct RunningAccount {
    /// The kernel's figure as last seen, and how much of it is still to be yielded.
    seen: Duration,
    owed: Duration,
    /// This period's, without their durations.
    samples: Vec<Running>,
    /// A hash of its stacks' outermost frames.
    root: Option<u64>,
}

impl RunningAccount {
    /// Takes the kernel's figure. Ledgers can come out of order, so only growth counts.
    pub fn follow(&mut self, ran: Duration) {
        self.owed += ran.saturating_sub(self.seen);
        self.seen = self.seen.max(ran);
    }

    /// All that it has run for.
    pub fn total(&self) -> Duration {
        self.seen
    }

    pub fn add(&mut self, sample: Running) {
        self.note_stack(&sample.stack);
        // Copied stacks have ids of their own, so like samples can come apart.
        match self
            .samples
            .iter_mut()
            .rev()
            .take(16)
            .find(|old| Arc::ptr_eq(&old.stack, &sample.stack) && old.thread == sample.thread)
        {
            Some(old) => old.samples += sample.samples,
            None => self.samples.push(sample),
        }
    }

    /// Learns from any stack of the thread which other threads it is like.
    pub fn note_stack(&mut self, stack: &Stack) {
        if stack.ending == Ending::Complete && stack.user.len() >= ROOT_FRAMES {
            let mut hasher = FxHasher::default();
            for frame in stack.user.iter().rev().take(ROOT_FRAMES) {
                frame.file_offset().hash(&mut hasher);
            }
            // One interpreter runs many scripts.
            let script = stack.user.iter().rev().find(|frame| frame.is_interpreted());
            script.and_then(|frame| frame.symbols.last()).map(|it| &it.file).hash(&mut hasher);
            self.root = Some(hasher.finish());
        }
    }
}

/// Threads of one process that were started with one function, or the main threads of one program.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PoolKey {
    process: Name,
    cgroup: CgroupId,
    pid: Option<Pid>,
    root: Option<u64>,
}

#[derive(Default)]
struct Pool {
    /// Each thread's time, without a stack.
    members: Vec<Running>,
    samples: Vec<Running>,
}

/// Ends a period for all threads.
pub struct Settlement {
    enough: Duration,
    pools: FxHashMap<PoolKey, Pool>,
}

impl Settlement {
    pub fn new(hertz: u32) -> Self {
        let enough = (Duration::from_secs(1) * ENOUGH_INTERVALS).checked_div(hertz);
        Self { enough: enough.unwrap_or_default(), pools: FxHashMap::default() }
    }

    /// Takes what a thread is owed. It lived at `time`.
    pub fn take(
        &mut self,
        account: &mut RunningAccount,
        Holder { thread, cgroup }: &Holder,
        time: Timestamp,
        emit: &mut impl FnMut(Running),
    ) {
        let (duration, samples) =
            (std::mem::take(&mut account.owed), std::mem::take(&mut account.samples));
        if duration >= self.enough && !samples.is_empty() {
            return with_time(samples, duration).filter(|it| !it.duration.is_zero()).for_each(emit);
        }
        if duration.is_zero() {
            return;
        }
        let (process, pid) =
            (thread.process.clone(), Some(thread.pid).filter(|pid| pid.0 != thread.tid.0));
        let key = PoolKey { process, cgroup: cgroup.id, pid, root: account.root };
        let pool = self.pools.entry(key).or_default();
        let (thread, cgroup, stack) = (thread.clone(), cgroup.clone(), UNSAMPLED.clone());
        pool.members.push(Running { thread, cgroup, stack, time, cpu: 0, duration, samples: 0 });
        pool.samples.extend(samples);
    }

    /// Yields the time of the threads that share samples.
    pub fn finish(mut self, emit: &mut impl FnMut(Running)) {
        // A thread can end without any whole stack. It is most likely one of its program's commonest.
        let rootless: Vec<_> = self.pools.extract_if(|key, _| key.root.is_none()).collect();
        for (key, pool) in rootless {
            let is_akin = |other: &PoolKey| PoolKey { root: None, ..other.clone() } == key;
            let akin = self.pools.iter_mut().filter(|(other, _)| is_akin(other));
            match akin.map(|(_, pool)| pool).max_by_key(|pool| pool.members.len()) {
                Some(largest) => {
                    largest.members.extend(pool.members);
                    largest.samples.extend(pool.samples);
                }
                None => pool.share_out(emit),
            }
        }
        self.pools.into_values().for_each(|pool| pool.share_out(emit));
    }
}

/// The samples, with `total` divided among them.
fn with_time(samples: Vec<Running>, total: Duration) -> impl Iterator<Item = Running> {
    let weights: Vec<_> = samples.iter().map(|sample| sample.samples as f64).collect();
    let shares = divide(total.as_nanos() as u64, &weights).into_iter().map(Duration::from_nanos);
    samples.into_iter().zip(shares).map(|(sample, duration)| Running { duration, ..sample })
}

impl Pool {
    /// Lays the members' times and the samples' side by side, and cuts at the ends of both. So each
    /// thread and each stack has its due, in no more values than there are of both.
    fn share_out(self, emit: &mut impl FnMut(Running)) {
        let total = self.members.iter().map(|member| member.duration).sum();
        let mut samples = with_time(self.samples, total).peekable();
        for mut member in self.members {
            while let Some(sample) = samples.peek_mut().filter(|_| !member.duration.is_zero()) {
                let duration = sample.duration.min(member.duration);
                sample.duration -= duration;
                member.duration -= duration;
                let (stack, count) = (sample.stack.clone(), std::mem::take(&mut sample.samples));
                if !duration.is_zero() {
                    emit(Running {
                        stack,
                        duration,
                        samples: count,
                        cpu: sample.cpu,
                        ..member.clone()
                    });
                }
                samples.next_if(|sample| sample.duration.is_zero());
            }
            if !member.duration.is_zero() {
                emit(member);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::samples::{stack, thread};
    use crate::model::Cgroup;
    use proptest::prelude::*;

    /// Settles threads of one program, each with its milliseconds and the stacks of its samples.
    fn settle(threads: &[(u64, Vec<Arc<Stack>>)]) -> Vec<Running> {
        let (mut settlement, mut yielded) = (Settlement::new(100), Vec::new());
        let cgroup = Arc::new(Cgroup { id: CgroupId(1), path: "/".into() });
        for (tid, (milliseconds, stacks)) in (100..).zip(threads) {
            let holder = Holder { thread: thread(tid, "worker"), cgroup: cgroup.clone() };
            let mut account = RunningAccount::default();
            account.follow(Duration::from_millis(*milliseconds));
            for stack in stacks.iter().cloned() {
                let (Holder { thread, cgroup }, (time, cpu, duration)) =
                    (holder.clone(), Default::default());
                account.add(Running { thread, cgroup, stack, time, cpu, duration, samples: 1 });
            }
            settlement.take(&mut account, &holder, Timestamp(0), &mut |it| yielded.push(it));
        }
        settlement.finish(&mut |it| yielded.push(it));
        yielded
    }

    fn time_where(yielded: &[Running], test: impl Fn(&Running) -> bool) -> u128 {
        yielded.iter().filter(|it| test(it)).map(|it| it.duration).sum::<Duration>().as_millis()
    }

    #[test]
    fn brief_threads_share_their_samples_and_a_busy_one_keeps_its_own() {
        let [parse, render, crunch] = ["parse", "render", "crunch"].map(|name| stack("", name));
        let mut threads = vec![(1, Vec::new()); 37];
        threads.extend([&parse, &parse, &render].map(|stack| (1, vec![stack.clone()])));
        threads.push((500, vec![crunch.clone()]));
        let yielded = settle(&threads);
        let times =
            [parse, render, crunch].map(|stack| time_where(&yielded, |it| it.stack == stack));
        assert_eq!(times, [26, 13, 500]);
    }

    #[test]
    fn time_without_any_sample_says_so() {
        let yielded = settle(&[(5, Vec::new())]);
        assert_eq!(time_where(&yielded, |it| it.stack.ending == Ending::Unsampled), 5);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_thread_gets_exactly_its_own_time(
            threads in prop::collection::vec((0u64..60, prop::collection::vec("[abc]", 0..4)), 0..12),
        ) {
            let stacks = |names: &[String]| names.iter().map(|name| stack("", name)).collect();
            let threads: Vec<_> = threads.iter().map(|(time, names)| (*time, stacks(names))).collect();
            let yielded = settle(&threads);
            for (tid, (milliseconds, _)) in (100..).zip(threads) {
                prop_assert_eq!(time_where(&yielded, |it| it.thread.tid.0 == tid), milliseconds.into());
            }
        }
    }
}
