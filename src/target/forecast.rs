//! Which runtimes a recording is likely to meet. Loading a walker takes a tenth of a second or two,
//! in which a process's waits would lack their interpreted frames.

use super::proc_maps;
use crate::deadline::Deadline;
use crate::model::{Pid, Tid, Timestamp};
use crate::runtime::{self, Runtime};
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long the processes are looked at, in all.
const PATIENCE: Duration = Duration::from_millis(50);

/// The runtimes whose usual files these processes map, or this program is or is run by.
pub fn likely_runtimes(processes: Vec<Pid>, program: Option<&OsStr>) -> Vec<&'static Runtime> {
    let program = program.map(PathBuf::from);
    let look = move || {
        let (start, mut names) = (Instant::now(), Vec::new());
        names.extend(program.as_deref().and_then(names_of_program).into_iter().flatten());
        for pid in processes.into_iter().take_while(|_| start.elapsed() < PATIENCE) {
            let Some((_, text)) = proc_maps::read(pid, Tid(pid.0)) else { continue };
            let code = proc_maps::lines(pid, Timestamp(0), &text).filter(|line| line.is_code);
            names.extend(code.map(|line| file_name(&line.mapped.path)));
        }
        names
    };
    let names = Deadline::default().run(PATIENCE * 10, look).unwrap_or_default();
    let is_likely = |runtime: &&Runtime| names.iter().any(|name| runtime.is_usually_in(name));
    runtime::ALL.iter().copied().filter(is_likely).collect()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Its file's name, and if it is a script, its first line.
fn names_of_program(program: &Path) -> Option<[String; 2]> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let in_path = std::env::split_paths(&search).map(|directory| directory.join(program));
    let path =
        in_path.chain([program.to_owned()]).find(|path| path.is_file())?.canonicalize().ok()?;
    let mut start = Vec::new();
    std::fs::File::open(&path).ok()?.take(128).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
    Some([file_name(&path), String::from_utf8_lossy(line.unwrap_or_default()).into_owned()])
}
