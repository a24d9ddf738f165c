//! A real server.

use super::findings::not_idle;
use super::is_whole_and_named;
use crate::support::folded::Folded;
use crate::support::java::{Jdk, Tomcat};
use crate::support::offcpud::Recorder;
use crate::support::wait_until;
use std::time::{Duration, Instant};

fn assert_stacks_are_whole_under_load(tomcat: &Tomcat) {
    let recorder = Recorder::attach(&tomcat.process, &["--drain-interval", "500ms"]);
    wait_until("there are Java frames", || recorder.folded_so_far().contains("Shop.main"));
    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while start.elapsed() < Duration::from_secs(3) {
                    tomcat.order();
                }
            });
        }
    });
    let recording = recorder.stop();
    let folded = Folded::parse(&recording.report(&["--format", "folded", "--wall"]));
    let workers = folded.filter(|line| line.comm.contains("-exec-"));
    let serving =
        workers.filter(|line| line.frames.iter().any(|it| it.starts_with("Shop.doGet (")));
    assert!(serving.total().as_millis() > 500, "{workers}");
    let woken = recording.report(&["--format", "folded", "--wakers", "--reason", "lock"]);
    let mut wakers = woken.lines().filter_map(|line| Some(line.split_once(";--;")?.1));
    assert!(wakers.any(|it| it.contains("Shop.doGet (") && it.contains("-exec-")), "{woken}");
    for (what, folded) in [("all threads", folded), ("the workers", workers)] {
        let share = folded.filter(is_whole_and_named).total().div_duration_f64(folded.total());
        println!("{:.3}% of the time of {what} has whole, named stacks", share * 100.0);
        assert!(share >= 0.99, "{}", folded.filter(|line| !is_whole_and_named(line)));
    }
}

fn assert_tomcat_is_followed(jdk: &Jdk) {
    let tomcat = Tomcat::start(jdk, "");
    tomcat.order();
    let idle = Recorder::attach(&tomcat.process, &["-d", "1s"]).finish();
    assert_eq!(not_idle(&idle), [""; 0], "{}", idle.report(&[]));
    assert_stacks_are_whole_under_load(&tomcat);
    drop(tomcat);
    assert_stacks_are_whole_under_load(&Tomcat::start(jdk, "-XX:ReservedCodeCacheSize=8m"));
}

#[test]
fn tomcat_is_idle_without_load_and_has_whole_stacks_under_it() {
    assert_tomcat_is_followed(&Jdk::debian());
    if std::env::var_os("OFFCPUD_JDKS").is_some() {
        // Tomcat 10.1 needs Java 11.
        Jdk::conda().iter().filter(|jdk| jdk.version >= 11).for_each(assert_tomcat_is_followed);
    }
}
