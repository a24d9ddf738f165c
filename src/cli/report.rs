//! `offcpud report`.

use super::destination::PRIVATE;
use super::progress::Progress;
use super::{history, input, output};
use crate::analysis::{Filter, Profile, Recording};
use crate::history::{Detail, Past};
use crate::model::Header;
use crate::perfdata::Reader;
use crate::render::{self, Format, perf, summary};
use anyhow::ensure;
use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  offcpud report                              the findings in offcpu.data
  offcpud report --by thread --no-idle        which threads waited
  offcpud report --reason lock --stacks       the stacks of lock waits
  offcpud report --on-cpu                     where the threads ran
  offcpud report -o report.html               a flame graph and a timeline
  offcpud report a.data b.data -o all.json    two recordings, merged
  offcpud report --since 03:10 --until 03:15  from the daemon's history
  offcpud report --since 15m --baseline 1d    and what is different from yesterday";

/// Says who waited, why and for whom, from recordings
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Recordings; several are merged [default: offcpu.data]
    #[arg(value_name = "FILE", conflicts_with = "history")]
    files: Vec<PathBuf>,
    /// A recording, named as for perf report
    #[arg(short, long, value_name = "FILE", conflicts_with = "history")]
    input: Vec<PathBuf>,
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
    let mut files = [args.input, args.files].concat();
    if files.is_empty() {
        files.push("offcpu.data".into());
    }
    let output = output::Output::new(args.output, &files)?;
    let format = args.format.or(output.path().and_then(Format::of_path)).unwrap_or_else(|| {
        if let Some(path) = output.path().filter(|path| path.extension().is_some()) {
            tracing::warn!("{} gets text; for another format, give --format", path.display());
        }
        Format::Text
    });
    ensure!(
        !(format.is_binary() && output.is_terminal()),
        "that format is binary and would garble the terminal; name a file with -o"
    );
    let (past, rules) = (args.history.past()?, args.rules.load()?);
    if format == Format::Perf {
        ensure!(args.options.by.is_none(), perf::NO_KEYS);
        let mut selection = perf::Selection::new(&args.filter, rules.clone(), || {
            let is_pipe = |path: &PathBuf| path.metadata().is_ok_and(|file| !file.is_file());
            let twice = "these filters read the input twice, so it must be a regular file";
            ensure!(!files.iter().any(is_pipe), twice);
            match &past {
                Some(past) => past.profile(rules.clone(), Detail::FULL, |window| window),
                None => input::read_profile(&files, rules.clone()),
            }
        })?;
        let mut file = export(past.as_ref(), &files, &mut selection)?;
        if let Some(why) = selection.why_empty() {
            tracing::warn!("{why}");
        }
        output.write_with_mode(PRIVATE, |out| std::io::copy(&mut file, out).map(drop))?;
        return Ok(ExitCode::SUCCESS);
    }
    let profile = match &past {
        Some(past) => {
            let baseline =
                args.history.baseline.unwrap_or_default().if_shown(format, &args.options);
            baseline.add_to(past, &rules, &args.filter, || {
                args.history.read(past, &rules, &args.filter)
            })?
        }
        None => input::read_profile(&files, rules)?,
    };
    show(profile, &args.filter, format, args.options, &output)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes the report of a profile, and warns of what the format cannot say.
pub fn show(
    mut profile: Profile,
    filter: &Filter,
    format: Format,
    options: render::Options,
    output: &output::Output,
) -> anyhow::Result<()> {
    profile.filter(filter);
    let report_says_it = format == Format::Text && output.path().is_none();
    let lack = profile.why_empty.clone().or_else(|| summary::missing_view(&profile));
    if let Some(why) = lack.filter(|_| !report_says_it) {
        tracing::warn!("{why}");
    }
    if let Some(estimate) = summary::estimate(&profile).filter(|_| format == Format::Folded) {
        tracing::warn!("{estimate}");
    }
    let Recording { summarized, cut_off, .. } = profile.recording;
    if let Some(clause) = summary::less_detail(summarized, cut_off).filter(|_| !report_says_it) {
        tracing::warn!("{clause}");
    }
    let options = render::Options { addresses: true, style: output.style(), ..options };
    output.write(|out| render::render(&profile, format, &options, out))
}

fn export(
    past: Option<&Past>,
    files: &[PathBuf],
    selection: &mut perf::Selection,
) -> anyhow::Result<File> {
    let _progress = Progress::spinner("Copying waits");
    let places = [std::env::temp_dir()];
    if let Some(past) = past {
        let window = past.open()?;
        return perf::export(
            &window.header().clone(),
            window.map(Ok),
            selection,
            &places,
            u64::MAX,
        );
    }
    let mut readers = files.iter().map(|path| Reader::open(path)).collect::<Result<Vec<_>, _>>()?;
    readers.sort_by_key(|reader| reader.header().start_wall);
    let first = readers[0].header().clone();
    let boot = |header: &Header| (header.hostname.clone(), header.boot_id.clone());
    ensure!(
        readers.iter().all(|reader| boot(reader.header()) == boot(&first)),
        "a perf.data has one clock, and these files are of several boots; export each alone"
    );
    perf::export(&first, readers.into_iter().flatten(), selection, &places, u64::MAX)
}
