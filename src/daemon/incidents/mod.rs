//! Incidents: the times in which a service is held up far more than usual.
//!
//! Each period gives cheap [`Readings`] of every service. One that stays well beyond its usual is
//! only a suspect. A report of the last periods must then have a finding for it, which also gives the
//! incident its words. All this has a thread of its own, which touches no disk: the [`Clerk`]
//! does that.

mod archive;
mod clerk;
mod detector;
mod examine;
mod incident;
mod list;
mod readings;
#[cfg(test)]
mod tests;
mod track;
mod usual;

pub use archive::read;
pub use clerk::Clerk;
pub use incident::{Incident, State, listing};
pub use list::List;
pub use readings::Readings;

use super::Daemon;
use crate::model::period::Period;
use detector::Detector;
use readings::Measure;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

/// How far back an examination reaches. The period in which an incident began would dilute it.
const EXAMINED: Duration = Duration::from_millis(5500);
/// After a long period with a suspect, the next is ended this early. So is one more, if that had no
/// look.
const HURRIED: Duration = Duration::from_millis(3100);

/// Opens and closes incidents until `periods` closes.
pub(super) fn watch(daemon: &Daemon, periods: Receiver<(Arc<Period>, Readings)>) {
    let (mut detector, mut recent) = (Detector::default(), VecDeque::<Arc<Period>>::new());
    let mut had_look = false;
    loop {
        let mut last = recent.iter().rev().take(if had_look { 1 } else { 2 });
        let is_slow = last.any(|period| period.length() > track::LONGEST_STEP);
        let patience = if is_slow { HURRIED } else { Duration::MAX };
        let next = periods.recv_timeout(patience).or_else(|error| {
            if error == RecvTimeoutError::Timeout {
                daemon.capture.hurry();
            }
            periods.recv()
        });
        let Ok((period, readings)) = next else { return };
        had_look = readings.looks > 0;
        let settings = daemon.settings();
        let config = &settings.config.incidents;
        if !config.enabled {
            (detector, recent) = Default::default();
            daemon.abandon_incidents();
            continue;
        }
        recent.push_back(period.clone());
        while recent.iter().skip(1).map(|it| it.length()).sum::<Duration>() >= EXAMINED {
            recent.pop_front();
        }
        let incidents = detector.add(&period.drain, readings, config, |suspects| {
            let periods = recent.iter().map(|period| &**period);
            let profile = examine::profile(periods, &daemon.header, settings.rules.clone());
            examine::cases(&profile, suspects, Measure::Stalls.least_bar(config) / 2.0)
        });
        if !detector.has_suspects() {
            recent.clear();
        }
        daemon.metrics().services_over_limit = detector.over_limit;
        let mut is_news = false;
        daemon.incidents.send_if_modified(|list| {
            let any = !incidents.is_empty();
            incidents.into_iter().for_each(|incident| is_news |= list.put(incident));
            any
        });
        if is_news {
            // History's thread saves them with the next period.
            daemon.capture.hurry();
        }
    }
}
