//! Frames of interpreted languages. This file is the whole seam: another runtime is one more
//! module here, and one more walker in `src/bpf`.

pub mod python;

use crate::model::{Mapping, Symbol};
use crate::symbols::Binary;

/// An interpreter in a process.
#[derive(Clone, Debug, PartialEq)]
pub enum Runtime {
    Python(python::Interpreter),
}

impl Runtime {
    /// The interpreter in a mapped binary, if there is one, or why it cannot be followed.
    pub fn find(binary: &Binary, mapping: &Mapping) -> Option<Result<Self, String>> {
        let elf = binary.elf()?;
        let bias = mapping.start.wrapping_sub(elf.address_of(mapping.file_offset)?);
        let found = python::Interpreter::find(elf, &binary.module().file_name(), bias)?;
        Some(found.map(Self::Python))
    }
}

/// Walks the sleeping threads of one process, as the BPF walker does for those that wake.
pub enum Walker {
    Python(python::Walker),
}

/// Reads up to so many bytes of a process's memory.
pub type Read<'a> = &'a dyn Fn(u64, usize) -> Vec<u8>;

impl Walker {
    pub fn new(runtime: Runtime) -> Self {
        match runtime {
            Runtime::Python(interpreter) => Self::Python(python::Walker::new(interpreter)),
        }
    }

    /// What the kernel's walker needs to know of each thread, by its thread pointer.
    pub fn hints(&self, read: Read) -> Vec<(u64, u64)> {
        match self {
            Self::Python(walker) => walker.hints(read),
        }
    }

    /// A thread's frames, and the code that they are the first to name.
    pub fn walk(&mut self, read: Read, thread_pointer: u64, limit: usize) -> (Script, Codes) {
        match self {
            Self::Python(walker) => walker.walk(read, thread_pointer, limit),
        }
    }
}

/// A function of an interpreted language.
pub enum Code {
    Python(python::Code),
}

impl Code {
    /// The function, and the line of a position in it.
    pub fn symbol(&self, position: i32) -> Option<Symbol> {
        match self {
            Self::Python(code) => code.symbol(position),
        }
    }
}

/// Stands for a [`Code`] that has been defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeId(pub u64);

/// Definitions.
pub type Codes = Vec<(CodeId, Code)>;

/// A thread's interpreted frames, innermost first.
#[derive(Clone, Debug, Default)]
pub struct Script {
    pub frames: Vec<ScriptFrame>,
    /// There are more, which were too deep or could not be read.
    pub truncated: bool,
}

/// One interpreted frame, or with no `code` just an anchor.
#[derive(Clone, Copy, Debug)]
pub struct ScriptFrame {
    pub code: Option<CodeId>,
    pub position: i32,
    /// An address in the native frame that runs this frame and those since the last anchor.
    pub anchor: Option<u64>,
}

impl Script {
    /// Gives each frame the index of the native frame that runs it, going by the native frames'
    /// stack pointers. That needs no symbols. Frames beyond a truncated stack come after it.
    pub fn place(&self, stack_pointers: &[u64]) -> Vec<(usize, CodeId, i32)> {
        let (mut placed, mut native) = (Vec::new(), 0);
        for run in self.frames.split_inclusive(|frame| frame.anchor.is_some()) {
            let Some(anchor) = run.last().and_then(|frame| frame.anchor) else { break };
            let mut extents = stack_pointers[native..].windows(2);
            let found = extents.position(|extent| (extent[0]..extent[1]).contains(&anchor));
            native = found.map_or(stack_pointers.len(), |found| native + found);
            placed
                .extend(run.iter().filter_map(|frame| Some((native, frame.code?, frame.position))));
        }
        // A run that is cut short has no anchor, but no native frame runs it that is further in.
        let unanchored =
            self.frames.iter().rev().take_while(|frame| frame.anchor.is_none()).count();
        let rest = &self.frames[self.frames.len() - unanchored..];
        let last = stack_pointers.len();
        placed.extend(rest.iter().filter_map(|frame| Some((last, frame.code?, frame.position))));
        placed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_of_frames_goes_into_the_native_frame_that_holds_its_anchor() {
        let frame = |code, anchor| ScriptFrame { code: Some(CodeId(code)), position: 0, anchor };
        let frames =
            vec![frame(1, None), frame(2, Some(25)), frame(3, Some(45)), frame(4, Some(90))];
        let placed = Script { frames, truncated: false }.place(&[10, 20, 30, 40, 50]);
        let placed: Vec<_> = placed.iter().map(|&(native, code, _)| (native, code.0)).collect();
        assert_eq!(placed, [(1, 1), (1, 2), (3, 3), (5, 4)]);
    }
}
