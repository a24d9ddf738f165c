//! Finds cgroup hierarchies, and cgroups in them. A recording uses one hierarchy throughout.

use crate::model::CgroupId;
use anyhow::{Context, Result, bail};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// The v1 controllers to go by where there is no v2, best first: perf's, then those that systemd
/// gives every unit.
const PREFERRED: [&str; 4] = ["perf_event", "pids", "memory", "cpu"];

/// A mounted cgroup hierarchy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hierarchy {
    /// `None` if none is mounted. The kernel's v2 hierarchy is used all the same.
    pub mount: Option<PathBuf>,
    /// The cgroup that is mounted there.
    pub root: PathBuf,
    /// A v1 hierarchy's mount options, which name its controllers. Empty for v2.
    pub controllers: Vec<String>,
}

/// Undoes the octal escapes of mountinfo.
fn unescape(field: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (from, to)| text.replace(from, to)).into()
}

fn parse_mounts(mountinfo: &str) -> Vec<Hierarchy> {
    let parse = |line: &str| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mount: Vec<_> = mount.split(' ').collect();
        let controllers = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => Vec::new(),
            ["cgroup", _, options] => options.split(',').map(str::to_owned).collect(),
            _ => return None,
        };
        let (root, mount) = (unescape(mount.get(3)?), Some(unescape(mount.get(4)?)));
        // In a cgroup namespace, the host's hierarchy reads `/../..`. Its paths are to be the host's.
        let root = root.components().filter(|&part| part != Component::ParentDir).collect();
        Some(Hierarchy { mount, root, controllers })
    };
    let mut found: Vec<_> = mountinfo.lines().filter_map(parse).collect();
    found.sort_by_key(|hierarchy| {
        let has = |name: &&str| hierarchy.controllers.iter().any(|own| own == name);
        let rank = PREFERRED.iter().position(has).unwrap_or(PREFERRED.len());
        (!hierarchy.controllers.is_empty(), rank, hierarchy.root.as_os_str().len())
    });
    found
}

/// The mounted hierarchies, best first.
pub fn mounted() -> Vec<Hierarchy> {
    parse_mounts(&String::from_utf8_lossy(
        &std::fs::read("/proc/self/mountinfo").unwrap_or_default(),
    ))
}

/// A cgroup that was asked for.
pub struct Found {
    pub hierarchy: Hierarchy,
    pub directory: PathBuf,
    pub id: CgroupId,
}

fn found_in(hierarchy: &Hierarchy, directory: &Path) -> Option<Found> {
    let metadata = directory.metadata().ok().filter(|metadata| metadata.is_dir())?;
    let same = metadata.dev() == hierarchy.mount.as_ref()?.metadata().ok()?.dev();
    let (hierarchy, directory) = (hierarchy.clone(), directory.to_owned());
    same.then(|| Found { hierarchy, directory, id: CgroupId(metadata.ino()) })
}

/// Finds a cgroup by its directory, or by its path within the best hierarchy that has it.
pub fn find(hierarchies: &[Hierarchy], path: &Path) -> Result<Found> {
    let within = |hierarchy: &Hierarchy| {
        let relative = path.strip_prefix(&hierarchy.root).or(path.strip_prefix("/"));
        found_in(hierarchy, &hierarchy.mount.as_ref()?.join(relative.unwrap_or(path)))
    };
    let direct = hierarchies.iter().find_map(|hierarchy| found_in(hierarchy, path));
    direct.or_else(|| hierarchies.iter().find_map(within)).with_context(|| {
        format!(
            "no cgroup {}: give its directory under /sys/fs/cgroup, or its path as \
             /proc/PID/cgroup shows it",
            path.display()
        )
    })
}

/// Finds a systemd unit's cgroup, which bears its name. That needs no word with systemd, so it
/// also works from a container, and when systemd itself hangs.
pub fn find_unit(hierarchies: &[Hierarchy], unit: &str) -> Result<Found> {
    let names = [unit.to_owned(), format!("{unit}.service")];
    for hierarchy in hierarchies {
        let mut level: Vec<PathBuf> = hierarchy.mount.iter().cloned().collect();
        // Level by level, so that a system unit wins over a user's or a container's.
        while !level.is_empty() {
            level = level.iter().flat_map(|directory| children(directory)).collect();
            let named = |path: &&PathBuf| {
                path.extension().is_some() && names.iter().any(|name| path.ends_with(name))
            };
            if let Some(found) = level.iter().filter(named).find_map(|d| found_in(hierarchy, d)) {
                return Ok(found);
            }
        }
    }
    bail!("no running unit {unit}: `systemctl list-units --state=running` names those that are")
}

/// The cgroups right below one.
pub fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path())
}

impl Hierarchy {
    /// Every cgroup in it now, with its path.
    pub fn scan(&self) -> Vec<(CgroupId, PathBuf)> {
        let Some(mount) = &self.mount else { return Vec::new() };
        let (mut found, mut pending) = (Vec::new(), vec![mount.clone()]);
        while let Some(directory) = pending.pop() {
            let (Ok(metadata), Ok(relative)) =
                (directory.metadata(), directory.strip_prefix(mount))
            else {
                continue;
            };
            let path = self.root.components().chain(relative.components()).collect();
            found.push((CgroupId(metadata.ino()), path));
            // A directory has two links, and one more for each directory in it.
            if metadata.nlink() != 2 {
                pending.extend(children(&directory));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_hosts_hierarchy_keeps_its_paths_in_a_container() {
        let mounts = parse_mounts("3 0 0:3 /../.. /sys/fs/cgroup ro - cgroup2 none rw");
        assert_eq!(mounts[0].root, Path::new("/"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn v2_comes_first_then_perfs_controller_wherever_they_are_mounted(
            place in "/[a-z \\\\]{1,12}", noise in "[^\n]*",
        ) {
            let escaped = place.replace('\\', "\\134").replace(' ', "\\040");
            let mounts = parse_mounts(&format!(
                "1 0 0:1 / /cpu rw - cgroup cgroup rw,cpu\n\
                 2 0 0:2 / /perf rw shared:1 - cgroup cgroup rw,perf_event\n\
                 {noise}\n\
                 3 0 0:3 / {escaped} rw - cgroup2 none rw,nsdelegate"
            ));
            let places: Vec<_> = mounts.into_iter().filter_map(|found| found.mount).collect();
            prop_assert_eq!(places, [&place, "/perf", "/cpu"].map(PathBuf::from));
        }
    }
}
