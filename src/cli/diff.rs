//! `offcpud diff`.

use super::{history, input, output};
use crate::analysis::{Diff, Filter};
use crate::daemon::baseline::Stretch;
use crate::history::Past;
use crate::render::diff::{self, Format};
use crate::render::summary;
use crate::render::units::date_and_time;
use anyhow::{Context, ensure};
use jiff::ZonedDateTime;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  offcpud diff good.data bad.data                  what grew and what shrank
  offcpud diff good.data bad.data -o diff.svg      a differential flame graph
  offcpud diff a.data b.data --reason lock --stacks
  offcpud diff 02:00..03:00 03:10..03:15           two windows of the daemon's history
  offcpud diff --since 15m --baseline 1d           the last 15 minutes against yesterday's";

/// Says which waits grew and shrank between two recordings or times, per second of recording
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The recording to compare with, or a window of history: SINCE..UNTIL
    #[arg(requires = "after", required_unless_present = "history")]
    before: Option<PathBuf>,
    /// The recording or window in question
    after: Option<PathBuf>,
    /// What to write [default: as the output's extension says, else text]
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    rules: input::RuleFiles,
    #[command(flatten)]
    history: history::Args,
    #[command(flatten)]
    options: diff::Options,
    #[command(flatten)]
    filter: Filter,
}

/// One side of the comparison.
enum Side {
    File(PathBuf),
    Window(Past),
}

impl Side {
    /// A file of that name comes first.
    fn named(name: &Path, history: &history::Args) -> anyhow::Result<Self> {
        let is_window = |text: &&str| text.contains("..") && !text.contains('/') && !name.exists();
        let Some(text) = name.to_str().filter(is_window) else {
            return Ok(Self::File(name.into()));
        };
        let range = text.parse::<Stretch>().and_then(|it| it.resolve(&ZonedDateTime::now()));
        let range =
            range.with_context(|| format!("{text} is neither a file nor a window of history"))?;
        history.within(range).map(Self::Window)
    }

    fn both(files: &[PathBuf], history: &history::Args) -> anyhow::Result<[Self; 2]> {
        if let [before, after] = files {
            ensure!(
                !history.has_times(),
                "name both sides, or give --since, --until and --baseline"
            );
            return Ok([Self::named(before, history)?, Self::named(after, history)?]);
        }
        let after = history.past()?.context("name two recordings, or give --since")?;
        let before = history.baseline.unwrap_or_default().of(&after, &ZonedDateTime::now())?;
        Ok([before.context("a comparison needs a baseline")?, after].map(Self::Window))
    }

    fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Window(past) => format!("the window from {}", date_and_time(past.range.start)),
        }
    }
}

/// Reads both sides and writes their comparison.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let files: Vec<_> = args.before.into_iter().chain(args.after).collect();
    let output = output::Output::new(args.output, &files)?;
    let format = match (args.format, output.path()) {
        (None, Some(path)) => Format::of_path(path)?,
        (format, _) => format.unwrap_or(Format::Text),
    };
    let rules = args.rules.load()?;
    let read = |side: &Side| {
        let mut profile = match side {
            Side::File(file) => input::read_profile(std::slice::from_ref(file), rules.clone())?,
            Side::Window(past) => args.history.read(past, &rules, &args.filter)?,
        };
        let is_empty = profile.recording.length.is_zero();
        ensure!(!is_empty, "{} spans no time, so it has no rates; record again", side.name());
        profile.filter(&args.filter);
        if let Some(warning) = summary::warning(&profile) {
            tracing::warn!("in {}, {warning}", side.name());
        }
        Ok(profile)
    };
    let [before, after] = Side::both(&files, &args.history)?;
    let (before, after) = (read(&before)?, read(&after)?);
    let options = diff::Options { style: output.style(), ..args.options };
    let comparison = Diff::new(&before, &after, options.idle, options.lines);
    output.write(|out| diff::render(&comparison, format, &options, out))?;
    Ok(ExitCode::SUCCESS)
}
