//! A wait: time that a thread spent off the CPU.

use super::{CgroupId, Name, Pid, Stack, Tid, Timestamp};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// One wait, one piece of a long wait, or the sum of like waits within one drain.
///
/// Every nanosecond is in the `duration` of one value, and every wait in the `count` of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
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
    /// This is a window's share of a sum: `duration` and `count` are estimates, `longest` is the
    /// mean, and no wait is known to have ended at `time`.
    pub prorated: bool,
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
    /// Who had the CPU: the thread that took it in a preemption, or that held it through a
    /// wait that was mostly run-queue time.
    pub rival: Option<Arc<Thread>>,
}

impl Wait {
    /// One dumped, interruptible wait that ended at `time`, of which nothing else is known.
    pub fn plain(
        thread: Arc<Thread>,
        cgroup: Arc<Cgroup>,
        stack: Arc<Stack>,
        time: Timestamp,
        duration: Duration,
    ) -> Self {
        Self {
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
            prorated: false,
            iowait: false,
            throttled: false,
            primitive: None,
            object: None,
            waker: None,
            rival: None,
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
    /// A socket.
    Socket(Peer),
    /// Objects beyond the limit on their number.
    Many,
}

/// The other end of a socket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Peer {
    /// TCP or UDP. `remote` is `None` while it listens or is not connected.
    Inet { local: SocketAddr, remote: Option<SocketAddr> },
    /// A Unix socket, with the path of either end if one is bound.
    Unix { path: Option<Name> },
    /// Another address family.
    Other { family: u16 },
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
    /// Its own last wait, where that overlapped the wait that it ended.
    pub meanwhile: Option<Meanwhile>,
}

/// An edge of the wait-for graph. The waker's own [`Wait`]s have an equal `stack`.
#[derive(Clone, Debug, PartialEq)]
pub struct Meanwhile {
    pub stack: Arc<Stack>,
    pub state: State,
    pub object: Option<Arc<Object>>,
    /// How much of the woken thread's `duration` this wait covered.
    pub overlap: Duration,
}

/// The source of an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Interrupt {
    Timer,
    Disk,
    Network,
    Other,
}
