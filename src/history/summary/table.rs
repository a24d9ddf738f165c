//! The rows of a summary: like waits, summed, under their processes.

use super::values::Values;
use crate::analysis::Verdict;
use crate::model::{ByAddress, Likeness, Pid, TaskState, Wait};
use rustc_hash::FxHashMap;

/// How much a second matters, beside an idle one.
pub const BUSY: f64 = 1e5;
const UNCLEAR: f64 = 100.0;

/// The kind of time in a row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Time {
    OffCpu,
    /// The row's count is of samples.
    Running,
    Tasks(TaskState),
}

/// It is large and changes its place often, so it lives in a box.
pub struct Row {
    pub time: Time,
    /// It refers to shared [`Values`] only.
    pub wait: Wait,
    /// How much it matters.
    pub weight: f64,
}

impl Row {
    pub fn new(time: Time, wait: Wait, values: &mut Values) -> Box<Self> {
        let weigh = |verdict| match verdict {
            Verdict::Stall | Verdict::Running => BUSY,
            Verdict::Unclear => UNCLEAR,
            Verdict::Idle => 1.0,
        };
        let weight = match time {
            Time::Running => BUSY * wait.duration.as_secs_f64(),
            _ => {
                let parts = values.classifier.parts(&wait).into_iter();
                parts.map(|it| weigh(it.class.verdict) * it.duration.as_secs_f64()).sum()
            }
        };
        Box::new(Self { time, wait, weight })
    }
}

#[derive(Default)]
pub struct Process {
    rows: FxHashMap<Box<(Time, Likeness)>, Box<Row>>,
    pub weight: f64,
}

impl Process {
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &Row> {
        self.rows.values().map(|row| &**row)
    }
}

#[derive(Default)]
pub struct Table {
    pub processes: FxHashMap<Pid, Process>,
    size: usize,
}

impl Table {
    /// How many rows it has.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn add(&mut self, row: Box<Row>) {
        let process = self.processes.entry(row.wait.thread.pid).or_default();
        process.weight += row.weight;
        let key = (row.time, row.wait.likeness(&mut ByAddress));
        if let Some(like) = process.rows.get_mut(&key) {
            like.weight += row.weight;
            return like.wait.add_like(row.wait);
        }
        process.rows.insert(Box::new(key), row);
        self.size += 1;
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.processes.values().flat_map(Process::rows)
    }

    /// Takes the rows of a process out.
    pub fn take(&mut self, pid: Pid) -> impl Iterator<Item = Box<Row>> + use<> {
        let rows = self.processes.remove(&pid).unwrap_or_default().rows;
        self.size -= rows.len();
        rows.into_values()
    }

    /// Takes out the rows that pass a test.
    pub fn take_if(&mut self, test: impl Fn(&Wait) -> bool) -> std::vec::IntoIter<Box<Row>> {
        let mut taken = Vec::new();
        self.processes.retain(|_, process| {
            for (_, row) in process.rows.extract_if(|_, row| test(&row.wait)) {
                process.weight -= row.weight;
                taken.push(row);
            }
            !process.rows.is_empty()
        });
        self.size -= taken.len();
        taken.into_iter()
    }

    /// Open waits come last, so that each follows the wait that its thread ended before.
    pub fn into_rows(self) -> impl Iterator<Item = Row> {
        let rows = self.processes.into_values().flat_map(|process| process.rows.into_values());
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_cached_key(|row| {
            let wait = &row.wait;
            (wait.open, wait.thread.pid, wait.thread.tid, wait.time, wait.duration)
        });
        rows.into_iter().map(|row| *row)
    }
}
