//! Debug files from a server on loopback.

use super::{INLINED, assert_sleeps_under, prepared, ready, shell, sleep_in};
use crate::support::folded::Folded;
use crate::support::offcpud::{Recorder, offcpud, record};
use crate::support::process::{Process, run, stdout_of};
use crate::support::{free_port, repository, scratch, wait_until};
use std::process::Command;
use tempfile::TempDir;

/// `shipped`, and its debug file where a server would have it.
fn published() -> TempDir {
    prepared(
        &[],
        "id=$(readelf -n full | sed -n 's/.*Build ID: //p'); mkdir -p buildid/$id
         objcopy --only-keep-debug full buildid/$id/debuginfo; strip -o shipped full",
    )
}

/// Starts a server for the directory, and returns it with its URL.
fn serve(directory: &TempDir, arguments: &[&str]) -> (Process, String) {
    let mut python = Command::new("python3");
    python.arg(repository("tests/workloads/file_server.py")).args(arguments).current_dir(directory);
    let server = Process::spawn(&mut python);
    let url = server.await_stdout("://");
    (server, url)
}

fn asking(urls: &str, directory: &TempDir, mut command: Command) -> Command {
    command.env("DEBUGINFOD_URLS", urls).env("NO_PROXY", "*").env("no_proxy", "*");
    command.env("DEBUGINFOD_CACHE_PATH", directory.path().join("cache"));
    command
}

fn once(urls: &str, directory: &TempDir) -> Command {
    asking(urls, directory, shell(directory, "exec ./shipped once"))
}

/// Records `shipped` until the cache has its debug file, so that no download is raced.
fn record_until_cached(urls: &str, directory: &TempDir, after_a_drain: impl FnOnce()) -> Folded {
    let mut target = ready(&mut shell(directory, "exec ./shipped"));
    let recorder = Recorder::launch(|mut record| {
        record.args(["--drain-interval", "100ms", "-p", &target.pid().to_string()]);
        record.env("SSL_CERT_FILE", directory.path().join("certificate"));
        asking(urls, directory, record)
    });
    target.go();
    wait_until("the sleep is in the file", || {
        run(offcpud(&["report", "--format", "folded"]).arg(&recorder.path))
            .stdout
            .contains("usleep")
    });
    after_a_drain();
    let cached = "cmp buildid/*/debuginfo cache/*/debuginfo";
    wait_until("the file is in the cache", || run(&mut shell(directory, cached)).status.success());
    recorder.stop().folded()
}

#[test]
fn a_debug_file_comes_from_the_first_server_that_has_it_and_then_from_the_cache() {
    let (directory, empty) = (published(), scratch());
    stdout_of(&mut shell(
        &directory,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key \
         -out certificate -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
         -addext basicConstraints=critical,CA:FALSE",
    ));
    let dead = format!("http://127.0.0.1:{}", free_port());
    let (_lacking, lacking) = serve(&empty, &[]);
    let (_having, having) = serve(&directory, &["--tls"]);
    let folded = record_until_cached(&format!("{dead} {lacking} {having}/"), &directory, || {});
    assert_sleeps_under(&folded, INLINED);
    assert_sleeps_under(&record(&[], &once(&dead, &directory)).folded(), INLINED);
}

#[test]
fn a_slow_server_holds_up_no_drain_and_its_file_names_earlier_waits() {
    let directory = published();
    let (mut server, url) = serve(&directory, &["--hold"]);
    assert_sleeps_under(&record_until_cached(&url, &directory, || server.go()), INLINED);
}

#[test]
fn a_silent_server_or_a_wrong_file_costs_only_the_names() {
    let directory = published();
    stdout_of(&mut shell(&directory, "cp /bin/true buildid/*/debuginfo"));
    for arguments in [&["--hold"][..], &[]] {
        let (_server, url) = serve(&directory, arguments);
        let frames = sleep_in(&record(&[], &once(&url, &directory)).folded());
        let caller = frames.iter().take_while(|frame| *frame != "usleep").last().unwrap();
        assert!(caller.starts_with("shipped+0x"), "{frames:?}");
        assert_eq!(stdout_of(&mut shell(&directory, "find cache -name debuginfo")), "");
    }
}

#[test]
fn a_server_whose_signatures_must_be_checked_is_not_asked() {
    let directory = published();
    let (signing, signing_url) = serve(&directory, &[]);
    let recording = record(&[], &once(&format!("ima:enforcing {signing_url}"), &directory));
    assert!(!signing.stderr().contains("GET"), "{}", signing.stderr());
    assert!(
        recording.stderr.contains("ima:enforcing") && recording.stderr.contains("debuginfod-find")
    );

    let (_plain, plain_url) = serve(&directory, &[]);
    let urls = format!("ima:enforcing {signing_url} ima:ignore {plain_url}");
    assert_sleeps_under(&record_until_cached(&urls, &directory, || {}), INLINED);
    assert!(!signing.stderr().contains("GET"), "{}", signing.stderr());

    // What another client has checked and cached is still used.
    let cached = record(&[], &once(&format!("ima:enforcing {signing_url}"), &directory));
    assert_sleeps_under(&cached.folded(), INLINED);
}
