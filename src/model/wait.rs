//! A wait: time that a thread spent off the CPU.

use super::{CgroupId, Name, Peer, Pid, Serial, Stack, Tid, Timestamp, Turn};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// Off-CPU time of one thread. `kind` says how many waits it is of.
///
/// Every nanosecond is in the `duration` of one value, and every wait in the `count` of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub kind: WaitKind,
    pub thread: Arc<Thread>,
    pub cgroup: Arc<Cgroup>,
    pub stack: Arc<Stack>,
    /// The state in which the thread left the CPU.
    pub state: State,
    pub delivery: Delivery,
    /// When the wait or piece ended; in a sum, when the longest wait did.
    pub time: Timestamp,
    /// Where that wait ended, or where a thread that still waits last ran.
    pub cpu: u32,
    /// The off-CPU time that this value stands for.
    pub duration: Duration,
    /// The part of `duration` spent ready to run. The rest is blocked time.
    pub runqueue: Duration,
    /// How many waits end here. A wait in pieces counts in its last one, so others have zero;
    /// the stop ends every wait.
    pub count: u64,
    /// The whole length of the longest wait, earlier pieces included. The waits of one sum are
    /// within a factor of four of each other, so the sums of a stack give its distribution.
    /// Zero where only totals are known (`[lost]`, `[unsampled]`).
    pub longest: Duration,
    /// The thread still waited at `time`.
    pub open: bool,
    /// `duration` and `count` are estimates, scaled so that the thread's totals are exact.
    pub sampled: bool,
    /// The kernel accounted the blocked time as I/O wait.
    pub iowait: bool,
    /// A cgroup's CPU quota, not competition, caused the run-queue time.
    pub throttled: bool,
    /// The outermost scheduler function, which `stack` leaves out: `mutex_lock`, `down_read`,
    /// `io_schedule`. Not known while a wait is open.
    pub primitive: Option<Name>,
    pub object: Option<Arc<Object>>,
    /// Who ended the blocked time, if that was captured.
    pub waker: Option<Waker>,
    /// Who had the CPU at evenly spread moments of the run-queue time, so each stands for an equal
    /// share of it. Only known if that was long, or most of the wait.
    pub rivals: Vec<Arc<Thread>>,
}

/// What a [`Wait`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// One wait, which began `duration` before `time`.
    Whole,
    /// The stretch before `time` of one longer wait, which drains or a window have divided.
    Piece(WaitId),
    /// Like waits. Only of the longest is it known when it ended.
    Sum,
    /// A window's share of a sum: `duration` and `count` are estimates, `longest` is the mean, and
    /// no wait is known to have ended at `time`.
    Share,
}

/// Tells a wait from every other of its boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WaitId {
    pub thread: Serial,
    pub since: Timestamp,
}

impl Wait {
    /// Whether its time is one stretch that ends at `time`.
    pub fn is_single(&self) -> bool {
        matches!(self.kind, WaitKind::Whole | WaitKind::Piece(_))
    }

    /// Whether it is a later piece of the same wait as `earlier`.
    pub fn continues(&self, earlier: &Self) -> bool {
        matches!(self.kind, WaitKind::Piece(_)) && self.kind == earlier.kind
    }

    /// Grows by the piece before it.
    pub fn take_in(&mut self, earlier: &Self) {
        let (last_piece, both) = (self.duration, self.duration.saturating_add(earlier.duration));
        let is_divided = self.waker_time().is_some_and(|time| !time.divided().is_zero());
        if is_divided {
            // The last piece has its share of what the waker did in the whole wait.
            self.resize(both);
        } else if let Some(time) =
            self.waker_time().filter(|it| it.overlap >= last_piece - last_piece / 10)
        {
            // A waker that waited through the whole last piece is taken to have waited before it too.
            time.overlap = time.overlap.saturating_add(earlier.duration);
        }
        self.duration = both;
        self.runqueue = self.runqueue.saturating_add(earlier.runqueue);
        self.count = self.count.saturating_add(earlier.count);
    }

    /// Becomes the sum of itself and a wait of the same likeness.
    pub fn add_like(&mut self, mut other: Self) {
        if other.longest > self.longest {
            std::mem::swap(self, &mut other);
        }
        let is_share = [self.kind, other.kind].contains(&WaitKind::Share);
        self.kind = if is_share { WaitKind::Share } else { WaitKind::Sum };
        self.delivery = Delivery::Dumped;
        self.duration = self.duration.saturating_add(other.duration);
        self.runqueue = self.runqueue.saturating_add(other.runqueue);
        self.count = self.count.saturating_add(other.count);
        self.sampled |= other.sampled;
        if let (Some(all), Some(part)) = (self.waker_time(), other.waker_time()) {
            all.add(part);
        }
    }

    /// Whether it and the piece before it make one. A thread can be renamed or moved in the midst of
    /// a wait, and each piece keeps what it had.
    pub fn can_take_in(&self, earlier: &Self) -> bool {
        self.continues(earlier)
            && earlier.count == 0
            && (&earlier.thread, &earlier.cgroup) == (&self.thread, &self.cgroup)
            && (earlier.state, &earlier.stack) == (self.state, &self.stack)
    }

    /// Changes its duration, and what its waker did meanwhile in proportion.
    pub fn resize(&mut self, duration: Duration) {
        let old = std::mem::replace(&mut self.duration, duration);
        if let Some(time) = self.waker_time().filter(|_| duration != old) {
            let (new, old) = (duration.as_nanos(), old.as_nanos().max(1));
            let scaled =
                |part: Duration| part.as_nanos().saturating_mul(new).saturating_add(old / 2) / old;
            *time =
                time.map(|part| Duration::from_nanos(scaled(part).try_into().unwrap_or(u64::MAX)));
        }
    }

    /// An id for a single wait whose own is not known. The thread's id stands in for its serial.
    pub fn id_by_its_fields(&self) -> WaitId {
        let length = self.longest.as_nanos().try_into().unwrap_or(u64::MAX);
        let since = Timestamp(self.time.0.saturating_sub(length));
        WaitId { thread: Serial(self.thread.tid.0.into()), since }
    }

    /// The thread that had the CPU for longest.
    pub fn rival(&self) -> Option<&Arc<Thread>> {
        let times = |rival: &&Arc<Thread>| self.rivals.iter().filter(|it| it == rival).count();
        self.rivals.iter().rev().max_by_key(times)
    }

    /// What its waker did meanwhile, if that is a thread.
    pub fn waker_time(&mut self) -> Option<&mut WakerTime> {
        match &mut self.waker {
            Some(Waker::Thread(waker)) => Some(&mut waker.time),
            _ => None,
        }
    }

    /// One dumped, interruptible wait that ended at `time`, of which nothing else is known.
    pub fn plain(
        thread: Arc<Thread>,
        cgroup: Arc<Cgroup>,
        stack: Arc<Stack>,
        time: Timestamp,
        duration: Duration,
    ) -> Self {
        Self {
            kind: WaitKind::Whole,
            thread,
            cgroup,
            stack,
            state: State::Interruptible,
            delivery: Delivery::Dumped,
            time,
            cpu: 0,
            duration,
            runqueue: Duration::ZERO,
            count: 1,
            longest: duration,
            open: false,
            sampled: false,
            iowait: false,
            throttled: false,
            primitive: None,
            object: None,
            waker: None,
            rivals: Vec::new(),
        }
    }
}

/// A thread under the name that it had at the time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Name,
    /// The name of its process's main thread, or its own where that is not known.
    pub process: Name,
}

/// A control group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cgroup {
    pub id: CgroupId,
    /// From the root of its hierarchy, such as `/system.slice/nginx.service`.
    pub path: Name,
}

/// A task state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum State {
    /// R: preempted, yielding or just born.
    Runnable,
    /// S.
    Interruptible,
    /// D, without `Idle`.
    Uninterruptible,
    /// T and t: stopped by a signal or a debugger.
    Stopped,
    /// I and P: a kernel thread without work.
    Idle,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 5] =
        [Self::Runnable, Self::Interruptible, Self::Uninterruptible, Self::Stopped, Self::Idle];

    /// The word for it in flags, reports and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Runnable => "runnable",
            Self::Interruptible => "interruptible",
            Self::Uninterruptible => "uninterruptible",
            Self::Stopped => "stopped",
            Self::Idle => "idle",
        }
    }
}

/// How a wait left the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Delivery {
    /// On its own, being at least as long as the threshold.
    Direct,
    /// At a drain, summed with its like.
    Dumped,
}

/// What a system call waited on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Object {
    /// A futex word in the waiter's process.
    Futex {
        address: u64,
        /// Only in an open wait: the thread that holds it, if it is laid out like a locked glibc
        /// mutex. The waiter did not run between two looks around that read.
        owner: Option<Tid>,
    },
    /// A file or device, by its path in the waiter's mount namespace.
    File { path: Name },
    /// A pipe.
    Pipe { inode: u64 },
    /// A socket, also where a poll has no other.
    Socket(Peer, Turn),
    /// The many descriptors of an event loop.
    Events,
    /// Objects beyond the limit on their number.
    Many,
    /// What a task waits on inside its process.
    Primitive { kind: Primitive, address: u64 },
}

/// How a task waits on something that only its runtime knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Primitive {
    Mutex,
    /// For room in a channel.
    Send,
    Receive,
}

/// What made a blocked thread runnable.
#[derive(Clone, Debug, PartialEq)]
pub enum Waker {
    Thread(ThreadWaker),
    /// Never the thread that the interrupt landed on.
    Interrupt(Interrupt),
}

/// A thread that woke another.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadWaker {
    pub thread: Arc<Thread>,
    /// Where it stood when it did. Only kernel frames if it is out of scope.
    pub stack: Arc<Stack>,
    /// Its own wait that overlapped most of the one that it ended.
    pub meanwhile: Option<Meanwhile>,
    pub time: WakerTime,
}

/// What a waker did while the thread that it woke was blocked. The first three add up to that
/// time, less any before the waker's birth. They are all zero if it is out of scope.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WakerTime {
    pub running: Duration,
    pub queueing: Duration,
    pub blocked: Duration,
    /// How much its wait `meanwhile` covered.
    pub overlap: Duration,
}

impl WakerTime {
    pub fn map(self, change: impl Fn(Duration) -> Duration) -> Self {
        let [running, queueing, blocked, overlap] =
            [self.running, self.queueing, self.blocked, self.overlap].map(change);
        Self { running, queueing, blocked, overlap }
    }

    pub fn add(&mut self, other: &Self) {
        self.running = self.running.saturating_add(other.running);
        self.queueing = self.queueing.saturating_add(other.queueing);
        self.blocked = self.blocked.saturating_add(other.blocked);
        self.overlap = self.overlap.saturating_add(other.overlap);
    }

    /// The time whose division is known.
    pub fn divided(&self) -> Duration {
        self.running.saturating_add(self.queueing).saturating_add(self.blocked)
    }
}

/// An edge of the wait-for graph. The waker's own [`Wait`]s have an equal `stack`.
#[derive(Clone, Debug, PartialEq)]
pub struct Meanwhile {
    pub stack: Arc<Stack>,
    pub state: State,
    pub object: Option<Arc<Object>>,
}

/// The source of an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Interrupt {
    Timer,
    Disk,
    Network,
    Other,
}
