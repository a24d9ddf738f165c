//! Interpreted frames: tells the kernel which processes have them, and reads those of open waits.

use super::event::Event;
use super::memory::{self, Memory};
use super::rules::Generation;
use super::skeleton::{MAX_FRAMES, Shared, c};
use crate::model::{Pid, Tid};
use crate::runtime::python::{self, Interpreter};
use crate::runtime::{Code, CodeId, Codes, Runtime, Script, ScriptFrame, Walker};
use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustc_hash::FxHashMap;
use std::mem::offset_of;
use std::sync::{Mutex, MutexGuard, PoisonError};

const _: () = {
    use c::python_limit as limit;
    assert!(limit::PYTHON_TEXT_BYTES.0 as usize == Interpreter::TEXT_BYTES);
    assert!(limit::PYTHON_LINES_BYTES.0 as usize == Interpreter::LINES_BYTES);
};

/// The interpreters that have been found, for the kernel and for the drain alike.
pub struct Runtimes {
    pythons: MapHandle,
    known: Mutex<FxHashMap<Generation, Runtime>>,
}

fn for_the_kernel(interpreter: &Interpreter) -> c::python {
    let mut python = c::python {
        runtime: interpreter.runtime,
        code_type: interpreter.code_type,
        thread_id_reach: Interpreter::THREAD_ID_REACH,
        bytes_content: python::BYTES_CONTENT as u16,
        minor: interpreter.minor.into(),
        on_c_stack: Interpreter::ON_C_STACK.into(),
        ..Default::default()
    };
    macro_rules! copy {
        ($($field:ident)*) => {
            let python::Layout { $($field),* } = interpreter.layout;
            $(python.$field = $field;)*
        };
    }
    copy! {
        runtime_first runtime_main interpreter_next interpreter_threads
        thread_next thread_id thread_frame thread_call call_frame
        call_previous frame_previous frame_code frame_position frame_entry code_name
        code_qualified_name code_file code_lines code_first_line code_instructions object_type
        object_size text_hash
    }
    python
}

impl Runtimes {
    pub fn new(pythons: MapHandle) -> Self {
        Self { pythons, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, FxHashMap<Generation, Runtime>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, generation: Generation, runtime: Option<&Runtime>) -> Result<()> {
        let key = generation.0.to_ne_bytes();
        let Some(runtime) = runtime else {
            self.known().remove(&generation);
            return Ok(self.pythons.delete(&key)?);
        };
        self.known().insert(generation, runtime.clone());
        let Runtime::Python(interpreter) = runtime;
        Ok(self.pythons.update(&key, for_the_kernel(interpreter).bytes(), MapFlags::ANY)?)
    }
}

/// Walks the interpreted frames of the open waits of one drain.
#[derive(Default)]
pub struct OpenScripts(FxHashMap<Pid, Walker>);

impl OpenScripts {
    pub fn read(
        &mut self,
        runtimes: &Runtimes,
        memory: &mut Memory,
        open: &c::open_record,
    ) -> Option<(Script, Codes)> {
        let (pid, tid, thread_pointer) = (Pid(open.pid), Tid(open.tid), open.thread_pointer);
        let new = || runtimes.known().get(&Generation(open.generation)).cloned().map(Walker::new);
        let mut walker = self.0.remove(&pid).or_else(new)?;
        let (walked, walker) = memory.run(pid, move || {
            let read = |address, size| memory::read_until_hole(tid, address, size);
            (walker.walk(&read, thread_pointer, MAX_FRAMES), walker)
        })?;
        self.0.insert(pid, walker);
        Some(walked)
    }
}

/// A stack's interpreted frames, and the stack pointers of the native ones that were walked.
pub fn decode_script(record: &c::script_record) -> (Script, Vec<u64>) {
    let frames = record.frames.iter().take(record.depth as usize).map(|frame| ScriptFrame {
        code: (frame.code != 0).then_some(CodeId(frame.code)),
        position: frame.position as i32,
        anchor: (frame.anchor != 0).then_some(frame.anchor),
    });
    let script = Script { frames: frames.collect(), truncated: record.truncated != 0 };
    (script, record.stack_pointers.to_vec())
}

pub fn decode_python_code(bytes: &[u8]) -> Event {
    let record = c::python_code_record::read(bytes);
    let lines = bytes.get(offset_of!(c::python_code_record, lines)..).unwrap_or_default();
    let (minor, first_line) = (record.minor as u8, record.first_line);
    let code = python::Code::new(minor, &record.name, &record.file, first_line, lines);
    Event::Code { id: CodeId(record.id), code: Box::new(Code::Python(code)) }
}
