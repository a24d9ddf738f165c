//! `/`: the HTML report of a window of history. Its script charts `/stalls` above that.

use super::Refusal;
use super::access::Trusted;
use super::job::{Job, WindowQuery, parse_query};
use super::profile::respond;
use crate::analysis::{Filter, ProfileBuilder};
use crate::daemon::Daemon;
use crate::history::{NoHistory, files};
use crate::render::{self, Format, html, summary};
use axum::Extension;
use axum::extract::{Query, State};
use axum::response::Response;
use std::sync::Arc;
use std::time::SystemTime;

#[derive(clap::Args)]
struct PageQuery {
    #[command(flatten)]
    window: WindowQuery,
    #[command(flatten)]
    filter: Filter,
}

pub async fn page(
    State(daemon): State<Arc<Daemon>>,
    Extension(Trusted(trusted)): Extension<Trusted>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    let PageQuery { window, filter } = parse_query(query)?;
    let job = Job::admit()?;
    let (past, rules) = (window.settle(&daemon).await?, daemon.settings().rules.clone());
    let answer = job.run(move |work, out| {
        let mut profile = match work.profile(&past, &rules, crate::history::Detail::PAGE) {
            // A window in a gap still gets the chart, from which to choose another.
            Err(error) if error.is::<NoHistory>() => {
                let mut empty = ProfileBuilder::default().finish();
                (empty.recording.start, empty.recording.end) = (past.range.start, past.range.end);
                empty
            }
            read => read?,
        };
        profile.filter(&filter);
        work.warn(summary::warning(&profile));
        let now = files::millis(SystemTime::now());
        let history = html::History {
            oldest: files::list(&past.directory)?.first().map_or(now, |segment| segment.start),
            now,
            window: (files::millis(past.range.start), files::millis(past.range.end)),
        };
        let options = render::Options { addresses: trusted, ..Default::default() };
        if work.may_go_on() {
            html::write(&profile, Some(&history), &options, out)?;
        }
        Ok(())
    });
    Ok(respond(Format::Html, answer.await?))
}
