//! Other tools work as they do without offcpud.

use crate::support::guest::{Guest, Kernel};

/// The kernel builds one mapping record for all perf events, so a flag that one event asks for
/// shows in the records of the others.
#[test]
fn perf_records_a_program_while_offcpud_runs() {
    let guest = Guest::new(Kernel::of("bookworm")).disk().workloads(&["duty"]);
    let console = guest.program("/usr/bin/perf").run(
        r#"cd /disk; cp /workloads/duty .
        "$OFFCPUD_BIN" record -o /tmp/ours.data 2>/tmp/log &
        until grep -q Recording /tmp/log; do sleep 0.2; done
        perf record -e cpu-clock -o /tmp/perf.data -- sh -c './duty >/dev/null & sleep 1; kill $!'
        perf --no-pager script -i /tmp/perf.data --show-mmap-events -F comm | grep MMAP2
        kill -INT $!; wait $!"#,
    );
    let mappings: Vec<_> = console.lines().filter(|line| line.contains("MMAP2")).collect();
    assert!(mappings.iter().any(|line| line.ends_with("/disk/duty")), "{console}");
    // perf shows a build id in angle brackets, and did not ask for any.
    assert!(mappings.iter().all(|line| !line.contains('<')), "{console}");
}
