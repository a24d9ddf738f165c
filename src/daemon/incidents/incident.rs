//! An incident, and the forms in which it is told.

use crate::model::Name;
use crate::render::units::rfc3339;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::time::{Duration, SystemTime};

/// The version of [`listing`].
const LISTING_VERSION: u32 = 1;

/// A time in which a service was held up far more than usual.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// Letters, digits and hyphens.
    pub id: String,
    /// Seconds since 1970: when it began, and when it was last seen to go on.
    pub start: u64,
    pub seen: u64,
    pub state: State,
    /// A port, a Unix socket, or else a program.
    pub service: Name,
    pub cgroup: Name,
    pub public: Words,
    /// With processes' titles.
    pub trusted: Words,
}

/// How an incident stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Open,
    Recovered,
    /// It lasted until it was taken for the usual.
    Usual,
    /// The daemon stopped watching, or the service was gone.
    Unknown,
}

/// What a report said when the incident opened, or when it last grew far worse.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Words {
    pub symptom: Name,
    pub cause: Name,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Recovered => "recovered",
            Self::Usual => "usual",
            Self::Unknown => "unknown",
        }
    }
}

impl Incident {
    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn end(&self) -> Option<u64> {
        (!self.is_open()).then_some(self.seen)
    }

    /// The time that it is known to have lasted.
    pub fn stretch(&self) -> Range<SystemTime> {
        let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        time(self.start)..time(self.seen)
    }

    fn page(&self) -> String {
        format!("/?incident={}", self.id)
    }

    /// In logfmt. Many can read a log, so it has no titles.
    pub fn log_line(&self) -> String {
        let Self { id, state, service, cgroup, public: Words { symptom, cause }, .. } = self;
        let (Range { start, end }, state) = (self.stretch(), state.name());
        let mut line = format!("incident={id} state={state} start={}", rfc3339(start));
        line.extend(self.end().map(|_| format!(" end={}", rfc3339(end))));
        let texts: [&str; 5] = [service, cgroup, symptom, cause, &self.page()];
        for (key, text) in ["service", "cgroup", "symptom", "cause", "page"].iter().zip(texts) {
            // A name has no control characters.
            line += &format!(" {key}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        }
        line
    }
}

/// Seconds since 1970.
pub fn seconds(time: SystemTime) -> u64 {
    crate::history::files::millis(time) / 1000
}

/// The JSON of incidents that are given oldest first. It has the newest first.
pub fn listing(incidents: &[Incident], trusted: bool) -> serde_json::Value {
    let listed = |incident: &Incident| {
        let Incident { id, start, state, service, cgroup, .. } = incident;
        let Words { symptom, cause } = if trusted { &incident.trusted } else { &incident.public };
        serde_json::json!({
            "id": id, "start": start, "end": incident.end(), "state": state, "service": service,
            "cgroup": cgroup, "symptom": symptom, "cause": cause, "page": incident.page(),
        })
    };
    let incidents: Vec<_> = incidents.iter().rev().map(listed).collect();
    serde_json::json!({ "version": LISTING_VERSION, "incidents": incidents })
}
