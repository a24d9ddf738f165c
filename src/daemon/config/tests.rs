use super::*;
use crate::analysis::samples::{stack, thread, wait};
use crate::analysis::{Classifier, Reason};
use proptest::prelude::*;
use regex::Regex;

const PLAIN: &str = "\
listen = \"127.0.0.1:9000\"
[capture]
units = [\"nginx\"]
exact = true
[history]
max_age = \"30m\"
max_size = \"2GiB\"
[incidents]
client_wait = \"250ms\"
stalled_threads = 1.5
";

fn load(bytes: &[u8]) -> Result<Config> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("offcpud.toml");
    std::fs::write(&path, bytes)?;
    Config::load(Some(&path))
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let expected = load(PLAIN.as_bytes()).unwrap();
    assert_eq!(expected.history.max_age, Duration::from_secs(1800));
    assert_eq!((expected.history.max_size, expected.capture.exact), (2 << 30, true));
    let loose = "\u{feff}  listen = \" LocalHost:9000 \"  \r\n[ capture ]\r\nunits = [\" nginx\"]\r\n\
                 exact\u{a0}= TRUE\r\r\n[history]\r\n\tmax_age=\"30 Min\"\r\nmax_size = '2 gib' # two\r\n\
                 [incidents]\r\nclient_wait = '250 MS'\r\nstalled_threads = ' 1.50'";
    assert_eq!(load(loose.as_bytes()).unwrap(), expected);
    let utf16: Vec<_> = loose.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(&utf16).unwrap(), expected);
}

#[test]
fn every_key_is_optional() {
    assert_eq!(load(b"").unwrap(), Config::default());
    assert!(Config::default().listen.ip().is_loopback());
}

#[test]
fn an_unknown_key_or_a_bad_value_is_named_with_its_line() {
    for (from, to, line, words) in [
        ("max_age", "max_aeg", 6, "unknown field `max_aeg`"),
        ("\"30m\"", "\"30x\"", 6, "with its unit"),
        ("\"30m\"", "30", 6, "with its unit"),
        ("\"30m\"", "\"0s\"", 6, "give from 1s"),
        ("30m", "6M", 6, "months"),
        ("exact = true", "map_entries = 4000000000", 4, "from 1 to 4194304"),
        ("exact = true", "pids = [\"12\", 0]", 4, "from 1 to"),
        ("exact = true", "ports = [80, 65536]", 4, "from 1 to 65535"),
        ("exact = true", "names = [\" \"]", 4, "empty"),
        ("2GiB", "1,5GB", 7, "with its unit"),
        ("\"2GiB\"", "500", 7, "at least"),
        ("250ms", "1ms", 9, "give from 50ms"),
        ("1.5", "nan", 10, "from 0.1"),
        ("127.0.0.1:9000", "example.org", 1, "an IP address and a port"),
        ("true", "\"maybe\"", 4, "true or false"),
    ] {
        let message = format!("{:#}", load(PLAIN.replace(from, to).as_bytes()).unwrap_err());
        assert!(message.contains(&format!("line {line},")), "{message}");
        assert!(message.contains(words) && message.contains("offcpud.toml"), "{message}");
    }
}

#[test]
fn flags_outrank_the_file_and_its_paths_are_relative_to_it() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("offcpud.toml");
    std::fs::write(&file, format!("token_file = \"token\"\n{PLAIN}")).unwrap();
    std::fs::write(directory.path().join("token"), "\u{feff}s3cret\r\n").unwrap();
    let scope = Scope { pids: vec![Pid(7)], ..Scope::default() };
    let listen = Some("127.0.0.1:1".parse().unwrap());
    let flags = Flags { file: Some(file), listen, state_dir: None, token_file: None, scope };
    let settings = Settings::load(&flags).unwrap();
    assert_eq!((settings.config.listen.port(), settings.token.as_deref()), (1, Some("s3cret")));
    assert_eq!(settings.capture.scope, flags.scope);
    assert!(settings.capture.exact);
    assert!(settings.config.to_string().contains("pids = [7]\ncgroups = []\nunits = []"));
}

#[test]
fn program_rules_can_be_left_out() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("offcpud.toml");
    let lock = wait(&thread(1, "a"), &stack("ep_poll", "epoll_wait ProcSleep"), 1);
    for (text, reason) in [("", Reason::Lock), ("program_rules = false", Reason::Poll)] {
        std::fs::write(&file, text).unwrap();
        let (file, scope) = (Some(file.clone()), Scope::default());
        let flags = Flags { file, listen: None, state_dir: None, token_file: None, scope };
        let rules = Settings::load(&flags).unwrap().rules;
        assert_eq!(Classifier::new(rules).classify(&lock).reason, reason);
    }
}

#[test]
fn the_shipped_file_and_the_printed_form_state_the_defaults() {
    let shipped = include_str!("../../../systemd/offcpud.toml");
    let uncommented = Regex::new(r"(?m)^#(\w)").unwrap().replace_all(shipped, "$1");
    let token_file = Some("/etc/offcpud/token".into());
    assert_eq!(Config::parse(&uncommented).unwrap(), Config { token_file, ..Config::default() });
    let targets = "[capture]\nnames = ['a \"b']\nports = [80, '443']";
    let plain = Config::parse(&PLAIN.replace("[capture]", targets)).unwrap();
    assert_eq!(plain.capture.ports, [80, 443]);
    assert_eq!(Config::parse(&plain.to_string()).unwrap(), plain);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_size_is_refused_or_usable(value in "[-0-9.e]{0,5} ?[kKmgé]?[iI]?[bBé]?") {
        let parsed = Config::parse(&format!("history.max_size = \"{value}\""));
        prop_assert!(parsed.map_or(true, |config| config.history.max_size >= 1_000_000));
    }
}
