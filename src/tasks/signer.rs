//! Makes a census of each tally, under the name and cgroup that the stream gives its process.

use super::places::Count;
use super::roster::Tally;
use crate::model::{Census, Cgroup, Crowd, Pid, Thread, Update};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// One of a process's threads, and its cgroup.
type Identity = (Arc<Thread>, Arc<Cgroup>);

pub struct Signer {
    periods: Receiver<Vec<(Pid, Tally)>>,
    is_in_use: Arc<AtomicBool>,
    /// The processes of this period, and those that had a census in the last.
    heard: FxHashMap<Pid, Identity>,
    earlier: FxHashMap<Pid, Identity>,
}

impl Signer {
    pub(super) fn new(periods: Receiver<Vec<(Pid, Tally)>>, is_in_use: Arc<AtomicBool>) -> Self {
        Self { periods, is_in_use, heard: FxHashMap::default(), earlier: FxHashMap::default() }
    }

    /// What belongs just before an update of the stream.
    pub fn before(&mut self, update: &Update) -> Vec<Update> {
        match update {
            Update::Wait(wait) => self.hear(&wait.thread, &wait.cgroup),
            Update::Running(running) => self.hear(&running.thread, &running.cgroup),
            Update::Drain(_) => return self.sign(),
            _ => {}
        }
        Vec::new()
    }

    fn hear(&mut self, thread: &Arc<Thread>, cgroup: &Arc<Cgroup>) {
        if self.is_in_use.load(Ordering::Relaxed) {
            self.heard.insert(thread.pid, (thread.clone(), cgroup.clone()));
        }
    }

    fn sign(&mut self) -> Vec<Update> {
        let (heard, earlier) = (std::mem::take(&mut self.heard), std::mem::take(&mut self.earlier));
        let signed = |(pid, tally)| {
            let identity = heard.get(&pid).or(earlier.get(&pid))?;
            self.earlier.insert(pid, identity.clone());
            Some(Update::Census(Arc::new(census(identity, tally))))
        };
        self.periods.try_recv().unwrap_or_default().into_iter().filter_map(signed).collect()
    }
}

fn census(
    (thread, cgroup): &Identity,
    Tally { span, spacing, is_settled, counts }: Tally,
) -> Census {
    let mut kinds = FxHashMap::default();
    let crowd = |Count { spot, seconds, first, last, oldest }| Crowd {
        kind: Arc::clone(kinds.entry(spot.kind).or_insert_with_key(|name| {
            Arc::new(Thread::of_tasks(thread.pid, thread.process.clone(), Clone::clone(name)))
        })),
        stack: spot.stack,
        state: spot.state,
        object: spot.object.map(Arc::new),
        mean: (seconds * 1000.0 / span.as_secs_f64()).round() as u64,
        first: first.round() as u64,
        last: last.round() as u64,
        oldest: roughly(oldest),
    };
    let crowds = counts.into_iter().map(crowd).filter(|crowd| crowd.mean > 0).collect();
    Census { pid: thread.pid, cgroup: cgroup.clone(), span, spacing, is_settled, crowds }
}

/// Up to an eighth less, so that the age of a long wait is the same in many periods.
fn roughly(age: Duration) -> Duration {
    let millis = age.as_millis() as u64;
    let dropped = millis.max(1).ilog2().saturating_sub(3);
    Duration::from_millis(millis >> dropped << dropped)
}
