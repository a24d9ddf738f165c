//! What capture yields. Stacks and objects go by ids, each defined by an earlier event.

use super::{AddressSpace, Generation};
use crate::model::{CgroupId, Drain, Name, Object, Pid, State, Tid, Timestamp};
use crate::runtime::{Code, CodeId, Script};
use crate::symbols::Identity;
use crate::unwind::{Registers, StackCopy, UserFrame};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

/// One raw event.
pub enum Event {
    /// Our command is about to be seen, from its exec on.
    Command(Pid),
    /// Any process mapped code, in scope or not.
    Mapped(Box<Mapped>),
    /// Any process got a new name, at an exec if `exec`. Its new mappings follow.
    Named {
        pid: Pid,
        name: Name,
        exec: bool,
    },
    /// Records were lost, and mappings may have been among them.
    Gap,
    /// All that happened before this time has been yielded. There are a few each second.
    Tick(Timestamp),
    Task {
        time: Timestamp,
        pid: Pid,
        tid: Tid,
        generation: Generation,
        address_space: AddressSpace,
        event: TaskEvent,
    },
    Cgroup {
        id: CgroupId,
        parent: CgroupId,
        name: Name,
    },
    KernelStack {
        id: StackId,
        frames: Vec<u64>,
    },
    Code {
        id: CodeId,
        code: Box<Code>,
    },
    UserStack(Box<UserStack>),
    Object {
        id: ObjectId,
        object: Object,
    },
    Wait(Box<RawWait>),
    Ledger(Box<Ledger>),
    Drain(Box<Drain>),
}

impl Event {
    /// Whether it may have to be acted on while its process still lives.
    pub fn is_urgent(&self) -> bool {
        match self {
            Self::UserStack(stack) => matches!(stack.walk, Walk::Copied(..)),
            Self::Mapped(_) | Self::Task { .. } | Self::Gap => true,
            _ => false,
        }
    }
}

/// An executable mapping.
#[derive(Debug, PartialEq)]
pub struct Mapped {
    pub time: Timestamp,
    pub pid: Pid,
    pub range: Range<u64>,
    pub file_offset: u64,
    pub path: PathBuf,
    pub identity: Identity,
}

/// What happened to a thread in scope.
#[derive(Clone, Copy)]
pub enum TaskEvent {
    Born {
        parent_pid: Pid,
        parent_tid: Tid,
    },
    /// Its exec is complete.
    Execed,
    /// It was already running when it came into scope.
    Entered,
}

/// Tells a thread from every other, whatever becomes of its ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Serial(pub u64);

/// One half of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(pub u64);

/// Both halves. `None` is a half without frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackIds {
    pub kernel: Option<StackId>,
    pub user: Option<StackId>,
}

/// An object that an event defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId(pub u64);

/// An object, or the id of one.
#[derive(Clone, Debug)]
pub enum ObjectRef {
    Known(Object),
    Defined(ObjectId),
}

/// The definition of a user stack.
pub struct UserStack {
    pub id: StackId,
    pub pid: Pid,
    pub generation: Generation,
    /// What the kernel walked.
    pub frames: Vec<UserFrame>,
    pub walk: Walk,
    pub script: Script,
    /// The thread was not among the few whose interpreter state the kernel searches.
    pub wants_hints: bool,
    /// One for each of `frames`, if there is a script to place among them.
    pub stack_pointers: Vec<u64>,
}

/// How the kernel's walk ended.
pub enum Walk {
    Complete,
    Truncated,
    /// The rest is to be unwound from here.
    Copied(Box<Registers>, StackCopy),
}

/// A thread's ids and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Who {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Name,
}

/// An entry of the totals, a spill, or a wait that left on its own.
pub struct RawWait {
    pub serial: Serial,
    pub who: Who,
    pub cgroup: CgroupId,
    pub stacks: StackIds,
    pub object: Option<ObjectRef>,
    pub waker: Option<RawWaker>,
    pub rival: Option<Who>,
    pub state: State,
    /// Its class of length.
    pub bucket: u8,
    pub sampled: bool,
    pub iowait: bool,
    pub throttled: bool,
    pub sum: Sum,
    /// When it began, if it left on its own. Part of it may have been charged already.
    pub since: Option<Timestamp>,
    /// The stop ended it.
    pub cut: bool,
}

/// What like waits add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub time: Duration,
    pub count: u64,
    /// These four weigh each wait by the inverse of its chance of being drawn.
    pub estimated_time: Duration,
    pub estimated_count: f64,
    pub runqueue: Duration,
    pub overlap: Duration,
    pub longest: Duration,
    pub longest_end: Timestamp,
    pub last_end: Timestamp,
    pub cpu: u32,
}

/// What ended a wait.
pub struct RawWaker {
    /// `None` for an interrupt.
    pub who: Option<Who>,
    pub stacks: StackIds,
    pub meanwhile: Option<MeanwhileIds>,
}

/// A waker's own last wait.
pub struct MeanwhileIds {
    pub stacks: StackIds,
    pub object: Option<ObjectRef>,
    pub state: State,
}

/// A thread's accounts, at a drain or at its exit.
#[derive(Default)]
pub struct Ledger {
    pub serial: Serial,
    pub who: Who,
    pub cgroup: CgroupId,
    pub time: Timestamp,
    /// When the accounts were read, which at a drain is a little after `time`.
    pub read_at: Timestamp,
    /// When its life inside the recording began.
    pub born: Timestamp,
    pub exited: bool,
    /// In the order of [`State::ALL`].
    pub accounts: [Account; State::ALL.len()],
    /// Lost waits that may have been charged in part. Each stays until a later one displaces it.
    pub lost_spans: [Option<Span>; 2],
    pub open: Option<OpenWait>,
}

/// Time that reaches user space in no other way. The figures only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Account {
    /// All waits that were left to chance, drawn or not.
    pub lottery_time: Duration,
    pub lottery_runqueue: Duration,
    pub lottery_count: u64,
    pub lost_time: Duration,
    pub lost_count: u64,
}

/// One lost wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub since: Timestamp,
    pub end: Timestamp,
    pub state: State,
}

/// A wait that is open at a drain.
pub struct OpenWait {
    pub since: Timestamp,
    pub state: State,
    pub iowait: bool,
    pub throttled: bool,
    pub cpu: u32,
    /// When it became runnable, if it has.
    pub runnable_since: Option<Timestamp>,
    /// Given once for each wait.
    pub description: Option<Description>,
    /// Who holds the mutex that it waits for.
    pub owner: Option<Tid>,
    /// `None` while the filters have yet to decide.
    pub piece: Option<Piece>,
}

/// Where an open wait stands, and on what.
pub struct Description {
    pub stacks: StackIds,
    pub object: Option<ObjectRef>,
}

/// How far to charge an open wait.
#[derive(Clone, Copy)]
pub struct Piece {
    pub until: Timestamp,
    /// The wait counts here, because the recording stops or the thread has left the scope.
    pub last: bool,
}
