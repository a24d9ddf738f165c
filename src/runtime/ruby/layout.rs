//! Where each version keeps what we read. Its headers for this are not installed, so tests hold the
//! frames against each version's backtraces.

use super::Ruby;

/// The offsets of a version such as `3.1.2`, and the count that its symbol table starts with.
pub fn of(version: &str) -> Option<(Ruby, u64)> {
    let mut numbers = version.split('.').map(|number| number.parse::<u8>().ok());
    let (major, minor, patch) = (numbers.next()??, numbers.next()??, numbers.next()??);
    let since_3_3 = Ruby {
        version: u16::from(major) * 100 + u16::from(minor),
        nil: 4,
        last_operator: 169,
        frame_bytes: 56,
        body_lines: 112,
        thread_context: 48,
        thread_unblock: 328,
        condition: 40,
        native_id: 16,
        ..Ruby::default()
    };
    let before = Ruby { frame_bytes: 64, ..since_3_3 };
    Some(match (major, minor) {
        (3, 1) => {
            let thread = Ruby { thread_context: 40, thread_unblock: 248, condition: 120, ..before };
            (Ruby { nil: 8, body_lines: 120, ..thread }, 238)
        }
        (3, 2) => (Ruby { thread_unblock: 200, condition: 32, native_id: 8, ..before }, 241),
        (3, 3) => (since_3_3, 241),
        (3, 4) => (Ruby { last_operator: 170, ..since_3_3 }, 246),
        (4, 0) => {
            let thread_unblock = if patch < 6 { 336 } else { 344 };
            (Ruby { last_operator: 171, thread_unblock, ..since_3_3 }, 251)
        }
        _ => return None,
    })
}
