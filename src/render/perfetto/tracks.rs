//! Writes a Perfetto trace packet by packet, and declares tracks and strings on first use.

use super::proto::{self, DebugAnnotation, EventType, TracePacket, TrackDescriptor, TrackEvent};
use crate::model::{Pid, Thread, Tid};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// A trace being written. Times are nanoseconds on the wall clock.
pub struct Tracks<'a> {
    out: &'a mut dyn Write,
    uuids: FxHashMap<Key, Track>,
    strings: FxHashMap<String, u64>,
    /// Strings that no packet has declared yet.
    fresh: Vec<proto::InternedString>,
}

/// A row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Track(u64);

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Process(Pid),
    Thread(Pid, Tid),
    Named(Option<Track>, String),
}

impl<'a> Tracks<'a> {
    /// Begins a trace, and tells its reader that its times are those of the wall clock.
    pub fn new(out: &'a mut dyn Write, start: u64) -> io::Result<Self> {
        let (uuids, strings, fresh) = Default::default();
        let mut tracks = Self { out, uuids, strings, fresh };
        let clock = |clock_id| proto::Clock { clock_id, timestamp: start };
        let clocks = vec![clock(proto::CLOCK_BOOTTIME), clock(proto::CLOCK_REALTIME)];
        tracks.put(TracePacket {
            clock_snapshot: Some(proto::ClockSnapshot { clocks }),
            sequence_flags: proto::SEQ_INCREMENTAL_STATE_CLEARED,
            ..TracePacket::default()
        })?;
        Ok(tracks)
    }

    /// A thread's track, in its process's group.
    pub fn thread(&mut self, thread: &Thread) -> io::Result<Track> {
        // Zero stands for any thread of another PID namespace, and to Perfetto for the idle task.
        if thread.tid.0 == 0 || thread.pid.0 == 0 {
            return self.named(None, format!("{} (another PID namespace)", thread.comm));
        }
        let (pid, tid) = (thread.pid.0, thread.tid.0);
        self.track(Key::Process(thread.pid), |track| {
            let process_name = thread.process.to_string();
            track.process = Some(proto::ProcessDescriptor { pid, process_name });
        })?;
        self.track(Key::Thread(thread.pid, thread.tid), |track| {
            let thread_name = thread.comm.to_string();
            track.thread = Some(proto::ThreadDescriptor { pid, tid, thread_name });
        })
    }

    /// A track that is no thread's.
    pub fn named(&mut self, parent: Option<Track>, name: String) -> io::Result<Track> {
        self.track(Key::Named(parent, name.clone()), |track| {
            (track.name, track.parent_uuid) = (Some(name), parent.map(|parent| parent.0));
        })
    }

    /// An argument of the next event. Each distinct value is stored once.
    pub fn text(&mut self, name: &str, value: String) -> DebugAnnotation {
        let next = self.strings.len() as u64 + 1;
        let iid = *self.strings.entry(value).or_insert_with_key(|value| {
            self.fresh.push(proto::InternedString { iid: next, str: value.clone() });
            next
        });
        DebugAnnotation { name: name.to_owned(), string_value_iid: Some(iid), uint_value: None }
    }

    /// Begins a slice, inside any that is open on the track.
    pub fn begin(&mut self, track: Track, time: u64, event: TrackEvent) -> io::Result<()> {
        self.event(track, time, EventType::SliceBegin, event)
    }

    /// Ends the track's innermost slice.
    pub fn end(&mut self, track: Track, time: u64) -> io::Result<()> {
        self.event(track, time, EventType::SliceEnd, TrackEvent::default())
    }

    /// Adds an event without length.
    pub fn instant(&mut self, track: Track, time: u64, event: TrackEvent) -> io::Result<()> {
        self.event(track, time, EventType::Instant, event)
    }

    fn event(&mut self, on: Track, at: u64, kind: EventType, event: TrackEvent) -> io::Result<()> {
        let fresh = Some(std::mem::take(&mut self.fresh)).filter(|fresh| !fresh.is_empty());
        self.put(TracePacket {
            timestamp: Some(at),
            track_event: Some(TrackEvent { r#type: kind as u32, track_uuid: on.0, ..event }),
            interned_data: fresh
                .map(|values| proto::InternedData { debug_annotation_string_values: values }),
            sequence_flags: proto::SEQ_NEEDS_INCREMENTAL_STATE,
            ..TracePacket::default()
        })
    }

    fn track(&mut self, key: Key, fill: impl FnOnce(&mut TrackDescriptor)) -> io::Result<Track> {
        if let Some(&track) = self.uuids.get(&key) {
            return Ok(track);
        }
        let track = Track(self.uuids.len() as u64 + 1);
        self.uuids.insert(key, track);
        let mut descriptor = TrackDescriptor { uuid: track.0, ..TrackDescriptor::default() };
        fill(&mut descriptor);
        self.put(TracePacket { track_descriptor: Some(descriptor), ..TracePacket::default() })?;
        Ok(track)
    }

    fn put(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = Some(TracePacket { trusted_packet_sequence_id: 1, ..packet });
        self.out.write_all(&proto::Trace { packet }.encode_to_vec())
    }
}
