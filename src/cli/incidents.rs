//! `offcpud incidents`.

use super::output::Output;
use crate::daemon::config::Config;
use crate::daemon::incidents::{self, Incident};
use crate::daemon::when::{self, When};
use crate::render::style::Style;
use crate::render::units::{date_and_time, rfc3339};
use anyhow::anyhow;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

const EXAMPLES: &str = "\
Examples:
  sudo offcpud incidents                  all that the daemon has kept, newest first
  sudo offcpud incidents --since 12h      those of the last 12 hours
  sudo offcpud incidents --format json    the same as /incidents";

/// Lists the incidents that the daemon has noticed, each with its cause
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only those that went on after this time: 15m, 03:12, "2026-03-01 03:12" or RFC 3339
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<When>,
    /// The daemon's state directory [default: as it is configured, else /var/lib/offcpud]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// What to write
    #[arg(short, long, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Reads the state directory, so it works whether the daemon runs or not.
pub fn run(Args { since, state_dir, format }: Args) -> anyhow::Result<ExitCode> {
    let flag =
        state_dir.as_ref().map(|path| format!(" --state-dir {}", quoted(&path.to_string_lossy())));
    let directory = state_dir.map_or_else(|| Config::load(None).map(|it| it.state_dir), Ok)?;
    let mut all = incidents::read(&directory, SystemTime::now()).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "run as root",
            _ => "`offcpud serve` creates it, and --state-dir names another",
        };
        anyhow!("cannot read the incidents in {}: {error}; {remedy}", directory.display())
    })?;
    if since.is_some() {
        let start = when::window(since, None, &jiff::ZonedDateTime::now())?.start;
        all.retain(|incident| incident.is_open() || incident.stretch().end >= start);
    }
    let output = Output::new(None, &[])?;
    output.write(|out| match format {
        Format::Json => writeln!(out, "{:#}", incidents::listing(&all, true)),
        Format::Text if all.is_empty() => {
            let when = if since.is_some() { " for that time" } else { "" };
            writeln!(out, "{} holds no incidents{when}.", directory.display())
        }
        Format::Text => all.iter().rev().enumerate().try_for_each(|(at, incident)| {
            write!(out, "{}", if at > 0 { "\n" } else { "" })?;
            write_one(incident, flag.as_deref().unwrap_or_default(), output.style(), out)
        }),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// `flag` leads a report to the same directory.
fn write_one(incident: &Incident, flag: &str, style: Style, out: &mut dyn Write) -> io::Result<()> {
    let (Incident { id, service, cgroup, trusted, .. }, stretch) = (incident, incident.stretch());
    let length = humantime::format_duration(Duration::from_secs(incident.seen - incident.start));
    let state = match incident.state {
        incidents::State::Open => style.alert("open"),
        incidents::State::Recovered => format!("recovered after {length}"),
        incidents::State::Usual => format!("taken for usual after {length}"),
        incidents::State::Unknown => format!("end unknown, last seen after {length}"),
    };
    let place = if cgroup.is_empty() { String::new() } else { format!(" in {cgroup}") };
    let (start, service) = (date_and_time(stretch.start), style.bold(service));
    writeln!(out, "{start}  {service}{place}  {state}  {}", style.dim(id))?;
    writeln!(out, "  {}\n  {}", trusted.symptom, trusted.cause)?;
    let mut command = format!("offcpud report --since {}", rfc3339(stretch.start));
    command.extend(incident.end().map(|_| format!(" --until {}", rfc3339(stretch.end))));
    command.extend((cgroup.len() > 1).then(|| format!(" --cgroup {}", quoted(cgroup))));
    writeln!(out, "  {}", style.dim(&(command + flag)))
}

/// As one word for a shell.
fn quoted(text: &str) -> String {
    match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/.-_@:".contains(&byte)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
