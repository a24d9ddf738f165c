//! What a daemon adds to the page of a window. Times are milliseconds since 1970.

use crate::analysis::Profile;
use crate::render::story::{Lead, Status};
use serde::Serialize;

/// What was asked for, and what of it cannot be shown.
#[derive(Serialize)]
pub struct Served {
    /// The query's filters, by name and value.
    pub filters: Vec<(String, String)>,
    /// Sentences on what history lacks of the window, and on where history begins and ends.
    pub gaps: Vec<String>,
    /// What is wrong with the query.
    pub fault: Option<String>,
    /// `None` in a page to be saved, which asks the daemon for nothing.
    #[serde(skip)]
    pub history: Option<History>,
}

/// The span of a daemon's history, and the window in it.
#[derive(Serialize)]
pub struct History {
    pub oldest: u64,
    pub now: u64,
    pub window: (u64, u64),
    /// What the fields for times begin with.
    pub fields: (String, String),
    /// The name of the time zone in which they are read.
    pub zone: String,
}

impl Served {
    /// What a report's verdict comes to for the whole window, of which it may have seen a part.
    pub(super) fn revise(&self, lead: Lead, profile: &Profile) -> Lead {
        let blind =
            |sentence: &str| Lead { status: Status::Blind, sentences: vec![sentence.into()] };
        match (&profile.why_empty, lead.status) {
            _ if self.fault.is_some() => blind("No window is open."),
            _ if profile.recording.header.is_none() => blind("Nothing is known of this window."),
            (Some(why), Status::Blind | Status::Clear) if profile.passing().next().is_none() => {
                blind(&format!("Nothing is shown, since {why}."))
            }
            (_, Status::Clear) if !self.gaps.is_empty() => {
                blind("No findings in what was recorded, but a part of this window is missing.")
            }
            _ => lead,
        }
    }
}
