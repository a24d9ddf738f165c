//! Profiles of the next seconds, and of a window of history.

use super::Refusal;
use super::access::{Trusted, needs_token};
use super::job::{ANSWER_LIMIT, Job, WindowQuery, Work, Written, parse_query};
use crate::analysis::{Filter, Profile, ProfileBuilder, Rules};
use crate::daemon::Daemon;
use crate::daemon::baseline::Baseline;
use crate::history::clip::Origin;
use crate::history::whereabouts::Whereabouts;
use crate::history::{Detail, Past};
use crate::model::Timestamp;
use crate::model::period::Period;
use crate::render::{self, Format, perf, pprof, summary};
use anyhow::Context;
use axum::Extension;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use clap::ValueEnum;
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

const SECONDS_LIMIT: u64 = 300;

#[derive(clap::Args)]
struct LiveQuery {
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=SECONDS_LIMIT))]
    // Parca and Alloy add it once for each target of a job that has `params`.
    #[arg(overrides_with = "seconds")]
    seconds: u64,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Args)]
struct PastQuery {
    #[command(flatten)]
    window: WindowQuery,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[arg(long)]
    baseline: Option<Baseline>,
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    options: render::Options,
    #[command(flatten)]
    filter: Filter,
}

/// `/debug/pprof/offcpu`.
pub async fn live(
    State(daemon): State<Arc<Daemon>>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    let write: WritePprof = |profile, out| pprof::write(profile, &Default::default(), out);
    next_seconds(&daemon, parse_query(query)?, write).await
}

/// `/debug/pprof/store`.
pub async fn for_store(
    State(daemon): State<Arc<Daemon>>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    next_seconds(&daemon, parse_query(query)?, pprof::store::write).await
}

type WritePprof = fn(&Profile, &mut dyn Write) -> io::Result<()>;

async fn next_seconds(
    daemon: &Daemon,
    LiveQuery { seconds, filter }: LiveQuery,
    write: WritePprof,
) -> Result<Response, Refusal> {
    let job = Job::admit()?;
    let stopping = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the daemon is stopping");
    let mut periods = daemon.periods.upgrade().ok_or_else(stopping)?.subscribe();
    let (start, length) = (crate::live::now(), Duration::from_secs(seconds));
    let window = start..Timestamp(start.0 + length.as_nanos() as u64);
    let (header, rules) = (daemon.header.clone(), daemon.settings().rules.clone());
    let answer = job.run(move |work, out| {
        let mut builder = ProfileBuilder::new(rules);
        builder.begin(&header);
        while work.may_go_on() {
            let period = periods.blocking_recv().context("the capture stopped or ran ahead")?;
            let ended = period.drain.end >= window.end || period.drain.last;
            let threads = Whereabouts::of(period.is_cut_by(&window).then_some(&*period));
            let inside =
                Arc::unwrap_or_clone(period).unfolded().clip(&window, Origin::Drain, &threads);
            inside.into_iter().flat_map(Period::into_stream).for_each(|u| builder.add(&u));
            if ended {
                let mut profile = builder.finish();
                profile.filter(&filter);
                work.warn(summary::warning(&profile));
                return Ok(write(&profile, out)?);
            }
        }
        Ok(())
    });
    let drain_at_the_end = async {
        tokio::time::sleep(length).await;
        daemon.capture.hurry();
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => Ok(respond(Format::Pprof, answer?)),
        never = drain_at_the_end => never,
    }
}

/// `/profile`.
pub async fn past(
    State(daemon): State<Arc<Daemon>>,
    Extension(Trusted(trusted)): Extension<Trusted>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    let PastQuery { window, format, baseline, full, options, filter } = parse_query(query)?;
    if format == Format::Perf && !trusted {
        return Err(needs_token(&daemon, "a perf.data holds addresses, so it"));
    }
    if format == Format::Perf && options.by.is_some() {
        return Err(Refusal::bad_request(perf::NO_KEYS));
    }
    let options = render::Options { addresses: trusted, ..options };
    let job = Job::admit()?;
    let (past, rules) = (window.settle(&daemon).await?, daemon.settings().rules.clone());
    let answer = job.run(move |work, out| {
        let detail = Detail::ANSWER.of(&filter, full);
        if format == Format::Perf {
            return export(&past, rules, detail, &filter, work, out);
        }
        let baseline = baseline.unwrap_or_default().if_shown(format, &options);
        let mut profile =
            baseline.add_to(&past, &rules, &filter, || work.profile(&past, &rules, detail))?;
        profile.filter(&filter);
        work.warn(summary::warning(&profile));
        if work.may_go_on() {
            render::render(&profile, format, &options, out)?;
        }
        Ok(())
    });
    Ok(respond(format, answer.await?))
}

/// Writes a window as a perf.data: whole if that fits into an answer, and else its summary.
fn export(
    past: &Past,
    rules: Rules,
    detail: Detail,
    filter: &Filter,
    work: &Work,
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    // A container may have no other place to write to than its history.
    let (places, limit) = ([std::env::temp_dir(), past.directory.clone()], ANSWER_LIMIT as u64);
    let mut send = |mut file: File, selection: perf::Selection, is_summarized| {
        work.warn(summary::both(selection.why_empty(), work.less_detail(is_summarized)));
        Ok(io::copy(&mut file, out).map(drop)?)
    };
    if past.is_within(detail)? {
        let read = || work.profile(past, &rules, Detail::FULL);
        let mut selection = perf::Selection::new(filter, rules.clone(), read)?;
        let window = past.open()?;
        let header = window.header().clone();
        let file =
            perf::export(&header, work.limited(window).map(Ok), &mut selection, &places, limit)?;
        if file.metadata()?.len() <= limit || detail.is_full() {
            return send(file, selection, false);
        }
    }
    let (header, updates) = past.summary(rules.clone(), detail, |window| work.limited(window))?;
    let read = || Ok(ProfileBuilder::of(rules.clone(), &header, &updates));
    let mut selection = perf::Selection::new(filter, rules.clone(), read)?;
    let file = perf::export(&header, updates.into_iter().map(Ok), &mut selection, &places, limit)?;
    send(file, selection, true)
}

/// An answer with its format's content type.
pub fn respond(format: Format, answer: Written) -> Response {
    let name = format.to_possible_value();
    let content_type = match name.as_ref().map_or("", |name| name.get_name()) {
        "text" | "folded" => "text/plain; charset=utf-8",
        "json" => "application/json",
        "html" => "text/html; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "application/octet-stream",
    };
    ([(CONTENT_TYPE, content_type)], answer).into_response()
}
