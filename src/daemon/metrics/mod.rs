//! The state behind `/metrics`.
//!
//! Waits arrive in a lump at each drain. A counter that stepped with them would make `rate()` wobble
//! by a whole drain, 5% over a minute. So each lump is let in evenly over the time until the next.

mod clients;
mod exposition;
pub mod identity;
pub mod incidents;
mod tally;
#[cfg(test)]
mod tests;

pub use exposition::exposition;
pub use identity::pods;
pub use tally::Tallier;

use super::config;
use crate::model::{Drain, Health, Histogram, Name};
use identity::Identity;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use tally::{Counters, HANGS, Tally};

/// The label of the cgroups beyond the limit. Paths begin with a slash.
const OTHER: &str = "other";

/// A counter on its way from one value to a higher one.
#[derive(Clone, Copy, Default)]
struct Rising {
    from: f64,
    to: f64,
}

impl Rising {
    fn at(self, progress: f64) -> f64 {
        (self.from + (self.to - self.from) * progress).min(self.to)
    }

    fn add(&mut self, progress: f64, amount: f64) {
        *self = Self { from: self.at(progress), to: self.to + amount };
    }
}

#[derive(Clone, Default)]
struct RisingHistogram {
    counts: Vec<Rising>,
    sum: Rising,
}

impl RisingHistogram {
    fn add(&mut self, progress: f64, period: &Histogram) {
        self.counts.resize(self.counts.len().max(period.counts.len()), Rising::default());
        for (at, count) in self.counts.iter_mut().enumerate() {
            count.add(progress, period.counts.get(at).map_or(0.0, |&count| count as f64));
        }
        self.sum.add(progress, period.sum.as_secs_f64());
    }
}

#[derive(Clone)]
struct Series {
    counters: Counters<Rising>,
    longest_open: [f64; HANGS.len()],
    identity: Identity,
    seen: Instant,
}

/// How history fares.
#[derive(Clone, Default)]
pub struct HistoryHealth {
    /// Its last write failed, or has not returned for long.
    pub paused: bool,
    pub stalled: bool,
    pub size: u64,
    /// The periods that it could not keep.
    pub missed: Duration,
}

/// All that is exposed.
#[derive(Clone, Default)]
pub struct Metrics {
    /// The least time between regular drains, and what the last two suggest for the next.
    interval: Duration,
    until_next: Duration,
    /// The last drain, and when it arrived.
    last: Option<(Drain, Instant)>,
    cgroups: BTreeMap<Name, Series>,
    cgroups_over_limit: usize,
    clients: clients::Clients,
    lengths: RisingHistogram,
    runqueue: RisingHistogram,
    health: Health,
    lost_seconds: f64,
    complete_share: f64,
    goroutine_spacing: f64,
    pub history: HistoryHealth,
    pub reload_failed: bool,
    /// What the detection of incidents had no room or time for.
    pub services_over_limit: usize,
    pub unexamined_periods: u64,
    pub incidents: incidents::Figures,
}

impl Metrics {
    pub fn new(interval: Duration) -> Self {
        Self { interval, ..Self::default() }
    }

    /// When the last drain arrived.
    pub fn last_arrival(&self) -> Option<Instant> {
        self.last.as_ref().map(|(_, arrival)| *arrival)
    }

    pub fn add(&mut self, tally: Tally, drain: &Drain, limits: &config::Metrics, now: Instant) {
        let progress = self.progress(now);
        let lengths =
            self.last.iter().map(|(last, _)| last).chain([drain]).map(|it| it.end.since(it.start));
        self.until_next = lengths.fold(self.interval, Duration::max);
        self.last = Some((drain.clone(), now));
        self.lengths.add(progress, &drain.lengths);
        self.runqueue.add(progress, &drain.runqueue);
        self.health.add(&drain.health);
        self.lost_seconds += tally.lost;
        self.goroutine_spacing = tally.goroutine_spacing;
        self.clients = tally.clients;
        self.complete_share = if tally.all > 0.0 { tally.complete / tally.all } else { 1.0 };

        self.cgroups.retain(|path, series| {
            series.counters.iter_mut().for_each(|counter| counter.add(progress, 0.0));
            series.longest_open = Default::default();
            let alive = &**path == OTHER || tally.cgroups.contains_key(path);
            alive || now - series.seen < limits.expire_after
        });
        self.cgroups_over_limit = 0;
        for (path, mut share) in tally.cgroups {
            let series = self.series(path, limits.max_cgroups, now);
            series.seen = now;
            for (counter, amount) in series.counters.iter_mut().zip(share.counters.iter_mut()) {
                counter.to += *amount;
            }
            for (longest, own) in series.longest_open.iter_mut().zip(share.longest_open) {
                *longest = longest.max(own);
            }
        }
    }

    pub fn lacks_pod_names(&self) -> bool {
        self.cgroups.values().any(|series| series.identity.lacks_pod_name())
    }

    pub fn name_pods(&mut self, pods: &identity::Pods) {
        for Series { identity, .. } in self.cgroups.values_mut() {
            if let Some(names) = pods.get(&identity.pod_uid) {
                (identity.namespace, identity.pod) = names.clone();
            }
        }
    }

    fn series(&mut self, mut path: Name, most: usize, now: Instant) -> &mut Series {
        if !self.cgroups.contains_key(&path) {
            let other = Name::from(OTHER);
            if self.cgroups.len() - usize::from(self.cgroups.contains_key(&other)) >= most {
                self.cgroups_over_limit += 1;
                path = other;
            }
        }
        self.cgroups.entry(path).or_insert_with_key(|path| Series {
            counters: Counters::default(),
            longest_open: Default::default(),
            identity: Identity::of(path),
            seen: now,
        })
    }

    /// How much of the last drain has been let in.
    fn progress(&self, now: Instant) -> f64 {
        let since = |arrival| now.saturating_duration_since(arrival);
        self.last_arrival().map_or(1.0, |at| since(at).div_duration_f64(self.until_next).min(1.0))
    }
}
