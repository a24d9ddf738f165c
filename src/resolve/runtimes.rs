//! Keeps the kernel told of which address spaces hold an interpreter.

use super::process::Process;
use super::space::Space;
use crate::capture::{Generation, Interpreters};
use crate::model::{Mapping, Pid};
use crate::runtime::{self, Found, Loaded};
use crate::symbols::Binary;
use crate::target::KnownInterpreters;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

/// How many distinct notes are given.
const MAX_NOTES: usize = 64;

pub struct Runtimes {
    kernel: Box<dyn Interpreters>,
    known: KnownInterpreters,
    announced: FxHashMap<Generation, Weak<RefCell<Space>>>,
    /// Those whose interpreters have yet to be prepared: when that may be tried, and what the
    /// kernel has been told meanwhile.
    unprepared: FxHashMap<Generation, (Instant, Vec<u8>)>,
    noted: FxHashSet<String>,
    /// The binaries that were found to hold none since the last drain. Each new process maps them.
    plain: FxHashSet<u64>,
}

impl Runtimes {
    pub fn new(kernel: Box<dyn Interpreters>, known: KnownInterpreters) -> Self {
        let (announced, unprepared, noted, plain) = Default::default();
        Self { kernel, known, announced, unprepared, noted, plain }
    }

    fn note_once(&mut self, note: String) {
        if self.noted.len() < MAX_NOTES && self.noted.insert(note.clone()) {
            tracing::warn!("{note}");
        }
    }

    /// The interpreter that a new mapping brings, if it can be followed.
    pub fn find(&mut self, binary: &Binary, mapping: &Mapping) -> Option<Found> {
        let elf = binary.elf().filter(|_| !self.plain.contains(&binary.id()))?;
        if !elf.is_64 {
            self.note_once("a 32-bit process shows only its innermost user frame".to_owned());
        }
        let bias = mapping.start.wrapping_sub(elf.address_of(mapping.file_offset)?);
        let found = runtime::find(&Loaded { elf, file_name: &binary.module().file_name(), bias });
        self.plain.extend(found.is_none().then_some(binary.id()));
        found?.map_err(|why| self.note_once(format!("{why}; its stacks stay native"))).ok()
    }

    /// The interpreter of a generation that has been announced.
    pub fn of(&self, generation: Generation) -> Option<Found> {
        self.known.get(generation)
    }

    /// Tells the kernel of a space's interpreter, once the space has a generation.
    pub fn announce(&mut self, space: &Rc<RefCell<Space>>) {
        let Space { generation: Some(generation), runtime: Some(found), .. } = &*space.borrow()
        else {
            return;
        };
        if self.announced.insert(*generation, Rc::downgrade(space)).is_some() {
            return;
        }
        self.known.insert(*generation, found.clone());
        self.unprepared.insert(*generation, (Instant::now(), found.interpreter.for_the_kernel()));
        self.tell_kernel(*generation, found);
    }

    fn tell_kernel(&mut self, generation: Generation, found: &Found) {
        if self.kernel.announce(generation, found).is_err() {
            let note = "the kernel's table of interpreters is full, so some stacks stay native";
            self.note_once(note.to_owned());
        }
    }

    /// If a process's interpreter is to be prepared: its generation, and when.
    pub fn starting(&self, process: &Process) -> Option<(Generation, Instant)> {
        // It has a perf map from its first anonymous code on.
        let generation =
            process.perf_map.as_ref().and_then(|_| process.space.borrow().generation)?;
        Some((generation, self.unprepared.get(&generation)?.0))
    }

    pub fn put_off(&mut self, generation: Generation, pause: Duration) {
        self.unprepared.entry(generation).and_modify(|(due, _)| *due = Instant::now() + pause);
    }

    /// Takes the outcome of [`Interpreter::prepare`](runtime::Interpreter::prepare).
    pub fn prepared(&mut self, generation: Generation, outcome: Result<(), String>) {
        let Some(((_, told), found)) = self.unprepared.remove(&generation).zip(self.of(generation))
        else {
            return;
        };
        if let Err(why) = outcome {
            self.kernel.withdraw(generation);
            let name = found.runtime.name;
            self.note_once(format!(
                "no {name} frames from a process: {why}; its stacks stay native"
            ));
        } else if told != found.interpreter.for_the_kernel() {
            self.tell_kernel(generation, &found);
        }
    }

    pub fn hint(&mut self, generation: Generation, pid: Pid, hints: &[(u64, u64)]) {
        self.kernel.hint(generation, pid, hints);
    }

    /// Withdraws those that no process has any more.
    pub fn sweep(&mut self) {
        self.plain.clear();
        for (generation, _) in self.announced.extract_if(|_, space| space.strong_count() == 0) {
            self.known.remove(generation);
            self.unprepared.remove(&generation);
            self.kernel.withdraw(generation);
        }
    }
}
