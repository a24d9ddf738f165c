//! A live recording: capture and resolve, joined into a stream of updates.

use crate::model::{Header, Pid, State, Tid, Update};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// Whom to record. With no target at all, every user thread in sight.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub all: bool,
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    pub cgroups: Vec<PathBuf>,
    pub units: Vec<String>,
    pub command: Vec<OsString>,
    pub kernel_threads: bool,
    pub no_children: bool,
}

/// What to record, and how. `Options::default()` is what `record` uses without flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub scope: Scope,
    pub duration: Option<Duration>,
    pub threshold: Duration,
    pub exact: bool,
    pub min_length: Duration,
    pub max_length: Option<Duration>,
    /// Empty for all.
    pub states: Vec<State>,
    pub wakers: bool,
    pub drain_every: Duration,
}

/// A running recording. It ends at the duration, when the targets are gone, or when told to.
pub struct Live {
    pub header: Header,
    /// Bounded; closes after the last drain. A slow reader costs stacks (`[lost]`), never memory.
    pub updates: tokio::sync::mpsc::Receiver<Update>,
    /// The command, if the scope has one.
    pub child: Option<std::process::Child>,
}

impl Live {
    /// Checks the scope, loads and attaches, and starts the command. No privilege to open perf
    /// events is needed once it returns. It starts threads of its own and needs no runtime.
    pub fn start(_options: &Options) -> anyhow::Result<Self> {
        todo!()
    }

    /// Asks for the last drain. Read `updates` to its end afterwards.
    pub fn stop(&self) {
        todo!()
    }

    /// Waits for the recording's threads, and says whether they failed.
    pub fn finish(self) -> anyhow::Result<()> {
        todo!()
    }
}
