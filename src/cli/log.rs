//! Warnings and diagnostics, on standard error.

use crate::render::style::wants_colour;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The most bytes of messages that wait for a full-screen view to end.
const MAX_HELD: usize = 1 << 16;

static HELD: Mutex<Option<Backlog>> = Mutex::new(None);

#[derive(Default)]
struct Backlog {
    text: Vec<u8>,
    dropped: u64,
}

/// Sends messages to standard error. `OFFCPUD_LOG` chooses which.
pub fn start() {
    let chosen = std::env::var("OFFCPUD_LOG").ok().and_then(|text| text.parse().ok());
    let filter = chosen.unwrap_or_else(|| Targets::new().with_target("offcpud", Level::INFO));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| Sink)
        .with_ansi(wants_colour(&io::stderr()))
        .with_target(false)
        .without_time();
    tracing_subscriber::registry().with(filter).with(lines).init();
}

/// While it lives, messages wait, so that they do not tear a full-screen view.
pub struct Held(());

impl Held {
    pub fn new() -> Self {
        *held() = Some(Backlog::default());
        Self(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let backlog = held().take().unwrap_or_default();
        let _ = io::stderr().write_all(&backlog.text);
        if backlog.dropped > 0 {
            tracing::warn!("{} more messages were dropped", backlog.dropped);
        }
    }
}

fn held() -> MutexGuard<'static, Option<Backlog>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gets each message in one write.
struct Sink;

impl Write for Sink {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        match &mut *held() {
            Some(backlog) if backlog.text.len() < MAX_HELD => backlog.text.extend(message),
            Some(backlog) => backlog.dropped += 1,
            // tracing would report a failure with `eprintln`, which panics on a closed pipe.
            None => drop(io::stderr().write_all(message)),
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
