//! The flags that choose a window of the daemon's history in place of files.

use super::progress::Progress;
use crate::analysis::{Filter, Profile, Rules};
use crate::daemon::baseline::Baseline;
use crate::daemon::config::Config;
use crate::daemon::when::{self, When};
use crate::history::{Detail, Past};
use anyhow::Result;
use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

#[derive(clap::Args)]
#[command(next_help_heading = "History")]
#[group(id = "history")]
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
    /// Compare with the same window so much earlier (1d), one from this time on (03:10), this one
    /// (03:10..03:15), or none [default: the time before]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub baseline: Option<Baseline>,
    /// Read a large window in full detail, whatever time and memory that takes
    #[arg(long)]
    full: bool,
}

impl Args {
    /// `None` without any of the flags.
    pub fn past(&self) -> Result<Option<Past>> {
        if let Self { since: None, until: None, state_dir: None, baseline: None, full: false } =
            self
        {
            return Ok(None);
        }
        self.within(when::window(self.since, self.until, &jiff::ZonedDateTime::now())?).map(Some)
    }

    /// Whether a flag names a time.
    pub fn has_times(&self) -> bool {
        self.since.is_some() || self.until.is_some() || self.baseline.is_some()
    }

    pub fn within(&self, range: Range<SystemTime>) -> Result<Past> {
        let directory = match &self.state_dir {
            Some(directory) => directory.clone(),
            None => Config::load(None)?.state_dir,
        };
        Ok(Past { directory, range })
    }

    pub fn read(&self, past: &Past, rules: &Rules, filter: &Filter) -> Result<Profile> {
        let _progress = Progress::spinner("Reading the history");
        let detail = Detail::REPORT.of(filter, self.full);
        past.profile(rules.clone(), detail, |window| window)
    }
}
