//! Every few seconds, and at the stop: swaps the totals, dumps them, and surveys the threads.

use super::clock::{self, nanoseconds};
use super::decode;
use super::event::Event;
use super::load::Loaded;
use super::maps::take_entries;
use super::open_waits::{Cut, Surveyor};
use super::options::Options;
use super::pump::{Pump, WAIT_DELAY};
use super::skeleton::{Shared, c};
use super::watch::Watch;
use crate::model::{Drain, Health, Histogram, Timestamp};
use anyhow::Result;
use libbpf_rs::MapCore;
use std::time::{Duration, SystemTime};

/// An open wait younger than this is left for the next drain. It will mostly have ended by then,
/// and nobody has to read its stack from outside.
const YOUNG: Duration = Duration::from_millis(500);
/// How often to look for a CPU that came online and has no buffer, for skipped hooks, and for a
/// wish to drain.
const HOTPLUG_CHECK: Duration = Duration::from_millis(500);

pub struct Drainer<'a> {
    loaded: &'a Loaded,
    pump: &'a Pump<'a>,
    options: &'a Options,
    surveyor: Surveyor<'a>,
    period_start: Timestamp,
    /// The counters at the last drain.
    counted: Vec<c::counters>,
    unbuffered: u64,
    /// The kernel's count as last seen, and as last reported.
    skipped_hooks: u64,
    reported_skips: u64,
}

impl<'a> Drainer<'a> {
    pub fn new(loaded: &'a Loaded, pump: &'a Pump, options: &'a Options, start: Timestamp) -> Self {
        let surveyor = Surveyor::new(loaded, pump, options);
        Self {
            loaded,
            pump,
            options,
            surveyor,
            period_start: start,
            counted: Vec::new(),
            unbuffered: 0,
            skipped_hooks: 0,
            reported_skips: 0,
        }
    }

    /// Drains until the recording ends.
    pub fn run(mut self, mut watch: Watch) -> Result<()> {
        let after = |time: Timestamp, pause| Timestamp(time.0 + nanoseconds(pause));
        let deadline = self.options.duration.map(|duration| after(self.period_start, duration));
        if let Some(deadline) = deadline {
            self.loaded.control.stop().set(deadline.0);
        }
        let deadline = deadline.unwrap_or(Timestamp(u64::MAX));
        loop {
            let due = after(self.period_start, self.options.drain_every).min(deadline);
            let stop = watch.wait(due.since(clock::now()).min(HOTPLUG_CHECK));
            let (hurried, now) = (watch.take_hurry(), clock::now());
            self.enrol_missed()?;
            if stop || now >= deadline {
                return self.drain(now.min(deadline), Duration::ZERO, true);
            }
            self.follow_hotplug()?;
            if hurried || now >= due {
                self.drain(now, if hurried { Duration::ZERO } else { YOUNG }, false)?;
            }
        }
    }

    fn enrol_missed(&mut self) -> Result<()> {
        let skipped = self.loaded.programs.skipped_hooks();
        if skipped != std::mem::replace(&mut self.skipped_hooks, skipped) {
            self.pump.insert(self.loaded.enrol_missed()?);
        }
        Ok(())
    }

    fn follow_hotplug(&mut self) -> Result<()> {
        let unbuffered = self.loaded.maps.counters()?.iter().map(|cpu| cpu.unbuffered).sum();
        if unbuffered != std::mem::replace(&mut self.unbuffered, unbuffered)
            && let Err(error) = self.pump.reopen()
        {
            tracing::warn!("a CPU came online, and its stacks are being lost: {error:#}");
        }
        Ok(())
    }

    fn drain(&mut self, end: Timestamp, young: Duration, last: bool) -> Result<()> {
        let Loaded { control, maps, .. } = self.loaded;
        let end_wall = SystemTime::now() - clock::now().since(end);
        let charged_before =
            end.0.saturating_sub(nanoseconds(young)).max(control.charged_before().get());
        if last {
            control.stop().set(end.0);
        }
        control.describe_from().set(control.charged_before().get());
        control.charged_before().set(charged_before);
        let era = control.era().get();
        control.era().add(1);
        // From here on, every program sees the values above.
        maps.flip_to(era + 1)?;
        std::thread::sleep(WAIT_DELAY);

        self.pump.hold()?;
        let map_entries = take_entries(maps.totals(era), |key, sum| {
            let wait = decode::wait(&c::wait_key::read(key), &c::wait_sum::read(sum));
            self.pump.send(Event::Wait(wait))
        })?;
        self.surveyor.survey(Cut { end, charged_before: Timestamp(charged_before), last })?;
        if last {
            self.pump.finish()?;
        }
        take_entries(&maps.farewells, |_, record| {
            self.pump.send(Event::Ledger(decode::ledger(&c::thread_record::read(record), end)))
        })?;

        let (mut health, lengths, runqueue) = self.count()?;
        health.skipped_hooks = self.skipped_hooks - self.reported_skips;
        self.reported_skips = self.skipped_hooks;
        health.map_entries = map_entries;
        health.map_capacity = maps.totals(era).max_entries().into();
        let start = std::mem::replace(&mut self.period_start, end);
        let drain = Drain { start, end, end_wall, last, health, lengths, runqueue };
        self.pump.send(Event::Drain(Box::new(drain)))?;
        if !last {
            self.pump.begin_era();
            self.pump.resume();
        }
        Ok(())
    }

    /// How much the counters grew in this period.
    fn count(&mut self) -> Result<(Health, Histogram, Histogram)> {
        let before = std::mem::replace(&mut self.counted, self.loaded.maps.counters()?);
        let grown = |field: &dyn Fn(&c::counters) -> u64| {
            let total = |cpus: &[c::counters]| cpus.iter().map(field).fold(0, u64::wrapping_add);
            total(&self.counted).wrapping_sub(total(&before))
        };
        let histogram = |counts: fn(&c::counters) -> &[u64], sum| {
            let buckets = 0..c::limit::HISTOGRAM_BUCKETS.0 as usize;
            let counts = buckets.map(|bucket| grown(&|cpu| counts(cpu)[bucket])).collect();
            Histogram { counts, sum: Duration::from_nanos(sum) }
        };
        let health = Health {
            captured: grown(&|cpu| cpu.captured),
            captured_wakers: grown(&|cpu| cpu.captured_wakers),
            skipped: grown(&|cpu| cpu.skipped),
            spilled: grown(&|cpu| cpu.spilled),
            stack_copies: grown(&|cpu| cpu.stack_copies),
            lost_records: self.pump.take_lost_records() + grown(&|cpu| cpu.unbuffered),
            missed_switches: grown(&|cpu| cpu.missed_switches),
            anomalies: grown(&|cpu| cpu.anomalies),
            untracked_threads: grown(&|cpu| cpu.untracked_threads),
            unattributed: Duration::from_nanos(grown(&|cpu| cpu.unattributed)),
            ..Health::default()
        };
        let lengths = histogram(|cpu| &cpu.lengths, grown(&|cpu| cpu.length_sum));
        let runqueue = histogram(|cpu| &cpu.runqueues, grown(&|cpu| cpu.runqueue_sum));
        Ok((health, lengths, runqueue))
    }
}
