//! Where each version keeps what we read. Tests hold these against the versions' own headers.

/// Byte offsets of fields, named `STRUCT_FIELD`. A *call* is one native call of the interpreter
/// loop (`_PyCFrame`). A field that a version lacks is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// The newest interpreter. The main one is the last in their list.
    pub runtime_first: u16,
    pub runtime_main: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    /// The current frame; without it, the current call has that.
    pub thread_frame: u16,
    pub thread_call: u16,
    pub call_frame: u16,
    pub call_previous: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    /// An instruction's index in 3.10, and its address since.
    pub frame_position: u16,
    /// `is_entry` in 3.11, and `owner` since.
    pub frame_entry: u16,
    pub code_name: u16,
    pub code_qualified_name: u16,
    pub code_file: u16,
    pub code_lines: u16,
    pub code_first_line: u16,
    pub code_instructions: u16,
    pub object_type: u16,
    pub object_size: u16,
    pub text_hash: u16,
}

const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
const DEBUG_OFFSET_WORDS: u64 = 64;

impl Layout {
    /// `runtime` reads the first words of `_PyRuntime` from the binary.
    pub fn of(
        minor: u8,
        runtime: impl FnOnce(u64) -> Option<Vec<u64>>,
    ) -> Result<Self, &'static str> {
        let all = Self { object_type: 8, object_size: 16, text_hash: 24, ..Self::default() };
        let since_3_11 = Self {
            runtime_first: 40,
            runtime_main: 48,
            thread_next: 8,
            thread_call: 56,
            frame_position: 56,
            code_file: 112,
            code_name: 120,
            code_qualified_name: 128,
            code_lines: 136,
            ..all.clone()
        };
        Ok(match minor {
            10 => Self {
                runtime_first: 32,
                runtime_main: 40,
                interpreter_threads: 8,
                thread_next: 8,
                thread_frame: 24,
                thread_call: 48,
                thread_id: 176,
                call_previous: 8,
                frame_previous: 24,
                frame_code: 32,
                frame_position: 96,
                code_first_line: 40,
                code_file: 104,
                code_name: 112,
                code_qualified_name: 112,
                code_lines: 120,
                ..all
            },
            11 => Self {
                interpreter_threads: 16,
                thread_id: 152,
                call_frame: 8,
                call_previous: 16,
                frame_code: 32,
                frame_previous: 48,
                frame_entry: 68,
                code_first_line: 72,
                code_instructions: 184,
                ..since_3_11
            },
            12 => Self {
                interpreter_threads: 72,
                thread_id: 136,
                frame_previous: 8,
                frame_entry: 70,
                code_first_line: 68,
                code_instructions: 192,
                ..since_3_11
            },
            _ => {
                let table = runtime(DEBUG_OFFSET_WORDS).filter(|table| table[0] == COOKIE);
                all.with_debug_offsets(minor, &table.ok_or("it has no debug offsets")?)?
            }
        })
    }

    /// Since 3.13 the runtime begins with `_Py_DebugOffsets`, a table of its own offsets.
    fn with_debug_offsets(self, minor: u8, table: &[u64]) -> Result<Self, &'static str> {
        if table[2] != 0 {
            return Err("it is a free-threaded build");
        }
        // Where the rows of these structs begin.
        let (runtime, interpreter) = (3, 6);
        let (thread, frame, code) = if minor == 13 { (19, 28, 34) } else { (22, 31, 39) };
        let at = |row: usize| {
            let small = u16::try_from(table[row]).ok().filter(|&offset| offset < 1 << 15);
            small.ok_or("its debug offsets make no sense")
        };
        Ok(Self {
            runtime_first: at(runtime + 2)?,
            // The main interpreter follows the head of their list.
            runtime_main: at(runtime + 2)? + 8,
            interpreter_next: at(interpreter + 2)?,
            interpreter_threads: at(interpreter + 3)?,
            thread_next: at(thread + 2)?,
            thread_frame: at(thread + 4)?,
            thread_id: at(thread + 5)?,
            frame_previous: at(frame + 1)?,
            frame_code: at(frame + 2)?,
            frame_position: at(frame + 3)?,
            frame_entry: at(frame + 5)?,
            code_file: at(code + 1)?,
            code_name: at(code + 2)?,
            code_qualified_name: at(code + 3)?,
            code_lines: at(code + 4)?,
            code_first_line: at(code + 5)?,
            code_instructions: at(code + 9)?,
            ..self
        })
    }
}
