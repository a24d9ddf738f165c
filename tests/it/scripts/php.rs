//! PHP on the command line and in php-fpm.

use super::{Installed, checked, class_under, has_line, runners, start, watch};
use crate::support::offcpud::{Recorder, record};
use crate::support::process::Process;
use crate::support::{free_port, repository, scratch};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

const SCENES: &str = "scenes.php";
const OPCACHE: &str = "-d opcache.enable_cli=1 -d opcache.file_update_protection=0";
const JIT: &str = "-d opcache.jit=tracing -d opcache.jit_buffer_size=16M";

fn assert_frames_are_its_own_backtraces(php: &Installed) {
    println!("{php:?}");
    for scene in ["sleeps", "naps"] {
        let stacks = watch(&mut php.scene(SCENES, scene)).assert_waits_follow_the_traces(1);
        let entered = runners(stacks.heaviest(), &["{main}", "Order::steps", "Order::größe"]);
        // With debug information, the handlers show that are inlined in it.
        let is_loop = |name: &&str| *name == "execute_ex" || name.ends_with("_HANDLER");
        assert!(entered.iter().all(is_loop), "{stacks}");
    }
    watch(&mut php.scene(SCENES, "spins")).assert_runs_in(&["{main}", "spins", "crunch"]);
}

fn assert_frames_outlast_the_jit(php: &Installed) {
    let php = php.with(OPCACHE).with(JIT);
    watch(&mut php.scene(SCENES, "compiled")).assert_waits_follow_the_traces(1);
    watch(&mut php.scene(SCENES, "spins")).assert_runs_in(&["{main}", "spins"]);
}

#[test]
fn frames_are_phps_own_backtraces() {
    assert_frames_are_its_own_backtraces(&Installed::system("php"));
}

#[test]
fn frames_outlast_opcaches_jit() {
    assert_frames_outlast_the_jit(&Installed::system("php"));
}

#[test]
fn a_fiber_has_the_frames_of_whoever_resumed_it() {
    let mut scene = Installed::system("php").scene(SCENES, "fiber");
    watch(&mut scene).assert_waits_follow_the_traces(1);
}

#[test]
fn scripts_at_one_address_keep_their_names() {
    let mut scene = Installed::system("php").scene(SCENES, "evals");
    super::assert_scripts_keep_their_names(&mut scene, |n| format!("code({}) : eval", n + 1));
}

#[test]
fn matrix_every_version_has_its_own_backtraces() {
    let conda = |version| Installed::conda("php", version, "php");
    let extension = "-d zend_extension=opcache";
    for (php, opcache) in [
        (conda("8.0"), extension),
        (conda("8.1"), extension),
        (Installed::debian("trixie", "php8.4-cli", "php8.4"), extension),
        (conda("8.5"), ""),
    ] {
        assert_frames_are_its_own_backtraces(&php);
        assert_frames_outlast_the_jit(&php.with(opcache));
    }
}

#[test]
fn matrix_every_unknown_version_keeps_its_native_stack_with_one_note() {
    let old = &Installed::conda("php", "7.4", "php").line[0];
    let twice = format!("for i in 1 2; do {old} -r 'usleep(200000);'; done");
    let recording = record(&[], Command::new("sh").args(["-c", &twice]));
    assert_eq!(recording.stderr.matches("PHP 8.0 to 8.5").count(), 1, "{}", recording.stderr);
    let folded = recording.folded().thread("php");
    assert!(folded.heaviest().has("execute_ex") && !folded.to_string().contains("{main}"));
}

#[test]
fn a_stack_of_too_many_frames_keeps_the_innermost_and_says_so() {
    let folded = watch(&mut Installed::system("php").scene(SCENES, "deep")).recording.folded();
    let deep = folded.filter(|line| line.user().iter().any(has_line));
    let frames = deep.heaviest().user();
    assert_eq!(frames[0], "[truncated]");
    // Two are written in C, and so have no line.
    assert_eq!(frames.into_iter().filter(has_line).count(), 127 - 2, "{deep}");
}

#[test]
fn a_server_that_never_replies_and_a_locked_session_are_stalls() {
    let (php, sessions) = (Installed::system("php"), scratch());
    let recording = watch(&mut php.scene(SCENES, "fetches")).recording;
    assert_eq!(class_under(&recording, "^fetches"), "network stall");
    let recording = watch(php.scene(SCENES, "resumes").env("SESSIONS", sessions.path())).recording;
    assert_eq!(class_under(&recording, "^resumes"), "lock stall");
    assert!(recording.report(&[]).contains("a session's lock"));
}

#[test]
fn check_names_the_version() {
    let php = start(&mut Installed::system("php").scene(SCENES, "sleeps"));
    let version = php.await_stdout("ready").replace("ready", "PHP");
    let said = checked(&php);
    assert!(said.starts_with(&version) && said.ends_with("its frames can be read"), "{said}");
}

/// Has a FastCGI server run a script, and returns all that it sends.
fn request(port: u16, parameters: &[(&str, &str)]) -> String {
    let record = |kind: u8, body: &[u8]| {
        [&[1, kind, 0, 1], &(body.len() as u16).to_be_bytes()[..], &[0, 0], body].concat()
    };
    let length = |text: &str| (text.len() as u32 | 1 << 31).to_be_bytes();
    let pair = |&(name, value): &(&str, &str)| {
        [&length(name), &length(value), name.as_bytes(), value.as_bytes()].concat()
    };
    let pairs: Vec<_> = parameters.iter().flat_map(pair).collect();
    let begin = record(1, &[0, 1, 0, 0, 0, 0, 0, 0]);
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.write_all(&[begin, record(4, &pairs), record(4, &[]), record(5, &[])].concat()).unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

#[test]
fn fpm_workers_stall_on_a_slow_peer_and_are_idle_otherwise() {
    let (directory, port) = (scratch(), free_port());
    let settings = directory.path().join("fpm.conf");
    let pool = format!("listen=127.0.0.1:{port}\npm=static\npm.max_children=2\nuser=root");
    let log = directory.path().join("log");
    std::fs::write(&settings, format!("error_log={}\n[www]\n{pool}\n", log.display())).unwrap();
    let start = r#"exec /usr/sbin/php-fpm?.? --nodaemonize --force-stderr -R -y "$0""#;
    let fpm = Process::spawn(Command::new("sh").args(["-c", start]).arg(settings));
    fpm.await_stderr("ready to handle connections");

    let quiet = Recorder::attach(&fpm, &["-d", "500ms"]).finish();
    let (all, busy) = (quiet.tally(&[]).0, quiet.tally(&["--no-idle"]).0);
    assert!(all.as_millis() > 1400 && busy < all / 10, "{}", quiet.report(&["--idle", "--stacks"]));

    let peer = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = peer.local_addr().unwrap().to_string();
    let script = repository("tests/workloads/checkout.php");
    let parameters = [
        ("SCRIPT_FILENAME", script.to_str().unwrap()),
        ("REQUEST_METHOD", "GET"),
        ("PEER", &address),
    ];
    let recorder = Recorder::attach(&fpm, &[]);
    std::thread::spawn(move || {
        for mut stream in peer.incoming().flatten().take(6) {
            std::thread::sleep(Duration::from_millis(100));
            stream.write_all(b"1.25\n").unwrap();
        }
    });
    (0..6).for_each(|_| assert!(request(port, &parameters).contains("rate 1.25")));
    let recording = recorder.stop();
    assert_eq!(class_under(&recording, "Rates::fetch"), "network stall");
    let replies = recording.folded().under("Rates::fetch (checkout.php:9)").under("fgets");
    assert!(replies.total().as_millis() > 500 && replies.whole_share() == 1.0, "{replies}");
}
