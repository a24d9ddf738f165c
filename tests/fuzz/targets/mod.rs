//! What each fuzz target does with its input. `docs/fuzzing.md` lists them.
//!
//! offcpud's unit tests include this module too, so it cannot fall behind the parsers.

mod binaries;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports))]
mod processes;
mod recordings;
mod texts;

pub use binaries::{binary, runtime};
pub use processes::process;
#[cfg(fuzzing)]
pub use processes::{mutate, record};
pub use recordings::{journal, recording};
pub use texts::{query, text};

use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::os::unix::fs::FileExt;

fn file_of(bytes: &[u8]) -> File {
    let file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_takes_a_recording_a_text_and_nothing() {
        let perf = include_bytes!("../../data/perf-7.2.data");
        for target in [binary, journal, process, runtime, query, recording, text] {
            for input in [&perf[..], b"since=15m", b""] {
                target(input);
            }
        }
    }
}
