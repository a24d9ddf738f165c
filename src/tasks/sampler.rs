//! Decides when to read whom, so that all processes together stay within one budget.
//!
//! Work is done in *looks* of a few milliseconds, each at the process that has been due for longest.
//! After each, the sampler rests until the look's CPU time is its share of the time that has passed.

use super::memory::Memory;
use super::roster::{BLOCK, Roster, Tally};
use super::signer::Signer;
use super::{Host, List, Refusal};
use crate::capture::{Options, Pace, cpu_time_of_this_thread, mix, now};
use crate::deadline::Deadline;
use crate::model::{Pid, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

/// A look begins no further block once it has taken this much CPU time.
const LOOK: Duration = Duration::from_millis(2);
const BLOCKS_IN_A_LOOK: usize = 128;
const PATIENCE: Duration = Duration::from_secs(2);
/// A process that cannot be read is asked at ever longer intervals, up to this.
const LONGEST_REST: Duration = Duration::from_secs(30);
/// After this many failures in a row, there is a note.
const FAILURES_FOR_A_NOTE: u32 = 7;
const MAX_NOTES: usize = 64;

type SharedRoster = Arc<Mutex<Roster>>;

fn lock(roster: &SharedRoster) -> MutexGuard<'_, Roster> {
    roster.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The handle of the thread that samples. That begins with the first host, and ends with this.
pub struct Sampler {
    percent: u32,
    interval: Duration,
    period_start: Timestamp,
    arrivals: Option<Sender<Watched>>,
    rosters: Vec<(Pid, SharedRoster)>,
    is_in_use: Arc<AtomicBool>,
    periods: Sender<Vec<(Pid, Tally)>>,
}

impl Sampler {
    /// What it finds comes out of the signer.
    pub fn new(options: &Options, period_start: Timestamp) -> (Self, Signer) {
        let interval =
            Duration::from_millis(if options.pace == Pace::Leisurely { 500 } else { 50 });
        let (is_in_use, (periods, tallies)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let (percent, signer) = (options.goroutine_budget, Signer::new(tallies, is_in_use.clone()));
        (
            Self {
                percent,
                interval,
                period_start,
                arrivals: None,
                rosters: Vec::new(),
                is_in_use,
                periods,
            },
            signer,
        )
    }

    pub fn watch(&mut self, host: &Arc<Host>) {
        if self.percent == 0 {
            return;
        }
        let arrivals = self.arrivals.get_or_insert_with(|| {
            let (arrivals, queue) = mpsc::channel();
            let (percent, interval) = (self.percent, self.interval);
            let (deadline, notes) = Default::default();
            let work = move || Worker { percent, interval, deadline, notes }.run(&queue);
            if let Err(error) = std::thread::Builder::new().name("tasks".into()).spawn(work) {
                tracing::warn!("{} are not sampled: {error}", host.scheduler.tasks);
            }
            arrivals
        });
        let roster = Arc::new(Mutex::new(Roster::new(host.since.max(self.period_start))));
        self.rosters.push((host.pid, roster.clone()));
        self.is_in_use.store(true, Ordering::Relaxed);
        // A process that has just begun has nothing to read, and many end at once.
        let (host, due) = (Arc::downgrade(host), Instant::now() + self.interval / 4);
        let _ = arrivals.send(Watched { host, roster, list: None, due, failures: 0 });
    }

    /// Ends a period. The signer needs one call for each drain.
    pub fn close_period(&mut self, end: Timestamp) {
        self.period_start = end;
        let mut tallies = Vec::new();
        self.rosters.retain(|(pid, roster)| {
            let is_watched = Arc::strong_count(roster) > 1;
            tallies.extend(lock(roster).take(end).map(|tally| (*pid, tally)));
            is_watched
        });
        let _ = self.periods.send(tallies);
    }
}

struct Watched {
    host: Weak<Host>,
    roster: SharedRoster,
    list: Option<Box<dyn List>>,
    due: Instant,
    failures: u32,
}

struct Worker {
    percent: u32,
    interval: Duration,
    deadline: Deadline,
    notes: FxHashSet<String>,
}

impl Worker {
    fn run(mut self, arrivals: &Receiver<Watched>) {
        let mut queue = FxHashMap::<u64, Watched>::default();
        let (mut rested, mut paid, mut serial) = (Instant::now(), Duration::ZERO, 0);
        loop {
            let next = queue.iter().map(|(&id, it)| (it.due.max(rested), it.due, id)).min();
            let arrival = match next {
                Some((start, ..)) => {
                    arrivals.recv_timeout(start.saturating_duration_since(Instant::now()))
                }
                None => arrivals.recv().map_err(Into::into),
            };
            match arrival {
                Ok(watched) => {
                    serial += 1;
                    queue.insert(serial, watched);
                }
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let Some((id, mut watched)) = next.and_then(|it| queue.remove_entry(&it.2))
                    else {
                        continue;
                    };
                    let (began, mut cost) = (Instant::now(), Duration::ZERO);
                    if self.visit(&mut watched, &mut cost) {
                        queue.insert(id, watched);
                    }
                    let own = cpu_time_of_this_thread();
                    cost += own.saturating_sub(std::mem::replace(&mut paid, own));
                    rested = began + cost * 100 / self.percent;
                }
            }
        }
    }

    /// Takes a look, and sets when the next is due. False if there is to be none.
    fn visit(&mut self, watched: &mut Watched, cost: &mut Duration) -> bool {
        let Some(host) = watched.host.upgrade() else {
            lock(&watched.roster).forget(now());
            return false;
        };
        let (own, roster, list) = (host.clone(), watched.roster.clone(), watched.list.take());
        let outcome = self.deadline.run(PATIENCE, move || {
            // This includes what it took to wake the thread.
            thread_local!(static PAID: std::cell::Cell<Duration> = Default::default());
            let outcome = look(&own, &own.pid, list, &roster);
            let used = cpu_time_of_this_thread();
            (outcome, used.saturating_sub(PAID.replace(used)))
        });
        let (outcome, used) = outcome.unwrap_or_else(|| {
            watched.failures = watched.failures.max(2 * FAILURES_FOR_A_NOTE);
            (Err(Refusal::NotYet("its memory is locked")), Duration::ZERO)
        });
        *cost += used;
        let rest = match outcome {
            Ok(list) => {
                (watched.list, watched.failures) = (Some(list), 0);
                // A steady beat could keep step with a load that has one too.
                let chance = (mix(now().0, 1) % 1024) as f64 / 1024.0;
                let is_sweeping = lock(&watched.roster).is_sweeping();
                if is_sweeping { Duration::ZERO } else { self.interval.mul_f64(0.5 + chance) }
            }
            Err(refusal) => {
                lock(&watched.roster).forget(now());
                watched.failures = watched.failures.saturating_add(1);
                match refusal {
                    Refusal::Never(why) => {
                        self.note(&host, &why);
                        return false;
                    }
                    Refusal::NotYet(why)
                        if watched.failures >= FAILURES_FOR_A_NOTE && has_memory(host.pid) =>
                    {
                        self.note(&host, why);
                    }
                    Refusal::NotYet(_) => {}
                }
                (self.interval / 4 * (1 << watched.failures.min(12))).min(LONGEST_REST)
            }
        };
        watched.due = Instant::now() + rest;
        true
    }

    fn note(&mut self, host: &Host, why: &str) {
        let (tasks, program) = (host.scheduler.tasks, host.mapping.module.file_name());
        let note = format!("the {tasks} of {program} are not sampled: {why}");
        if self.notes.len() < MAX_NOTES && self.notes.insert(note.clone()) {
            tracing::warn!("{note}");
        }
    }
}

/// One that has exited is no cause for a note. This takes no lock of the process.
fn has_memory(pid: Pid) -> bool {
    std::fs::read(format!("/proc/{pid}/statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 "))
}

/// It may hang, so it never holds the roster while it reads.
pub(super) fn look(
    host: &Host,
    memory: &dyn Memory,
    list: Option<Box<dyn List>>,
    roster: &SharedRoster,
) -> Result<Box<dyn List>, Refusal> {
    let (began, started) = (cpu_time_of_this_thread(), Instant::now());
    let binary = host.binary.upgrade().ok_or(Refusal::NotYet("its file is not open"))?;
    let mut list =
        list.map_or_else(|| (host.scheduler.open)(&binary, &host.mapping, memory), Ok)?;
    let gone = || Refusal::NotYet("their list cannot be read");
    let length = list.length(memory).ok_or_else(gone)?;
    let errands = {
        let mut roster = lock(roster);
        if !roster.is_sweeping() {
            roster.begin_sweep(length, now());
        }
        roster.errands(BLOCKS_IN_A_LOOK)
    };
    let mut blocks = Vec::new();
    for errand in errands {
        let positions = errand.start.min(length)..(errand.start + BLOCK).min(length);
        blocks.push(list.read(&binary, memory, positions, &errand.marks).ok_or_else(gone)?);
        if cpu_time_of_this_thread().saturating_sub(began) >= LOOK {
            break;
        }
    }
    // A look that was given up on has had its roster cleared.
    if started.elapsed() < PATIENCE / 2 {
        lock(roster).enter(blocks, now());
    }
    Ok(list)
}
