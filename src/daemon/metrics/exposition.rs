//! The metrics in Prometheus's text format.

use super::clients::Figures;
use super::tally::HANGS;
use super::{Metrics, Rising, RisingHistogram};
use crate::analysis::Reason;
use crate::model::{Health, State};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use std::fmt::{self, Result};
use std::time::{Instant, SystemTime};

/// The upper bound of a histogram's first bucket, in nanoseconds.
const FIRST_BOUND: f64 = 1024.0;
/// These have a series even at zero, since `rate()` misses what a series begins with.
const ALERTING: [Reason; 3] = [Reason::Lock, Reason::Disk, Reason::Throttled];

/// The page for a scrape at `now`.
pub fn exposition(metrics: Metrics, now: Instant) -> String {
    let mut registry = Registry::with_prefix("offcpud");
    registry.register_collector(Box::new(Scrape { progress: metrics.progress(now), metrics }));
    let mut page = String::new();
    prometheus_text::encode(&mut page, &registry).expect("a string takes any text");
    page
}

struct Scrape {
    metrics: Metrics,
    progress: f64,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> Result {
        self.counters(&mut out)?;
        let Metrics { lengths, runqueue, .. } = &self.metrics;
        self.histogram(&mut out, "wait_duration_seconds", "Lengths of ended waits.", lengths)?;
        let help = "Time from ready to running, per ended wait.";
        self.histogram(&mut out, "runqueue_latency_seconds", help, runqueue)?;
        self.open_waits(&mut out)?;
        self.clients(&mut out)?;
        self.incidents(&mut out)?;
        self.goroutines(&mut out)?;
        self.identities(&mut out)?;
        self.health(&mut out)
    }
}

impl Scrape {
    fn counters(&self, out: &mut DescriptorEncoder) -> Result {
        let cgroups = || self.metrics.cgroups.iter().map(|(path, all)| (&**path, &all.counters));
        let put = |family: &mut MetricEncoder, labels: &[(&str, &str)], counter: Rising, whole| {
            let value = counter.at(self.progress);
            count(family.encode_family(&labels)?, if whole { value.floor() } else { value })
        };
        for (name, help, whole) in [
            ("offcpu_seconds", "Time that threads spent off the CPU, open waits included.", false),
            ("waits", "Waits that ended.", true),
        ] {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (path, counters) in cgroups() {
                let by_state = if whole { counters.waits } else { counters.seconds };
                for (state, counter) in State::ALL.into_iter().zip(by_state) {
                    if counter.to > 0.0 {
                        let labels = [("cgroup", path), ("state", state.name())];
                        put(&mut family, &labels, counter, whole)?;
                    }
                }
            }
        }
        let help = "Time that threads spent on a CPU.";
        let mut family =
            out.encode_descriptor("running_seconds", help, None, MetricType::Counter)?;
        for (path, counters) in cgroups() {
            put(&mut family, &[("cgroup", path)], counters.running, false)?;
        }
        let help = "Off-CPU time by what the stacks say it was for.";
        let mut family =
            out.encode_descriptor("wait_reason_seconds", help, None, MetricType::Counter)?;
        for (path, counters) in cgroups() {
            for (reason, by_idleness) in Reason::ALL.into_iter().zip(counters.reasons) {
                for (idle, counter) in ["false", "true"].into_iter().zip(by_idleness) {
                    let labels = [("cgroup", path), ("reason", reason.name()), ("idle", idle)];
                    if counter.to > 0.0 || (idle == "false" && ALERTING.contains(&reason)) {
                        put(&mut family, &labels, counter, false)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn histogram(
        &self,
        out: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        histogram: &RisingHistogram,
    ) -> Result {
        let bounds = (0..).map(|power| FIRST_BOUND * 2f64.powi(power) / 1e9);
        let counts = histogram.counts.iter().map(|count| count.at(self.progress) as u64);
        let mut buckets: Vec<_> = bounds.zip(counts).collect();
        let longer = buckets.pop().map_or(0, |(_, count)| count);
        buckets.push((f64::INFINITY, longer));
        let count = buckets.iter().map(|(_, count)| count).sum();
        out.encode_descriptor(name, help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(histogram.sum.at(self.progress), count, &buckets, None)
    }

    fn open_waits(&self, out: &mut DescriptorEncoder) -> Result {
        let cgroups = || self.metrics.cgroups.iter();
        let help = "The longest uninterruptible or lock wait that is still open.";
        let mut family = gauges(out, "longest_open_wait_seconds", help)?;
        for (at, kind) in HANGS.into_iter().enumerate() {
            let longest = cgroups().map(|(_, series)| series.longest_open[at]).fold(0.0, f64::max);
            family.encode_family(&[("kind", kind)])?.encode_gauge(&longest)?;
        }
        let help = "The same for each cgroup that has such a wait.";
        let mut family = gauges(out, "cgroup_longest_open_wait_seconds", help)?;
        for (path, series) in cgroups() {
            for (kind, longest) in HANGS.into_iter().zip(series.longest_open) {
                if longest > 0.0 {
                    let labels = [("cgroup", &**path), ("kind", kind)];
                    family.encode_family(&labels)?.encode_gauge(&longest)?;
                }
            }
        }
        Ok(())
    }

    fn clients(&self, out: &mut DescriptorEncoder) -> Result {
        type Figure = fn(&Figures) -> f64;
        let figures: [(_, _, Figure); 4] = [
            ("waiting_clients", "Clients kept waiting at a time, in the last period.", |it| {
                it.waiting
            }),
            ("unaccepted_clients", "Those of them that were in an accept queue.", |it| {
                it.unaccepted
            }),
            ("unanswered_clients", "Those that were accepted and unattended.", |it| it.unanswered),
            ("saturated_workers", "Their pool's workers, if all were busy.", |it| it.saturated),
        ];
        for (name, help, figure) in figures {
            let mut family = gauges(out, name, help)?;
            for ((cgroup, service, cause), figures) in &self.metrics.clients {
                let labels = [("cgroup", &**cgroup), ("service", service), ("cause", cause)];
                family.encode_family(&labels)?.encode_gauge(&figure(figures))?;
            }
        }
        Ok(())
    }

    fn incidents(&self, out: &mut DescriptorEncoder) -> Result {
        let Metrics { incidents, services_over_limit, unexamined_periods, .. } = &self.metrics;
        for (name, help, value) in [
            ("incidents", "Incidents that were opened.", incidents.opened),
            (
                "unexamined_periods",
                "Periods that the detection fell behind for.",
                *unexamined_periods,
            ),
        ] {
            count(out.encode_descriptor(name, help, None, MetricType::Counter)?, value as f64)?;
        }
        for (name, help, value) in [
            ("open_incidents", "Incidents that are open.", incidents.open),
            ("services_over_limit", "Services not watched for incidents.", *services_over_limit),
        ] {
            gauges(out, name, help)?.encode_gauge(&(value as f64))?;
        }
        let help = "When each open incident began.";
        let mut family = gauges(out, "incident_start_timestamp_seconds", help)?;
        for it in &incidents.shown {
            let labels = [("incident", &*it.id), ("cgroup", &it.cgroup), ("service", &it.service)];
            family.encode_family(&labels)?.encode_gauge(&(it.start as f64))?;
        }
        Ok(())
    }

    fn goroutines(&self, out: &mut DescriptorEncoder) -> Result {
        let help = "Time of goroutines, from samples. It overlaps that of threads.";
        let mut family =
            out.encode_descriptor("goroutine_seconds", help, None, MetricType::Counter)?;
        for (path, series) in &self.metrics.cgroups {
            for (reason, by_idleness) in Reason::ALL.into_iter().zip(series.counters.goroutines) {
                for (idle, counter) in ["false", "true"].into_iter().zip(by_idleness) {
                    if counter.to > 0.0 {
                        let labels =
                            [("cgroup", &**path), ("reason", reason.name()), ("idle", idle)];
                        count(family.encode_family(&labels)?, counter.at(self.progress))?;
                    }
                }
            }
        }
        let help = "The longest time between two readings of a goroutine, in the last period.";
        gauges(out, "goroutine_spacing_seconds", help)?
            .encode_gauge(&self.metrics.goroutine_spacing)
    }

    fn identities(&self, out: &mut DescriptorEncoder) -> Result {
        let mut family = gauges(out, "cgroup_info", "A cgroup's unit, container and pod.")?;
        for (path, series) in &self.metrics.cgroups {
            let mut labels = vec![
                ("cgroup", &**path),
                ("unit", &series.identity.unit),
                ("container_id", &series.identity.container_id),
                ("namespace", &series.identity.namespace),
                ("pod", &series.identity.pod),
                ("pod_uid", &series.identity.pod_uid),
            ];
            labels.retain(|(_, value)| !value.is_empty());
            family.encode_family(&labels)?.encode_gauge(&1i64)?;
        }
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        gauges(out, "build_info", "The running release.")?
            .encode_family(&version)?
            .encode_gauge(&1i64)
    }

    fn health(&self, out: &mut DescriptorEncoder) -> Result {
        let Metrics { health: all, history, last, .. } = &self.metrics;
        let times = [
            ("lost_seconds", "Off-CPU time whose stacks were lost.", self.metrics.lost_seconds),
            (
                "unattributed_seconds",
                "Time of exited threads that is in no counter.",
                all.unattributed.as_secs_f64(),
            ),
            (
                "history_missed_seconds",
                "Time that history could not keep.",
                history.missed.as_secs_f64(),
            ),
        ];
        let events = [
            ("captured_waits", "Waits whose stacks were walked.", all.captured),
            ("skipped_waits", "Waits whose stacks the budget passed over.", all.skipped),
            ("spilled_waits", "Waits that found the totals map full.", all.spilled),
            ("stack_copies", "Stacks copied out for want of an unwind recipe.", all.stack_copies),
            ("lost_records", "Records that found the perf buffer full.", all.lost_records),
            ("missed_switches", "Context switches that the ledger missed.", all.missed_switches),
            ("anomalies", "Times that cannot be true.", all.anomalies),
            (
                "skipped_hooks",
                "Forks and execs that the kernel ran no hook for.",
                all.skipped_hooks,
            ),
            (
                "untracked_threads",
                "Threads that the ledger had no room for.",
                all.untracked_threads,
            ),
        ];
        let events = events.map(|(name, help, value)| (name, help, value as f64));
        for (name, help, value) in times.into_iter().chain(events) {
            count(out.encode_descriptor(name, help, None, MetricType::Counter)?, value)?;
        }

        let drain = last.as_ref().map(|(drain, _)| drain);
        let Health { captured, skipped, map_entries, map_capacity, .. } =
            drain.map(|drain| drain.health.clone()).unwrap_or_default();
        let sampling = 1.0 - skipped as f64 / (captured + skipped).max(1) as f64;
        let fill = map_entries as f64 / map_capacity.max(1) as f64;
        let drained = drain.and_then(|d| d.end_wall.duration_since(SystemTime::UNIX_EPOCH).ok());
        let drained = drained.unwrap_or_default().as_secs_f64();
        let Metrics { complete_share, cgroups_over_limit, reload_failed, .. } = self.metrics;
        for (name, help, value) in [
            ("sampling_ratio", "Share of the last period's waits that got stacks.", sampling),
            ("map_fill_ratio", "Fill of the totals map at the last drain.", fill),
            ("complete_stacks_ratio", "Share of its time with whole stacks.", complete_share),
            ("last_drain_timestamp_seconds", "When the last period ended.", drained),
            ("cgroups_over_limit", "Cgroups counted as other.", cgroups_over_limit as f64),
            (
                "history_paused",
                "1 while history cannot be written.",
                (history.paused || history.stalled).into(),
            ),
            ("history_size_bytes", "Size of all segments.", history.size as f64),
            ("config_reload_failed", "1 if the last reload was refused.", reload_failed.into()),
        ] {
            gauges(out, name, help)?.encode_gauge(&value)?;
        }
        Ok(())
    }
}

fn gauges<'a>(
    out: &'a mut DescriptorEncoder,
    name: &'a str,
    help: &str,
) -> std::result::Result<MetricEncoder<'a>, fmt::Error> {
    out.encode_descriptor(name, help, None, MetricType::Gauge)
}

fn count(mut series: MetricEncoder, value: f64) -> Result {
    series.encode_counter::<NoLabelSet, f64, f64>(&value, None)
}
