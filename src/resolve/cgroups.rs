//! The paths of cgroups, also of those that are already gone.

use super::aging::Aging;
use crate::capture::Hierarchy;
use crate::model::{Cgroup, CgroupId, Name};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Cgroups {
    hierarchy: Hierarchy,
    /// What the last scan found, and what was made since.
    existing: FxHashMap<CgroupId, Arc<Cgroup>>,
    scanned: usize,
    scanned_this_period: bool,
    /// Outlives a scan that no longer finds them.
    recent: Aging<CgroupId, Arc<Cgroup>>,
}

impl Cgroups {
    pub fn new(hierarchy: Hierarchy) -> Self {
        let (existing, recent) = Default::default();
        let mut cgroups =
            Self { hierarchy, existing, scanned: 0, scanned_this_period: false, recent };
        cgroups.scan();
        cgroups
    }

    fn scan(&mut self) {
        let cgroups = self.hierarchy.scan().into_iter().map(|(id, path)| {
            let path = Name::from_bytes(path.as_os_str().as_encoded_bytes());
            (id, Arc::new(Cgroup { id, path }))
        });
        self.existing = cgroups.collect();
        self.scanned = self.existing.len();
        self.scanned_this_period = true;
    }

    pub fn made(&mut self, id: CgroupId, parent: CgroupId, name: &Name) {
        let path = format!("{}/{name}", self.get(parent).path.trim_end_matches('/'));
        let cgroup = Arc::new(Cgroup { id, path: path.as_str().into() });
        self.existing.insert(id, cgroup.clone());
        self.recent.insert(id, cgroup);
    }

    /// One outside what is mounted here goes by its id.
    pub fn get(&mut self, id: CgroupId) -> Arc<Cgroup> {
        if let Some(cgroup) = self.recent.get(&id) {
            return cgroup.clone();
        }
        if !self.existing.contains_key(&id) && !self.scanned_this_period {
            self.scan();
        }
        let unknown = || {
            // The root of a hierarchy is its first node.
            let path = if id.0 == 1 { "/".into() } else { format!("/[cgroup {id}]") };
            Arc::new(Cgroup { id, path: path.as_str().into() })
        };
        let cgroup = self.existing.get(&id).cloned().unwrap_or_else(unknown);
        self.recent.get_or(id, || cgroup).clone()
    }

    /// Marks a drain.
    pub fn sweep(&mut self) {
        if self.existing.len() > 2 * self.scanned + 1000 {
            self.scan();
        }
        self.scanned_this_period = false;
        self.recent.sweep();
    }
}
