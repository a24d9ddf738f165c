//! Walks the Python frames of threads that stay asleep, from outside.

use super::code::{self, BYTES_CONTENT};
use super::{Code, Interpreter};
use crate::runtime::{self, CodeId, Codes, Read, Script, ScriptFrame};
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, RandomState};

impl Interpreter {
    /// How much is read of a name and of a line table, headers included.
    pub const TEXT_BYTES: usize = 512;
    pub const LINES_BYTES: usize = 8192;
    /// How many interpreters and thread states are searched.
    const MAX_INTERPRETERS: usize = 1024;
    const MAX_THREADS: usize = 65536;
    /// A `pthread_t` is the thread pointer, or on aarch64 lies this close below it.
    pub const THREAD_ID_REACH: u64 = 4096;
    /// Owners from this one up mark frames that lie on the C stack and run no code.
    pub const ON_C_STACK: u8 = 3;
}

/// Good for one moment: it remembers the process's threads and code.
pub struct Walker {
    interpreter: Interpreter,
    /// Thread ids and their states, sorted.
    threads: Option<Vec<(u64, u64)>>,
    codes: FxHashMap<u64, CodeId>,
    ids: RandomState,
}

/// Four bytes at least, so that the last small field of an object can be read.
fn field(read: Read, object: u64, offset: u16) -> Option<u64> {
    let mut bytes = read(object.checked_add(offset.into())?, 8);
    (bytes.len() >= 4).then(|| bytes.resize(8, 0))?;
    Some(u64::from_le_bytes(*bytes.first_chunk()?))
}

impl Walker {
    pub fn new(interpreter: Interpreter) -> Self {
        Self { interpreter, threads: None, codes: FxHashMap::default(), ids: RandomState::new() }
    }

    /// Each thread's id with its states, of which it has one for each interpreter that it enters.
    /// That of the main interpreter comes last, since any other's frames lie further in.
    pub fn list_threads(&self, read: Read) -> Vec<(u64, u64)> {
        let Interpreter { runtime, layout, .. } = &self.interpreter;
        let list = |first: Option<u64>, next: u16| {
            std::iter::successors(first, move |&item| field(read, item, next))
                .take_while(|&item| item != 0)
        };
        let first = field(read, *runtime, layout.runtime_first);
        let interpreters = list(first, layout.interpreter_next).take(Interpreter::MAX_INTERPRETERS);
        let states = interpreters.flat_map(|interpreter| {
            list(field(read, interpreter, layout.interpreter_threads), layout.thread_next)
        });
        let with_id = |state| Some((field(read, state, layout.thread_id)?, state));
        let mut threads: Vec<_> =
            states.take(Interpreter::MAX_THREADS).filter_map(with_id).collect();
        threads.sort_by_key(|&(id, _)| id);
        threads
    }

    /// The states that the kernel should try for each thread, those that run code first.
    pub fn hints(&self, read: Read) -> Vec<(u64, u64)> {
        let mut threads = self.list_threads(read);
        for states in threads.chunk_by_mut(|a, b| a.0 == b.0).filter(|states| states.len() > 1) {
            states.sort_by_cached_key(|&(_, state)| self.frame_of(read, state).is_none());
        }
        threads
    }

    /// A state's current frame and call, if it runs any code.
    fn frame_of(&self, read: Read, state: u64) -> Option<(u64, u64)> {
        let layout = &self.interpreter.layout;
        let call = field(read, state, layout.thread_call)?;
        let frame = match layout.thread_frame {
            0 => field(read, call, layout.call_frame)?,
            offset => field(read, state, offset)?,
        };
        (frame != 0).then_some((frame, call))
    }

    /// The thread's current frame and call. A thread that is being started has its parent's id
    /// for a while, and no frame.
    fn current(&mut self, read: Read, thread_pointer: u64) -> Option<(u64, u64)> {
        if self.threads.is_none() {
            self.threads = Some(self.list_threads(read));
        }
        let threads = self.threads.as_ref()?;
        let lowest = thread_pointer.saturating_sub(Interpreter::THREAD_ID_REACH - 1);
        let from = &threads[threads.partition_point(|&(id, _)| id < lowest)..];
        let mut own = from.iter().take_while(|&&(id, _)| id <= thread_pointer);
        own.find_map(|&(_, state)| self.frame_of(read, state))
    }

    fn code(&mut self, read: Read, address: u64, codes: &mut Codes) -> Option<CodeId> {
        if let Some(&id) = self.codes.get(&address) {
            return Some(id);
        }
        let Interpreter { minor, code_type, ref layout, .. } = self.interpreter;
        field(read, address, layout.object_type).filter(|&found| found == code_type)?;
        let text = |offset| Some(read(field(read, address, offset)?, Interpreter::TEXT_BYTES));
        let lines = field(read, address, layout.code_lines)?;
        let size = code::length(&read(lines, BYTES_CONTENT))?.saturating_add(BYTES_CONTENT);
        let lines = read(lines, size.min(Interpreter::LINES_BYTES));
        let first_line = field(read, address, layout.code_first_line)? as i32;
        let (name, file) = (text(layout.code_qualified_name)?, text(layout.code_file)?);
        let id = CodeId(self.ids.hash_one(address));
        codes.push((id, runtime::Code::Python(Code::new(minor, &name, &file, first_line, &lines))));
        self.codes.insert(address, id);
        Some(id)
    }

    /// Reads a frame, and moves on to the next.
    fn step(&mut self, read: Read, at: &mut (u64, u64), codes: &mut Codes) -> Option<ScriptFrame> {
        let (minor, layout, (frame, call)) =
            (self.interpreter.minor, self.interpreter.layout.clone(), *at);
        at.0 = field(read, frame, layout.frame_previous)?;
        let entry = field(read, frame, layout.frame_entry)? as u8;
        if minor >= 12 && entry >= Interpreter::ON_C_STACK {
            return Some(ScriptFrame { code: None, position: 0, anchor: Some(frame) });
        }
        let anchor = (minor == 10 || (minor == 11 && entry != 0)).then_some(call);
        if anchor.is_some() {
            at.1 = field(read, call, layout.call_previous)?;
        }
        // Since 3.14 the low bits are tags.
        let code = field(read, frame, layout.frame_code)? & !7;
        let position = field(read, frame, layout.frame_position)?;
        let position = match minor {
            10 => (position as i32).wrapping_mul(2),
            _ => position.wrapping_sub(code).wrapping_sub(layout.code_instructions.into()) as i32,
        };
        Some(ScriptFrame { code: Some(self.code(read, code, codes)?), position, anchor })
    }

    pub fn walk(&mut self, read: Read, thread_pointer: u64, limit: usize) -> (Script, Codes) {
        let (mut script, mut codes) = (Script::default(), Codes::new());
        let mut at = self.current(read, thread_pointer).unwrap_or_default();
        while at.0 != 0 && !script.truncated {
            let frame =
                self.step(read, &mut at, &mut codes).filter(|_| script.frames.len() < limit);
            script.truncated = frame.is_none();
            script.frames.extend(frame);
        }
        (script, codes)
    }
}
