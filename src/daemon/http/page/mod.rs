//! `/`: the HTML report of a window of history. Its script adds `/incidents` and `/stalls` to that.

mod gaps;
mod request;

use super::Refusal;
use super::access::Trusted;
use super::job::Job;
use super::profile::respond;
use crate::analysis::ProfileBuilder;
use crate::daemon::Daemon;
use crate::history::files::{self, from_millis, millis};
use crate::history::{Detail, NoHistory, Past};
use crate::render::{self, Format, html, summary, units};
use axum::Extension;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use request::Request;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub async fn page(
    State(daemon): State<Arc<Daemon>>,
    Extension(Trusted(trusted)): Extension<Trusted>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    let request = Request::read(query)?;
    let status = if request.fault.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    let job = Job::admit()?;
    let Past { directory, range } = request.window.settle(&daemon).await?;
    // The page's links name the window in milliseconds, and must open the same one.
    let window = (millis(range.start), millis(range.end));
    let past = Past { directory, range: from_millis(window.0)..from_millis(window.1) };
    let (rules, newest) = (daemon.settings().rules.clone(), *daemon.stored_until.borrow());
    let answer = job.run(move |work, out| {
        let Request { filter, filters, end, is_download, is_full, baseline, fault, typed, .. } =
            request;
        let read = || work.profile(&past, &rules, Detail::PAGE.of(&filter, is_full));
        let read = fault.is_none().then(|| baseline.add_to(&past, &rules, &filter, read));
        let mut profile = match read {
            Some(Ok(profile)) => profile,
            Some(Err(error)) if !error.chain().next().is_some_and(|it| it.is::<NoHistory>()) => {
                return Err(error);
            }
            // There is still the chart, from which to choose another window.
            _ => {
                let mut empty = ProfileBuilder::default().finish();
                (empty.recording.start, empty.recording.end) = (past.range.start, past.range.end);
                empty
            }
        };
        // The page has sentences of its own for that.
        profile.recording.unrecorded = Duration::ZERO;
        profile.filter(&filter);
        work.warn(summary::warning(&profile));

        let oldest = files::list(&past.directory)?.first().map(|segment| segment.start);
        let (now, asked) = (millis(SystemTime::now()), past.range.start..end.max(past.range.end));
        let kept = oldest.map(|oldest| from_millis(oldest)..newest);
        let ((since, zone), (until, _)) = (field(asked.start), field(asked.end));
        let history = html::History {
            oldest: oldest.unwrap_or(now),
            now,
            window: (window.0, if past.range.is_empty() { millis(end) } else { window.1 }),
            fields: if fault.is_some() { typed } else { (since, until) },
            zone,
        };
        let gaps = match fault {
            Some(_) => vec![gaps::bounds(kept)],
            None => gaps::sentences(&profile, asked, kept),
        };
        let served =
            html::Served { filters, gaps, fault, history: (!is_download).then_some(history) };
        let options = render::Options { addresses: trusted, ..Default::default() };
        if work.may_go_on() {
            html::write(&profile, Some(&served), &options, out)?;
        }
        Ok(())
    });
    Ok((status, respond(Format::Html, answer.await?)).into_response())
}

/// A local time as a query takes it, and the name of its zone.
fn field(time: SystemTime) -> (String, String) {
    let text = units::date_and_time(time);
    let (time, zone) = text.rsplit_once(' ').unwrap_or((&text, ""));
    (time.to_owned(), zone.to_owned())
}
