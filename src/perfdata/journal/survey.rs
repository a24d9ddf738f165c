//! A survey as postcard stores it. As in `stored`, these types are the file format.

use super::stored::{Address, Id, nanos};
use crate::model::{self, Name, Pid, Tid};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

#[derive(Serialize, Deserialize)]
enum Endpoint {
    Inet { address: Address, network: u32 },
    Unix(String),
    File(String),
    Udp(u16),
}

/// A definition.
#[derive(Serialize, Deserialize)]
pub struct Listeners(Vec<(u32, Endpoint)>);

#[derive(Serialize, Deserialize)]
struct Sighting {
    /// A position in [`SIGHTS`]. A reader skips those beyond it.
    sight: u8,
    pid: u32,
    process: String,
    at: Endpoint,
    time: u64,
    oldest: u64,
}

const SIGHTS: [model::Sight; 7] = {
    use model::Sight::*;
    [Queued, Unanswered, Watched, Owed, HoldsLock, FacesLock, Silent]
};

#[derive(Serialize, Deserialize)]
enum Resource {
    Cpu { quota: u64, period: u64 },
    Memory { bytes: u64, span: u64, hits: u64, refaults: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Survey {
    span: u64,
    looks: u32,
    pub listeners: Id,
    sightings: Vec<Sighting>,
    backlogs: Vec<(Endpoint, u64)>,
    omitted: u64,
    limits: Vec<(String, Vec<u32>, Resource)>,
    titles: Vec<(u32, String)>,
    children: Vec<(u32, u32)>,
}

fn name(text: String) -> Name {
    text.as_str().into()
}

impl From<&model::Endpoint> for Endpoint {
    fn from(endpoint: &model::Endpoint) -> Self {
        match *endpoint {
            model::Endpoint::Inet { address, network } => {
                Self::Inet { address: address.into(), network }
            }
            model::Endpoint::Unix(ref path) => Self::Unix(path.to_string()),
            model::Endpoint::File(ref path) => Self::File(path.to_string()),
            model::Endpoint::Udp(port) => Self::Udp(port),
        }
    }
}

impl From<Endpoint> for model::Endpoint {
    fn from(endpoint: Endpoint) -> Self {
        match endpoint {
            Endpoint::Inet { address, network } => Self::Inet { address: address.into(), network },
            Endpoint::Unix(path) => Self::Unix(name(path)),
            Endpoint::File(path) => Self::File(name(path)),
            Endpoint::Udp(port) => Self::Udp(port),
        }
    }
}

impl Listeners {
    pub fn of(listeners: &[model::Listener]) -> Self {
        Self(listeners.iter().map(|it| (it.pid.0, (&it.at).into())).collect())
    }

    pub fn in_model(self) -> Arc<[model::Listener]> {
        self.0
            .into_iter()
            .map(|(pid, at)| model::Listener { pid: Pid(pid), at: at.into() })
            .collect()
    }
}

impl Survey {
    pub fn of(survey: &model::Survey, listeners: Id) -> Self {
        let sighting = |it: &model::Sighting| Sighting {
            sight: SIGHTS.iter().take_while(|&&sight| sight != it.sight).count() as u8,
            pid: it.pid.0,
            process: it.process.to_string(),
            at: (&it.at).into(),
            time: nanos(it.time),
            oldest: nanos(it.oldest),
        };
        let limit = |it: &model::Limit| {
            let on = match it.on {
                model::Resource::Cpu { quota, period } => {
                    Resource::Cpu { quota: nanos(quota), period: nanos(period) }
                }
                model::Resource::Memory { bytes, span, hits, refaults } => {
                    Resource::Memory { bytes, span: nanos(span), hits, refaults }
                }
            };
            (it.cgroup.to_string(), it.pids.iter().map(|pid| pid.0).collect(), on)
        };
        Self {
            span: nanos(survey.span),
            looks: survey.looks,
            listeners,
            sightings: survey.sightings.iter().map(sighting).collect(),
            backlogs: survey.backlogs.iter().map(|(at, time)| (at.into(), nanos(*time))).collect(),
            omitted: survey.omitted,
            limits: survey.limits.iter().map(limit).collect(),
            titles: survey.titles.iter().map(|it| (it.pid.0, it.text.to_string())).collect(),
            children: survey.children.iter().map(|(parent, child)| (parent.0, child.0)).collect(),
        }
    }

    pub fn in_model(self, listeners: Arc<[model::Listener]>) -> model::Survey {
        let time = Duration::from_nanos;
        let sighting = |it: Sighting| {
            Some(model::Sighting {
                sight: *SIGHTS.get(usize::from(it.sight))?,
                pid: Pid(it.pid),
                process: name(it.process),
                at: it.at.into(),
                time: time(it.time),
                oldest: time(it.oldest),
            })
        };
        let limit = |(cgroup, pids, on): (String, Vec<u32>, Resource)| {
            let on = match on {
                Resource::Cpu { quota, period } => {
                    model::Resource::Cpu { quota: time(quota), period: time(period) }
                }
                Resource::Memory { bytes, span, hits, refaults } => {
                    model::Resource::Memory { bytes, span: time(span), hits, refaults }
                }
            };
            model::Limit { cgroup: name(cgroup), pids: pids.into_iter().map(Pid).collect(), on }
        };
        let title = |(pid, text)| model::Title { pid: Pid(pid), text: name(text) };
        model::Survey {
            span: time(self.span),
            looks: self.looks,
            listeners,
            sightings: self.sightings.into_iter().filter_map(sighting).collect(),
            backlogs: self.backlogs.into_iter().map(|(at, span)| (at.into(), time(span))).collect(),
            omitted: self.omitted,
            limits: self.limits.into_iter().map(limit).collect(),
            titles: self.titles.into_iter().map(title).collect(),
            children: self.children.into_iter().map(|(tid, pid)| (Tid(tid), Pid(pid))).collect(),
        }
    }
}
