//! CPython 3.10 to 3.14. `src/bpf/runtimes/python.bpf.c` is the same walk in the kernel.

mod code;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod layout;
#[cfg(test)]
mod tests;
mod walk;

use super::exports::{exports, words};
use super::{Code, CodeRecord, Interpreter, Loaded, Read, Runtime, SleeperWalk};
use c::python as Python;
use code::Function;
use std::sync::Arc;
use walk::Walker;

super::include_walker!("python");

pub const RUNTIME: Runtime = Runtime {
    name: "Python",
    language: "py",
    usual_files: &["python"],
    walker: WALKER,
    rules: include_str!("rules.toml"),
    find: |binary| Some(find(binary)?.map(|python| Arc::new(python) as _).map_err(str::to_owned)),
    #[cfg(any(test, fuzzing))]
    fuzz: fuzz::run,
};

const FINAL_RELEASE: u64 = 0xf0;

// SAFETY: it is `repr(C)` and made of integers alone, so any bytes are a value.
unsafe impl plain::Plain for Python {}

fn find(&Loaded { elf, file_name, bias }: &Loaded) -> Option<Result<Python, &'static str>> {
    if elf.section(".PyRuntime").is_none() && !file_name.contains("python") {
        return None;
    }
    let names = [
        "_PyEval_EvalFrameDefault",
        "_PyRuntime",
        "PyCode_Type",
        "Py_Version",
        "Py_NewRef",
        "PyModule_Create2TraceRefs",
    ];
    let [eval, runtime, code_type, version, since_3_10, traces_references] = exports(elf, names)?;
    // A launcher can have a copy of the library's data, but not its code.
    eval?;
    let describe = || {
        let unknown = "it is not a final release of CPython 3.10 to 3.14";
        let version = match version {
            Some(address) => words(elf, address, 1).ok_or(unknown)?[0],
            None => since_3_10.map(|_| 0x030a_0000 | FINAL_RELEASE).ok_or(unknown)?,
        };
        let minor = u16::from((version >> 16) as u8);
        if version >> 24 != 3 || version & 0xff != FINAL_RELEASE || !(10..=14).contains(&minor) {
            return Err(unknown);
        }
        if traces_references.is_some() && minor < 13 {
            return Err("it is built with Py_TRACE_REFS, which changes every object");
        }
        let (runtime, code_type) = runtime.zip(code_type).ok_or("it does not export _PyRuntime")?;
        let layout = layout::of(minor, |count| words(elf, runtime, count))?;
        let [runtime, code_type] = [runtime, code_type].map(|address| address.wrapping_add(bias));
        Ok(Python { runtime, code_type, ..layout })
    };
    Some(describe())
}

impl Interpreter for Python {
    fn for_the_kernel(&self) -> Vec<u8> {
        super::bytes_of(self)
    }

    fn version(&self) -> Option<String> {
        Some(format!("3.{}", self.minor))
    }

    fn hints(&self, read: Read) -> Vec<(u64, u64)> {
        Walker::new(*self).hints(read)
    }

    fn code(&self, record: &CodeRecord) -> Box<dyn Code> {
        let ([name, file, _], first_line) = (&record.texts, record.words[0] as i32);
        Box::new(Function::new(self.minor, name, file, first_line, &record.table))
    }

    fn sleepers(&self) -> Box<dyn SleeperWalk> {
        Box::new(Walker::new(*self))
    }
}
