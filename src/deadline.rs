//! Work that may hang for good, such as a read that needs a target's mmap lock or a dead mount.

use std::collections::VecDeque;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// While this many workers hang, no further job is started.
const MAX_STUCK: usize = 16;

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs on another thread, which is left behind and replaced when one takes too long.
#[derive(Default)]
pub struct Deadline {
    worker: Option<(Sender<Job>, JoinHandle<()>)>,
    stuck: Vec<JoinHandle<()>>,
}

impl Deadline {
    /// The job's result, or `None` if it took longer than `limit` or could not be started.
    /// A late job still runs to its end, and its result is dropped.
    pub fn run<T: Send + 'static>(
        &mut self,
        limit: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (jobs, thread) = self.worker.take().or_else(|| self.spawn())?;
        let (reply, result) = mpsc::channel();
        jobs.send(Box::new(move || drop(reply.send(job())))).ok()?;
        match result.recv_timeout(limit) {
            Ok(value) => {
                self.worker = Some((jobs, thread));
                Some(value)
            }
            Err(RecvTimeoutError::Timeout) => {
                self.stuck.push(thread);
                None
            }
            Err(RecvTimeoutError::Disconnected) => None,
        }
    }

    /// The same for many jobs, each with its own limit, at the cost of waking the worker once.
    pub fn run_all<T: Send + 'static>(
        &mut self,
        limit: Duration,
        jobs: Vec<impl FnOnce() -> T + Send + 'static>,
    ) -> Vec<Option<T>> {
        let (count, mut results) = (jobs.len(), Vec::new());
        let queue = Arc::new(Mutex::new(VecDeque::from(jobs)));
        while results.len() < count {
            let ((reply, replies), taken_from) = (mpsc::channel(), queue.clone());
            let began = Instant::now();
            // It stops in good time, so that only a job that hangs makes it late.
            let work = move || {
                while let Some(job) = take_from(&taken_from) {
                    if reply.send(job()).is_err() || began.elapsed() > limit / 2 {
                        break;
                    }
                }
            };
            let is_late = self.run(limit, work).is_none();
            results.extend(replies.try_iter().map(Some));
            drop(replies);
            if is_late {
                let Ok(mut waiting) = queue.lock() else { break };
                if results.len() + waiting.len() == count {
                    // No worker could be started.
                    waiting.pop_front();
                }
                results.resize_with(count - waiting.len(), || None);
            }
        }
        results.resize_with(count, || None);
        results
    }

    fn spawn(&mut self) -> Option<(Sender<Job>, JoinHandle<()>)> {
        self.stuck.retain(|thread| !thread.is_finished());
        if self.stuck.len() >= MAX_STUCK {
            return None;
        }
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || queue.into_iter().for_each(|job| job());
        Some((jobs, thread::Builder::new().name("deadline".into()).spawn(work).ok()?))
    }
}

fn take_from<T>(queue: &Mutex<VecDeque<T>>) -> Option<T> {
    queue.lock().ok()?.pop_front()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    /// Leaves a worker hanging until the returned sender is dropped.
    fn hang(deadline: &mut Deadline) -> Sender<()> {
        let (release, released) = mpsc::channel();
        assert_eq!(deadline.run(Duration::from_millis(1), move || released.recv()), None);
        release
    }

    #[test]
    fn one_worker_serves_until_it_hangs() {
        let mut deadline = Deadline::default();
        let worker = |deadline: &mut Deadline| deadline.run(LONG, || thread::current().id());
        let first = worker(&mut deadline).unwrap();
        assert_eq!(worker(&mut deadline), Some(first));
        let _release = hang(&mut deadline);
        assert_ne!(worker(&mut deadline).unwrap(), first);
    }

    #[test]
    fn one_job_that_hangs_among_many_costs_only_its_own_result() {
        let (_release, released) = mpsc::channel::<()>();
        let mut released = Some(released);
        let job = |number| {
            let obstacle = released.take_if(|_| number == 1);
            move || obstacle.map_or(number, |it| it.recv().map_or(9, |()| 9))
        };
        let results =
            Deadline::default().run_all(Duration::from_secs(1), (0..4).map(job).collect());
        assert_eq!(results, [Some(0), None, Some(2), Some(3)]);
    }

    #[test]
    fn jobs_are_refused_while_too_many_workers_hang() {
        let mut deadline = Deadline::default();
        let mut releases: Vec<_> = (0..MAX_STUCK).map(|_| hang(&mut deadline)).collect();
        assert_eq!(deadline.run(LONG, || 1), None);
        releases.pop();
        while !deadline.stuck.iter().any(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(deadline.run(LONG, || 1), Some(1));
    }
}
