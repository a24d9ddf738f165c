//! `offcpud diff`.

use super::{input, output};
use crate::analysis::{Diff, Filter};
use crate::render::diff::{self, Format};
use crate::render::summary;
use anyhow::ensure;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  offcpud diff good.data bad.data                  what grew and what shrank
  offcpud diff good.data bad.data -o diff.svg      a differential flame graph
  offcpud diff a.data b.data --reason lock --stacks";

/// Says which waits grew and shrank between two recordings, per second of recording
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The recording to compare with
    before: PathBuf,
    /// The recording in question
    after: PathBuf,
    /// What to write [default: as the output's extension says, else text]
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    rules: input::RuleFiles,
    #[command(flatten)]
    options: diff::Options,
    #[command(flatten)]
    filter: Filter,
}

/// Reads both recordings and writes their comparison.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let files = [args.before, args.after];
    let output = output::Output::new(args.output, &files)?;
    let format = match (args.format, output.path()) {
        (None, Some(path)) => Format::of_path(path)?,
        (format, _) => format.unwrap_or(Format::Text),
    };
    let rules = args.rules.load()?;
    let read = |file: &PathBuf| {
        let mut profile = input::read_profile(std::slice::from_ref(file), rules.clone())?;
        let is_empty = profile.recording.length.is_zero();
        ensure!(!is_empty, "{} spans no time, so it has no rates; record again", file.display());
        profile.filter(&args.filter);
        if let Some(warning) = summary::warning(&profile) {
            tracing::warn!("in {}, {warning}", file.display());
        }
        Ok(profile)
    };
    let (before, after) = (read(&files[0])?, read(&files[1])?);
    let options = diff::Options { style: output.style(), ..args.options };
    let comparison = Diff::new(&before, &after, options.idle, options.lines);
    output.write(|out| diff::render(&comparison, format, &options, out))?;
    Ok(ExitCode::SUCCESS)
}
