//! `--name` and `--port`. Each test has PID and network namespaces of its own to search.

use crate::support::daemon::{Daemon, Home};
use crate::support::offcpud::{binary, offcpud};
use crate::support::process::{Finished, Process, in_pid_namespace, run};
use crate::support::scratch;
use crate::support::workload::workload;
use std::collections::BTreeSet;
use std::process::Command;

/// `start LABEL COMMAND…` waits until a listener is ready. `found TARGETS…` prints the labels of
/// the processes that a recording holds, and `?` for one without.
const PRELUDE: &str = r#"
    set -e -o pipefail
    ip link set lo up
    start() { read -r _ pid _ < <("${@:2}"); echo "$1" > "$pid.label"; }
    found() {
        "$OFFCPUD" record -d 50ms "$@"
        "$OFFCPUD" report --format folded --by process | sed 's|;.*||; s|.*/||' | sort -u |
            while read -r pid; do cat "$pid.label" || echo '?'; done | sort | xargs
    }
"#;

/// Runs a bash script alone, in a directory that has `listener`.
fn alone(script: &str) -> Finished {
    let directory = scratch();
    std::os::unix::fs::symlink(
        workload("listener").get_program(),
        directory.path().join("listener"),
    )
    .unwrap();
    let mut bash = Command::new("unshare");
    bash.args(["--net", "bash", "-c", &format!("{PRELUDE}{script}")]);
    bash.current_dir(directory.path()).env("OFFCPUD", binary()).env_remove("DEBUGINFOD_URLS");
    run(&mut in_pid_namespace(&bash))
}

#[test]
fn a_name_takes_each_process_of_that_program_or_script_and_no_other() {
    let finished = alone(
        r#"
        cp listener payment-gateway-eu; cp listener payment-gateway-us
        ln -s payment-gateway-eu alias
        start first ./payment-gateway-eu tcp 4 0
        start linked ./alias tcp 4 0
        start same-comm ./payment-gateway-us tcp 4 0
        start argument ./listener tcp 4 0 payment-gateway-eu
        rm payment-gateway-eu
        echo 'echo ready $$; read -r _ <> fifo' > job.sh; mkfifo fifo
        start script sh -e job.sh
        start shell bash job.sh
        found --name payment-gateway-eu --name job
        found --name bash"#,
    );
    assert_eq!(finished.succeeded().stdout, "first linked script shell\nshell\n");
}

#[test]
fn gunicorn_is_found_by_name_and_by_port_with_its_workers() {
    let finished = alone(
        r#"
        echo 'def app(environ, respond): pass' > site_app.py
        gunicorn --workers 2 --bind 127.0.0.1:8000 site_app:app 2> log &
        echo master > $!.label
        until [ "$(grep -c Booting log)" = 2 ]; do kill -0 $!; sleep 0.05; done
        for pid in $(cat /proc/$!/task/$!/children); do echo worker > $pid.label; done
        found --no-children --name gunicorn
        found --no-children --port :8000"#,
    );
    assert_eq!(finished.succeeded().stdout, "master worker worker\n".repeat(2));
}

#[test]
fn a_port_takes_its_listeners_in_every_namespace_and_family_and_no_client() {
    let finished = alone(
        r#"
        for kind in tcp udp; do for ip in 4 6; do start $kind$ip ./listener $kind $ip 80; done; done
        start client ./listener client 4 80
        start other ./listener tcp 4 81
        start headless ./listener tcp 4 82 headless
        start inner unshare --net sh -c 'ip link set lo up; exec ./listener tcp 4 80'
        found --port 80,82"#,
    );
    assert_eq!(finished.succeeded().stdout, "headless inner tcp4 tcp6 udp4 udp6\n");
}

#[test]
fn descendants_follow_and_systemd_is_left_out_beside_the_service_that_it_gave_a_socket() {
    let finished = alone(
        r#"
        cat > manager.py <<END
import os, socket, time
with socket.create_server(("127.0.0.1", 80)) as listener:
    open("/proc/self/comm", "w").write("systemd")
    if os.fork() == 0:
        open("/proc/self/comm", "w").write("service")
        if os.fork() == 0:
            listener.close()
            open(f"{os.getpid()}.label", "w").write("child\n")
            print("ready", os.getppid(), flush=True)
    time.sleep(600)
END
        start service /usr/bin/python3 manager.py
        found --port 80"#,
    );
    assert_eq!(finished.succeeded().stdout, "child service\n");
}

#[test]
fn no_match_is_refused_with_what_there_is() {
    for (flags, words) in [
        ("record --name listner", &["no process is named listner", "did you mean listener?"][..]),
        ("trace --name offcpud", &["no process is named offcpud", "ps -e"]),
        ("why --name listener --name bash", &["no process is named bash"]),
        ("why --port 80", &["nothing listens on port 80", "TCP 81; UDP 53"]),
    ] {
        let servers = "start a ./listener tcp 4 81; start b ./listener udp 6 53";
        let script = format!("{servers}; $OFFCPUD {flags} -d 1 || {{ ls -A; false; }}");
        assert!(!alone(&script).failed_saying(words).stdout.contains("offcpu"));
    }
    alone("start a ./listener tcp 4 80; unshare -pf --mount-proc $OFFCPUD why --port 80")
        .failed_saying(&["port 80 is open", "PID namespace"]);
}

#[test]
fn a_bad_name_or_port_is_refused() {
    for (flags, words) in [
        (["--name", " "], "empty"),
        (["--port", "http"], "1 to 65535"),
        (["--port", "0"], "1 to 65535"),
        (["--port", ""], "1 to 65535"),
        (["--all", "--port=80"], "cannot be used with"),
    ] {
        let mut why = offcpud(&["why"]);
        run(&mut in_pid_namespace(why.args(flags))).failed_saying(&[words]);
    }
}

#[test]
fn the_daemon_takes_names_from_its_file_unless_a_flag_names_a_target() {
    let (directory, name) = (scratch(), format!("lookup-{}", std::process::id()));
    let program = directory.path().join(&name);
    std::os::unix::fs::symlink(workload("listener").get_program(), &program).unwrap();
    let target = Process::spawn(Command::new(program).args(["tcp", "4", "0"]));
    target.await_stdout("ready");

    let home = Home::new(&format!("[capture]\ninterval = '1s'\nnames = ['{name}']"));
    let daemon = Daemon::start(&mut home.command(&[]));
    let threads: BTreeSet<_> =
        daemon.http.folded("since=1m").lines.into_iter().map(|line| line.comm).collect();
    assert_eq!(threads, [name].into());
    daemon.stop();
    let checked = run(&mut home.command(&["--check-config", "--port", "80"])).succeeded();
    assert!(checked.stdout.contains("names = []\nports = [80]"), "{}", checked.stdout);
}
