//! The updates of one drain.

use super::{Dormant, Drain, Running, Update, Wait};
use std::time::Duration;

/// How long before its period a wait's time can lie: capture leaves young waits to the next drain.
pub const REACH: Duration = Duration::from_secs(6);

/// All that one drain closes.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    /// All but the two below.
    pub updates: Vec<Update>,
    pub dormant: Dormant,
    pub drain: Drain,
}

/// Gathers a stream into periods.
#[derive(Default)]
pub struct Gatherer(Vec<Update>, Dormant);

impl Gatherer {
    /// The period that `update` completes, if it is a drain.
    pub fn add(&mut self, update: Update) -> Option<Period> {
        match update {
            Update::Drain(drain) => {
                let Self(updates, dormant) = std::mem::take(self);
                return Some(Period { updates, dormant, drain });
            }
            Update::Dormant(dormant) => self.1 = dormant,
            other => self.0.push(other),
        }
        None
    }
}

/// The whole periods of a stream.
pub fn periods(updates: impl Iterator<Item = Update>) -> impl Iterator<Item = Period> {
    let mut gatherer = Gatherer::default();
    updates.filter_map(move |update| gatherer.add(update))
}

impl Period {
    pub fn length(&self) -> Duration {
        self.drain.end.since(self.drain.start)
    }

    /// Puts the pieces of its dormant waits among its updates.
    pub fn unfolded(mut self) -> Self {
        let dormant = std::mem::take(&mut self.dormant);
        self.updates.extend(dormant.pieces(&self.drain).map(Update::Wait));
        self
    }

    /// Without the dormant ones.
    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.updates.iter().filter_map(Update::wait)
    }

    pub fn running(&self) -> impl Iterator<Item = &Running> {
        self.updates.iter().filter_map(|update| match update {
            Update::Running(running) => Some(running),
            _ => None,
        })
    }

    /// The stream that this period was gathered from.
    pub fn into_stream(self) -> impl Iterator<Item = Update> {
        let dormant = (!self.dormant.0.is_empty()).then_some(Update::Dormant(self.dormant));
        self.updates.into_iter().chain(dormant).chain([Update::Drain(self.drain)])
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::analysis::samples::at;
    use crate::model::{Life, LifeEvent, Pid, Tid};
    use std::time::SystemTime;

    /// The wall clock, so many milliseconds into a test's recording.
    pub fn wall(millis: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_000 + millis)
    }

    /// A period between two times in milliseconds.
    pub fn period(start: u64, end: u64, waits: Vec<Wait>) -> Period {
        let (last, health, lengths, runqueue) = Default::default();
        let (start, end, end_wall) = (at(start), at(end), wall(end));
        let drain = Drain { start, end, end_wall, last, health, lengths, runqueue };
        Period {
            updates: waits.into_iter().map(Update::Wait).collect(),
            dormant: Dormant::default(),
            drain,
        }
    }

    pub fn born(tid: u32, millis: u64) -> Update {
        life(tid, millis, LifeEvent::Born { parent_pid: Pid(1), parent_tid: Tid(1) })
    }

    pub fn exited(tid: u32, millis: u64) -> Update {
        life(tid, millis, LifeEvent::Exited)
    }

    fn life(tid: u32, millis: u64, event: LifeEvent) -> Update {
        Update::Life(Life { time: at(millis), pid: Pid(1), tid: Tid(tid), event })
    }
}
