//! Where each version keeps what we read. Tests hold these against the versions' own headers.

use super::Python;

const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
const DEBUG_OFFSET_WORDS: u64 = 64;

/// The offsets of a version. `runtime` reads the first words of `_PyRuntime` from the binary.
pub fn of(
    minor: u16,
    runtime: impl FnOnce(u64) -> Option<Vec<u64>>,
) -> Result<Python, &'static str> {
    let all = Python { minor, object_type: 8, object_size: 16, text_hash: 24, ..Python::default() };
    let since_3_11 = Python {
        runtime_first: 40,
        runtime_main: 48,
        thread_next: 8,
        thread_call: 56,
        frame_position: 56,
        code_file: 112,
        code_name: 120,
        code_qualified_name: 128,
        code_lines: 136,
        ..all
    };
    Ok(match minor {
        10 => Python {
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
        11 => Python {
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
        12 => Python {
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
            with_debug_offsets(all, &table.ok_or("it has no debug offsets")?)?
        }
    })
}

/// Since 3.13 the runtime begins with `_Py_DebugOffsets`, a table of its own offsets.
fn with_debug_offsets(all: Python, table: &[u64]) -> Result<Python, &'static str> {
    if table[2] != 0 {
        return Err("it is a free-threaded build");
    }
    // Where the rows of these structs begin.
    let (runtime, interpreter) = (3, 6);
    let (thread, frame, code) = if all.minor == 13 { (19, 28, 34) } else { (22, 31, 39) };
    let at = |row: usize| {
        let small = u16::try_from(table[row]).ok().filter(|&offset| offset < 1 << 15);
        small.ok_or("its debug offsets make no sense")
    };
    Ok(Python {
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
        ..all
    })
}
