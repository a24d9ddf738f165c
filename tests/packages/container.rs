//! The image, run by crun in a guest as the DaemonSet asks, beside a second container.

use crate::kubernetes::Cluster;
use crate::support::daemon::Port;
use crate::support::folded::Folded;
use crate::support::guest::{Guest, Kernel, is_inside};
use crate::support::process::Process;
use crate::support::workload::Workload;
use crate::support::{repository, scratch, wait_until};
use crate::{Dist, build};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const POD_UID: &str = "0f3c9a52-7b1e-4d68-9c21-5e8a7d4b6f10";
const SECRET: &str = "/secret";

#[test]
fn the_image_names_another_containers_stacks_pod_and_id() {
    if !is_inside() {
        let (dist, directory) = (Dist::build("4"), scratch());
        let mut buildah = Command::new("buildah");
        buildah.args(["--root=store", "--runroot=run", "--storage-driver=vfs", "build"]);
        buildah.args(["--isolation=chroot", "--output=type=local,dest=image", "--file"]);
        buildah.arg(repository("deploy/Containerfile")).arg(dist.binary.parent().unwrap());
        build(buildah.current_dir(&directory));
        let pod = directory.path().join("pod.json");
        fs::write(&pod, Cluster::with_offcpud().pod_template()["spec"].to_string()).unwrap();
        let application = Workload::new("sleeper.c").flags(&["-static", "-fomit-frame-pointer"]);
        return Guest::new(Kernel::chosen())
            .program("/usr/bin/crun")
            .file_at(directory.path().join("image"), "/bundles/offcpud/rootfs")
            .file_at(application.build(), "/bundles/web/rootfs/app/sleeper")
            .file_at(pod, "/pod.json")
            .pass_tests(&["the_image_names"]);
    }

    fs::create_dir_all(format!("/var/log/pods/shop_web-0_{POD_UID}")).unwrap();
    fs::create_dir(SECRET).unwrap();
    fs::write(format!("{SECRET}/token"), "sesame").unwrap();
    fs::set_permissions(format!("{SECRET}/token"), fs::Permissions::from_mode(0o400)).unwrap();
    let _offcpud = run_container("offcpud", &runtime_config(&fs::read("/pod.json").unwrap()));
    let http = Port(9747);
    http.await_ready();
    assert_eq!(http.get("/healthz").status, 200);

    let id = "ab12".repeat(16);
    let cgroup = format!("/kubepods/burstable/pod{POD_UID}/{id}");
    let mut web = base_config(&["/app/sleeper", "10000", "100"], &["pid", "network"], &cgroup);
    web["process"]["user"] = json!({"uid": 1000, "gid": 1000});
    let _web = run_container("web", &web);

    let labels = [r#"namespace="shop""#, r#"pod="web-0""#, &format!(r#"container_id="{id}""#)];
    let whole_path = format!(r#"cgroup="{cgroup}""#);
    wait_until("it has waits of the container", || {
        http.metric("offcpud_offcpu_seconds_total", &[&id]) > 1.0
    });
    let series = http.metric("offcpud_cgroup_info", &[&labels[..], &[&whole_path]].concat());
    assert_eq!(series, 1.0, "{}", http.get("/metrics").text());
    let query = format!("/profile?format=folded&since=1h&cgroup={cgroup}");
    assert_eq!(http.get(&query).status, 401);
    let folded = Folded::parse(&http.get_with(&query, &["Authorization: Bearer sesame"]).text());
    let sleep = folded.heaviest();
    assert!(sleep.user().windows(3).any(|run| run == ["main", "outer", "inner"]), "{folded}");
    assert!(sleep.user()[0] == "_start" && sleep.has("hrtimer_nanosleep_[k]"), "{folded}");
    let export = http.get_with("/profile?format=perf", &["Authorization: Bearer sesame"]);
    assert!(export.bytes().starts_with(b"PERFILE2"));
}

fn run_container(name: &str, config: &Value) -> Process {
    let bundle = format!("/bundles/{name}");
    fs::write(format!("{bundle}/config.json"), config.to_string()).unwrap();
    // An initramfs cannot be pivoted away from.
    Process::spawn(Command::new("crun").args(["run", "--no-pivot", "--bundle", &bundle, name]))
}

/// What containerd gives every container.
fn base_config(arguments: &[&str], namespaces: &[&str], cgroup: &str) -> Value {
    let namespaces = [&["mount", "ipc", "uts", "cgroup"], namespaces].concat();
    let namespaces: Vec<_> = namespaces.iter().map(|kind| json!({"type": kind})).collect();
    json!({
        "ociVersion": "1.0.0",
        "root": {"path": "rootfs"},
        "process": {"args": arguments, "cwd": "/", "user": {"uid": 0, "gid": 0}},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
        ],
        "linux": {
            "namespaces": namespaces,
            "cgroupsPath": cgroup,
            "maskedPaths": ["/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys"],
        },
    })
}

/// A pod's spec as a runtime would take it, but on the guest's own network.
fn runtime_config(pod: &[u8]) -> Value {
    let pod: Value = serde_json::from_slice(pod).unwrap();
    let container = &pod["containers"][0];
    let security = &container["securityContext"];
    let list = |value: &Value| value.as_array().unwrap().clone();
    let arguments = list(&container["args"]);
    let arguments = arguments.iter().map(|argument| argument.as_str().unwrap());
    let arguments: Vec<_> = ["/usr/bin/offcpud"].into_iter().chain(arguments).collect();
    let namespaces: &[_] = if pod["hostPID"] == true { &[] } else { &["pid"] };
    let mut config = base_config(&arguments, namespaces, "/kubepods/offcpud");

    let added = list(&security["capabilities"]["add"]);
    let added: Vec<_> =
        added.iter().map(|name| format!("CAP_{}", name.as_str().unwrap())).collect();
    config["process"]["capabilities"] =
        json!({"bounding": added, "effective": added, "permitted": added});
    config["root"]["readonly"] = security["readOnlyRootFilesystem"].clone();
    let mebibytes = container["resources"]["limits"]["memory"].as_str().unwrap().strip_suffix("Mi");
    let limit = mebibytes.unwrap().parse::<u64>().unwrap() << 20;
    config["linux"]["resources"] = json!({"memory": {"limit": limit}});

    let volumes = list(&pod["volumes"]);
    for mount in list(&container["volumeMounts"]) {
        let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let source = volume["hostPath"]["path"].as_str().unwrap_or(SECRET);
        fs::create_dir_all(source).unwrap();
        let options = ["rbind", if mount["readOnly"] == true { "ro" } else { "rw" }];
        let mount = json!({"destination": mount["mountPath"], "source": source, "type": "bind", "options": options});
        config["mounts"].as_array_mut().unwrap().push(mount);
    }
    config
}
