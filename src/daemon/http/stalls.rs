//! `/stalls`: stall time by reason, in equal steps over a window of history.

use super::Refusal;
use super::job::{Job, WindowQuery, parse_query};
use crate::analysis::{Classifier, Filter, Sieve, Verdict, wall_clock};
use crate::daemon::Daemon;
use crate::history::whereabouts::{Span, Whereabouts, length_of, placed_part};
use crate::model::period::Period;
use crate::model::{Header, Timestamp};
use crate::render::summary;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// With steps of so many seconds, the last few are not worth waiting for.
const COARSE_STEP: f64 = 120.0;

#[derive(clap::Args)]
struct StallsQuery {
    #[command(flatten)]
    window: WindowQuery,
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u16).range(1..=2000))]
    steps: u16,
    #[command(flatten)]
    filter: Filter,
}

/// All in seconds.
#[derive(Debug, Serialize)]
struct Series {
    /// Since 1970.
    start: f64,
    step: f64,
    /// How much of each step history covers.
    recorded: Vec<f64>,
    /// How much of each step's stall time is a share of a sum.
    estimated: Vec<f64>,
    reasons: BTreeMap<&'static str, Vec<f64>>,
    /// There was no time to read the later steps.
    cut_off: bool,
}

pub async fn series(
    State(daemon): State<Arc<Daemon>>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    let StallsQuery { window, steps, filter } = parse_query(query)?;
    if filter.goroutines {
        return Err(Refusal::bad_request("this chart is of threads; /profile has goroutines"));
    }
    let job = Job::admit()?;
    let (mut past, rules) = (window.resolve(&daemon)?, daemon.settings().rules.clone());
    if Series::new(&past.range, steps.into()).step < COARSE_STEP {
        past = window.settle(&daemon).await?;
    }
    let answer = job.run(move |work, out| {
        let mut series = Series::new(&past.range, steps.into());
        let mut window = past.open_for_chart(Duration::from_secs_f64(series.step))?;
        let (header, is_summarized) = (window.header().clone(), window.has_summaries());
        let mut sieve = Sieve::new(&filter);
        let periods = std::iter::from_fn(|| window.next_period());
        let periods = periods.take_while(|_| !work.is_late() && work.may_go_on());
        series.add_all(&header, periods, Classifier::new(rules), &mut sieve);
        series.cut_off = work.is_cut_off();
        work.warn(summary::both(sieve.why_empty(), work.less_detail(is_summarized)));
        Ok(serde_json::to_writer(out, &series)?)
    });
    Ok(([(CONTENT_TYPE, "application/json")], answer.await?).into_response())
}

impl Series {
    fn new(window: &Range<SystemTime>, steps: usize) -> Self {
        let (start, end) = (epoch_seconds(window.start), epoch_seconds(window.end));
        let step = (end - start) / steps as f64;
        let zeros = vec![0.0; steps];
        Self {
            start,
            step,
            recorded: zeros.clone(),
            estimated: zeros,
            reasons: BTreeMap::new(),
            cut_off: false,
        }
    }

    fn add_all(
        &mut self,
        header: &Header,
        periods: impl Iterator<Item = (Period, bool)>,
        mut classifier: Classifier,
        sieve: &mut Sieve,
    ) {
        let (start, step, steps) = (self.start, self.step, self.recorded.len());
        let position = |time: Timestamp| {
            (epoch_seconds(wall_clock(header.start, header.start_wall, time)) - start) / step
        };
        let in_steps = |span: &Span| position(span.start)..position(span.end);
        for (period, is_run) in periods {
            let whole = period.drain.start..period.drain.end;
            if !is_run {
                spread(&mut self.recorded, in_steps(&whole), period.length());
            }
            let threads = LazyCell::new(|| Whereabouts::of([&period]));
            for wait in period.waits() {
                for part in classifier.parts(wait) {
                    let passes = sieve.keeps(&wait.thread, &wait.cgroup, &wait.stack, &part.class);
                    if !passes || part.class.verdict != Verdict::Stall {
                        continue;
                    }
                    let mut spans = Vec::from_iter(placed_part(wait));
                    if !wait.is_single() {
                        spans.extend(threads.room_for(wait.thread.tid, wait.time, &whole));
                    }
                    spans.retain(|span| !span.is_empty());
                    let reason = self.reasons.entry(part.class.reason.name());
                    let (reason, all) =
                        (reason.or_insert_with(|| vec![0.0; steps]), length_of(&spans));
                    for span in &spans {
                        let share = span.end.since(span.start).div_duration_f64(all);
                        let time = part.duration.mul_f64(share);
                        spread(reason, in_steps(span), time);
                        if !wait.is_single() {
                            spread(&mut self.estimated, in_steps(span), time);
                        }
                    }
                }
            }
        }
    }
}

/// Adds `time` evenly over `span`, which is in steps. What lies outside goes to the nearest step.
fn spread(steps: &mut [f64], span: Range<f64>, time: Duration) {
    let inside = |at: f64| at.clamp(0.0, (steps.len() as f64).next_down());
    let (from, to) = (inside(span.start), inside(span.end));
    for (at, step) in steps.iter_mut().enumerate().take(to as usize + 1).skip(from as usize) {
        let overlap = to.min(at as f64 + 1.0) - from.max(at as f64);
        *step += time.as_secs_f64() * if to > from { overlap / (to - from) } else { 1.0 };
    }
}

fn epoch_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::samples::{at, stack, thread, waits};
    use crate::history::tests::header;
    use crate::model::period::tests::{born, exited, period, wall};
    use crate::model::{State, Wait};

    #[test]
    fn a_sum_is_charted_only_while_its_thread_lived_and_as_an_estimate() {
        let syncs = waits(&thread(1, "app"), &stack("vfs_fsync", "commit"), 500);
        let syncs = Wait { time: at(2500), state: State::Uninterruptible, ..syncs };
        let mut period = period(0, 4000, vec![syncs]);
        period.updates.extend([born(1, 2100), exited(1, 2900)]);
        let mut series = Series::new(&(wall(0)..wall(4000)), 4);
        let mut sieve = Sieve::new(&Filter::default());
        series.add_all(&header(), [(period, false)].into_iter(), Classifier::default(), &mut sieve);
        for steps in [&series.reasons["disk"], &series.estimated] {
            let millis: Vec<_> = steps.iter().map(|seconds| (seconds * 1e3).round()).collect();
            assert_eq!(millis, [0.0, 0.0, 500.0, 0.0]);
        }
    }

    #[test]
    fn time_is_spread_over_the_steps_that_it_lies_in() {
        let mut steps = [0.0; 4];
        spread(&mut steps, 0.5..2.5, Duration::from_secs(8));
        spread(&mut steps, 4.0..4.1, Duration::from_secs(1));
        assert_eq!(steps, [2.0, 4.0, 2.0, 1.0]);
    }
}
