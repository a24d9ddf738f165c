//! The BPF ledger, run in the kernel on inputs that no scheduler can be made to produce.

use crate::support::bpf;
use libbpf_rs::ProgramInput;

#[test]
fn an_interval_that_ends_before_it_starts_adds_no_time_and_is_an_anomaly() {
    let object = bpf::load("interval");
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
