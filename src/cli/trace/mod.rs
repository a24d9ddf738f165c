//! `offcpud trace`.

mod printer;

use super::hints;
use super::input::RuleFiles;
use super::stops::{Stops, say, status_of};
use super::targets::Targets;
use super::tuning::Tuning;
use super::values;
use crate::analysis::{Classifier, Filter, Reason, Sieve, wall_clock};
use crate::live::{Live, Options, Scope};
use crate::model::{Delivery, Header, Update, Wait};
use crate::render::style::Style;
use crate::render::trace::{Layout, Line};
use crate::render::units::{counted, duration};
use anyhow::Context;
use printer::Printer;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const EXAMPLES: &str = "\
Examples:
  offcpud trace -p 1234                            a process's waits of 1 ms or more
  offcpud trace --unit redis --no-idle --stacks    a service's stalls, with stacks
  offcpud trace --min-block-time 50ms --json       long waits anywhere, for a script";

/// How long a line is held back for like ones to join it.
const FOLD_FOR: Duration = Duration::from_millis(80);
/// How long a reader gets to take the last lines after a signal.
const GRACE: Duration = Duration::from_secs(1);

/// Prints waits as they end
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("cpu_hz", |unused| unused.hide(true)))]
#[command(mut_arg("goroutine_budget", |unused| unused.hide(true)))]
pub struct Args {
    /// Print waits at least this long; a bare number is µs
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = values::microseconds)]
    min_block_time: Duration,
    /// Stop after this long
    #[arg(short, long, value_name = "TIME", value_parser = values::span)]
    duration: Option<Duration>,
    /// Only waits with these reasons
    #[arg(long = "reason", value_delimiter = ',', value_name = "REASON,…", ignore_case = true)]
    reasons: Vec<Reason>,
    /// Leave out waits that the rules call idle
    #[arg(long)]
    no_idle: bool,
    /// Give each wait a line of its own
    #[arg(long)]
    no_fold: bool,
    /// A command to start and trace
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    tuning: Tuning,
}

/// Turns updates into lines, and holds the last one back while like ones may follow.
struct Tracer {
    header: Header,
    classifier: Classifier,
    sieve: Sieve,
    folds: bool,
    /// With the time at which it goes out at the latest.
    held: Option<(Line, Instant)>,
    printer: Printer,
}

/// Traces until the duration is over, the targets or the reader are gone, or a signal comes.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(trace(args))
}

async fn trace(args: Args) -> anyhow::Result<ExitCode> {
    let classifier = Classifier::new(args.rules.load()?);
    let mut stops = Stops::new()?;
    let scope = Scope { command: args.command, ..args.targets.scope() };
    if let Some(hint) = hints::for_sleep_as_timer(&scope) {
        say(&hint);
    }
    let mut live = Live::start(&Options {
        scope,
        duration: args.duration,
        threshold: args.min_block_time,
        pace: crate::live::Pace::Prompt,
        cpu_hz: 0,
        goroutine_budget: 0,
        ..args.tuning.options()
    })?;
    say(&format!("Tracing waits of {} or more.", duration(args.min_block_time)));

    let (printer, mut printed) =
        Printer::start(Layout { style: Style::of_stdout(), ..args.layout })?;
    let filter = Filter { reasons: args.reasons, no_idle: args.no_idle, ..Filter::default() };
    let mut tracer = Tracer {
        header: live.header.clone(),
        classifier,
        sieve: Sieve::new(&filter),
        folds: !args.no_fold && !args.layout.json,
        held: None,
        printer,
    };
    let (mut outcome, mut is_hurried) = (None, false);
    loop {
        let due = tracer.held.as_ref().map(|&(_, due)| due);
        tokio::select! {
            update = live.updates.recv() => match update {
                Some(update) => tracer.take(update),
                None => break,
            },
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => tracer.release(),
            () = stops.next() => {
                is_hurried = true;
                live.stop();
            }
            ended = &mut printed, if outcome.is_none() => {
                (outcome, is_hurried) = (Some(ended?), true);
                live.stop();
            }
        }
    }
    tracer.release();
    let dropped = tracer.printer.close();
    if outcome.is_none() {
        dropped.report();
        if !tracer.sieve.has_seen() {
            let least = duration(args.min_block_time);
            tracing::warn!("no wait that ended was as long as --min-block-time {least}");
        } else if let Some(why) = tracer.sieve.why_empty() {
            tracing::warn!("{why}");
        }
        tokio::select! {
            ended = printed => outcome = Some(ended?),
            () = sleep(GRACE), if is_hurried => tracing::warn!("the last lines were not read"),
            () = stops.next() => tracing::warn!("the last lines were not read"),
        }
    }
    let child = live.child.take();
    live.finish()?;
    outcome.transpose().context("cannot write the output")?;
    match child {
        Some(child) => status_of(child, is_hurried, &mut stops).await,
        None => Ok(ExitCode::SUCCESS),
    }
}

impl Tracer {
    fn take(&mut self, update: Update) {
        match update {
            Update::Wait(wait) if wait.delivery == Delivery::Direct && !wait.open => self.add(wait),
            Update::Drain(drain) if drain.health.lost_records > 0 => {
                let records = counted(drain.health.lost_records, "record");
                tracing::warn!("dropped {records} in the kernel; raise --min-block-time");
            }
            _ => {}
        }
    }

    fn add(&mut self, wait: Wait) {
        // `duration` is only the last piece of a wait that drains have cut.
        let length = wait.longest;
        let class = match wait.runqueue > length / 2 {
            true => self.classifier.classify_runqueue(&wait),
            false => self.classifier.classify(&wait),
        };
        if !self.sieve.keeps(&wait.thread, &wait.cgroup, &wait.stack, &class) {
            return;
        }
        let end = wall_clock(self.header.start, self.header.start_wall, wait.time);
        let cut = wait.time.since(self.header.start) <= length;
        let line = Line { wait, class, end, count: 1, length, cut };
        let unlike = match &mut self.held {
            Some((held, _)) => held.absorb(line),
            None => Some(line),
        };
        if let Some(line) = unlike {
            self.release();
            self.held = Some((line, Instant::now() + FOLD_FOR));
        }
        if !self.folds {
            self.release();
        }
    }

    fn release(&mut self) {
        if let Some((line, _)) = self.held.take() {
            self.printer.send(line);
        }
    }
}
