//! The memory of processes that have a runtime.
//!
//! Mutations do not find their way through a JVM's tables or Go's types from nothing. So they begin
//! with snapshots of real processes, and keep their form.

mod mutate;
mod record;
mod snapshot;

pub use mutate::mutate;
pub use record::record;

use crate::runtime::{Asleep, Interpreter, Read};
use crate::tasks;
use snapshot::{Memory, Opened, Program};
use std::cell::RefCell;
use std::collections::HashMap;

const MAX_FRAMES: usize = 64;

/// How much was read of a process.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub frames: usize,
    /// Of threads, or of kinds of tasks.
    pub names: usize,
    /// Owners of locks, or what tasks wait on.
    pub objects: usize,
}

/// A snapshot.
pub fn process(input: &[u8]) {
    replay(input);
}

fn replay(input: &[u8]) -> Option<Findings> {
    thread_local!(static OPENED: RefCell<HashMap<Program, Option<Opened>>> = RefCell::default());
    let (program, chunks) = snapshot::parse(input)?;
    let ((_, threads), chunks) = chunks.split_first()?;
    let threads = snapshot::threads(&input[threads.clone()]);
    let memory = Memory { input, chunks, reads: 0.into() };
    OPENED.with_borrow_mut(|all| {
        let opened = all.entry(program).or_insert_with_key(Program::open).as_ref()?;
        Some(read_all(opened, &|address, size| memory.read(address, size), &threads))
    })
}

fn read_all(opened: &Opened, read: Read, threads: &[Asleep]) -> Findings {
    if let Some(found) = &opened.found {
        let interpreter = found.interpreter.afresh().unwrap_or_else(|| found.interpreter.clone());
        return read_threads(&*interpreter, read, threads);
    }
    let [frames, names, objects] = tasks::fuzz::sample(&opened.binary, &opened.mapping, read);
    Findings { frames, names, objects }
}

fn read_threads(interpreter: &dyn Interpreter, read: Read, threads: &[Asleep]) -> Findings {
    let mut findings = Findings::default();
    if interpreter.prepare(read) != Some(Ok(())) {
        return findings;
    }
    let (mut walker, mut known) = (interpreter.sleepers(), HashMap::new());
    for thread in threads {
        let (mut stack, codes) = walker.walk(read, thread, MAX_FRAMES);
        assert!(stack.frames.len() <= MAX_FRAMES);
        known.extend(codes);
        let native = [0, thread.thread_pointer / 2, thread.thread_pointer, u64::MAX];
        stack.anchor_in_loops(native.into_iter());
        for (_, code, position) in stack.place(&native) {
            findings.frames += known[&code].symbols(position).len();
        }
        findings.objects += walker.lock(read, thread).and_then(|lock| lock.owner).iter().len();
    }
    findings.names = interpreter.thread_names(read).len();
    interpreter.hints(read);
    interpreter.for_the_kernel();
    findings
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn a_snapshot_holds_its_frames_and_mutations_keep_its_form() {
        let scenes = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/scenes.py");
        let (sound, findings) = record(Command::new("/usr/bin/python3").args([scenes, "idle"]));
        assert!(findings.frames > 3, "{findings:?}");
        let changed = (0..200).filter(|&seed| {
            let mut input = sound.clone();
            mutate(&mut input, seed, |bytes| bytes.reverse());
            assert!(snapshot::parse(&input) == snapshot::parse(&sound));
            replay(&input).unwrap() != findings
        });
        assert!(changed.count() > 0);
    }
}
