//! Real services, each explained by the default report alone.

use super::{assert_first_finding, on_disk, rows, seconds, slow_disk_cgroup};
use crate::support::cgroup::Cgroup;
use crate::support::offcpud::{Recorder, Recording};
use crate::support::process::{Process, stdout_of};
use crate::support::servers::{Postgres, Redis};
use crate::support::workload::Workload;
use crate::support::{free_port, repository, scratch, wait_until};
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

/// Slows the disk for a server and its later children.
fn slow_down_disk(server: &Process) -> Cgroup {
    let cgroup = slow_disk_cgroup(format!("/proc/{}/cwd", server.pid()).as_ref());
    cgroup.set("cgroup.procs", &server.pid().to_string());
    cgroup
}

fn record_for(process: &Process, duration: &str) -> Recording {
    Recorder::attach(process, &["-d", duration]).finish()
}

/// Records PostgreSQL while eight clients repeat a script over a table `counters`.
fn postgres_under(postgres: Postgres, script: &str) -> Recording {
    let directory = scratch();
    let table = "create table counters as select id, 0 as n from generate_series(0, 8) id";
    stdout_of(postgres.client("psql").args(["-c", table]));
    let file = directory.path().join("script.sql");
    fs::write(&file, script).unwrap();
    let mut pgbench = postgres.client("pgbench");
    pgbench.args(["-n", "-c", "8", "-T", "600", "-f"]).arg(&file);
    let _clients = Process::spawn(&mut pgbench);
    let busy = ["-Atc", "select sum(n) > 20 from counters"];
    wait_until("pgbench runs", || stdout_of(postgres.client("psql").args(busy)).trim() == "t");
    record_for(&postgres.process, "2s")
}

#[test]
fn postgres_with_a_hot_row_waits_for_a_holder_that_waits_for_its_client() {
    let script = "begin;\nupdate counters set n = n + 1 where id = 0;\n\\sleep 20 ms\ncommit;\n";
    let recording = postgres_under(Postgres::start(&[]), script);
    assert_first_finding(&recording, &["a row lock", "because", "the client's next statement"]);
}

#[test]
fn postgres_with_slow_commits_waits_for_its_log_to_reach_the_disk() {
    let postgres = Postgres::start(&[]);
    let _slow = slow_down_disk(&postgres.process);
    let recording =
        postgres_under(postgres, "update counters set n = n + 1 where id = :client_id;\n");
    assert_first_finding(&recording, &["postgres", "[disk]", "pg_wal/", "fdatasync", "XLogFlush"]);
}

#[test]
fn redis_that_syncs_every_write_waits_for_its_append_only_file() {
    let redis = Redis::start(&["--appendonly", "yes", "--appendfsync", "always"]);
    let _slow = slow_down_disk(&redis.process);
    let mut benchmark = redis.client("redis-benchmark");
    let _clients = Process::spawn(benchmark.args(["-t", "set", "-c", "4", "-l", "-q"]));
    let keys = || stdout_of(redis.client("redis-cli").arg("dbsize"));
    wait_until("redis-benchmark runs", || keys().trim() != "0");
    let words = ["redis-server/", "[disk]", "appendonly.aof", "fdatasync", "flushAppendOnlyFile"];
    assert_first_finding(&record_for(&redis.process, "1s"), &words);
    drop(redis);
}

#[test]
fn java_threads_wait_for_a_monitor_whose_holder_sleeps() {
    let classes = scratch();
    let source = repository("tests/workloads/Monitor.java");
    stdout_of(
        Command::new("javac").args(["-Xlint:all", "-Werror", "-d"]).arg(classes.path()).arg(source),
    );
    let mut java = Command::new("java");
    let java = Process::spawn(java.arg("-cp").arg(classes.path()).arg("Monitor"));
    java.await_stdout("ready");
    let words = ["checkout-", "a Java monitor", "because", "slept"];
    assert_first_finding(&record_for(&java, "1s"), &words);
}

#[test]
fn node_with_one_synchronous_call_in_70_requests_is_caught_at_it() {
    let mut node = Command::new("node");
    let node = Process::spawn(node.arg(repository("tests/workloads/sync_call.js")));
    let port: u16 = node.await_stdout("port ")["port ".len()..].parse().unwrap();
    let recorder = Recorder::attach(&node, &[]);
    for _ in 0..3 * 70 {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    let recording = recorder.stop();
    let words = ["node", "a synchronous child process", "execFileSync", "(sync_call.js:7)"];
    assert_first_finding(&recording, &words);
    let longest = recording.json(&[])["findings"][0]["longest_seconds"].as_f64().unwrap();
    assert!(longest >= 0.95, "{longest}");
}

/// Asserts that no more than so many threads' worth of time is anything but idle or for a CPU.
#[track_caller]
fn assert_idle(server: &Process, but_for_threads: f64) {
    let recording = record_for(server, "500ms");
    let report = recording.json(&["--no-idle", "--by", "reason"]);
    let is_cpu = |key: &str| ["runqueue", "preempted"].contains(&key);
    let blocked = rows(&report).iter().filter(|row| !is_cpu(row["key"].as_str().unwrap()));
    let threads = blocked.map(seconds).sum::<f64>() / seconds(&report["recording"]);
    let text = recording.report(&["--idle", "--stacks", "--top", "0"]);
    assert!(threads <= but_for_threads + 0.5, "{text}");
    assert!(recording.json(&[])["totals"]["idle_seconds"].as_f64().unwrap() > 0.25, "{text}");
}

#[test]
fn postgres_and_redis_without_clients_are_idle() {
    assert_idle(&Postgres::start(&[]).process, 0.0);
    assert_idle(&Redis::start(&[]).process, 0.0);
}

#[test]
fn nginx_without_clients_is_idle() {
    let (directory, port) = (on_disk(), free_port());
    let settings = format!(
        "daemon off; pid pid; error_log stderr notice; events {{}}
         http {{ access_log off; server {{ listen 127.0.0.1:{port}; }} }}"
    );
    fs::write(directory.path().join("nginx.conf"), settings).unwrap();
    let mut nginx = Command::new("/usr/sbin/nginx");
    let nginx = Process::spawn(nginx.args(["-c", "nginx.conf", "-p"]).arg(directory.path()));
    nginx.await_stderr("start worker process ");
    assert_idle(&nginx, 0.0);
}

#[test]
fn the_runtimes_of_node_and_go_without_work_are_idle() {
    let node = Process::spawn(Command::new("node").arg(repository("tests/workloads/sync_call.js")));
    node.await_stdout("port ");
    assert_idle(&node, 0.0);
    let go = Process::spawn(&mut Command::new(Workload::new("pools.go").build()));
    go.await_stdout("ready");
    // One thread reads standard input.
    assert_idle(&go, 1.0);
}

/// The runtime is the test's own, since workloads are built without crates.
#[test]
fn tokio_without_work_is_idle() {
    let (tell, told) = std::sync::mpsc::channel();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let thread = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        tell.send(rustix::thread::gettid().as_raw_pid().to_string()).unwrap();
        runtime.block_on(stopped).unwrap();
    });
    let recording = Recorder::start(&["-t", &told.recv().unwrap(), "-d", "500ms"]).finish();
    stop.send(()).unwrap();
    thread.join().unwrap();
    let largest = recording.json(&[])["rows"][0].take();
    assert_eq!(largest["verdict"], "idle", "{largest:#}");
}
