//! What the runtimes' unit tests share.

use proptest::prelude::*;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The path that `tests/tools/fetch ARGUMENTS` prints.
pub fn fetched(arguments: &[&str]) -> PathBuf {
    stdout_of(Command::new(repository("tests/tools/fetch")).args(arguments)).trim().into()
}

/// Memory in which most words point at one another or are one of these.
pub fn tangled_memory(likely: Vec<u64>) -> impl Strategy<Value = Vec<u8>> {
    let pointer = (0u64..128).prop_map(|index| index * 8);
    let word = prop_oneof![4 => pointer, 4 => prop::sample::select(likely), 1 => any::<u64>()];
    let words = prop::collection::vec(word, 128);
    words.prop_map(|words| words.iter().flat_map(|word| word.to_le_bytes()).collect())
}
