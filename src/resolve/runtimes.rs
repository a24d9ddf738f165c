//! Keeps the kernel told of which address spaces hold an interpreter.

use super::space::Space;
use crate::capture::{Generation, RuleSink};
use crate::model::Mapping;
use crate::runtime::Runtime;
use crate::symbols::Binary;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// How many distinct notes are given.
const MAX_NOTES: usize = 64;

#[derive(Default)]
pub struct Runtimes {
    announced: FxHashMap<Generation, Weak<RefCell<Space>>>,
    noted: FxHashSet<String>,
}

impl Runtimes {
    fn note_once(&mut self, note: String) {
        if self.noted.len() < MAX_NOTES && self.noted.insert(note.clone()) {
            tracing::warn!("{note}");
        }
    }

    /// The interpreter that a new mapping brings, if it can be followed.
    pub fn find(&mut self, binary: &Binary, mapping: &Mapping) -> Option<Runtime> {
        if binary.elf().is_some_and(|elf| !elf.is_64) {
            self.note_once("a 32-bit process shows only its innermost user frame".to_owned());
        }
        let note = |why| self.note_once(format!("{why}; its stacks stay native"));
        Runtime::find(binary, mapping)?.map_err(note).ok()
    }

    /// Tells the kernel of a space's interpreter, once the space has a generation.
    pub fn announce(&mut self, space: &Rc<RefCell<Space>>, kernel: &mut dyn RuleSink) {
        if let Space { generation: Some(generation), runtime: Some(runtime), .. } = &*space.borrow()
            && self.announced.insert(*generation, Rc::downgrade(space)).is_none()
            && kernel.set_runtime(*generation, Some(runtime)).is_err()
        {
            let note = "the kernel's table of interpreters is full, so some stacks stay native";
            self.note_once(note.to_owned());
        }
    }

    /// Withdraws those that no process has any more.
    pub fn sweep(&mut self, kernel: &mut dyn RuleSink) {
        for (generation, _) in self.announced.extract_if(|_, space| space.strong_count() == 0) {
            // It only frees an entry.
            let _ = kernel.set_runtime(generation, None);
        }
    }
}
