//! Keeps the kernel told of which address spaces hold an interpreter.

use super::space::{Region, Space};
use crate::capture::{Generation, RuleSink};
use crate::runtime::Runtime;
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
            tracing::warn!("{note}; its stacks stay native");
        }
    }

    /// The interpreter that a new mapping brings, if it can be followed.
    pub fn find(&mut self, region: &Region) -> Option<Runtime> {
        Runtime::find(region.binary.as_ref()?, &region.mapping)?
            .map_err(|why| self.note_once(why))
            .ok()
    }

    /// Tells the kernel of a space's interpreter, once the space has a generation.
    pub fn announce(&mut self, space: &Rc<RefCell<Space>>, kernel: &mut dyn RuleSink) {
        if let Space { generation: Some(generation), runtime: Some(runtime), .. } = &*space.borrow()
            && self.announced.insert(*generation, Rc::downgrade(space)).is_none()
            && kernel.set_runtime(*generation, Some(runtime)).is_err()
        {
            self.note_once("a process finds the kernel's table of interpreters full".to_owned());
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
