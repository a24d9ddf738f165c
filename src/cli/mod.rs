//! The command line: one thin module per subcommand.

mod check;
mod history;
mod input;
mod output;
mod record;
mod report;
mod serve;
mod stops;
mod targets;
mod trace;
mod tuning;
mod values;

use clap::{Parser, Subcommand};
use std::io::IsTerminal;
use std::process::ExitCode;
use tracing_subscriber::EnvFilter;

/// Shows where a Linux service waits, why, and who made it wait.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    Report(report::Args),
    Trace(trace::Args),
    Check(check::Args),
    Serve(serve::Args),
}

/// Runs the subcommand that the arguments name.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    start_logging();
    let outcome: anyhow::Result<ExitCode> = match cli.command {
        Command::Record(args) => record::run(args),
        Command::Check(args) => check::run(args),
        Command::Report(args) => report::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Trace(args) => trace::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("offcpud: {error:#}");
        ExitCode::FAILURE
    })
}

fn start_logging() {
    let filter = EnvFilter::try_from_env("OFFCPUD_LOG").unwrap_or_else(|_| "offcpud=info".into());
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .without_time()
        .init();
}
