//! The command line: one thin module per subcommand.

mod check;
mod destination;
mod diff;
mod hints;
mod history;
mod incidents;
mod input;
mod log;
mod manual;
mod output;
mod progress;
mod record;
mod report;
mod serve;
mod stops;
mod targets;
mod top;
mod trace;
mod tuning;
mod values;
mod why;

use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  sudo offcpud why --port 8080             what holds up the server on a port
  sudo offcpud top                         who waits now, and why
  sudo offcpud record -p 1234 -d 30s       record a process into offcpu.data
  sudo offcpud report                      say what held it up
  sudo offcpud report -o report.html       the same with a flame graph and a timeline";

/// Shows where a Linux service waits, why, and who made it wait.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Why(why::Args),
    Record(record::Args),
    Report(report::Args),
    Diff(diff::Args),
    Top(top::Args),
    Trace(trace::Args),
    Check(check::Args),
    Serve(serve::Args),
    Incidents(incidents::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

/// Runs the subcommand that the arguments name.
pub fn run() -> ExitCode {
    let cli = Cli::try_parse()
        .unwrap_or_else(|error| hints::for_trailing_duration(error, &Cli::command()).exit());
    log::start();
    let outcome: anyhow::Result<ExitCode> = match cli.command {
        Command::Why(args) => why::run(args),
        Command::Record(args) => record::run(args),
        Command::Check(args) => check::run(args),
        Command::Report(args) => report::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Incidents(args) => incidents::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Top(args) => top::run(args),
        Command::Completions(args) => manual::completions(args, Cli::command()),
        Command::Man(args) => manual::man(args, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        stops::say(&format!("offcpud: {error:#}"));
        ExitCode::FAILURE
    })
}
