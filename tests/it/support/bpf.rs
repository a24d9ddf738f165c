//! BPF programs of the tests' own, and what the kernel says of any.

use super::process::stdout_of;
use super::{repository, scratch};
use libbpf_rs::{Object, ObjectBuilder, libbpf_sys};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::str::FromStr;

/// The object file of `tests/workloads/NAME.bpf.c`. A guest has it ready-built.
pub fn compile(name: &str) -> Vec<u8> {
    if super::guest::is_inside() {
        return fs::read(format!("/workloads/{name}.o")).unwrap();
    }
    let directory = scratch();
    let headers = directory.path().join("bpf");
    fs::create_dir(&headers).unwrap();
    for (name, text) in libbpf_sys::API_HEADERS {
        fs::write(headers.join(name), text).unwrap();
    }
    let arch = if cfg!(target_arch = "x86_64") { "x86" } else { "arm64" };
    let mut clang = Command::new("clang");
    clang.args(["-target", "bpf", "-g", "-O2", "-Wall", "-Werror", "-I.", "-o", "object", "-c"]);
    clang.arg(repository(&format!("tests/workloads/{name}.bpf.c")));
    stdout_of(clang.arg(format!("-D__TARGET_ARCH_{arch}")).current_dir(&directory));
    fs::read(directory.path().join("object")).unwrap()
}

pub fn load(name: &str) -> Object {
    ObjectBuilder::default().open_memory(&compile(name)).unwrap().load().unwrap()
}

/// A field of what the kernel says of a descriptor in `/proc`.
pub fn field<T: FromStr>(information: &str, name: &str) -> Option<T> {
    let value = information.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.trim().parse().ok()
}

/// The same of a descriptor of our own.
pub fn field_of<T: FromStr>(descriptor: &OwnedFd, name: &str) -> Option<T> {
    let path = format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd());
    field(&fs::read_to_string(path).ok()?, name)
}
