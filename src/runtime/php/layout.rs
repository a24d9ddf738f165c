//! Where each version keeps what we read. Tests hold these against the versions' own headers, but
//! for 8.3.

use super::Php;

/// What an extension must have been built for, from 8.0 on. It fixes the layout of every struct.
pub const BUILDS: [&[u8; 16]; 6] = [
    b"API20200930,NTS\0",
    b"API20210902,NTS\0",
    b"API20220829,NTS\0",
    b"API20230831,NTS\0",
    b"API20240924,NTS\0",
    b"API20250925,NTS\0",
];

/// The x of 8.x, from a binary's constants.
pub fn minor_in(constants: &[u8]) -> Option<usize> {
    let mut candidates = constants.windows(BUILDS[0].len()).filter(|text| text[0] == b'A');
    candidates.find_map(|text| BUILDS.iter().position(|&build| build == text))
}

/// The offsets of a version that [`BUILDS`] has.
pub fn of(minor: usize) -> Php {
    let (function_instructions, function_length, function_file) = match minor {
        0 | 1 => (72, 68, 144),
        2 => (88, 80, 152),
        3 => (80, 76, 144),
        _ => (104, 96, 168),
    };
    Php {
        minor: minor as u16,
        current_frame: if minor < 5 { 488 } else { 512 },
        function_instructions,
        function_length,
        function_file,
        function_line: function_file + 8,
        ..Php::default()
    }
}
