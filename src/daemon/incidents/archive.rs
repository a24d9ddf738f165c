//! Incidents on disk: `incidents/ID.json` in the state directory.
//!
//! A file is written under another name and then renamed, so it is whole at all times. One that
//! cannot be read, such as a later release's, is neither changed nor deleted.

use super::incident::{Incident, State, seconds};
use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const DIRECTORY: &str = "incidents";
const UNFINISHED: &str = "unfinished.tmp";
const VERSION: u32 = 1;
const SIZE_LIMIT: u64 = 1 << 20;
/// Seconds since 1970 that every clock and calendar here can hold.
const TIME_LIMIT: u64 = 1 << 37;
/// An open incident's file is brought up to date after so many seconds. One that is much older than
/// that has no daemon behind it.
const REFRESH: u64 = 30;
const STALE: u64 = 4 * REFRESH;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    incident: T,
}

/// The incidents in a state directory, oldest first. A damaged file is skipped, with a warning.
pub fn read(state_dir: &Path, now: SystemTime) -> io::Result<Vec<Incident>> {
    let entries = match fs::read_dir(state_dir.join(DIRECTORY)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return fs::read_dir(state_dir).map(|_| Vec::new());
        }
        entries => entries?,
    };
    let mut incidents = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json"));
        let Some(id) = name.filter(|name| is_id(name)) else { continue };
        match read_file(&path, id) {
            Ok(incident) => incidents.push(incident),
            // The daemon has deleted it meanwhile.
            Err(_) if !path.exists() => {}
            Err(error) => tracing::warn!("skipping {}: {error:#}", path.display()),
        }
    }
    for incident in &mut incidents {
        if incident.is_open() && incident.seen + STALE < seconds(now) {
            incident.state = State::Unknown;
        }
    }
    incidents.sort_by(|a, b| (a.start, &a.id).cmp(&(b.start, &b.id)));
    Ok(incidents)
}

fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn read_file(path: &Path, id: &str) -> Result<Incident> {
    let file = path.metadata()?;
    ensure!(file.is_file() && file.len() <= SIZE_LIMIT, "it is no small regular file");
    let Stored::<serde_json::Value> { version, incident } =
        serde_json::from_slice(&fs::read(path)?)?;
    ensure!(version == VERSION, "it is of version {version}, and this release reads {VERSION}");
    // The error would quote what the file holds.
    let incident = serde_json::from_value::<Incident>(incident).ok();
    let is_sound = |it: &Incident| it.id == id && it.start <= it.seen && it.seen < TIME_LIMIT;
    incident.filter(is_sound).ok_or_else(|| anyhow::anyhow!("a field is missing or cannot be true"))
}

/// Keeps the directory in step with the daemon's list.
pub struct Archive {
    directory: PathBuf,
    /// What each file says, as far as that is known.
    written: FxHashMap<String, Incident>,
}

impl Archive {
    /// The closed ones among `known` were read from there.
    pub fn new(state_dir: &Path, known: &[Incident]) -> Self {
        // One that is unknown may still be open in its file, and one that is open has no file yet.
        let state = |it: &Incident| if it.state == State::Unknown { State::Open } else { it.state };
        let in_file = |it: &Incident| (it.id.clone(), Incident { state: state(it), ..it.clone() });
        let written = known.iter().filter(|it| !it.is_open()).map(in_file).collect();
        Self { directory: state_dir.join(DIRECTORY), written }
    }

    /// Writes what has changed, and deletes what is gone. What fails is tried again the next time.
    pub fn save(&mut self, incidents: &[Incident]) -> io::Result<()> {
        let (kept, directory): (FxHashSet<_>, _) =
            (incidents.iter().map(|it| &it.id).collect(), &self.directory);
        self.written.retain(|id, _| {
            kept.contains(id)
                || fs::remove_file(directory.join(format!("{id}.json")))
                    .is_err_and(|error| error.kind() != ErrorKind::NotFound)
        });
        for incident in incidents {
            let is_current = |file: &Incident| {
                (file.state, &file.public) == (incident.state, &incident.public)
                    && incident.seen < file.seen + REFRESH
            };
            if !self.written.get(&incident.id).is_some_and(is_current) {
                self.write(incident)?;
                self.written.insert(incident.id.clone(), incident.clone());
            }
        }
        Ok(())
    }

    fn write(&self, incident: &Incident) -> io::Result<()> {
        if !self.directory.is_dir() {
            DirBuilder::new().mode(0o700).create(&self.directory)?;
        }
        let unfinished = self.directory.join(UNFINISHED);
        let mut options = File::options();
        let mut file =
            options.write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
        let text = serde_json::to_string_pretty(&Stored { version: VERSION, incident })? + "\n";
        file.write_all(text.as_bytes())?;
        file.sync_data()?;
        fs::rename(unfinished, self.directory.join(format!("{}.json", incident.id)))
    }
}
