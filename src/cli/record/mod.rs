//! `offcpud record`.

mod summary;

use super::destination::{Destination, PRIVATE};
use super::hints;
use super::stops::{Stops, leave, say, status_of};
use super::targets::Targets;
use super::tuning::Tuning;
use super::values::{self, States};
use crate::live::{Live, Options, Scope};
use crate::model::Update;
use crate::perfdata::Writer;
use crate::render::units;
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use summary::Summary;

const EXAMPLES: &str = "\
Examples:
  offcpud record -d 30s -o out.data           every user thread, for 30 seconds
  offcpud record -p 1234                      a process and its children, until Ctrl-C
  offcpud record --unit postgresql@15-main    a systemd unit
  offcpud record -- make -j8                  a command, from its exec to its exit";

const TICK: Duration = Duration::from_millis(100);

/// Records waits into a perf.data file
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Stop after this long [default: at the targets' exit, SIGINT or SIGTERM]
    #[arg(short, long, value_name = "TIME", value_parser = values::span)]
    duration: Option<Duration>,
    /// The file to write; one that exists is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "offcpu.data")]
    output: PathBuf,
    /// Waits this long or longer get a sample of their own; a bare number is ms
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = values::milliseconds)]
    off_cpu_thresh: Duration,
    /// Leave out shorter waits; a bare number is µs
    #[arg(long, value_name = "TIME", value_parser = values::microseconds)]
    min_block_time: Option<Duration>,
    /// Leave out longer waits; a bare number is µs
    #[arg(long, value_name = "TIME", value_parser = values::microseconds)]
    max_block_time: Option<Duration>,
    /// Only waits in these states: runnable, interruptible, uninterruptible, stopped, idle, or a
    /// bit mask as for offcputime (2 is uninterruptible)
    #[arg(long, value_name = "STATE,…", value_parser = values::states)]
    state: Option<States>,
    /// How often sums reach the file, and so how much a crash can lose
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = values::span)]
    drain_interval: Duration,
    /// Changes nothing: stacks are always recorded, which perf needs this flag for
    #[arg(short = 'g')]
    _call_graph: bool,
    /// A command to start and record
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    tuning: Tuning,
}

impl Args {
    fn options(&self) -> Result<Options> {
        let min_length = self.min_block_time.unwrap_or_default();
        ensure!(
            self.max_block_time.is_none_or(|most| most >= min_length),
            "no wait can be both over --min-block-time and under --max-block-time: swap them"
        );
        Ok(Options {
            scope: Scope { command: self.command.clone(), ..self.targets.scope() },
            duration: self.duration,
            threshold: self.off_cpu_thresh,
            min_length,
            max_length: self.max_block_time,
            states: self.state.clone().map_or(Vec::new(), |states| states.0),
            drain_every: self.drain_interval,
            ..self.tuning.options()
        })
    }

    /// The flags that leave waits out, with their values.
    fn filters(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for (flag, length) in
            [("--min-block-time", self.min_block_time), ("--max-block-time", self.max_block_time)]
        {
            flags.extend(length.map(|length| format!("{flag} {}", units::duration(length))));
        }
        if let Some(States(states)) = &self.state {
            let names: Vec<_> = states.iter().map(|state| state.name()).collect();
            flags.push(format!("--state {}", names.join(",")));
        }
        flags
    }
}

/// Records, and exits as the command did.
pub fn run(args: Args) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(record(args))
}

async fn record(args: Args) -> Result<ExitCode> {
    let options = args.options()?;
    let destination = Destination::reserve(&args.output, PRIVATE, true)?;
    let mut stops = Stops::new()?;
    if let Some(hint) = hints::for_sleep_as_timer(&options.scope) {
        say(&hint);
    }
    let mut live = Live::start(&options)?;
    let mut child = live.child.take();
    let written = write(&args, live, destination, &mut stops).await;
    let interrupted = written.inspect_err(|_| child.iter_mut().for_each(leave))?;
    match child {
        Some(child) => status_of(child, interrupted, &mut stops).await,
        None => Ok(ExitCode::SUCCESS),
    }
}

/// Writes the recording to its end. Returns whether a signal ended it.
async fn write(
    args: &Args,
    mut live: Live,
    destination: Destination,
    stops: &mut Stops,
) -> Result<bool> {
    let has_command = !args.command.is_empty();
    let cannot_write = || format!("cannot write {}; make room or use -o", args.output.display());
    let mut writer = Writer::new(destination.file()?, &live.header).with_context(cannot_write)?;
    destination.commit()?;

    let until = match (args.duration, has_command) {
        (Some(duration), _) => format!("for {}", humantime::format_duration(duration)),
        (None, true) => "until the command exits".to_owned(),
        (None, false) => "until Ctrl-C".to_owned(),
    };
    say(&format!("Recording to {} {until}.", args.output.display()));
    // The terminal is the command's.
    let progress = if has_command { ProgressBar::hidden() } else { progress(args.duration) };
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
    let is_early = args.duration.is_none_or(|duration| summary.length() < duration);
    if is_early && !interrupted && !has_command && finished.is_ok() {
        say("The targets that were named are gone.");
    }
    let filters = args.filters();
    if summary.waits() == 0 && !filters.is_empty() {
        say(&format!("No wait passed the filters: {}.", filters.join(" and ")));
    }
    say(&summary.tell(&args.output, size));
    finished.map(|()| interrupted)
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
