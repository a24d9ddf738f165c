//! Copies a live recording into a file, for `record` and `why`.

use super::summary::Summary;
use crate::cli::destination::Destination;
use crate::cli::hints;
use crate::cli::stops::{Stops, leave, say, status_of};
use crate::live::{Live, Options};
use crate::model::Update;
use crate::perfdata::Writer;
use crate::render::units;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitCode};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(100);

/// A recording that has ended. Its command may still run.
pub struct Recorded {
    pub path: PathBuf,
    /// Whether a signal ended it.
    interrupted: bool,
    child: Option<Child>,
}

impl Recorded {
    /// Waits for the command, and gives its status.
    pub async fn status(self, stops: &mut Stops) -> Result<ExitCode> {
        match self.child {
            Some(child) => status_of(child, self.interrupted, stops).await,
            None => Ok(ExitCode::SUCCESS),
        }
    }

    /// Does not wait for the command.
    pub fn abandon(mut self) {
        self.child.iter_mut().for_each(leave);
    }
}

/// Records until the options or a signal end it. `conclude` gets the finished file and its size,
/// also if the capture has failed on the way.
pub async fn record(
    options: &Options,
    destination: Destination,
    stops: &mut Stops,
    conclude: impl FnOnce(&Summary, &Path, u64),
) -> Result<Recorded> {
    if let Some(hint) = hints::for_sleep_as_timer(&options.scope) {
        say(&hint);
    }
    let mut live = Live::start(options)?;
    let mut child = live.child.take();
    let written = write(options, live, destination, stops, conclude).await;
    let recorded = written.inspect_err(|_| child.iter_mut().for_each(leave))?;
    Ok(Recorded { child, ..recorded })
}

async fn write(
    options: &Options,
    mut live: Live,
    destination: Destination,
    stops: &mut Stops,
    conclude: impl FnOnce(&Summary, &Path, u64),
) -> Result<Recorded> {
    let (duration, has_command) = (options.duration, !options.scope.command.is_empty());
    let cannot_write =
        |path: &Path| format!("cannot write {}; make room or use -o", path.display());
    let writer = Writer::new(destination.file()?, &live.header);
    let mut writer = writer.with_context(|| cannot_write(destination.path()))?;
    let path = destination.commit()?;
    let cannot_write = || cannot_write(&path);

    let until = match (duration, has_command) {
        (Some(duration), _) => format!("for {}", humantime::format_duration(duration)),
        (None, true) => "until the command exits".to_owned(),
        (None, false) => "until Ctrl-C".to_owned(),
    };
    say(&format!("Recording to {} {until}.", path.display()));
    // The terminal is the command's.
    let progress = if has_command { ProgressBar::hidden() } else { progress(duration) };
    let mut summary = Summary::default();
    let copied = copy(&mut live, &mut writer, stops, &progress, &mut summary).await;
    progress.finish_and_clear();

    let late_frames = live.late_frames.clone();
    let finished = live.finish();
    let interrupted = copied.with_context(|| {
        format!("{}. The file holds all but the last few seconds", cannot_write())
    })?;
    writer.name_late(late_frames.get().map_or(&[], Vec::as_slice)).with_context(cannot_write)?;
    let size = writer.finish().with_context(cannot_write)?;
    let is_early = duration.is_none_or(|duration| summary.length() < duration);
    if is_early && !interrupted && !has_command && finished.is_ok() {
        say("The targets that were named are gone.");
    }
    conclude(&summary, &path, size);
    finished.map(|()| Recorded { path, interrupted, child: None })
}

fn progress(duration: Option<Duration>) -> ProgressBar {
    let (bar, template) = match duration {
        Some(total) => (ProgressBar::new(total.as_millis() as u64), "{bar:30} {elapsed} {msg}"),
        None => (ProgressBar::new_spinner(), "{spinner} {elapsed} {msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar()))
}

/// Writes updates until they end. Returns whether a signal ended them.
async fn copy(
    live: &mut Live,
    writer: &mut Writer<File>,
    stops: &mut Stops,
    progress: &ProgressBar,
    summary: &mut Summary,
) -> std::io::Result<bool> {
    let (mut tick, mut batch, mut interrupted) = (tokio::time::interval(TICK), Vec::new(), false);
    loop {
        tokio::select! {
            received = live.updates.recv_many(&mut batch, 1024) => {
                if received == 0 {
                    return Ok(interrupted);
                }
                for update in batch.drain(..) {
                    summary.add(&update);
                    if let Update::Drain(_) = update {
                        progress.set_message(units::counted(summary.waits(), "wait"));
                    }
                    writer.write(update)?;
                }
            }
            () = stops.next() => {
                interrupted = true;
                live.stop();
            }
            _ = tick.tick(), if !progress.is_hidden() => {
                progress.set_position(progress.elapsed().as_millis() as u64);
            }
        }
    }
}
