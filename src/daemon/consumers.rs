//! The threads of metrics and of history, which see every period.

use super::incidents::{Clerk, Readings};
use super::metrics::Tallier;
use super::{Daemon, process};
use crate::history::Store;
use crate::model::period::Period;
use anyhow::{Result, anyhow};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::{broadcast, mpsc};

/// How often freed memory goes back to the system.
const TRIM_EVERY: Duration = Duration::from_secs(30);
/// History counts as stalled when it has taken no period for so many intervals.
const STALLED_AFTER: u32 = 5;
/// How long a stop waits for history to be written and closed.
const CLOSING_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

/// Adds periods to the metrics, and passes them on with what that has shown of their services.
pub fn count(
    daemon: &Daemon,
    mut periods: mpsc::Receiver<Arc<Period>>,
    detector: SyncSender<(Arc<Period>, Readings)>,
) {
    let mut settings = daemon.settings.subscribe();
    let mut tallier = Tallier::new(settings.borrow_and_update().rules.clone());
    let mut trimmed = None::<Instant>;
    let (mut stored, mut stored_at) = (daemon.stored_until.subscribe(), Instant::now());
    while let Some(period) = periods.blocking_recv() {
        if settings.has_changed().unwrap_or(false) {
            tallier = Tallier::new(settings.borrow_and_update().rules.clone());
        }
        let mut tally = tallier.tally(&period);
        let programs = tally.programs.drain().map(|(program, time)| (program, time.stalled));
        let readings = Readings::of(&period, programs);
        let limits = &daemon.settings().config.metrics;
        daemon.metrics().add(tally, &period.drain, limits, Instant::now());
        // The directory is read without the lock, which scrapes need.
        if daemon.metrics().lacks_pod_names() {
            let pods = super::metrics::pods(&limits.pod_logs);
            daemon.metrics().name_pods(&pods);
        }
        match detector.try_send((period, readings)) {
            Ok(()) => {}
            Err(TrySendError::Full(_)) => daemon.metrics().unexamined_periods += 1,
            Err(TrySendError::Disconnected(_)) => return,
        }
        if stored.borrow_and_update().has_changed() {
            stored_at = Instant::now();
        }
        watch_history(daemon, stored_at.elapsed());
        if trimmed.is_none_or(|last| last.elapsed() >= TRIM_EVERY) {
            process::trim_heaps();
            trimmed = Some(Instant::now());
        }
    }
}

/// A thread that hangs in a write cannot say so itself.
fn watch_history(daemon: &Daemon, silent_for: Duration) {
    let config = &daemon.initial.config;
    let stalled = config.history.enabled && silent_for > STALLED_AFTER * config.capture.interval;
    let was_stalled = std::mem::replace(&mut daemon.metrics().history.stalled, stalled);
    if stalled && !was_stalled {
        let directory = config.state_dir.display();
        tracing::error!("history is paused until {directory} answers again; metrics go on");
    }
}

/// The thread that writes history.
pub struct Keeper {
    daemon: Arc<Daemon>,
    thread: JoinHandle<()>,
}

impl Keeper {
    /// It runs until `periods` closes.
    pub fn start(
        daemon: Arc<Daemon>,
        store: Store,
        periods: broadcast::Receiver<Arc<Period>>,
    ) -> Result<Self> {
        super::summaries::start(daemon.clone())?;
        let shared = daemon.clone();
        let work = move || keep(&shared, store, periods);
        Ok(Self { daemon, thread: thread::Builder::new().name("history".into()).spawn(work)? })
    }

    /// Waits for it to close the last segment, unless its disk does not answer.
    pub fn finish(self) -> Result<()> {
        let (start, was_stalled) = (Instant::now(), self.daemon.metrics().history.stalled);
        while !self.thread.is_finished() {
            if was_stalled || start.elapsed() > CLOSING_LIMIT {
                let directory = self.daemon.initial.config.state_dir.display();
                tracing::warn!("{directory} does not answer; history may lack its last seconds");
                return Ok(());
            }
            thread::sleep(POLL);
        }
        self.thread.join().map_err(|_| anyhow!("the history thread has failed, as told above"))
    }
}

/// Writes periods to history. Those that it cannot write, or falls too far behind for, are counted.
fn keep(daemon: &Daemon, mut store: Store, mut periods: broadcast::Receiver<Arc<Period>>) {
    let directory = daemon.initial.config.state_dir.display();
    let mut clerk = Clerk::new(&daemon.incidents, &daemon.initial.config.state_dir);
    let mut maintain = |store: &mut Store, stopping| {
        let settings = daemon.settings();
        clerk.follow(store, settings.config.incidents.enabled);
        let (mut limits, summaries) =
            (settings.config.history.limits(), daemon.summaries_size.load(Relaxed));
        // They go with their segments, but a moment later, so they must not push out all of those.
        limits.max_size -= summaries.min(limits.max_size / 2);
        store.maintain(&limits, &settings.rules, SystemTime::now(), stopping);
        daemon.metrics().history.size = store.size() + summaries;
    };
    maintain(&mut store, false);
    store.close_all(&daemon.settings().rules);
    let (mut lagged, mut paused, mut last_end) = (false, false, daemon.header.start);
    loop {
        let period = match periods.blocking_recv() {
            Ok(period) => period,
            Err(broadcast::error::RecvError::Closed) => return maintain(&mut store, true),
            Err(broadcast::error::RecvError::Lagged(count)) => {
                tracing::warn!("history missed {count} periods: writing to {directory} stalled");
                lagged = true;
                continue;
            }
        };
        let outcome = store.append(&daemon.header, &period);
        match &outcome {
            Err(error) if !paused => tracing::error!(
                "history is paused until {directory} can be written again: {error}; metrics go on"
            ),
            Ok(()) if paused => tracing::info!("History has resumed"),
            _ => {}
        }
        paused = outcome.is_err();
        let mut missed = if paused { period.length() } else { Duration::ZERO };
        if std::mem::take(&mut lagged) {
            missed += period.drain.start.since(last_end);
        }
        last_end = period.drain.end;
        let mut metrics = daemon.metrics();
        metrics.history.paused = paused;
        metrics.history.missed += missed;
        drop(metrics);
        daemon.stored_until.send_replace(period.drain.end_wall);
        drop(period);
        maintain(&mut store, false);
    }
}
