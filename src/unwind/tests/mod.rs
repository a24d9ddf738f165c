//! The unwinder against real compilers' output. Nothing here needs root.

mod coroutines;
mod edges;
mod every_instruction;
mod stepper;

use std::path::{Path, PathBuf};
use std::process::Command;

fn workload(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workloads").join(file)
}

/// Builds a workload in `directory` with a compiler and its flags.
fn compile(directory: &Path, compiler: &str, file: &str) -> PathBuf {
    let (program, mut words) = (directory.join("program"), compiler.split(' '));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg("-o").arg(&program).arg(workload(file));
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?}");
    program
}
