//! The flags that choose a window of the daemon's history in place of files.

use crate::daemon::config::Config;
use crate::daemon::when::{self, When};
use crate::history::Past;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "History")]
#[group(id = "history", conflicts_with = "files")]
pub struct Args {
    /// Read the daemon's history from this time on: 15m, 03:12, "2026-03-01 03:12" or RFC 3339
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<When>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<When>,
    /// The daemon's state directory [default: as it is configured, else /var/lib/offcpud]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl Args {
    /// `None` without any of the flags.
    pub fn past(self) -> anyhow::Result<Option<Past>> {
        let directory = match self {
            Self { since: None, until: None, state_dir: None } => return Ok(None),
            Self { state_dir: Some(directory), .. } => directory,
            Self { state_dir: None, .. } => Config::load(None)?.state_dir,
        };
        let range = when::window(self.since, self.until, &jiff::ZonedDateTime::now())?;
        Ok(Some(Past { directory, range }))
    }
}
