//! BPF programs of the tests' own, and what the kernel says of any.

use super::process::stdout_of;
use super::{repository, scratch};
use libbpf_rs::{Link, Object, ObjectBuilder, ProgramInput, ProgramMut, libbpf_sys};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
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

fn program<'a>(object: &'a Object, name: &str) -> ProgramMut<'a> {
    object.progs_mut().find(|it| it.name() == name).unwrap()
}

pub fn attach(object: &Object, name: &str) -> Link {
    program(object, name).attach().unwrap()
}

/// Runs a raw_tp program on this CPU, and gives its result.
pub fn run(object: &Object, name: &str, arguments: &[u64]) -> u64 {
    let mut arguments: Vec<_> = arguments.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let input = ProgramInput { context_in: Some(&mut arguments), ..Default::default() };
    program(object, name).test_run(input).unwrap().return_value.into()
}

/// Stages a scene until the kernel has told of every waking of a program's main thread. Some hosts
/// trace nothing while a task of their own has the CPU, not even a timer that interrupts it. A program
/// of the tests' own is the judge, so a waking that offcpud alone misses gets no second chance.
pub fn with_every_waking_told<T>(program: &Path, stage: impl Fn(&Path) -> T) -> T {
    // The judge knows the thread by a name that no other has.
    let (object, directory) = (load("untold"), scratch());
    let name = format!("t{:07}", rustix::thread::gettid().as_raw_nonzero());
    let renamed = directory.path().join(&name);
    std::os::unix::fs::symlink(program, &renamed).unwrap();
    let name = u64::from_ne_bytes(name.as_bytes().try_into().unwrap());
    let untold = || run(&object, "watch", &[name]);
    // The waking's comes first, or a sleep could be seen to begin and not to end.
    let _links = ["on_waking", "on_switch"].map(|hook| attach(&object, hook));
    let attempt = |_| {
        let (before, outcome) = (untold(), stage(&renamed));
        (untold() == before).then_some(outcome)
    };
    (0..10).find_map(attempt).expect("the kernel keeps wakings from every tracer")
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
