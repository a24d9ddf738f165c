//! Frames of interpreted and just-in-time compiled languages.
//!
//! A runtime is one folder here and one file in `src/bpf/runtimes`. The folder has a [`Runtime`],
//! which [`ALL`] lists, and nothing else in the program knows of it.

mod exports;
mod frames;
mod java;
mod named;
mod node;
mod outside;
mod php;
mod python;
mod ruby;
#[cfg(test)]
mod testing;

pub use frames::{CodeId, InterpretedFrame, InterpretedStack};

use crate::model::{Language, Name, Symbol};
use crate::symbols::Elf;
use std::ops::Range;
use std::sync::Arc;

/// Every runtime.
pub const ALL: &[&Runtime] =
    &[&python::RUNTIME, &java::RUNTIME, &php::RUNTIME, &ruby::RUNTIME, &node::RUNTIME];

/// Includes what the build has made of a runtime's BPF file: its types as `c`, and its object as
/// `WALKER`.
macro_rules! include_walker {
    ($name:literal) => {
        #[allow(dead_code, non_camel_case_types, non_snake_case, clippy::all)]
        #[allow(clippy::undocumented_unsafe_blocks)]
        mod generated {
            include!(concat!(env!("OUT_DIR"), "/", $name, ".types.rs"));
        }
        pub use generated::types as c;
        const WALKER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".o"));
    };
}
use include_walker;

/// All that the rest of the program knows of a runtime.
pub struct Runtime {
    /// As people call it.
    pub name: &'static str,
    /// What its frames are marked with, and what rules call them by.
    pub language: &'static str,
    /// Parts of the names that its binaries usually have. If a target has such a file, the walker
    /// is loaded before recording begins. Otherwise that happens when the interpreter is found.
    /// A part with a final `$` must end the name.
    pub usual_files: &'static [&'static str],
    /// Its BPF object.
    pub walker: &'static [u8],
    /// Rules for its waits, in the form of `src/analysis/rules/builtin.toml`.
    pub rules: &'static str,
    /// The interpreter in a binary, if there is one, or why that cannot be followed.
    pub find: fn(&Loaded) -> Search,
    /// Takes any bytes for a process's memory, and reads all that it would of a real one.
    #[cfg(any(test, fuzzing))]
    pub fuzz: fn(&[u8]),
}

impl Runtime {
    /// Whether a file's name, or a script's first line, has one of its `usual_files`.
    pub fn is_usually_in(&self, name: &str) -> bool {
        self.usual_files.iter().any(|part| match part.strip_suffix('$') {
            Some(end) => name.ends_with(end),
            None => name.contains(part),
        })
    }
}

type Search = Option<Result<Arc<dyn Interpreter>, String>>;

/// A binary in a process.
pub struct Loaded<'a> {
    pub elf: &'a Elf,
    pub file_name: &'a str,
    /// How far above its own addresses it lies.
    pub bias: u64,
}

/// Reads up to so many bytes of a process's memory. Nothing that it gives can be trusted.
pub type Read<'a> = &'a dyn Fn(u64, usize) -> Vec<u8>;

/// A runtime in one process.
pub trait Interpreter: Send + Sync {
    /// The bytes of the struct that its BPF walker goes by.
    fn for_the_kernel(&self) -> Vec<u8>;

    /// Its version, for `offcpud check`.
    fn version(&self) -> Option<String> {
        None
    }

    /// Where the native function lies whose calls the anchor `IN_NEXT_LOOP` counts.
    fn loop_code(&self) -> Range<u64> {
        0..0
    }

    /// Reads what it tells of itself only while it runs, which may change `for_the_kernel`. From
    /// the time that its process has anonymous code, this is called until it is no longer `None`.
    fn prepare(&self, _read: Read) -> Option<Result<(), String>> {
        Some(Ok(()))
    }

    /// The code that it makes, if its walkers step through those frames in place of the native
    /// one. `RUNTIME_GENERATES_CODE` in `src/bpf/walk.h` says how.
    fn generated_code(&self) -> Range<u64> {
        0..0
    }

    /// Whether it is worth asking for its threads' names and [locks](SleeperWalk::lock).
    fn knows_threads(&self) -> bool {
        false
    }

    /// What it calls its threads, by their ids in their own PID namespace.
    fn thread_names(&self, _read: Read) -> Vec<(u32, Name)> {
        Vec::new()
    }

    /// Words that its BPF walker needs for each thread, by the thread pointer. Those of one thread
    /// follow one another, the best first.
    fn hints(&self, _read: Read) -> Vec<(u64, u64)> {
        Vec::new()
    }

    /// Whether each record is to be given to [`complete`](Self::complete).
    fn completes_records(&self) -> bool {
        false
    }

    /// Adds to a record what is too much for the kernel to read. The process may have moved on.
    fn complete(&self, _read: Read, _record: &mut CodeRecord) {}

    /// The function that its BPF walker has described.
    fn code(&self, record: &CodeRecord) -> Box<dyn Code>;

    /// A walker for the threads that sleep at this moment.
    fn sleepers(&self) -> Box<dyn SleeperWalk>;

    /// A copy that has forgotten what it has read of its process, if it remembers anything.
    #[cfg(any(test, fuzzing))]
    fn afresh(&self) -> Option<Arc<dyn Interpreter>> {
        None
    }
}

/// Walks the sleeping threads of one process from outside, as the BPF walker does those that wake.
pub trait SleeperWalk: Send {
    /// A thread's innermost `limit` frames, and the code that they are the first to name.
    fn walk(&mut self, read: Read, thread: &Asleep, limit: usize) -> (InterpretedStack, Codes);

    /// The lock of the runtime's that a thread waits for.
    fn lock(&mut self, _read: Read, _thread: &Asleep) -> Option<Lock> {
        None
    }
}

/// A lock that one thread at a time can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lock {
    /// By its id in its own PID namespace.
    pub owner: Option<u32>,
}

/// A thread that sleeps.
pub struct Asleep {
    pub thread_pointer: u64,
    /// It is the first of its process.
    pub is_main: bool,
    /// The first words of the kernel's `struct pt_regs`. A walker's `c::register_index` names them.
    pub registers: [u64; 34],
}

#[cfg(any(test, fuzzing))]
impl Asleep {
    fn at(thread_pointer: u64) -> Self {
        Self { thread_pointer, is_main: true, registers: [0; 34] }
    }
}

/// A function of an interpreted language.
pub trait Code: Send {
    /// What stands at a position in it: inlined functions first, itself last. Empty if it is to be
    /// left out of stacks.
    fn symbols(&self, position: i32) -> Vec<Symbol>;

    /// A native function without which a stack leaves this out.
    fn only_with(&self) -> Option<&'static str> {
        None
    }
}

/// The most that a [`CodeRecord`]'s table holds.
pub const TABLE_BYTES: usize = python::c::code_limit::CODE_TABLE_BYTES.0 as usize;

/// A function as a BPF walker found it in memory. What the parts mean is up to its runtime.
#[derive(Clone, Debug, Default)]
pub struct CodeRecord {
    pub words: [u64; 4],
    pub texts: [Vec<u8>; 3],
    pub table: Vec<u8>,
}

/// Definitions.
pub type Codes = Vec<(CodeId, Box<dyn Code>)>;

/// An interpreter, and the runtime that it is one of.
#[derive(Clone)]
pub struct Found {
    pub runtime: &'static Runtime,
    pub interpreter: Arc<dyn Interpreter>,
}

impl Found {
    pub fn language(&self) -> Language {
        Language(self.runtime.language.into())
    }
}

/// The interpreter in a binary, if there is one, or a note that says why it cannot be followed.
pub fn find(binary: &Loaded) -> Option<Result<Found, String>> {
    ALL.iter().find_map(|&runtime| {
        let found = (runtime.find)(binary)?.map(|interpreter| Found { runtime, interpreter });
        let (name, file) = (runtime.name, binary.file_name);
        Some(found.map_err(|why| format!("no {name} frames from {file}: {why}")))
    })
}

/// The bytes of a walker's struct.
fn bytes_of<T: plain::Plain>(value: &T) -> Vec<u8> {
    // SAFETY: the generated structs spell their padding out, so every byte is initialized.
    unsafe { plain::as_bytes(value) }.to_vec()
}
