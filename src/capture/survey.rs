//! Looks at the descriptors of the processes in scope now and then.

use super::clock;
use super::decode;
use super::load::Loaded;
use super::look_times::LookTimes;
use super::options::Pace;
use super::sightings::{Found, Tally};
use super::skeleton::{Shared, c};
use crate::model::{Object, Peer, Survey, Tid, Timestamp, Turn};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::time::Duration;

/// Whether someone may be kept waiting at a descriptor, however briefly.
fn is_notable(record: &c::sighting_record) -> bool {
    match c::sight(record.kind.into()) {
        c::sight::SIGHT_LISTENER => record.queued > 0,
        kind => matches!(kind, c::sight::SIGHT_UNANSWERED | c::sight::SIGHT_FACES_LOCK),
    }
}

/// The sockets that sleeping threads had in a poll or select, whose lists only they can read.
#[derive(Default)]
pub struct Polled {
    at: Timestamp,
    by_thread: FxHashMap<Tid, Object>,
}

impl Polled {
    /// The object of a wait that began at `since` and still goes on.
    pub fn object(&self, tid: Tid, since: Timestamp) -> Option<&Object> {
        self.by_thread.get(&tid).filter(|_| since <= self.at)
    }

    /// As src/bpf/polled.h chooses: a listener, or else the only connection.
    fn add(&mut self, tid: Tid, object: &Object) {
        let listens = |object: &Object| matches!(object, Object::Socket(_, Turn::Listening));
        let mut object = object.clone();
        if let Object::Socket(Peer::Inet { local, .. }, Turn::Reply | Turn::Stream) = &mut object {
            local.set_port(0);
        }
        let known = self.by_thread.entry(tid).or_insert_with(|| object.clone());
        if !listens(known) && *known != object {
            *known = if listens(&object) { object } else { Object::Events };
        }
    }
}

pub struct Surveyor<'a> {
    loaded: &'a Loaded,
    pace: Pace,
    times: LookTimes,
    tally: Tally,
    pub polled: Polled,
}

impl<'a> Surveyor<'a> {
    pub fn new(loaded: &'a Loaded, pace: Pace) -> Self {
        let (tally, polled) = Default::default();
        Self { loaded, pace, times: LookTimes::new(pace), tally, polled }
    }

    /// When it is worth waking up for a look. A daemon's come with its other work.
    pub fn due(&self) -> Timestamp {
        if self.pace == Pace::Leisurely { Timestamp(u64::MAX) } else { self.times.due() }
    }

    pub fn look_if_due(&mut self) -> Result<()> {
        if clock::now() >= self.times.due() { self.look() } else { Ok(()) }
    }

    /// A drain is about to describe the open waits.
    pub fn look_if_affordable(&mut self) -> Result<()> {
        if clock::now() >= self.times.affordable() { self.look() } else { Ok(()) }
    }

    /// Ends a period of this length.
    pub fn take(&mut self, length: Duration) -> Survey {
        self.times.end_period();
        self.tally.take(length, self.pace)
    }

    /// Whether the last period had looks, and they found nobody who may be kept waiting.
    pub fn is_calm(&self) -> bool {
        self.times.is_calm()
    }

    fn look(&mut self) -> Result<()> {
        let (began, cost_before) = (clock::now(), clock::of_this_thread());
        let output = self.loaded.survey_files()?;
        let (mut look, mut object) = (Vec::new(), None);
        self.polled = Polled { at: began, ..Polled::default() };
        for (kind, bytes) in decode::records(&output) {
            if kind != c::record_kind::RECORD_SIGHTING {
                object = decode::description(kind, bytes).map(|(_, object)| object);
                continue;
            }
            let record = c::sighting_record::read(bytes);
            if u32::from(record.kind) == c::sight::SIGHT_CHILD.0 {
                self.tally.add_child(&record);
            } else if let Some(object) = object.take() {
                if record.poller != 0 {
                    self.polled.add(Tid(record.poller), &object);
                }
                look.push(Found { record, object });
            }
        }
        self.tally.add(&look, began);

        let cost = clock::of_this_thread().saturating_sub(cost_before);
        self.times.note_look(began, cost, look.iter().any(|found| is_notable(&found.record)));
        Ok(())
    }
}
