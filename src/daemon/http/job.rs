//! Requests that take real work, within limits on their number, time and memory.

use super::Refusal;
use crate::analysis::{Profile, Rules};
use crate::daemon::when::{self, When};
use crate::daemon::{Daemon, process, query};
use crate::history::{Detail, Past, Window};
use crate::model::Update;
use crate::render::summary;
use axum::body::Bytes;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use std::cell::Cell;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::{Semaphore, SemaphorePermit};

const JOB_LIMIT: usize = 4;
/// The time that a job may take to read history.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The growth in memory that all jobs together may cause.
const MEMORY_LIMIT: u64 = 192 << 20;
pub const ANSWER_LIMIT: usize = 64 << 20;
/// Limits are checked once in this many updates.
const CHECK_EVERY: usize = 1 << 14;

static PLACES: Semaphore = Semaphore::const_new(JOB_LIMIT);
/// Resident bytes when the last job began that had no other beside it.
static RESIDENT_AT_REST: AtomicU64 = AtomicU64::new(0);

/// One of the few places for such a request. It is held until the answer has been sent.
pub struct Job {
    place: SemaphorePermit<'static>,
}

/// What a running job's work can ask and do.
pub struct Work {
    /// Dead once the client has gone.
    client: Weak<()>,
    exceeded: Cell<Option<&'static str>>,
    warning: Cell<Option<String>>,
    start: Instant,
    /// It ran out of time, so it answers with the start of its window.
    is_cut_off: Cell<bool>,
}

/// What a job wrote.
pub struct Written {
    body: Bytes,
    /// It goes in a header, since some formats have no place for it.
    warning: Option<String>,
}

impl IntoResponse for Written {
    fn into_response(self) -> Response {
        let warning = self.warning.and_then(|text| HeaderValue::try_from(text).ok());
        (warning.map(|value| [("offcpud-warning", value)]), self.body).into_response()
    }
}

impl Job {
    pub fn admit() -> Result<Self, Refusal> {
        let busy = format!("{JOB_LIMIT} profiles are being made already; try again later");
        if PLACES.available_permits() == JOB_LIMIT {
            RESIDENT_AT_REST.store(process::resident_bytes(), Relaxed);
        }
        let place = PLACES.try_acquire();
        Ok(Self { place: place.map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, busy))? })
    }

    /// Runs `work` on a thread of its own, and returns what it wrote.
    pub async fn run(
        self,
        work: impl FnOnce(&Work, &mut dyn Write) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Written, Refusal> {
        let waiting = Arc::new(());
        let client = Arc::downgrade(&waiting);
        let done = tokio::task::spawn_blocking(move || {
            let (exceeded, warning, is_cut_off) = Default::default();
            let limits = Work { client, exceeded, warning, start: Instant::now(), is_cut_off };
            let mut answer = Answer { bytes: Vec::new(), overflowed: false, _place: self.place };
            let outcome = work(&limits, &mut answer);
            process::trim_heaps();
            match limits.exceeded.get().or(answer.overflowed.then_some("an answer of 64 MiB")) {
                None => {
                    outcome?;
                    Ok(Written { body: Bytes::from_owner(answer), warning: limits.warning.take() })
                }
                Some(limit) => Err(Refusal::new(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    format!("this exceeds {limit}; ask for less, or use `offcpud report --since`"),
                )),
            }
        });
        done.await.map_err(anyhow::Error::from)?
    }
}

impl Work {
    /// Sends a warning with the answer.
    pub fn warn(&self, warning: Option<String>) {
        self.warning.set(warning);
    }

    /// Whether the job may go on. If not, it is refused whatever it returns.
    pub fn may_go_on(&self) -> bool {
        if self.client.strong_count() == 0 {
            self.exceeded.set(Some("the client's patience"));
        } else if process::resident_bytes() > RESIDENT_AT_REST.load(Relaxed) + MEMORY_LIMIT {
            self.exceeded.set(Some("192 MiB of memory"));
        }
        self.exceeded.get().is_none()
    }

    /// Whether it must stop reading, and answer with what it has.
    pub fn is_late(&self) -> bool {
        self.is_cut_off.set(self.start.elapsed() > TIME_LIMIT);
        self.is_cut_off()
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.get()
    }

    /// A window's updates, until a limit is reached.
    pub fn limited(&self, window: Window) -> impl Iterator<Item = Update> {
        let updates = window.until(|| self.is_late()).enumerate();
        updates.map_while(|(count, update)| {
            (count % CHECK_EVERY != 0 || self.may_go_on()).then_some(update)
        })
    }

    /// A clause on what a window that was read has left out.
    pub fn less_detail(&self, is_summarized: bool) -> Option<String> {
        summary::less_detail(is_summarized, self.is_cut_off.get())
    }

    /// The profile of a window, within the limits.
    pub fn profile(&self, past: &Past, rules: &Rules, detail: Detail) -> anyhow::Result<Profile> {
        let mut profile = past.profile(rules.clone(), detail, |window| self.limited(window))?;
        profile.recording.cut_off = self.is_cut_off.get();
        Ok(profile)
    }
}

struct Answer {
    bytes: Vec<u8>,
    overflowed: bool,
    _place: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Write for Answer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.overflowed |= self.bytes.len() + bytes.len() > ANSWER_LIMIT;
        if self.overflowed {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            self.bytes.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The query parameters that choose a window of history.
#[derive(clap::Args)]
pub struct WindowQuery {
    #[arg(long)]
    since: Option<When>,
    #[arg(long)]
    until: Option<When>,
}

impl WindowQuery {
    /// The window, of which history may lack the last seconds.
    pub fn resolve(&self, daemon: &Daemon) -> Result<Past, Refusal> {
        let config = &daemon.initial.config;
        if !config.history.enabled {
            let message = "history is switched off; set history.enabled in the configuration";
            return Err(Refusal::new(StatusCode::NOT_FOUND, message));
        }
        let range = when::window(self.since, self.until, &jiff::ZonedDateTime::now());
        let range = range.map_err(Refusal::bad_request)?;
        let range = range.start..range.end.min(SystemTime::now()).max(range.start);
        Ok(Past { directory: config.state_dir.clone(), range })
    }

    /// Waits for the drain that closes the window, if that is still to come.
    pub async fn settle(&self, daemon: &Daemon) -> Result<Past, Refusal> {
        let past = self.resolve(daemon)?;
        let mut stored = daemon.stored_until.subscribe();
        if *stored.borrow() < past.range.end && !past.range.is_empty() {
            daemon.capture.hurry();
            let written = stored.wait_for(|stored| *stored >= past.range.end);
            // If the disk is slow, the window ends where history does.
            let _ = tokio::time::timeout(2 * daemon.initial.config.capture.interval, written).await;
        }
        Ok(past)
    }
}

/// A query's values, or what is wrong with it.
pub fn parse_query<T: clap::Args>(pairs: Vec<(String, String)>) -> Result<T, Refusal> {
    query::parse(pairs).map_err(Refusal::bad_request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_beyond_the_limits_on_output_and_memory_is_refused() {
        let status = |answer: Result<Written, Refusal>| answer.into_response().status();
        let write = |size: usize| async move {
            let job = Job::admit().ok().unwrap();
            status(job.run(move |_, out| Ok(out.write_all(&vec![0; size])?)).await)
        };
        assert_eq!(write(ANSWER_LIMIT).await, StatusCode::OK);
        assert_eq!(write(ANSWER_LIMIT + 1).await, StatusCode::UNPROCESSABLE_ENTITY);

        // The second job takes nothing itself.
        let first = Job::admit().ok().unwrap();
        let taken = std::hint::black_box(vec![1u8; 2 * MEMORY_LIMIT as usize]);
        let second = Job::admit().ok().unwrap().run(|work, _| Ok(_ = work.may_go_on()));
        assert_eq!(status(second.await), StatusCode::UNPROCESSABLE_ENTITY);
        drop((first, taken));
    }
}
