//! The cgroup limits that processes run into, read from the controllers' files in v1 and v2.

use crate::capture::{Hierarchy, mounted_hierarchies};
use crate::model::{Limit, Name, Pid, Resource};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a cgroup at its memory limit is watched, when it is first found so.
const FIRST_WATCH: Duration = Duration::from_millis(200);
/// Older counts say little of the present.
const STALE_AFTER: Duration = Duration::from_secs(30);

/// A cgroup's directory, and its path within its hierarchy.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    directory: PathBuf,
    path: PathBuf,
}

#[derive(Clone, Copy)]
struct Counts {
    at: Instant,
    hits: u64,
    refaults: u64,
}

#[derive(Default)]
pub struct Limits {
    hierarchies: Option<Vec<Hierarchy>>,
    counts: FxHashMap<PathBuf, Counts>,
}

impl Limits {
    /// The quotas of processes that were throttled, and the memory limits at which those stand that
    /// waited for the disk.
    pub fn read(&mut self, throttled: &[Pid], reading: &[Pid]) -> Vec<Limit> {
        let mut limits = Vec::new();
        for ((place, (quota, period)), pids) in self.group(throttled, "cpu", tightest_quota) {
            limits.push(Limit { cgroup: place.name(), pids, on: Resource::Cpu { quota, period } });
        }
        let full = self.group(reading, "memory", reached_limit);
        self.counts.retain(|_, counts| counts.at.elapsed() < STALE_AFTER);
        let known = self.counts.len();
        for (Place { directory, .. }, _) in full.keys() {
            self.counts.entry(directory.clone()).or_insert_with(|| counts(directory));
        }
        if self.counts.len() > known {
            std::thread::sleep(FIRST_WATCH);
        }
        for ((place, bytes), pids) in full {
            let now = counts(&place.directory);
            let before = self.counts.insert(place.directory.clone(), now).unwrap_or(now);
            let (span, hits) = (now.at - before.at, now.hits.saturating_sub(before.hits));
            let refaults = now.refaults.saturating_sub(before.refaults);
            let on = Resource::Memory { bytes, span, hits, refaults };
            limits.push(Limit { cgroup: place.name(), pids, on });
        }
        limits
    }

    /// Processes by what `find` makes of their cgroup and its ancestors.
    fn group<T: Clone + Eq + std::hash::Hash>(
        &mut self,
        pids: &[Pid],
        controller: &str,
        find: fn(Vec<Place>) -> Option<T>,
    ) -> FxHashMap<T, Vec<Pid>> {
        let (mut groups, mut found) = (FxHashMap::<T, Vec<Pid>>::default(), FxHashMap::default());
        for &pid in pids {
            let hierarchies = self.hierarchies.get_or_insert_with(mounted_hierarchies);
            let memberships = read(Path::new(&format!("/proc/{pid}")), "cgroup");
            let places = lineage(&memberships, controller, hierarchies);
            let Some(own) = places.first().cloned() else { continue };
            if let Some(limit) = found.entry(own).or_insert_with(|| find(places)) {
                groups.entry(limit.clone()).or_default().push(pid);
            }
        }
        groups
    }
}

impl Place {
    fn name(&self) -> Name {
        Name::from_bytes(self.path.as_os_str().as_encoded_bytes())
    }
}

/// A process's cgroup for a controller, and then its ancestors.
fn lineage(memberships: &str, controller: &str, hierarchies: &[Hierarchy]) -> Vec<Place> {
    let has_it = |it: &&Hierarchy| it.controllers.iter().any(|own| own == controller);
    let v1 = hierarchies.iter().find(has_it);
    let hierarchy = v1.or_else(|| hierarchies.iter().find(|it| it.controllers.is_empty()));
    let path = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let wanted = if v1.is_some() { controller } else { "" };
        controllers.split(',').any(|own| own == wanted).then_some(Path::new(path))
    });
    let place = |path: &Path| {
        let within = path.strip_prefix(&hierarchy?.root).ok()?;
        Some(Place { directory: hierarchy?.mount.as_ref()?.join(within), path: path.to_owned() })
    };
    path.into_iter().flat_map(Path::ancestors).map_while(place).collect()
}

fn read(directory: &Path, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(directory.join(file)).unwrap_or_default()).into_owned()
}

fn number(directory: &Path, file: &str) -> Option<u64> {
    read(directory, file).trim().parse().ok()
}

/// The sum of the lines of a file such as memory.stat whose keys are among these.
fn sum_of(text: &str, keys: &[&str]) -> u64 {
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    let values = lines.filter(|(key, _)| keys.contains(key)).map(|(_, value)| value.parse());
    values.flatten().fold(0, u64::saturating_add)
}

/// Of several quotas, that which has throttled is the one that counts, and then the lowest.
fn tightest_quota(places: Vec<Place>) -> Option<(Place, (Duration, Duration))> {
    let quota = |place: Place| {
        let at = &place.directory;
        let (quota, period) = match read(at, "cpu.max").trim().split_once(' ') {
            Some((quota, period)) => (quota.parse().ok()?, period.parse().ok()?),
            None => (number(at, "cpu.cfs_quota_us")?, number(at, "cpu.cfs_period_us")?),
        };
        let has_throttled = sum_of(&read(at, "cpu.stat"), &["nr_throttled"]) > 0;
        has_throttled.then(|| (place, [quota, period].map(Duration::from_micros).into()))
    };
    let quotas = places.into_iter().filter_map(quota);
    quotas.min_by_key(|(_, (quota, period)): &(_, (Duration, Duration))| {
        quota.as_micros() * 1000 / period.as_micros().max(1)
    })
}

/// The innermost cgroup that uses nine tenths of its limit, and that limit.
fn reached_limit(places: Vec<Place>) -> Option<(Place, u64)> {
    places.into_iter().find_map(|place| {
        let at = &place.directory;
        let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"];
        let limit = limits.into_iter().filter_map(|file| number(at, file)).min()?;
        let usage = number(at, "memory.current").or_else(|| number(at, "memory.usage_in_bytes"))?;
        (usage >= limit - limit / 10).then_some((place, limit))
    })
}

fn counts(directory: &Path) -> Counts {
    let statistics = read(directory, "memory.stat");
    // In v1, those that count its descendants have a prefix.
    let in_v1 = ["total_workingset_refault_file", "total_workingset_refault_anon"];
    let in_v2 = ["workingset_refault_file", "workingset_refault_anon"];
    let refaults = sum_of(&statistics, &in_v1).max(sum_of(&statistics, &in_v2));
    let hits = number(directory, "memory.failcnt")
        .unwrap_or_else(|| sum_of(&read(directory, "memory.events"), &["high", "max"]));
    Counts { at: Instant::now(), hits, refaults }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn hierarchy(mount: &Path, controllers: &[&str]) -> Hierarchy {
        let controllers = controllers.iter().map(|&name| name.to_owned()).collect();
        Hierarchy { mount: Some(mount.to_owned()), root: "/".into(), controllers }
    }

    #[test]
    fn the_quota_is_that_of_the_ancestor_that_throttles() {
        let mount = tempfile::tempdir().unwrap();
        for (path, max, throttled) in
            [("a", "20000 100000", 7), ("a/b", "10000 100000", 0), ("a/b/c", "max 100000", 0)]
        {
            let directory = mount.path().join(path);
            std::fs::create_dir(&directory).unwrap();
            std::fs::write(directory.join("cpu.max"), format!("{max}\n")).unwrap();
            std::fs::write(directory.join("cpu.stat"), format!("nr_throttled {throttled}\n"))
                .unwrap();
        }
        let places = lineage("0::/a/b/c\n", "cpu", &[hierarchy(mount.path(), &[])]);
        let (place, (quota, _)) = tightest_quota(places).unwrap();
        assert_eq!((&*place.name(), quota.as_millis()), ("/a", 20));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_v1_controller_has_its_own_path(name in "[a-z :]{1,9}", noise in "[^\n:]*") {
            let all = [hierarchy("/v2".as_ref(), &[]), hierarchy("/v1".as_ref(), &["cpuacct", "cpu"])];
            let memberships = format!("{noise}\n5:cpuset:/no\n4:cpuacct,cpu:/{name}\n0::/other\n");
            let first = |controller| lineage(&memberships, controller, &all)[0].directory.clone();
            prop_assert_eq!(first("cpu"), Path::new("/v1").join(name));
            prop_assert_eq!(first("memory"), Path::new("/v2/other"));
        }
    }
}
