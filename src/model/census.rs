//! Tasks that wait without a thread, such as goroutines. Their time is an estimate from samples, and
//! overlaps that of threads.

use super::stand_in::number_of;
use super::{Cgroup, Name, Object, Pid, Stack, State, Thread, Tid, Timestamp, Wait, WaitKind};
use std::sync::Arc;
use std::time::Duration;

/// The ids from here on stand for kinds of task. The kernel's end at 2²².
const FIRST_KIND: u32 = 1 << 30;

/// Where the tasks of one process stood in one period.
#[derive(Clone, Debug, PartialEq)]
pub struct Census {
    pub pid: Pid,
    pub cgroup: Arc<Cgroup>,
    /// The time that it stands for.
    pub span: Duration,
    /// The mean time between two readings of one task.
    pub spacing: Duration,
    /// Each task had been read by the start of the period, so `first` can be compared with `last`.
    pub is_settled: bool,
    pub crowds: Vec<Crowd>,
}

/// The tasks of one kind at one place.
#[derive(Clone, Debug, PartialEq)]
pub struct Crowd {
    /// As [`Thread::of_tasks`] makes it.
    pub kind: Arc<Thread>,
    /// Its innermost symbol is the runtime's word for their state, such as `[chan receive]`.
    pub stack: Arc<Stack>,
    pub state: TaskState,
    pub object: Option<Arc<Object>>,
    /// Their mean number, in thousandths.
    pub mean: u64,
    /// Their number at the start and at the end.
    pub first: u64,
    pub last: u64,
    /// One of them had not moved for at least this long.
    pub oldest: Duration,
}

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskState {
    Parked,
    /// It waits for a thread to run it.
    Runnable,
    /// Its stack is in flux, so only the function that it began in is known.
    Running,
    /// It holds a thread, in a system call or in foreign code.
    InCall,
}

impl Thread {
    /// Stands for all tasks of a process that have one name.
    pub fn of_tasks(pid: Pid, process: Name, name: Name) -> Self {
        let hash = number_of(pid.0.to_le_bytes().into_iter().chain(name.bytes()));
        Self { pid, tid: Tid(FIRST_KIND | (hash % FIRST_KIND)), comm: name, process }
    }

    /// Whether it stands for tasks.
    pub fn is_tasks(&self) -> bool {
        self.tid.is_tasks()
    }
}

impl Tid {
    /// Whether it stands for tasks.
    pub fn is_tasks(self) -> bool {
        (FIRST_KIND..2 * FIRST_KIND).contains(&self.0)
    }
}

impl Census {
    /// A crowd's time, in the form that rules and filters take. No wait is known to end at `time`.
    pub fn as_wait(&self, crowd: &Crowd, time: Timestamp) -> Wait {
        let nanos = self.span.as_nanos().saturating_mul(crowd.mean.into()) / 1000;
        let duration = Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX));
        let (thread, stack) = (crowd.kind.clone(), crowd.stack.clone());
        let is_ready = crowd.state == TaskState::Runnable;
        Wait {
            kind: WaitKind::Share,
            state: if is_ready { State::Runnable } else { State::Interruptible },
            count: 0,
            longest: crowd.oldest,
            object: crowd.object.clone(),
            ..Wait::plain(thread, self.cgroup.clone(), stack, time, duration)
        }
    }
}
