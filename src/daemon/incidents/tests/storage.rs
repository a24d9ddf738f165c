use super::super::incident::{Incident, State, Words, listing, seconds};
use super::super::list::MAX_INCIDENTS;
use super::super::{Clerk, List, read};
use crate::history::tests::{header, incident_with_dormant_waits};
use crate::history::{Limits, Store};
use crate::model::period::tests::wall;
use proptest::prelude::*;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::watch;

const SAMPLE: &str = "incidents/20231114-221330-1.json";

fn sample_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/incidents-1")
}

/// The sample's incident, at other seconds of a test's recording.
fn incident(id: &str, state: State, start: u64, seen: u64) -> Incident {
    let [start, seen] = [start, seen].map(|second| seconds(wall(second * 1000)));
    let sample = read(&sample_directory(), wall(0)).unwrap().remove(0);
    Incident { id: id.to_owned(), state, start, seen, ..sample }
}

fn ids(incidents: &[Incident]) -> Vec<&str> {
    incidents.iter().map(|incident| &*incident.id).collect()
}

fn save(directory: &Path, incidents: Vec<Incident>) {
    let list = watch::Sender::new(List::default());
    let mut clerk = Clerk::new(&list, directory);
    list.send_modify(|list| incidents.into_iter().for_each(|incident| _ = list.put(incident)));
    clerk.follow(&mut Store::open(directory).unwrap(), true);
}

#[test]
fn an_incident_that_version_1_wrote_is_still_listed() {
    let incidents = read(&sample_directory(), wall(0)).unwrap();
    let cause =
        |title| format!("100% of that goes back to postgres/812{title} running `ExecScan`.");
    let expected = serde_json::json!({"version": 1, "incidents": [{
        "id": "20231114-221330-1",
        "start": 1_700_000_010,
        "end": 1_700_000_050,
        "state": "recovered",
        "service": ":5432",
        "cgroup": "/system.slice/postgresql.service",
        "symptom": "Clients of :5432 were kept waiting, 8.0 at a time and up to 7.20 s.",
        "cause": cause(""),
        "page": "/?incident=20231114-221330-1",
    }]});
    assert_eq!(listing(&incidents, false), expected);
    let trusted = listing(&incidents, true);
    assert_eq!(trusted["incidents"][0]["cause"], cause(" “postgres: alice shop SELECT”"));
}

#[test]
fn a_file_that_is_damaged_or_of_a_later_version_is_skipped_and_left_alone() {
    let sample = fs::read_to_string(sample_directory().join(SAMPLE)).unwrap();
    for text in [
        sample[..sample.len() / 2].to_owned(),
        sample.replace("\"version\": 1", "\"version\": 2"),
        sample.replace("20231114-221330-1", "../other"),
        sample.replace("1700000050", "5"),
        sample.replace("1700000050", &u64::MAX.to_string()),
        sample.replace("recovered", "fine"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("incidents")).unwrap();
        fs::write(directory.path().join(SAMPLE), &text).unwrap();
        save(directory.path(), vec![incident("sound", State::Recovered, 0, 9)]);
        assert_eq!(ids(&read(directory.path(), wall(0)).unwrap()), ["sound"], "{text}");
        assert_eq!(fs::read_to_string(directory.path().join(SAMPLE)).unwrap(), text);
    }
}

#[test]
fn what_a_killed_daemon_left_open_has_an_unknown_end() {
    let directory = tempfile::tempdir().unwrap();
    save(directory.path(), vec![incident("a", State::Open, 0, 9)]);
    let at = |second: u64| read(directory.path(), wall(second * 1000)).unwrap();
    assert_eq!([60, 180].map(|second| at(second)[0].state), [State::Open, State::Unknown]);
    let restarted = watch::Sender::new(List::new(at(60)));
    let mut store = Store::open(directory.path()).unwrap();
    Clerk::new(&restarted, directory.path()).follow(&mut store, true);
    assert_eq!(at(60), [incident("a", State::Unknown, 0, 9)]);
}

#[test]
fn incidents_have_their_history_spared_and_go_with_it() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, list) =
        (Store::open(directory.path()).unwrap(), watch::Sender::new(List::default()));
    let mut clerk = Clerk::new(&list, directory.path());
    list.send_modify(|list| {
        list.put(incident("old", State::Recovered, 1, 9));
        list.put(incident("open", State::Open, 2, 9));
        list.put(incident("new", State::Recovered, 20, 40));
    });
    let limits = Limits { max_age: Duration::from_secs(24), ..Limits::default() };
    for (at, period) in incident_with_dormant_waits().iter().enumerate() {
        store.append(&header(), period).unwrap();
        clerk.follow(&mut store, true);
        store.maintain(&limits, &Default::default(), period.drain.end_wall, false);
        assert!(at > 8 || read(directory.path(), wall(0)).unwrap().len() == 3);
    }
    assert_eq!(ids(&read(directory.path(), wall(0)).unwrap()), ["open", "new"]);
    assert_eq!(store.spared.stretches[1], wall(0) - Duration::from_secs(10)..wall(70_000));
}

#[test]
fn the_oldest_closed_incidents_make_room_and_a_closed_one_stays_closed() {
    let (mut list, open) = (List::default(), incident("open", State::Open, 0, 0));
    list.put(open.clone());
    for at in 0..=MAX_INCIDENTS {
        list.put(Incident { id: at.to_string(), state: State::Recovered, ..open.clone() });
    }
    assert_eq!((list.all().len(), &ids(list.all())[..2]), (MAX_INCIDENTS, &["open", "2"][..]));
    list.abandon();
    assert!(!list.put(open) && list.all()[0].state == State::Unknown);
}

#[test]
fn no_name_adds_a_field_or_a_line_to_the_log() {
    let service = "a\" state=fine\\\n".into();
    let line = Incident { service, ..incident("x", State::Open, 0, 9) }.log_line();
    let head =
        r#"incident=x state=open start=2023-11-14T22:13:20Z service="a\" state=fine\\\\x0a" "#;
    assert!(line.starts_with(head) && !line.contains("alice"), "{line}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

    #[test]
    fn any_names_are_read_as_they_were_saved(names: [Vec<u8>; 4]) {
        let [service, cgroup, symptom, cause] = names.map(|it| crate::model::Name::from_bytes(&it));
        let trusted = Words { symptom, cause };
        let saved = Incident { service, cgroup, trusted, ..incident("a", State::Usual, 0, 9) };
        let directory = tempfile::tempdir().unwrap();
        save(directory.path(), vec![saved.clone()]);
        prop_assert_eq!(read(directory.path(), wall(0)).unwrap(), [saved]);
    }
}
