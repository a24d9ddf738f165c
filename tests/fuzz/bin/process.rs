//! `process snapshot COMMAND...` prints a seed. Any other arguments are libFuzzer's.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use std::io::Write;
use std::process::{Command, exit};

fuzz_target!(init: snapshot_if_asked(), |input: &[u8]| offcpud_fuzz::process(input));

fuzz_mutator!(|input: &mut [u8], size: usize, most: usize, seed: u32| {
    offcpud_fuzz::mutate(&mut input[..size], seed, |bytes| {
        if !bytes.is_empty() {
            fuzzer_mutate(bytes, bytes.len(), bytes.len());
        }
    });
    size.min(most)
});

fn snapshot_if_asked() {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, verb, program, rest @ ..] = &arguments[..]
        && verb == "snapshot"
    {
        let (snapshot, findings) = offcpud_fuzz::record(Command::new(program).args(rest));
        eprintln!("{program} {}: {} bytes, {findings:?}", rest.join(" "), snapshot.len());
        let mut out = std::io::stdout();
        out.write_all(&snapshot).and_then(|()| out.flush()).unwrap();
        exit((findings.frames == 0).into());
    }
}
