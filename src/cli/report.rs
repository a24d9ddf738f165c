//! `offcpud report`.

use super::progress::Progress;
use super::{history, input, output};
use crate::analysis::Filter;
use crate::daemon::history::Past;
use crate::perfdata::Reader;
use crate::render::{self, Format, perf};
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  offcpud report                              the findings in offcpu.data
  offcpud report --by thread --no-idle        which threads waited
  offcpud report --reason lock --stacks       the stacks of lock waits
  offcpud report -o report.html               a flame graph and a timeline
  offcpud report a.data b.data -o all.json    two recordings, merged
  offcpud report --since 03:10 --until 03:15  from the daemon's history";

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
    history: history::Args,
    #[command(flatten)]
    options: render::Options,
    #[command(flatten)]
    filter: Filter,
}

/// Reads the recordings and writes the report.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let output = output::Output::new(args.output, &args.files)?;
    let format = args.format.or(output.path().and_then(Format::of_path)).unwrap_or(Format::Text);
    anyhow::ensure!(
        !(format.is_binary() && output.is_terminal()),
        "that format is binary and would garble the terminal; name a file with -o"
    );
    let (past, rules) = (args.history.past()?, args.rules.load()?);
    let read = || match &past {
        Some(past) => {
            let _progress = Progress::spinner("Reading the history");
            past.profile(rules.clone(), |window| window)
        }
        None => input::read_profile(&args.files, rules.clone()),
    };
    if format == Format::Perf {
        let selection = perf::Selection::new(&args.filter, rules.clone(), read)?;
        let mut file = export(past.as_ref(), &args.files, selection)?;
        output.write(|out| std::io::copy(&mut file, out).map(drop))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut profile = read()?;
    profile.filter(&args.filter);
    let options = render::Options { addresses: true, style: output.style(), ..args.options };
    output.write(|out| render::render(&profile, format, &options, out))?;
    Ok(ExitCode::SUCCESS)
}

fn export(
    past: Option<&Past>,
    files: &[PathBuf],
    selection: perf::Selection,
) -> anyhow::Result<File> {
    let _progress = Progress::spinner("Copying waits");
    if let Some(past) = past {
        let window = past.open()?;
        return perf::export(&window.header().clone(), window.map(Ok), selection);
    }
    let mut readers = files.iter().map(|path| Reader::open(path)).collect::<Result<Vec<_>, _>>()?;
    readers.sort_by_key(|reader| reader.header().start_wall);
    perf::export(&readers[0].header().clone(), readers.into_iter().flatten(), selection)
}
