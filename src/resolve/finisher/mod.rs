//! The first stage: follows the mappings of the processes in scope, finishes the stacks that the
//! kernel could not, and ties each user frame to the code that it lay in.

mod codes;
mod mappings;
mod names;
mod stacks;
mod upkeep;

use super::process::{Process, SharedSpace};
use super::remaps::Remap;
use super::runtimes::Runtimes;
use super::space::{Region, Space};
use crate::capture::{
    CodeSizes, Event, Feedback, Generation, Generations, Recipes, StackId, TaskEvent,
};
use crate::deadline::Deadline;
use crate::model::{Module, Pid, Tid, Timestamp};
use crate::runtime::CodeId;
use crate::symbols::{Binaries, Binary, PerfMap};
use crate::target::KnownInterpreters;
use crate::tasks::Host;
use crate::unwind::{Unwinder, UserFrame};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Reading a process's maps or memory takes its mmap lock.
const PATIENCE: Duration = Duration::from_secs(1);

/// What the first stage passes on.
pub enum Finished {
    Event(Event),
    /// With the files of its frames, which stay open until it has been named.
    UserStack(Box<FinishedStack>, Vec<Arc<Binary>>),
    Remap(Remap),
    /// The map's process has exited, so this is the last chance to read it.
    JitEnded(Arc<PerfMap>),
    /// A process has tasks of its own. This is for the sampler, not for the accountant.
    Host(Arc<Host>),
}

impl Finished {
    /// Whether what came before it may wait no longer.
    pub fn is_due(&self) -> bool {
        matches!(self, Self::Event(Event::Drain(_) | Event::Tick(_)) | Self::JitEnded(_))
    }
}

pub struct FinishedStack {
    pub id: StackId,
    /// The generation whose recipes and mappings found these frames.
    pub generation: Generation,
    pub sites: Vec<(UserFrame, Region)>,
    /// Interpreted frames, each with the index of the site that runs it and its position.
    pub interpreted: Vec<(usize, CodeId, i32)>,
    pub perf_map: Option<Arc<PerfMap>>,
    pub complete: bool,
}

pub struct StackFinisher<F> {
    processes: FxHashMap<Pid, Process>,
    binaries: Binaries,
    unwinder: Unwinder,
    runtimes: Runtimes,
    recipes: Box<dyn Recipes>,
    generations: Box<dyn Generations>,
    code_sizes: Box<dyn CodeSizes>,
    deadline: Deadline,
    anonymous: Arc<Module>,
    gaps: u64,
    remaps: u64,
    /// The latest time that an event has told.
    now: Timestamp,
    /// Open files have been passed on since the last tick.
    has_lent_files: bool,
    /// The last tick found nothing to do, and has said so.
    is_resting: bool,
    /// No page of any process is brought in before this.
    next_page: Instant,
    pass_on: F,
}

impl<F: FnMut(Finished)> StackFinisher<F> {
    pub fn new(kernel: Feedback, known: KnownInterpreters, pass_on: F) -> Self {
        let Feedback { recipes, generations, interpreters, code_sizes } = kernel;
        let anonymous = Module { path: Module::ANONYMOUS.into(), build_id: None, segments: vec![] };
        Self {
            processes: FxHashMap::default(),
            binaries: Binaries::default(),
            unwinder: Unwinder::default(),
            runtimes: Runtimes::new(interpreters, known),
            recipes,
            generations,
            code_sizes,
            deadline: Deadline::default(),
            anonymous: Arc::new(anonymous),
            gaps: 0,
            remaps: 0,
            now: Timestamp(0),
            has_lent_files: false,
            is_resting: false,
            next_page: Instant::now(),
            pass_on,
        }
    }

    pub fn take(&mut self, mut event: Event) {
        self.name_threads(&mut event);
        match event {
            Event::Command(pid) => return self.begin(pid, Rc::default(), None),
            Event::Mapped(mapped) => return self.map(&mapped, &[]),
            Event::Gap => return self.gaps += 1,
            Event::UserStack(stack) => return self.finish(*stack),
            Event::CodeRecord { id, pid, generation, record } => {
                return self.define_code(id, pid, generation, *record);
            }
            Event::Named { pid, exec, .. } => match self.processes.get(&pid) {
                Some(old) if exec => self.begin(pid, Rc::default(), old.parent),
                Some(_) => {}
                None => return,
            },
            Event::Task { time, pid, tid, generation, address_space, event } => {
                self.now = time;
                self.stir();
                self.task(pid, tid, generation, event);
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.watch.address_space = Some(address_space);
                }
            }
            Event::Ledger(ref ledger) => {
                if let Some(process) = self.processes.get_mut(&ledger.who.pid) {
                    process.alive |= !ledger.exited;
                    // It may have been the last.
                    if ledger.exited && ledger.who.tid == process.thread {
                        process.watch.code_size = None;
                        self.stir();
                    }
                }
            }
            Event::Dormancy(ref dormancy) => {
                for &pid in &dormancy.processes {
                    self.processes.entry(pid).and_modify(|process| process.alive = true);
                }
            }
            Event::Tick(time) => {
                self.tick(time);
                if !std::mem::take(&mut self.has_lent_files) {
                    return;
                }
            }
            Event::Drain(ref drain) => {
                self.now = drain.end;
                self.sweep();
            }
            _ => {}
        }
        (self.pass_on)(Finished::Event(event));
    }

    /// Starts afresh with a pid.
    fn begin(&mut self, pid: Pid, space: SharedSpace, parent: Option<Pid>) {
        self.stir();
        self.forget(pid);
        self.processes.insert(pid, Process::new(pid, space, parent, self.gaps));
    }

    fn forget(&mut self, pid: Pid) {
        let Some(process) = self.processes.remove(&pid) else { return };
        if let Some(born_with) = process.born_with.filter(|_| process.reassigned) {
            // It only frees an entry.
            let _ = self.generations.reassign(pid, born_with, None);
        }
        if let Some(map) = process.perf_map {
            (self.pass_on)(Finished::JitEnded(map));
        }
    }

    fn task(&mut self, pid: Pid, tid: Tid, generation: Generation, event: TaskEvent) {
        match event {
            TaskEvent::Born { parent_pid, .. } if parent_pid == pid => return,
            TaskEvent::Born { parent_pid, .. } => {
                self.forget(pid);
                self.inherit(pid, parent_pid, generation);
            }
            TaskEvent::Execed | TaskEvent::Entered => {}
        }
        self.space_of(pid, tid, generation);
    }

    /// Gives a child its parent's mappings. If these are not known, it reads its own maps later.
    fn inherit(&mut self, pid: Pid, parent_pid: Pid, generation: Generation) {
        let Some(parent) = self.processes.get(&parent_pid) else { return };
        let Some(born_in) = parent.space_of(generation) else { return };
        let mut child = Process::new(pid, born_in.clone(), Some(parent_pid), parent.gaps);
        child.files = parent.files.clone();
        child.watch.releasing = parent.watch.releasing;
        if !Rc::ptr_eq(&born_in, &parent.space) {
            // It forked before the kernel had learned of the parent's new code.
            for range in parent.space.borrow().ranges_unlike(&born_in.borrow()) {
                let remap = Remap { pid, generation, range, time: Timestamp(0) };
                (self.pass_on)(Finished::Remap(remap));
            }
            child.move_to(pid, parent.space.clone(), &mut *self.generations);
        }
        self.processes.insert(pid, child);
    }

    /// The mappings of a process as of a generation. One that is news to us is read from /proc.
    fn space_of(&mut self, pid: Pid, tid: Tid, generation: Generation) -> SharedSpace {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.alive = true;
            process.born_with.get_or_insert(generation);
            process.space.borrow_mut().generation.get_or_insert(generation);
            self.runtimes.announce(&process.space);
            if let Some(space) = process.space_of(generation) {
                return space;
            }
        }
        let space = Rc::new(RefCell::new(Space::of(generation)));
        self.begin(pid, space.clone(), None);
        self.read_maps(pid, tid);
        // Its threads are there already, and most lie beyond the kernel's search.
        self.give_hints(pid);
        self.prepare_runtime(pid);
        space
    }
}
