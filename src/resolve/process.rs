//! What the first stage knows of one process.

use super::held_files::HeldFiles;
use super::space::Space;
use super::thread_names::ThreadNames;
use crate::capture::{AddressSpace, Generation, Generations, now};
use crate::model::{Pid, Tid, Timestamp};
use crate::symbols::PerfMap;
use crate::tasks::Host;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many of the generations that a process has left are remembered.
const FORMER_SPACES: usize = 8;

/// However many records are lost, a process's maps are read no more often than this.
pub const REREAD_AFTER: Duration = Duration::from_millis(200);

pub type SharedSpace = Rc<RefCell<Space>>;

pub struct Process {
    pub space: SharedSpace,
    /// The spaces that it has left, the latest first, each with the time when the kernel was told.
    pub former: Vec<(SharedSpace, Timestamp)>,
    /// The generation that the kernel gave it, and whether we have moved it to another.
    pub born_with: Option<Generation>,
    pub reassigned: bool,
    /// A thread through which to read it: the leader may have exited.
    pub thread: Tid,
    pub parent: Option<Pid>,
    pub perf_map: Option<Arc<PerfMap>>,
    /// Its tasks are sampled for as long as this is held.
    pub host: Option<Arc<Host>>,
    pub files: HeldFiles,
    pub watch: Watch,
    /// The number of gaps when its maps were last known whole.
    pub gaps: u64,
    /// Its maps are not read again before this.
    pub rest_until: Option<Instant>,
    /// The kernel has asked where its threads' interpreter states lie, and when it may be told.
    pub wants_hints: bool,
    pub next_hints: Option<Instant>,
    pub thread_names: ThreadNames,
    /// It was heard of in this period.
    pub alive: bool,
}

/// How we notice that a process has unmapped code or exited.
#[derive(Default)]
pub struct Watch {
    pub address_space: Option<AddressSpace>,
    /// The size of its code when its files were last known to be mapped.
    pub code_size: Option<u32>,
    /// Some of its files only wait for their last stacks.
    pub releasing: bool,
    pub gone_at: Option<Timestamp>,
}

impl Process {
    pub fn new(pid: Pid, space: SharedSpace, parent: Option<Pid>, gaps: u64) -> Self {
        let born_with = space.borrow().generation;
        Self {
            space,
            former: Vec::new(),
            born_with,
            reassigned: false,
            thread: Tid(pid.0),
            parent,
            perf_map: None,
            host: None,
            files: HeldFiles::default(),
            watch: Watch::default(),
            gaps,
            rest_until: None,
            wants_hints: false,
            next_hints: None,
            thread_names: ThreadNames::default(),
            alive: true,
        }
    }

    /// Whether a read of it has hung lately. A shorter rest only spares its maps.
    pub fn is_locked(&self) -> bool {
        self.rest_until.is_some_and(|until| until > Instant::now() + REREAD_AFTER)
    }

    /// Its present or former space of that generation.
    pub fn space_of(&self, generation: Generation) -> Option<SharedSpace> {
        let mut spaces = self.former.iter().map(|(space, _)| space).chain([&self.space]);
        spaces.find(|space| space.borrow().generation == Some(generation)).cloned()
    }

    /// Gives it another space, and has the kernel walk its stacks by that one's recipes.
    pub fn move_to(&mut self, pid: Pid, space: SharedSpace, kernel: &mut dyn Generations) {
        if let (Some(born_with), Some(to)) = (self.born_with, space.borrow().generation) {
            self.reassigned = true;
            if let Err(error) = kernel.reassign(pid, born_with, Some(to)) {
                tracing::warn!("process {pid} loaded new code, whose stacks will be cut: {error}");
            }
        }
        self.former.insert(0, (std::mem::replace(&mut self.space, space), now()));
        self.former.truncate(FORMER_SPACES);
    }

    /// Whether so many pages of code are all that it is known to have mapped, so that it has
    /// unmapped nothing.
    pub fn has_all_its_code(&self, pages: u32) -> bool {
        let (space, bytes) =
            (self.space.borrow(), u64::from(pages) * rustix::param::page_size() as u64);
        pages > 0 && space.bytes() == bytes && self.files.all_lie_in(&space)
    }

    pub fn may_be_read(&self) -> bool {
        self.rest_until.is_none_or(|until| Instant::now() >= until)
    }
}
