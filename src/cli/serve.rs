//! `offcpud serve`.

use super::output::Output;
use super::targets::Targets;
use crate::daemon::{self, config};
use crate::live::Scope;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  offcpud serve                                  the whole machine, on 127.0.0.1:9747
  offcpud serve --unit postgresql                one service
  offcpud serve --config my.toml --check-config  only check the file
  curl 'localhost:9747/profile?since=15m'        what stalled lately";

/// Runs the daemon: Prometheus metrics, pprof and a history of stacks
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Settings in TOML, which flags override [default: /etc/offcpud/offcpud.toml, if it exists]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and the files that they name, print them, and exit
    #[arg(long)]
    check_config: bool,
    /// With --check-config, print only errors
    #[arg(short, long, requires = "check_config")]
    quiet: bool,
    /// The address to listen on [default: 127.0.0.1:9747]
    #[arg(short, long, value_name = "ADDR", value_parser = config::parse_address)]
    listen: Option<SocketAddr>,
    /// Where to keep history [default: /var/lib/offcpud]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A file with the bearer token for addresses, titles, perf.data and stacks off loopback
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    targets: Targets,
    /// A command to start and watch
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Serves until a signal or the end of the targets.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { config: file, check_config, quiet, listen, state_dir, token_file, targets, command } =
        args;
    let scope = Scope { command, ..targets.scope() };
    let flags = config::Flags { file, listen, state_dir, token_file, scope };
    if check_config {
        let config = config::Settings::load(&flags)?.config;
        if !quiet {
            Output::new(None, &[])?
                .write(|out| write!(out, "# The configuration is valid.\n{config}"))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let status = daemon::run(&flags)?.and_then(|mut child| child.try_wait().ok()?);
    Ok(status.map_or(ExitCode::SUCCESS, super::stops::exit_code))
}
