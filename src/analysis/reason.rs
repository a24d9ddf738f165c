//! Why a thread waited, and whether that held work up.

use crate::model::{Name, Symbol};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What a thread waited for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Lock,
    Gil,
    Condvar,
    Disk,
    Pagefault,
    Network,
    Pipe,
    Poll,
    Sleep,
    Child,
    Runqueue,
    Preempted,
    Throttled,
    Stopped,
    Other,
    // No wait: time on a CPU.
    Running,
}

impl Reason {
    /// Every reason, each at the index `reason as usize`.
    pub const ALL: [Self; 16] = [
        Self::Lock,
        Self::Gil,
        Self::Condvar,
        Self::Disk,
        Self::Pagefault,
        Self::Network,
        Self::Pipe,
        Self::Poll,
        Self::Sleep,
        Self::Child,
        Self::Runqueue,
        Self::Preempted,
        Self::Throttled,
        Self::Stopped,
        Self::Other,
        Self::Running,
    ];

    /// The word for it in flags, rules, reports and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Gil => "gil",
            Self::Condvar => "condvar",
            Self::Disk => "disk",
            Self::Pagefault => "pagefault",
            Self::Network => "network",
            Self::Pipe => "pipe",
            Self::Poll => "poll",
            Self::Sleep => "sleep",
            Self::Child => "child",
            Self::Runqueue => "runqueue",
            Self::Preempted => "preempted",
            Self::Throttled => "throttled",
            Self::Stopped => "stopped",
            Self::Other => "other",
            Self::Running => "running",
        }
    }

    /// What completes "waited for", where no rule says it better.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Lock => "a lock",
            Self::Gil => "Python's GIL",
            Self::Condvar => "a condition variable",
            Self::Disk => "the disk",
            Self::Pagefault => "major page faults",
            Self::Network => "a socket",
            Self::Pipe => "a pipe",
            Self::Poll => "events",
            Self::Sleep => "a sleep to end",
            Self::Child => "a child",
            Self::Runqueue | Self::Preempted => "a CPU",
            Self::Throttled => "the cgroup's CPU quota",
            Self::Stopped => "a stop signal or debugger to let go",
            Self::Other => "something else",
            Self::Running => "nothing",
        }
    }

    /// Whether the thread was ready to run.
    pub fn is_cpu(self) -> bool {
        matches!(self, Self::Runqueue | Self::Preempted | Self::Throttled)
    }
}

/// Whether a wait held work up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Stall,
    Unclear,
    Idle,
    /// No wait: time on a CPU.
    #[serde(skip_deserializing)]
    Running,
}

impl Verdict {
    /// The word for it in rules and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stall => "stall",
            Self::Unclear => "unclear",
            Self::Idle => "idle",
            Self::Running => "running",
        }
    }
}

/// What is known of why a thread waited. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub reason: Reason,
    pub verdict: Verdict,
    /// The frame that matched the last rule to apply.
    pub frame: Option<Name>,
    /// What set the verdict where no frame did, such as "others wait behind it".
    pub evidence: Option<&'static str>,
    /// That rule's words for what was waited for, such as "a row lock".
    pub what: Option<Name>,
    pub site: Arc<Site>,
}

impl Class {
    /// What completes "waited for".
    pub fn phrase(&self) -> &str {
        self.what.as_deref().unwrap_or(self.reason.phrase())
    }

    /// The evidence or frame that decided.
    pub fn decided_by(&self) -> Option<&str> {
        self.evidence.or(self.frame.as_deref())
    }
}

/// Where a stack stands in the program's own code, as opposed to its libraries and runtime.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// The library function that the program called, such as `fdatasync`.
    pub call: Option<Name>,
    /// The program's innermost few frames, innermost first.
    pub frames: Vec<Symbol>,
    /// The innermost named one that is not of a shared library or an installed package.
    pub application: Option<Symbol>,
    /// How many frames are the program's own, if the stack is whole.
    pub depth: Option<usize>,
}
