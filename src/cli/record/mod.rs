//! `offcpud record`.

pub mod recorder;
mod summary;

pub use summary::report_command;

use super::destination::{Destination, PRIVATE};
use super::stops::{Stops, say};
use super::targets::Targets;
use super::tuning::Tuning;
use super::values::{self, States};
use crate::live::{Options, Scope};
use crate::render::units;
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

const EXAMPLES: &str = "\
Examples:
  offcpud record -d 30s -o out.data           every user thread, for 30 seconds
  offcpud record -p 1234                      a process and its children, until Ctrl-C
  offcpud record --name nginx --port 5432     every nginx, and the server on a port
  offcpud record --unit postgresql@15-main    a systemd unit
  offcpud record -- make -j8                  a command, from its exec to its exit";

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
    let recorded = recorder::record(&options, destination, &mut stops, |summary, path, size| {
        let filters = args.filters();
        if summary.waits() == 0 && !filters.is_empty() {
            say(&format!("No wait passed the filters: {}.", filters.join(" and ")));
        }
        say(&summary.tell(path, size));
    });
    recorded.await?.status(&mut stops).await
}
