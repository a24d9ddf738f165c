//! How each thread's time divides among the nodes of the graph.

use super::intern::address;
use super::{Entry, Node, Reason, Share, ratio, total};
use crate::model::{Meanwhile, Pid, State, Thread, Tid};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// A thread that runs for this long between two blocks is slow by its own code. The turns that
/// others get meanwhile count as part of that, unless other programs take three quarters.
const LONG_RUN: Duration = Duration::from_millis(10);

pub struct Budget<'a> {
    pub thread: &'a Thread,
    pub nodes: Vec<Share<usize>>,
    /// The wait that had not ended at the stop, and its node.
    pub last: Option<(usize, &'a Entry)>,
}

pub struct Budgets<'a> {
    threads: FxHashMap<Tid, Budget<'a>>,
    processes: FxHashMap<Pid, Vec<Tid>>,
    by_wait: FxHashMap<(Tid, usize, bool), usize>,
    /// Without it, what a thread's waits leave of the recording stands in.
    pub has_running_time: bool,
}

impl<'a> Budgets<'a> {
    pub fn new(nodes: &[Node<'a>]) -> Self {
        let (threads, processes, by_wait) = Default::default();
        let mut all = Self { threads, processes, by_wait, has_running_time: false };
        let mut blocks = FxHashMap::<Tid, u64>::default();
        let mut lost_to_own = FxHashMap::<Tid, f64>::default();
        for (at, node) in nodes.iter().enumerate() {
            for &entry in &node.entries {
                if !entry.rivals.is_empty() {
                    *lost_to_own.entry(entry.thread.tid).or_default() +=
                        seconds_lost_to_own_program(entry);
                }
                all.add(at, entry);
                let count = blocks.entry(entry.thread.tid).or_default();
                *count =
                    count.saturating_add(if entry.is_blocked() { entry.stats.count } else { 0 });
            }
        }
        for (tid, budget) in &mut all.threads {
            let reason = |share: &Share<usize>| nodes[share.of].class().reason;
            let is_queue =
                |it: &Share<usize>| matches!(reason(it), Reason::Runqueue | Reason::Preempted);
            let queued = total(budget.nodes.iter().filter(|it| is_queue(it)).map(|it| it.time));
            let stints = u32::try_from(blocks[tid]).unwrap_or(u32::MAX).saturating_add(1);
            let own = lost_to_own.get(tid).copied().unwrap_or(0.0);
            let runs_long = |it: &&mut Share<usize>| {
                reason(it) == Reason::Running
                    && it.time / stints >= LONG_RUN
                    && 3.0 * (it.time.as_secs_f64() + own) >= queued.as_secs_f64() - own
            };
            if let Some(running) = budget.nodes.iter_mut().find(runs_long) {
                running.time = running.time.saturating_add(queued);
                budget.nodes.retain(|it| !is_queue(it));
            }
        }
        all
    }

    fn add(&mut self, at: usize, entry: &'a Entry) {
        let (thread, time) = (&*entry.thread, entry.stats.time);
        let budget = self.threads.entry(thread.tid).or_insert_with(|| {
            self.processes.entry(thread.pid).or_default().push(thread.tid);
            Budget { thread, nodes: Vec::new(), last: None }
        });
        match budget.nodes.last_mut().filter(|last| last.of == at) {
            Some(last) => last.time = last.time.saturating_add(time),
            None => budget.nodes.push(Share { of: at, time }),
        }
        if entry.class.reason == Reason::Running {
            self.has_running_time = true;
        } else if entry.is_first_part() {
            let key = (thread.tid, address(&entry.stack), entry.state == State::Runnable);
            self.by_wait.entry(key).or_insert(at);
            budget.last = budget.last.or(entry.still_waiting.then_some((at, entry)));
        }
    }

    /// `None` for a thread outside the recording.
    pub fn of(&self, tid: Tid) -> Option<&Budget<'a>> {
        self.threads.get(&tid)
    }

    pub fn of_process(&self, pid: Pid) -> impl Iterator<Item = &Budget<'a>> {
        self.processes.get(&pid).into_iter().flatten().filter_map(|&tid| self.of(tid))
    }

    /// The node of a waker's own wait.
    pub fn node_of(&self, waker: Tid, own: &Meanwhile) -> Option<usize> {
        self.by_wait.get(&(waker, address(&own.stack), own.state == State::Runnable)).copied()
    }
}

impl Budget<'_> {
    /// Its time in the nodes that pass a test.
    pub fn time_where(&self, test: impl Fn(usize) -> bool) -> Duration {
        total(self.nodes.iter().filter(|it| test(it.of)).map(|it| it.time))
    }
}

fn seconds_lost_to_own_program(entry: &Entry) -> f64 {
    let own = entry.rivals.iter().filter(|rival| rival.of.process == entry.thread.process);
    let known = total(entry.rivals.iter().map(|rival| rival.time));
    entry.stats.time.as_secs_f64() * ratio(total(own.map(|rival| rival.time)), known)
}
