//! What a cgroup's path says of its systemd unit, container and pod.

use crate::model::Name;
use rustc_hash::FxHashMap;
use std::path::Path;

const UNIT_KINDS: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
const CONTAINER_ID_LENGTH: usize = 64;

/// Each field is empty where it does not apply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub unit: String,
    pub container_id: String,
    pub pod_uid: String,
    pub namespace: String,
    pub pod: String,
}

impl Identity {
    /// Knows the paths of both of Kubernetes' cgroup drivers, of Docker and of Podman.
    pub fn of(path: &str) -> Self {
        let parts = || path.rsplit('/');
        let unit = parts().find(|part| UNIT_KINDS.iter().any(|kind| part.ends_with(kind)));
        let is_id = |word: &&str| word.len() == CONTAINER_ID_LENGTH && is_hex(word);
        let container_id = path.rsplit(['/', '-', ':', '.']).find(is_id);
        let pod_uid = parts().filter(|_| path.contains("kubepods")).find_map(pod_uid);
        Self {
            unit: unit.unwrap_or_default().to_owned(),
            container_id: container_id.unwrap_or_default().to_owned(),
            pod_uid: pod_uid.unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn lacks_pod_name(&self) -> bool {
        !self.pod_uid.is_empty() && self.pod.is_empty()
    }
}

fn is_hex(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// From `podUID` or `kubepods-QOS-podUID.slice`. A static pod's UID has no dashes.
fn pod_uid(part: &str) -> Option<String> {
    let (_, rest) = part.split(['.', ':']).next()?.rsplit_once("pod")?;
    let uid = rest.replace('_', "-");
    (uid.len() >= 32 && uid.split('-').all(is_hex)).then_some(uid)
}

/// Namespaces and names by pod UID.
pub type Pods = FxHashMap<String, (String, String)>;

/// From the kubelet's directories `NAMESPACE_POD_UID`.
pub fn pods(logs: &Path) -> Pods {
    let pod = |entry: std::fs::DirEntry| {
        let name = Name::from_bytes(entry.file_name().as_encoded_bytes());
        let (namespace, rest) = name.split_once('_')?;
        let (pod, uid) = rest.rsplit_once('_')?;
        Some((uid.to_owned(), (namespace.to_owned(), pod.to_owned())))
    };
    std::fs::read_dir(logs).into_iter().flatten().flatten().filter_map(pod).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_drivers_give_the_pod_and_the_container() {
        let (uid, id) = ("0f3c9a52-7b1e-4d68-9c21-5e8a7d4b6f10", "ab12".repeat(16));
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for path in [
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/crio-{id}.scope/container"),
            format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
            format!("/kubepods/burstable/pod{uid}/{id}"),
            format!("/kubepods/pod{uid}/{id}"),
        ] {
            let identity = Identity::of(&path);
            assert_eq!((&*identity.pod_uid, &identity.container_id), (uid, &id), "{path}");
        }
    }

    #[test]
    fn the_innermost_unit_names_a_cgroup() {
        let unit = |path| Identity::of(path).unit;
        assert_eq!(unit("/system.slice/nginx.service/workers"), "nginx.service");
        assert_eq!(unit("/user.slice/user@1000.service/app.slice/a.scope"), "a.scope");
        assert_eq!(Identity::of("/kubepods.slice/podman"), Identity::default());
    }
}
