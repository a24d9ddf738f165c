//! The page's query. A fault in it is told on the page, beside the fields in which to mend it.

use crate::analysis::Filter;
use crate::daemon::baseline::Baseline;
use crate::daemon::http::Refusal;
use crate::daemon::http::job::{WindowQuery, parse_query};
use crate::daemon::query;
use crate::daemon::when::{self, When};
use anyhow::{Context, Result};
use std::time::SystemTime;

/// The parameters that are no filters.
const OWN: [&str; 6] = ["since", "until", "incident", "download", "full", "baseline"];

#[derive(clap::Args)]
struct PageQuery {
    #[command(flatten)]
    window: WindowQuery,
    #[command(flatten)]
    filter: Filter,
    /// The script marks this one in its list.
    #[arg(long)]
    incident: Option<String>,
    #[arg(long)]
    download: bool,
    #[arg(long)]
    full: bool,
    #[arg(long)]
    baseline: Option<Baseline>,
}

/// What a query asks for. With a `fault`, that is the default window without a filter.
pub struct Request {
    pub window: WindowQuery,
    /// Where the window is meant to end, which may be in the future.
    pub end: SystemTime,
    /// Its start and end as they were given.
    pub typed: (String, String),
    pub filter: Filter,
    /// The filters as they were given.
    pub filters: Vec<(String, String)>,
    /// The page is to stand alone.
    pub is_download: bool,
    pub is_full: bool,
    pub baseline: Baseline,
    pub fault: Option<String>,
}

impl Request {
    pub fn read(mut pairs: Vec<(String, String)>) -> Result<Self, Refusal> {
        let given = |name: &str| {
            let pair = pairs.iter().find(|(key, value)| key == name && !value.is_empty());
            pair.map(|(_, value)| value.clone()).unwrap_or_default()
        };
        let typed = (given("since"), given("until"));
        let read = end_of(&typed).and_then(|end| Ok((end, query::parse(pairs.clone())?)));
        let fault = read.as_ref().err().map(|error| format!("{error:#}"));
        let (end, PageQuery { window, filter, download, full, baseline, .. }) =
            read.or_else(|_| parse_query(Vec::new()).map(|usual| (SystemTime::now(), usual)))?;
        pairs.retain(|(key, _)| !OWN.contains(&key.as_str()));
        Ok(Self {
            window,
            end,
            typed,
            filter,
            filters: pairs,
            is_download: download,
            is_full: full,
            baseline: baseline.unwrap_or_default(),
            fault,
        })
    }
}

fn end_of((since, until): &(String, String)) -> Result<SystemTime> {
    let read = |text: &str| {
        let time = (!text.is_empty()).then(|| text.parse::<When>());
        time.transpose().with_context(|| format!("“{text}” is no time"))
    };
    Ok(when::window(read(since)?, read(until)?, &jiff::ZonedDateTime::now())?.end)
}
