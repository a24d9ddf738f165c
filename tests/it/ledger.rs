//! The BPF ledger, run in the kernel on inputs that no scheduler can be made to produce.

use crate::support::process::stdout_of;
use crate::support::{repository, scratch};
use libbpf_rs::{ObjectBuilder, ProgramInput, libbpf_sys};
use std::fs;
use std::process::Command;

#[test]
fn an_interval_that_ends_before_it_starts_adds_no_time_and_is_an_anomaly() {
    let directory = scratch();
    let headers = directory.path().join("bpf");
    fs::create_dir(&headers).unwrap();
    for (name, text) in libbpf_sys::API_HEADERS {
        fs::write(headers.join(name), text).unwrap();
    }
    let arch = if cfg!(target_arch = "x86_64") { "x86" } else { "arm64" };
    let mut clang = Command::new("clang");
    clang.args(["-target", "bpf", "-g", "-O2", "-I.", "-o", "interval.o", "-c"]);
    clang.arg(repository("tests/workloads/interval.bpf.c")).arg(format!("-D__TARGET_ARCH_{arch}"));
    stdout_of(clang.current_dir(&directory));
    let object = ObjectBuilder::default().open_file(directory.path().join("interval.o")).unwrap();
    let object = object.load().unwrap();
    let program = object.progs_mut().next().unwrap();

    let time_and_anomalies = |start: u64, end: u64| {
        let mut arguments = [start.to_ne_bytes(), end.to_ne_bytes()].concat();
        let input = ProgramInput { context_in: Some(&mut arguments), ..Default::default() };
        let packed = program.test_run(input).unwrap().return_value;
        (packed >> 8, packed & 0xff)
    };
    assert_eq!(time_and_anomalies(1000, 1700), (700, 0));
    assert_eq!(time_and_anomalies(1000, 1000), (0, 0));
    assert_eq!(time_and_anomalies(1700, 1000), (0, 1));
}
