//! Looks at the descriptors of the processes in scope now and then, and sums what it finds.

use super::clock::{self, nanoseconds};
use super::decode;
use super::load::Loaded;
use super::options::Pace;
use super::skeleton::{Shared, c};
use crate::model::{
    Endpoint, Listener, Name, Object, Peer, Pid, Sight, Sighting, Survey, Tid, Timestamp, Turn,
};
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How many sightings, and how many listeners, a period keeps.
const MOST: usize = 2048;

/// Looks are this far apart on average, and at least so many times what the last one cost.
fn spacing(pace: Pace) -> (Duration, u32) {
    match pace {
        Pace::Leisurely => (Duration::from_secs(1), 500),
        _ => (Duration::from_millis(100), 20),
    }
}

/// One descriptor.
pub struct Found {
    pub record: c::sighting_record,
    pub object: Object,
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

/// Sums the looks of a period.
#[derive(Default)]
pub struct Tally {
    looks: u32,
    listeners: BTreeSet<Listener>,
    /// A process's name, a count, and the greatest age.
    sums: FxHashMap<(Sight, Pid, Endpoint), (Name, u64, Duration)>,
    /// How many looks found a service's clients waiting.
    backlogs: BTreeMap<Endpoint, u32>,
    /// Since when the files of the last look that keep no times have been seen so.
    seen_since: FxHashMap<u64, Timestamp>,
    /// The last look, and the connections that it found watched.
    watched: Option<(Timestamp, FxHashSet<u64>)>,
    /// Parents' processes and threads, and their children.
    children: BTreeSet<(Pid, Tid, Pid)>,
}

fn endpoint(found: &Found) -> Option<Endpoint> {
    let network = found.record.network;
    Some(match &found.object {
        Object::Socket(Peer::Inet { remote, .. }, Turn::Reply | Turn::NextRequest) => {
            Endpoint::Inet { address: (*remote)?, network }
        }
        Object::Socket(Peer::Inet { local, .. }, _) => Endpoint::Inet { address: *local, network },
        Object::Socket(Peer::Unix { path }, _) => Endpoint::Unix(path.clone()?),
        Object::File { path } if !path.contains('/') && found.record.age != 0 => {
            Endpoint::File(format!("pipe:[{}]", found.record.age).as_str().into())
        }
        Object::File { path } => Endpoint::File(path.clone()),
        _ => return None,
    })
}

impl Tally {
    pub fn add(&mut self, look: &[Found], now: Timestamp) {
        self.looks += 1;
        let is = |found: &Found, kind: c::sight| u32::from(found.record.kind) == kind.0;
        let faced = look.iter().filter(|found| is(found, c::sight::SIGHT_FACES_LOCK));
        let faced: FxHashSet<_> = faced.map(|found| found.record.file).collect();
        let (earlier, mut counted) = (std::mem::take(&mut self.seen_since), FxHashSet::default());
        let (before, mut watched) = (self.watched.take(), FxHashSet::default());
        let is_neglected = |found: &&Found| {
            is(found, c::sight::SIGHT_UNANSWERED)
                && u32::from(found.record.watcher) != c::watcher::WATCHER_THREAD.0
        };
        let troubled: FxHashSet<_> =
            look.iter().filter(is_neglected).map(|it| it.record.who.comm).collect();
        let mut backlogs = BTreeSet::new();
        // A parent that has handed a connection on may still have it open, so the youngest counts.
        for found in look.iter().rev() {
            let (record, Some(at)) = (&found.record, endpoint(found)) else { continue };
            let pid = Pid(record.who.pid);
            let is_watched = match (c::watcher(record.watcher.into()), &before) {
                (c::watcher::WATCHER_THREAD, _) => true,
                // A loop that has slept on a request since it came is not busy with that one.
                (c::watcher::WATCHER_BUSY, Some((then, files))) => {
                    files.contains(&record.file)
                        && Duration::from_nanos(record.age) > now.since(*then)
                }
                (c::watcher::WATCHER_BUSY, None) if is(found, c::sight::SIGHT_UNANSWERED) => {
                    continue;
                }
                _ => false,
            };
            watched.extend(is_watched.then_some(record.file));
            let (sight, count) = match c::sight(record.kind.into()) {
                c::sight::SIGHT_LISTENER => {
                    self.listeners.insert(Listener { pid, at: at.service() });
                    (Sight::Queued, record.queued)
                }
                c::sight::SIGHT_UNANSWERED if is_watched => (Sight::Watched, 1),
                c::sight::SIGHT_UNANSWERED => (Sight::Unanswered, 1),
                c::sight::SIGHT_OWED => (Sight::Owed, 1),
                c::sight::SIGHT_SILENT if troubled.contains(&record.who.comm) => (Sight::Silent, 1),
                c::sight::SIGHT_HOLDS_LOCK if faced.contains(&record.file) => (Sight::HoldsLock, 1),
                c::sight::SIGHT_FACES_LOCK => (Sight::FacesLock, 1),
                _ => continue,
            };
            let is_lock = matches!(at, Endpoint::File(_));
            if count == 0 || !(is_lock || counted.insert(record.file)) {
                continue;
            }
            let mut age = Duration::from_nanos(record.age);
            if !matches!(at, Endpoint::Inet { .. }) {
                let since = earlier.get(&record.file).copied().unwrap_or(now);
                self.seen_since.insert(record.file, since);
                age = now.since(since);
            }
            if is_lock || age.as_nanos() >= c::limit::UNANSWERED_AFTER_NS.0.into() {
                backlogs.extend((sight <= Sight::Watched).then(|| at.service()));
                let new = || (Name::from_c_field(&record.who.comm), 0, Duration::ZERO);
                let (_, sum, oldest) = self.sums.entry((sight, pid, at)).or_insert_with(new);
                (*sum, *oldest) = (*sum + u64::from(count), age.max(*oldest));
            }
        }
        self.watched = Some((now, watched));
        backlogs.into_iter().for_each(|service| *self.backlogs.entry(service).or_default() += 1);
    }

    /// Ends a period of this length. A daemon keeps only the children of those who keep others waiting.
    pub fn take(&mut self, length: Duration, pace: Pace) -> Survey {
        let looks = std::mem::take(&mut self.looks);
        let sighting = |((sight, pid, at), (process, count, oldest))| {
            let time = length.mul_f64(count as f64 / f64::from(looks));
            Sighting { sight, pid, process, at, time, oldest }
        };
        let mut sightings: Vec<_> = self.sums.drain().map(sighting).collect();
        sightings.sort_by_key(|it| (it.sight == Sight::Silent, Reverse(it.time), it.pid));
        let listeners = std::mem::take(&mut self.listeners);
        let omitted = [sightings.len(), listeners.len()].map(|all| all.saturating_sub(MOST) as u64);
        sightings.truncate(MOST);
        let backlogs = std::mem::take(&mut self.backlogs).into_iter().take(MOST);
        let suspects: FxHashSet<_> = sightings.iter().map(|it| it.pid).collect();
        let mut children = std::mem::take(&mut self.children);
        children.retain(|(parent, ..)| pace != Pace::Leisurely || suspects.contains(parent));
        Survey {
            children: children.into_iter().take(MOST).map(|(_, tid, child)| (tid, child)).collect(),
            span: if looks > 0 { length } else { Duration::ZERO },
            looks,
            listeners: listeners.into_iter().take(MOST).collect(),
            sightings,
            backlogs: backlogs.map(|(at, count)| (at, length * count / looks)).collect(),
            omitted: omitted.iter().sum(),
            ..Survey::default()
        }
    }
}

pub struct Surveyor<'a> {
    loaded: &'a Loaded,
    pace: Pace,
    due: Timestamp,
    /// Before this, another look would be over the budget.
    affordable: Timestamp,
    pub tally: Tally,
    pub polled: Polled,
}

impl<'a> Surveyor<'a> {
    pub fn new(loaded: &'a Loaded, pace: Pace) -> Self {
        let (due, affordable, tally, polled) = Default::default();
        Self { loaded, pace, due, affordable, tally, polled }
    }

    /// When it is worth waking up for a look. A daemon's come with its other work.
    pub fn due(&self) -> Timestamp {
        if self.pace == Pace::Leisurely { Timestamp(u64::MAX) } else { self.due }
    }

    pub fn look_if_due(&mut self) -> Result<()> {
        if clock::now() >= self.due { self.look() } else { Ok(()) }
    }

    /// A drain is about to describe the open waits.
    pub fn look_if_affordable(&mut self) -> Result<()> {
        if clock::now() >= self.affordable { self.look() } else { Ok(()) }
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
                self.tally.children.insert((
                    Pid(record.file as u32),
                    Tid(record.poller),
                    Pid(record.who.pid),
                ));
            } else if let Some(object) = object.take() {
                if record.poller != 0 {
                    self.polled.add(Tid(record.poller), &object);
                }
                look.push(Found { record, object });
            }
        }
        self.tally.add(&look, began);

        let (usual, times) = spacing(self.pace);
        let least = clock::of_this_thread().saturating_sub(cost_before) * times;
        // A steady beat could keep step with a load that has one too.
        let chance = (super::mix(began.0, 1) % 1024) as f64 / 1024.0;
        self.affordable = Timestamp(began.0 + nanoseconds(least));
        self.due = Timestamp(began.0 + nanoseconds(usual.mul_f64(0.5 + chance).max(least)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn unanswered(pid: u32, file: u64, peer: Peer) -> Found {
        let mut record = c::sighting_record { file, age: 50_000_000, ..Default::default() };
        (record.who.pid, record.kind) = (pid, c::sight::SIGHT_UNANSWERED.0 as u8);
        Found { record, object: Object::Socket(peer, Turn::RestOfRequest) }
    }

    #[test]
    fn a_unix_connection_counts_from_the_second_look_that_finds_it_unanswered() {
        let peer = || Peer::Unix { path: Some("/run/a".into()) };
        let mut tally = Tally::default();
        for (look, file) in [1, 2, 2, 2].into_iter().enumerate() {
            tally.add(&[unanswered(1, file, peer())], Timestamp(look as u64 * 1_000_000_000));
        }
        let [Sighting { time, oldest, .. }] = tally.take(4 * SECOND, Pace::Batched).sightings[..]
        else {
            panic!()
        };
        assert_eq!((time, oldest), (2 * SECOND, 2 * SECOND));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_connection_counts_once_however_many_processes_have_it_open(
            looks in prop::collection::vec(prop::collection::vec((1..4u32, 0..6u64), 0..9), 1..5),
        ) {
            let peer = || Peer::Inet { local: ([127, 0, 0, 1], 80).into(), remote: None };
            let (mut tally, mut connections) = (Tally::default(), 0);
            for look in &looks {
                connections += look.iter().map(|it| it.1).collect::<BTreeSet<_>>().len() as u32;
                let look: Vec<_> = look.iter().map(|it| unanswered(it.0, it.1, peer())).collect();
                tally.add(&look, Timestamp(0));
            }
            let survey = tally.take(SECOND * looks.len() as u32, Pace::Batched);
            let time: Duration = survey.sightings.iter().map(|it| it.time).sum();
            prop_assert!(time.abs_diff(SECOND * connections) < Duration::from_micros(1));
        }
    }
}
