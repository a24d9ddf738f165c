//! The route for Parca and Pyroscope.

use super::{QUICK, hang, pause, start_hang_workload};
use crate::support::daemon::{Answer, Home};
use crate::support::peers::{pprof, pprof_total};
use crate::support::stores::Stored;
use crate::support::{assert_within, repository};
use std::fs;
use std::time::Duration;

/// The one route that a file in `deploy/profiles` names.
fn route_in(file: &str) -> String {
    let text = fs::read_to_string(repository("deploy/profiles").join(file)).unwrap();
    let routes: Vec<_> =
        text.split([' ', '"', ',']).filter(|it| it.starts_with("/debug")).collect();
    assert_eq!(routes.len(), 1, "{routes:?}");
    routes[0].to_owned()
}

#[test]
fn the_shipped_scrape_jobs_get_a_profile_that_both_stores_take() {
    let route = route_in("parca.yaml");
    assert_eq!(route_in("pyroscope.alloy"), route);
    let (home, mut target) = (Home::new(QUICK), start_hang_workload());
    let daemon = home.watch(&target);
    let mut files: [Vec<u8>; 3] = Default::default();
    hang(&mut target, || {
        pause(200);
        let requests = [
            format!("{route}?seconds=2"),
            // As for the second target of a job with `params`.
            format!("{route}?comm=victim&seconds=2&seconds=2"),
            "/debug/pprof/offcpu?seconds=2".to_owned(),
        ];
        let sent = requests.map(|request| daemon.http.send(&request, &[]));
        files = sent.map(|stream| Answer::read(stream).bytes());
    });
    let [both_threads, victim, for_pprof] = files.each_ref().map(|file| Stored::parse(file));

    let window = Duration::from_secs(2);
    assert_eq!([both_threads.objections(), victim.objections()].concat(), [""; 0]);
    assert_within(2.0, both_threads.total(), 2 * window, "two threads");
    assert_eq!(both_threads.time_under("hang"), both_threads.total(), "the process's frame");
    assert_within(2.0, both_threads.time_under("serve_request"), window, "the victim's stack");
    assert_within(2.0, both_threads.time_labelled("reason", "lock"), window, "its reason");
    assert_eq!(victim.time_labelled("verdict", "stall"), victim.total());
    assert!(victim.sample_count() < both_threads.sample_count());

    // Parca's scraper first parses a profile with pprof's own library.
    fs::write(home.path("store.pprof"), &files[0]).unwrap();
    let top = pprof(&["-top", "-nodefraction=0", home.path("store.pprof").to_str().unwrap()]);
    assert!(top.contains("Type: off_cpu") && pprof_total(&top) == both_threads.total(), "{top}");

    let hyphen = ["Pyroscope: no hyphen in a type", "Parca: types that can be queried"];
    assert_eq!(for_pprof.objections(), hyphen);
}
