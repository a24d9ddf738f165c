//! Sums what the looks of a period find into a survey.

use super::options::Pace;
use super::skeleton::c;
use crate::model::{
    Endpoint, Listener, Name, Object, Peer, Pid, Sight, Sighting, Survey, Tid, Timestamp, Turn,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How many sightings, and how many listeners, a period keeps.
const MOST: usize = 2048;

/// Few clients wait for an answer for longer.
const GIVEN_UP: Duration = Duration::from_secs(30);

/// One descriptor.
pub struct Found {
    pub record: c::sighting_record,
    pub object: Object,
}

impl Found {
    fn kind(&self) -> c::sight {
        c::sight(self.record.kind.into())
    }

    fn watcher(&self) -> c::watcher {
        c::watcher(self.record.watcher.into())
    }
}

/// What one look leaves to the next.
#[derive(Default)]
struct Memory {
    /// The first look of all, and this one.
    looks: Option<(Timestamp, Timestamp)>,
    /// Since when the files that keep no times have been seen so.
    seen_since: FxHashMap<u64, Timestamp>,
    watched: FxHashSet<u64>,
}

impl Memory {
    fn age(&mut self, found: &Found, now: Timestamp, last: &Self) -> Duration {
        let Found { record, object } = found;
        let is_idle = found.kind() == c::sight::SIGHT_LISTENER && record.queued == 0;
        let has_age =
            record.timeless == 0 && matches!(object, Object::Socket(Peer::Inet { .. }, _));
        if is_idle || has_age {
            return Duration::from_nanos(record.age);
        }
        let since = last.seen_since.get(&record.file).copied().unwrap_or(now);
        self.seen_since.insert(record.file, since);
        now.since(since)
    }

    /// A Unix connection looks the same while its server streams as while it works on an answer.
    /// One that was never seen to begin, or goes on and on, may well be a stream.
    fn may_be_a_stream(&self, found: &Found, age: Duration, last: &Self) -> bool {
        let since = self.seen_since.get(&found.record.file).filter(|_| found.record.queued == 0);
        since.is_some_and(|&since| {
            age > GIVEN_UP || last.looks.is_none_or(|(first, _)| since == first)
        })
    }

    /// Whether a connection without an answer is neglected or watched, if it counts at all.
    fn judge(
        &mut self,
        found: &Found,
        age: Duration,
        now: Timestamp,
        last: &Self,
    ) -> Option<Sight> {
        let is_watched = match found.watcher() {
            // Some servers never close what their clients have.
            _ if found.record.closing != 0 && age > GIVEN_UP => return None,
            c::watcher::WATCHER_THREAD => true,
            // A loop that has slept on a request since it came is not busy with that one.
            c::watcher::WATCHER_BUSY => {
                age > now.since(last.looks?.1) && last.watched.contains(&found.record.file)
            }
            _ => self.may_be_a_stream(found, age, last),
        };
        self.watched.extend(is_watched.then_some(found.record.file));
        Some(if is_watched { Sight::Watched } else { Sight::Unanswered })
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
    memory: Memory,
    /// Parents' processes and threads, and their children.
    children: BTreeSet<(Pid, Tid, Pid)>,
}

fn endpoint(found: &Found) -> Option<Endpoint> {
    let network = found.record.network;
    Some(match &found.object {
        Object::Socket(
            Peer::Inet { remote, .. },
            Turn::Reply | Turn::Connected | Turn::NextRequest,
        ) => Endpoint::Inet { address: (*remote)?, network },
        Object::Socket(Peer::Inet { local, .. }, _) => Endpoint::Inet { address: *local, network },
        Object::Socket(Peer::Unix { path }, _) => Endpoint::Unix(path.clone()?),
        Object::File { path } if !path.contains('/') && found.record.pipe != 0 => {
            Endpoint::File(format!("pipe:[{}]", found.record.pipe).as_str().into())
        }
        Object::File { path } => Endpoint::File(path.clone()),
        _ => return None,
    })
}

impl Tally {
    pub fn add(&mut self, look: &[Found], now: Timestamp) {
        self.looks += 1;
        let faced = look.iter().filter(|found| found.kind() == c::sight::SIGHT_FACES_LOCK);
        let faced: FxHashSet<_> = faced.map(|found| found.record.file).collect();
        let is_neglected = |it: &&Found| {
            it.kind() == c::sight::SIGHT_UNANSWERED && it.watcher() != c::watcher::WATCHER_THREAD
        };
        let troubled: FxHashSet<_> =
            look.iter().filter(is_neglected).map(|it| it.record.who.comm).collect();
        let (mut memory, mut counted, mut backlogs) =
            (Memory::default(), FxHashSet::default(), BTreeSet::new());
        // A parent that has handed a connection on may still have it open, so the youngest counts.
        for found in look.iter().rev() {
            let (record, Some(at)) = (&found.record, endpoint(found)) else { continue };
            let (pid, age) = (Pid(record.who.pid), memory.age(found, now, &self.memory));
            let (sight, count) = match found.kind() {
                c::sight::SIGHT_LISTENER => {
                    self.listeners.insert(Listener { pid, at: at.service() });
                    (Sight::Queued, record.queued)
                }
                c::sight::SIGHT_UDP_LISTENER => {
                    let at = at.address().map(|address| Endpoint::Udp(address.port()));
                    self.listeners.extend(at.map(|at| Listener { pid, at }));
                    continue;
                }
                c::sight::SIGHT_UNANSWERED => match memory.judge(found, age, now, &self.memory) {
                    Some(sight) => (sight, 1),
                    None => continue,
                },
                c::sight::SIGHT_OWED if !memory.may_be_a_stream(found, age, &self.memory) => {
                    (Sight::Owed, 1)
                }
                c::sight::SIGHT_SILENT if troubled.contains(&record.who.comm) => (Sight::Silent, 1),
                c::sight::SIGHT_HOLDS_LOCK if faced.contains(&record.file) => (Sight::HoldsLock, 1),
                c::sight::SIGHT_FACES_LOCK => (Sight::FacesLock, 1),
                _ => continue,
            };
            let is_old = age.as_nanos() >= c::limit::UNANSWERED_AFTER_NS.0.into();
            if matches!(at, Endpoint::File(_))
                || (count > 0 && is_old && counted.insert(record.file))
            {
                backlogs.extend((sight <= Sight::Watched).then(|| at.service()));
                let new = || (Name::from_c_field(&record.who.comm), 0, Duration::ZERO);
                let (_, sum, oldest) = self.sums.entry((sight, pid, at)).or_insert_with(new);
                (*sum, *oldest) = (*sum + u64::from(count), age.max(*oldest));
            }
        }
        self.memory =
            Memory { looks: Some((self.memory.looks.map_or(now, |it| it.0), now)), ..memory };
        backlogs.into_iter().for_each(|service| *self.backlogs.entry(service).or_default() += 1);
    }

    pub fn add_child(&mut self, c::sighting_record { who, parent, .. }: &c::sighting_record) {
        self.children.insert((Pid(parent.pid), Tid(parent.tid), Pid(who.pid)));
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
