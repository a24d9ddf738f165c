//! `offcpud why`: `record`, and then `report`.

use super::destination::{Destination, PRIVATE};
use super::input::{self, RuleFiles};
use super::output::Output;
use super::record::{recorder, report_command};
use super::stops::{Stops, say};
use super::targets::Targets;
use super::tuning::Tuning;
use super::{report, values};
use crate::analysis::Filter;
use crate::live::{Options, Scope};
use crate::render::{self, Format};
use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use tokio::sync::oneshot;

const EXAMPLES: &str = "\
Examples:
  offcpud why --port 8080                     what holds up the server on a port
  offcpud why --name postgres -d 30s          every postgres, for 30 seconds
  offcpud why --unit nginx --explain          a systemd unit, with the evidence
  offcpud why -p 1234 --format json           for a script";

/// How long the report has to finish after a further signal.
const GRACE: Duration = Duration::from_secs(2);

/// Records for a moment, and says what holds the targets up
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Record for this long; Ctrl-C reports sooner
    #[arg(short, long, value_name = "TIME", default_value = "10s", value_parser = values::span)]
    duration: Duration,
    /// Where to keep the recording; a file that exists is kept as FILE.old
    /// [default: offcpu-DATE-TIME.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to print
    #[arg(short, long, default_value = "text", ignore_case = true, value_parser = printable())]
    format: Format,
    /// Show the time of goroutines, which is sampled, instead of that of threads
    #[arg(long)]
    goroutines: bool,
    /// A command to start and record
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    options: render::Options,
    #[command(flatten)]
    tuning: Tuning,
}

fn printable() -> impl TypedValueParser<Value = Format> {
    let formats = Format::value_variants().iter().filter(|format| !format.is_binary());
    PossibleValuesParser::new(formats.filter_map(Format::to_possible_value))
        .try_map(|name| Format::from_str(&name, true))
}

/// Records, prints the report, and exits as the command did.
pub fn run(args: Args) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(why(args))
}

async fn why(args: Args) -> Result<ExitCode> {
    let (rules, destination) = (args.rules.load()?, destination(args.output.as_deref())?);
    let options = Options {
        scope: Scope { command: args.command, ..args.targets.scope() },
        duration: Some(args.duration),
        ..args.tuning.options()
    };
    let mut stops = Stops::new()?;
    let recorded = recorder::record(&options, destination, &mut stops, |_, _, _| ()).await?;

    let files = [recorded.path.clone()];
    let printed = unless_stopped(&mut stops, move || {
        let (profile, stdout) = (input::read_profile(&files, rules)?, Output::new(None, &[])?);
        let filter = Filter { goroutines: args.goroutines, ..Filter::default() };
        report::show(profile, &filter, args.format, args.options, &stdout)
    })
    .await;
    say(&format!("The recording is kept. To see it again: {}", report_command(&recorded.path)));
    match printed {
        Ok(()) => recorded.status(&mut stops).await,
        Err(error) => {
            recorded.abandon();
            Err(error)
        }
    }
}

fn destination(output: Option<&Path>) -> Result<Destination> {
    let Some(path) = output else {
        let name = jiff::ZonedDateTime::now().strftime("offcpu-%Y%m%d-%H%M%S.data").to_string();
        return Destination::reserve_unused(name.as_ref(), PRIVATE);
    };
    ensure!(
        Format::of_path(path).is_none_or(|format| format == Format::Perf),
        "-o names the recording, and {0} looks like a report; give --format and `> {0}` instead",
        path.display()
    );
    Destination::reserve(path, PRIVATE, true)
}

/// Signals are caught by now, so without this, a reader that takes nothing would hold us for good.
async fn unless_stopped(
    stops: &mut Stops,
    print: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let (done, printed) = oneshot::channel();
    // As large as the main thread's, on which `report` does the same.
    let thread = std::thread::Builder::new().name("report".into()).stack_size(8 << 20);
    thread.spawn(move || drop(done.send(print())))?;
    let stopped = async {
        stops.next().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        printed = printed => printed.context("the report has failed, as told above")?,
        () = stopped => bail!("a signal came before the report was written"),
    }
}
