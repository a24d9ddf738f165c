//! HotSpot 8, 11, 17, 21 and 25 on x86-64. `src/bpf/runtimes/java.bpf.c` is its walk in the kernel.

#[cfg(any(test, fuzzing))]
mod fuzz;
mod layout;
mod memory;
mod metadata;
mod method;
mod objects;
mod structs;
#[cfg(test)]
mod tests;
mod threads;
mod walk;

use super::exports::exports;
use super::{Code, CodeRecord, Interpreter, Loaded, Read, Runtime, SleeperWalk};
use crate::model::Name;
use layout::Vm;
use memory::{Memory, rationed};
use method::Methods;
use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use structs::{EXPORTS, Exports, Structs};
use threads::Threads;
use walk::Walker;

super::include_walker!("java");

pub const RUNTIME: Runtime = Runtime {
    name: "Java",
    language: "java",
    usual_files: &["java", "libjvm"],
    walker: WALKER,
    rules: include_str!("rules.toml"),
    find: |binary| Some(find(binary)?.map(|jvm| Arc::new(jvm) as _).map_err(str::to_owned)),
    #[cfg(any(test, fuzzing))]
    fuzz: fuzz::run,
};

/// Enough for the names of some 10,000 threads.
const NAME_READS: u32 = 400_000;

// SAFETY: it is `repr(C)` and made of integers alone, so any bytes are a value.
unsafe impl plain::Plain for c::java {}

/// A JVM, which describes itself in tables that it fills as it starts.
#[derive(Clone)]
struct Jvm(Arc<Starting>);

struct Starting {
    exports: Exports,
    /// Kept until the JVM has started.
    structs: Mutex<Option<Structs>>,
    vm: OnceLock<Result<Vm, String>>,
}

fn find(&Loaded { elf, file_name, bias }: &Loaded) -> Option<Result<Jvm, &'static str>> {
    if !file_name.starts_with("libjvm.so") {
        return None;
    }
    let found = exports(elf, EXPORTS)?;
    Some(if !cfg!(target_arch = "x86_64") {
        Err("only JVMs for x86-64 are followed")
    } else if found.contains(&None) {
        Err("it does not export HotSpot's VMStructs")
    } else {
        Ok(Jvm::new(found.map(|address| address.unwrap_or(0).wrapping_add(bias))))
    })
}

impl Jvm {
    fn new(exports: Exports) -> Self {
        Self(Arc::new(Starting { exports, structs: Mutex::default(), vm: OnceLock::new() }))
    }

    fn vm(&self) -> Option<&Vm> {
        self.0.vm.get()?.as_ref().ok()
    }

    /// `None` while it starts, or if it is gone.
    fn describe(&self, memory: Memory) -> Option<Result<Vm, String>> {
        let kept = || self.0.structs.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = kept().take();
        let outcome = earlier.map_or_else(|| Structs::read(memory, &self.0.exports), Ok).and_then(
            |structs| {
                let vm = Vm::read(memory, &structs)?;
                *kept() = vm.is_none().then_some(structs);
                Ok(vm)
            },
        );
        // What cannot be read of a process that has exited says nothing of its layout.
        memory.word(self.0.exports[0])?;
        outcome.transpose()
    }
}

impl Interpreter for Jvm {
    fn for_the_kernel(&self) -> Vec<u8> {
        super::bytes_of(&self.vm().map(|vm| vm.java).unwrap_or_default())
    }

    fn version(&self) -> Option<String> {
        self.vm().map(|vm| vm.version.to_string())
    }

    fn prepare(&self, read: Read) -> Option<Result<(), String>> {
        let outcome = match self.0.vm.get() {
            Some(outcome) => outcome,
            None => {
                let outcome = self.describe(Memory(read))?;
                self.0.vm.get_or_init(|| outcome)
            }
        };
        Some(outcome.as_ref().map(|_| ()).map_err(String::clone))
    }

    fn generated_code(&self) -> Range<u64> {
        self.vm().map_or(0..0, |vm| vm.java.code_start..vm.java.code_end)
    }

    fn knows_threads(&self) -> bool {
        self.vm().is_some()
    }

    fn thread_names(&self, read: Read) -> Vec<(u32, Name)> {
        let left = Cell::new(NAME_READS);
        let read = rationed(read, &left);
        self.vm().map(|vm| Threads::default().names(vm, Memory(&read))).unwrap_or_default()
    }

    fn code(&self, record: &CodeRecord) -> Box<dyn Code> {
        let bias = self.vm().map_or(0, |vm| vm.java.number_bias);
        Box::new(Methods::from_record(record, bias))
    }

    fn sleepers(&self) -> Box<dyn SleeperWalk> {
        Box::new(Walker::new(self.clone()))
    }

    #[cfg(any(test, fuzzing))]
    fn afresh(&self) -> Option<Arc<dyn Interpreter>> {
        Some(Arc::new(Self::new(self.0.exports)))
    }
}
