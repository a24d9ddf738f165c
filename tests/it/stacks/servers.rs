//! The distribution's servers under load: at least 99% of their waiting has a whole stack.

use super::{is_whole, whole_share};
use crate::support::folded::Folded;
use crate::support::offcpud::{Recorder, record};
use crate::support::process::{Process, stdout_of};
use crate::support::servers::{Postgres, Redis};
use crate::support::{free_port, repository, scratch, wait_until};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

#[track_caller]
fn assert_whole(folded: &Folded, must_have: &[&str]) {
    let share = whole_share(folded);
    eprintln!("{:.3}% of {:?} has whole stacks", 100.0 * share, folded.total());
    assert!(share >= 0.99, "{share}:\n{}", folded.filter(|line| !is_whole(line)));
    for frame in must_have {
        assert!(!folded.filter(is_whole).under(frame).lines.is_empty(), "no {frame} in\n{folded}");
    }
}

#[test]
fn postgres_has_whole_stacks() {
    let postgres = Postgres::start(&[]);
    stdout_of(postgres.client("pgbench").args(["-i", "-q"]));
    let recorder = Recorder::start(&["-G", postgres.cgroup.argument()]);
    stdout_of(postgres.client("pgbench").args(["-c", "4", "-t", "300"]));
    assert_whole(&recorder.stop().folded(), &["PostmasterMain", "PostgresMain", "ProcSleep"]);
}

#[test]
fn redis_has_whole_stacks() {
    let redis = Redis::start(&["--appendonly", "yes", "--appendfsync", "always"]);
    let recorder = Recorder::attach(&redis.process, &[]);
    stdout_of(redis.client("redis-benchmark").args(["-q", "-t", "set,get", "-n", "5000"]));
    assert_whole(&recorder.stop().folded(), &["aeMain", "bioProcessBackgroundJobs"]);
}

#[test]
fn nginx_has_whole_stacks() {
    let (directory, port) = (scratch(), free_port());
    let settings = format!(
        "daemon off; worker_processes 2; pid nginx.pid; events {{}}
         http {{ access_log off; server {{ listen 127.0.0.1:{port}; root .; }} }}"
    );
    std::fs::write(directory.path().join("nginx.conf"), settings).unwrap();
    std::fs::write(directory.path().join("index.html"), "hello").unwrap();
    let cgroup = crate::support::cgroup::Cgroup::v2();
    let mut server = Command::new("/usr/sbin/nginx");
    server.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
    let _nginx = Process::spawn(&mut cgroup.enclose(&server));
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port));
    wait_until("nginx listens", || connect().is_ok());

    let recorder = Recorder::start(&["-G", cgroup.argument()]);
    for _ in 0..2000 {
        let (mut connection, mut answer) = (connect().unwrap(), String::new());
        connection.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        connection.read_to_string(&mut answer).unwrap();
        assert!(answer.ends_with("hello"), "{answer}");
    }
    let frames = ["ngx_master_process_cycle", "ngx_process_events_and_timers"];
    assert_whole(&recorder.stop().folded(), &frames);
}

#[test]
fn python_has_whole_stacks() {
    let mut python = Command::new("/usr/bin/python3");
    let recording = record(&[], python.arg(repository("tests/workloads/web.py")).arg("300"));
    assert_whole(&recording.folded(), &["Py_BytesMain", "PyEval_RestoreThread"]);
}
