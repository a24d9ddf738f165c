//! `offcpud report`.

use super::{input, output};
use crate::analysis::Filter;
use crate::render::{self, Format, style::Style};
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  offcpud report                              the findings in offcpu.data
  offcpud report --by thread --no-idle        which threads waited
  offcpud report --reason lock --stacks       the stacks of lock waits
  offcpud report a.data b.data -o all.json    two recordings, merged";

/// Says who waited, why and for whom, from recordings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Recordings; several are merged
    #[arg(value_name = "FILE", default_value = "offcpu.data")]
    files: Vec<PathBuf>,
    /// What to write [default: as the output's extension says, else text]
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    rules: input::RuleFiles,
    #[command(flatten)]
    options: render::Options,
    #[command(flatten)]
    filter: Filter,
}

/// Reads the recordings and writes the report.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let output = output::Output::new(args.output, &args.files)?;
    let format = args.format.or(output.path().and_then(Format::of_path)).unwrap_or(Format::Text);
    let mut profile = input::read_profile(&args.files, args.rules.load()?)?;
    profile.filter(&args.filter);
    let style = if output.path().is_some() { Style::default() } else { Style::of_stdout() };
    let options = render::Options { addresses: true, style, ..args.options };
    output.write(|out| render::render(&profile, format, &options, out))?;
    Ok(ExitCode::SUCCESS)
}
