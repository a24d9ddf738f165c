//! A timeline for ui.perfetto.dev, with an arrow from each waker to the thread that it woke.

mod proto;
mod tracks;

use super::Options;
use super::timeline::{Lane, Span, lanes, nanos, nanos_since};
use crate::analysis::{
    Entry, Profile, interrupt_label, object_label, shown_frames, tally, thread_label, waker_label,
};
use crate::model::{Stack, Waker};
use proto::{DebugAnnotation, TrackEvent};
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::SystemTime;
use tracks::{Track, Tracks};

struct Timeline<'a> {
    tracks: Tracks<'a>,
    options: &'a Options,
    /// The name of the tracks of sums.
    sums: String,
    flows: u64,
}

/// Writes the waits whose time is known on their threads' tracks, and all time on tracks of sums.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let (start, lanes) = (instant(profile.recording.start), lanes(profile, profile.entries.iter()));
    let (first, rest) = profile.view.title().split_at(1);
    let first = first.to_lowercase();
    let sums = format!("All {first}{rest} time, summed by stack (not in time order)");
    let mut timeline = Timeline { tracks: Tracks::new(out, start)?, options, sums, flows: 0 };
    // Declared first, so that each has its last name and not one that it had as a waker.
    for thread in lanes.iter().filter_map(|lane| lane.row.thread) {
        timeline.tracks.thread(thread)?;
    }
    for lane in &lanes {
        lane.spans.iter().try_for_each(|span| timeline.wait(span))?;
        timeline.sums(lane, start)?;
    }
    Ok(())
}

impl Timeline<'_> {
    fn wait(&mut self, span: &Span) -> io::Result<()> {
        let (entry, moment) = (span.entry, span.moment);
        let track = self.tracks.thread(&entry.thread)?;
        let mut wait = self.slice("wait", entry);
        if let Some(object) = &entry.object {
            let object = object_label(object, self.options.addresses);
            wait.debug_annotations.push(self.tracks.text("on", object));
        }
        if let Some(waker) = &entry.waker {
            wait.debug_annotations.push(self.tracks.text("woken_by", waker_label(waker)));
        }
        if let Some(rival) = entry.rival() {
            wait.debug_annotations.push(self.tracks.text("lost_to", thread_label(rival)));
        }
        wait.debug_annotations.push(number("cpu", moment.cpu.into()));
        wait.debug_annotations.extend(moment.open.then(|| number("not_ended", 1)));
        self.tracks.begin(track, instant(span.start), wait)?;
        if !entry.class.reason.is_cpu() && !moment.open {
            self.wakeup(track, span)?;
        }
        self.tracks.end(track, instant(moment.end))
    }

    /// The run-queue time at a wait's end, which the waker's arrow points at.
    fn wakeup(&mut self, track: Track, span: &Span) -> io::Result<()> {
        let (woken, mut ready) = (instant(span.woken()), event("ready", "runqueue".to_owned()));
        if let Some(waker) = &span.entry.waker {
            self.flows += 1;
            let mut wake = event("wakeup", format!("wakes {}", thread_label(&span.entry.thread)));
            let from = match waker {
                Waker::Thread(waker) => {
                    wake.debug_annotations.push(self.stack(&waker.stack));
                    self.tracks.thread(&waker.thread)?
                }
                Waker::Interrupt(source) => {
                    let group = self.tracks.named(None, "Interrupts".to_owned())?;
                    self.tracks.named(Some(group), interrupt_label(*source).to_owned())?
                }
            };
            wake.flow_ids.push(self.flows);
            ready.terminating_flow_ids.push(self.flows);
            self.tracks.instant(from, woken, wake)?;
        }
        self.tracks.begin(track, woken, ready)?;
        self.tracks.end(track, instant(span.moment.end))
    }

    /// Most waits were summed in the kernel and have no place in time, so they stand end to end.
    fn sums(&mut self, lane: &Lane, mut time: u64) -> io::Result<()> {
        let group = self.tracks.named(None, self.sums.clone())?;
        let track = self.tracks.named(Some(group), lane.row.key.clone())?;
        let options = self.options;
        let key = |entry: &Entry| {
            let (stack, class) = (Arc::as_ptr(&entry.stack), &entry.class);
            let heading = options.heading(entry);
            (stack, Arc::as_ptr(&entry.cgroup), class.reason, class.verdict, heading)
        };
        let entries = lane.row.entries.iter();
        let mut estimates = FxHashMap::<_, u64>::default();
        for entry in entries.clone().filter(|entry| !entry.stats.estimated.is_zero()) {
            let sum = estimates.entry(key(entry)).or_default();
            *sum = sum.saturating_add(nanos(entry.stats.estimated));
        }
        for sum in tally(entries.map(|&entry| (key(entry), entry, entry.stats.time))) {
            let mut slice = self.slice("sum", sum.of);
            slice.name = options.heading(sum.of).or(slice.name);
            let estimated = estimates.get(&key(sum.of));
            slice.debug_annotations.extend(estimated.map(|&time| number("estimated_ns", time)));
            self.tracks.begin(track, time, slice)?;
            time = time.saturating_add(nanos(sum.time));
            self.tracks.end(track, time)?;
        }
        Ok(())
    }

    /// Named by its reason, since Perfetto colours slices by name.
    fn slice(&mut self, category: &str, entry: &Entry) -> TrackEvent {
        let mut slice = event(category, entry.class.reason.name().to_owned());
        slice.debug_annotations = vec![
            self.tracks.text("waited_for", entry.class.phrase().to_owned()),
            self.tracks.text("verdict", entry.class.verdict.name().to_owned()),
            self.tracks.text("cgroup", entry.cgroup.path.to_string()),
            self.stack(&entry.stack),
        ];
        slice
    }

    fn stack(&mut self, stack: &Stack) -> DebugAnnotation {
        let frames = shown_frames(stack, self.options.lines);
        let names: Vec<_> = frames.iter().rev().map(|frame| &*frame.name).collect();
        self.tracks.text("stack", names.join("\n"))
    }
}

fn event(category: &str, name: String) -> TrackEvent {
    TrackEvent { categories: vec![category.to_owned()], name: Some(name), ..TrackEvent::default() }
}

fn number(name: &str, value: u64) -> DebugAnnotation {
    DebugAnnotation { name: name.to_owned(), uint_value: Some(value), string_value_iid: None }
}

fn instant(time: SystemTime) -> u64 {
    nanos_since(SystemTime::UNIX_EPOCH, time)
}
