//! Work that may hang for good, such as a read that needs a target's mmap lock or a dead mount.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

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
