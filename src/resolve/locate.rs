//! The first stage: follows the mappings of the processes in scope, finishes the stacks that the
//! kernel could not, and ties each user frame to the code that it lay in.

use super::proc_maps;
use super::runtimes::Runtimes;
use super::space::{Region, Space};
use crate::capture::{
    Event, Generation, MAX_FRAMES, Mapped, RuleSink, StackId, TaskEvent, UserStack, Walk,
};
use crate::deadline::Deadline;
use crate::model::{Mapping, Module, Name, Pid, Tid, Timestamp};
use crate::runtime::CodeId;
use crate::symbols::{Binaries, MappedFile, PerfMap};
use crate::unwind::{Unwinder, UserFrame};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Reading a process's maps takes its mmap lock.
const PATIENCE: Duration = Duration::from_secs(1);
/// However many records are lost, a process's maps are read no more often than this.
const REREAD_AFTER: Duration = Duration::from_millis(200);
/// How many of the generations that a process has left are remembered.
const FORMER_SPACES: usize = 8;

/// What the first stage passes on.
pub enum Located {
    Event(Event),
    UserStack(Box<LocatedStack>),
    Remap(Remap),
}

pub struct LocatedStack {
    pub id: StackId,
    /// The generation whose rules and mappings found these frames.
    pub generation: Generation,
    pub sites: Vec<(UserFrame, Region)>,
    /// Interpreted frames, each with the index of the site that runs it and its position.
    pub script: Vec<(usize, CodeId, i32)>,
    pub perf_map: Option<Arc<PerfMap>>,
    pub complete: bool,
}

/// A process mapped new code over old. The kernel learns of that a little late, so from `time`
/// on, its stacks of the old generation are wrong from where they enter the range.
pub struct Remap {
    pub pid: Pid,
    pub generation: Generation,
    pub range: Range<u64>,
    pub time: Timestamp,
}

struct Process {
    space: Rc<RefCell<Space>>,
    former: Vec<Rc<RefCell<Space>>>,
    /// The generation that the kernel gave it, and whether we have moved it to another.
    born_with: Option<Generation>,
    reassigned: bool,
    /// A thread through which to read it: the leader may have exited.
    thread: Tid,
    parent: Option<Pid>,
    perf_map: Option<Arc<PerfMap>>,
    /// The number of gaps when its maps were last known whole, and when they were last read.
    gaps: u64,
    read_at: Option<Instant>,
    /// It was heard of in this period.
    alive: bool,
}

impl Process {
    /// Has the kernel walk its stacks by the rules of another generation.
    fn reassign(&mut self, pid: Pid, to: Option<Generation>, rules: &mut dyn RuleSink) {
        let Some(born_with) = self.born_with else { return };
        self.reassigned = true;
        if let Err(error) = rules.reassign(pid, born_with, to) {
            tracing::warn!("process {pid} loaded new code, whose stacks will be cut: {error}");
        }
    }
}

pub struct Locator<F> {
    processes: FxHashMap<Pid, Process>,
    binaries: Binaries,
    unwinder: Unwinder,
    runtimes: Runtimes,
    rules: Box<dyn RuleSink>,
    deadline: Deadline,
    anonymous: Arc<Module>,
    gaps: u64,
    remaps: u64,
    /// The latest time that an event has told.
    now: Timestamp,
    pass_on: F,
}

impl<F: FnMut(Located)> Locator<F> {
    pub fn new(rules: Box<dyn RuleSink>, pass_on: F) -> Self {
        let anonymous = Module { path: Module::ANONYMOUS.into(), build_id: None, segments: vec![] };
        Self {
            processes: FxHashMap::default(),
            binaries: Binaries::default(),
            unwinder: Unwinder::default(),
            runtimes: Runtimes::default(),
            rules,
            deadline: Deadline::default(),
            anonymous: Arc::new(anonymous),
            gaps: 0,
            remaps: 0,
            now: Timestamp(0),
            pass_on,
        }
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Command(pid) => return self.begin(pid, Rc::default(), None),
            Event::Mapped(mapped) => return self.map(&mapped),
            Event::Gap => return self.gaps += 1,
            Event::UserStack(stack) => return self.locate(*stack),
            Event::Named { pid, exec, .. } => match self.processes.get(&pid) {
                Some(old) if exec => self.begin(pid, Rc::default(), old.parent),
                Some(_) => {}
                None => return,
            },
            Event::Task { time, pid, tid, generation, event } => {
                self.now = time;
                self.task(pid, tid, generation, event);
            }
            Event::Ledger(ref ledger) if !ledger.exited => {
                if let Some(process) = self.processes.get_mut(&ledger.who.pid) {
                    (process.alive, process.thread) = (true, ledger.who.tid);
                }
            }
            Event::Drain(ref drain) => {
                self.now = drain.end;
                self.sweep();
            }
            _ => {}
        }
        (self.pass_on)(Located::Event(event));
    }

    /// Starts afresh with a pid.
    fn begin(&mut self, pid: Pid, space: Rc<RefCell<Space>>, parent: Option<Pid>) {
        self.forget(pid);
        let born_with = space.borrow().generation;
        let process = Process {
            space,
            former: Vec::new(),
            born_with,
            reassigned: false,
            thread: Tid(pid.0),
            parent,
            perf_map: None,
            gaps: self.gaps,
            read_at: None,
            alive: true,
        };
        self.processes.insert(pid, process);
    }

    fn forget(&mut self, pid: Pid) {
        if let Some(Process { born_with: Some(born_with), reassigned: true, .. }) =
            self.processes.remove(&pid)
        {
            // It only frees an entry.
            let _ = self.rules.reassign(pid, born_with, None);
        }
    }

    fn task(&mut self, pid: Pid, tid: Tid, generation: Generation, event: TaskEvent) {
        if let TaskEvent::Born { parent_pid, .. } = event
            && parent_pid != pid
        {
            self.forget(pid);
            self.inherit(pid, parent_pid, generation);
        }
        if !matches!(event, TaskEvent::Born { parent_pid, .. } if parent_pid == pid) {
            self.space_of(pid, tid, generation);
        }
    }

    /// Gives a child its parent's mappings. If these are not known, it reads its own maps later.
    fn inherit(&mut self, pid: Pid, parent_pid: Pid, generation: Generation) {
        let Some(parent) = self.processes.get(&parent_pid) else { return };
        let is_it = |space: &&Rc<RefCell<Space>>| space.borrow().generation == Some(generation);
        let Some(born_in) = parent.former.iter().chain([&parent.space]).find(is_it).cloned() else {
            return;
        };
        let (space, gaps) = (parent.space.clone(), parent.gaps);
        self.begin(pid, space.clone(), Some(parent_pid));
        let Some(child) = self.processes.get_mut(&pid) else { return };
        child.gaps = gaps;
        if Rc::ptr_eq(&born_in, &space) {
            return;
        }
        // It forked before the kernel had learned of the parent's new code.
        for range in space.borrow().ranges_unlike(&born_in.borrow()) {
            (self.pass_on)(Located::Remap(Remap { pid, generation, range, time: Timestamp(0) }));
        }
        (child.born_with, child.former) = (Some(generation), vec![born_in]);
        child.reassign(pid, space.borrow().generation, &mut *self.rules);
    }

    /// The mappings of a process as of a generation. One that is news to us is read from /proc.
    fn space_of(&mut self, pid: Pid, tid: Tid, generation: Generation) -> Rc<RefCell<Space>> {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.alive = true;
            process.born_with.get_or_insert(generation);
            process.space.borrow_mut().generation.get_or_insert(generation);
            self.runtimes.announce(&process.space, &mut *self.rules);
            let mut spaces = process.former.iter().chain([&process.space]);
            if let Some(space) = spaces.find(|space| space.borrow().generation == Some(generation))
            {
                return space.clone();
            }
        }
        let mut space = Space::default();
        space.generation = Some(generation);
        let space = Rc::new(RefCell::new(space));
        self.begin(pid, space.clone(), None);
        self.read_maps(pid, tid);
        space
    }

    fn read_maps(&mut self, pid: Pid, thread: Tid) {
        let read = move || {
            let read = |path| std::fs::read(path).unwrap_or_default();
            (read(format!("/proc/{pid}/task/{thread}/maps")), read(format!("/proc/{pid}/comm")))
        };
        let answer = self.deadline.run(PATIENCE, read);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        (process.thread, process.read_at) = (thread, Some(Instant::now()));
        let Some((maps, name)) = answer else {
            tracing::warn!("the memory of process {pid} is locked, so its stacks lack names");
            // Try again once there is a stack to locate, but not so soon as to hold all others up.
            (process.gaps, process.read_at) = (u64::MAX, Some(Instant::now() + PATIENCE * 30));
            return;
        };
        process.gaps = self.gaps;
        for mapped in proc_maps::parse(pid, self.now, &maps) {
            self.map(&mapped);
        }
        if let Some(name) = name.strip_suffix(b"\n") {
            let name = Name::from_bytes(name);
            (self.pass_on)(Located::Event(Event::Named { pid, name, exec: false }));
        }
    }

    fn map(&mut self, mapped: &Mapped) {
        let pid = mapped.pid;
        if mapped.range.is_empty() || !self.processes.contains_key(&pid) {
            return;
        }
        let region = self.open(mapped);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        // By its first stack through JIT code, the process and its /tmp may be gone.
        if region.binary.is_none() && mapped.path.as_os_str() != "[vsyscall]" {
            process.perf_map.get_or_insert_with(|| PerfMap::of(pid));
        }
        if process.space.borrow().is_contradicted_by(&region) {
            let mut space = process.space.borrow().clone();
            if let Some(old) = space.generation {
                self.remaps += 1;
                space.generation = Some(old.successor(pid, self.remaps));
                process.reassign(pid, space.generation, &mut *self.rules);
            }
            let old = std::mem::replace(&mut process.space, Rc::new(RefCell::new(space)));
            process.former.insert(0, old);
            process.former.truncate(FORMER_SPACES);
        }
        // Until the kernel has moved on, it may meet this code under any former generation.
        for generation in process.former.iter().filter_map(|space| space.borrow().generation) {
            let (range, time) = (mapped.range.clone(), mapped.time);
            (self.pass_on)(Located::Remap(Remap { pid, generation, range, time }));
        }
        if let Some(runtime) = self.runtimes.find(&region) {
            process.space.borrow_mut().runtime = Some(runtime);
        }
        process.space.borrow_mut().insert(region);
        self.runtimes.announce(&process.space, &mut *self.rules);
    }

    fn open(&mut self, mapped: &Mapped) -> Region {
        let Mapped { pid, range, path, identity, .. } = mapped;
        let name = path.as_os_str().as_encoded_bytes();
        let anonymous = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV"];
        let is_file =
            path.is_absolute() && !anonymous.iter().any(|a| name.starts_with(a.as_bytes()));
        let binary = (is_file || name == b"[vdso]").then(|| {
            let parent = |pid: &Pid| self.processes.get(pid)?.parent;
            let thread = self.processes.get(pid).map(|process| Pid(process.thread.0));
            let ancestors = std::iter::successors(parent(pid), parent).take(4);
            let neighbours: Vec<_> =
                thread.filter(|t| t != pid).into_iter().chain(ancestors).collect();
            let (range, identity) = (range.clone(), identity.clone());
            self.binaries.open(&MappedFile {
                pid: *pid,
                neighbours: &neighbours,
                range,
                path,
                identity,
            })
        });
        // A JIT that maps its code twice keeps it in a memfd, which is no ELF file.
        let binary = binary.filter(|binary| {
            !(name.starts_with(b"/memfd:") && binary.module().segments.is_empty())
        });
        let (module, file_offset) = match &binary {
            Some(binary) => (binary.module().clone(), mapped.file_offset),
            None => (self.anonymous.clone(), range.start),
        };
        let mapping = Arc::new(Mapping { start: range.start, end: range.end, file_offset, module });
        Region { mapping, binary }
    }

    fn locate(&mut self, stack: UserStack) {
        let UserStack { id, pid, mut generation, mut frames, walk, script, mut stack_pointers } =
            stack;
        let thread = self.processes.get(&pid).map_or(Tid(pid.0), |process| process.thread);
        let mut space = self.space_of(pid, thread, generation);
        if self.processes.get(&pid).is_some_and(|process| {
            process.gaps != self.gaps
                && process.read_at.is_none_or(|at| at.elapsed() > REREAD_AFTER)
        }) {
            self.read_maps(pid, thread);
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };

        let mut complete = matches!(walk, Walk::Complete);
        if let Walk::Copied(registers, copy) = walk {
            space = process.space.clone();
            let space = space.borrow();
            let current = space.generation.unwrap_or(generation);
            if frames.is_empty() {
                generation = current;
            }
            let room = MAX_FRAMES.saturating_sub(frames.len());
            let rest = self.unwinder.unwind(&registers, &copy, &|at| space.code_at(at), room);
            for (address, rule) in rest.rules {
                self.rules.learn(current, address, rule);
            }
            frames.extend(rest.frames);
            stack_pointers.extend(rest.stack_pointers);
            complete = rest.complete;
        }

        let space = space.borrow();
        let site = |&frame: &UserFrame| Some((frame, space.region_at(frame.lookup())?.clone()));
        let sites: Vec<_> = frames.iter().map_while(site).collect();
        let jit = sites.iter().any(|(_, region)| region.binary.is_none());
        let perf_map =
            jit.then(|| process.perf_map.get_or_insert_with(|| PerfMap::of(pid)).clone());
        let complete = complete && sites.len() == frames.len() && !script.truncated;
        stack_pointers.truncate(sites.len());
        let script = script.place(&stack_pointers);
        let stack = LocatedStack { id, generation, sites, script, perf_map, complete };
        (self.pass_on)(Located::UserStack(Box::new(stack)));
    }

    /// Forgets the processes that had no thread left at this drain.
    fn sweep(&mut self) {
        let gone = |(&pid, process): (&Pid, &mut Process)| {
            (!std::mem::take(&mut process.alive)).then_some(pid)
        };
        for pid in self.processes.iter_mut().filter_map(gone).collect::<Vec<_>>() {
            self.forget(pid);
        }
        self.runtimes.sweep(&mut *self.rules);
        self.binaries.sweep();
        self.unwinder.sweep();
    }
}
