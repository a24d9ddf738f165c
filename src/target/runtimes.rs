//! Which runtimes one process has, without recording it.

use super::{proc_maps, read_until_hole};
use crate::capture::Mapped;
use crate::deadline::Deadline;
use crate::model::{Name, Pid, Tid, Timestamp};
use crate::runtime::{self, Found, Loaded};
use crate::symbols::{Binaries, MappedFile};
use anyhow::{Context, Result};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);

/// An interpreter that can be followed.
pub struct FoundRuntime {
    pub found: Found,
    pub file: Name,
    /// Its process's memory can be read from outside.
    pub is_readable: bool,
}

/// Each interpreter in a process, or a note that says why it cannot be followed.
pub fn runtimes_in(pid: Pid) -> Result<Vec<Result<FoundRuntime, String>>> {
    let look = move || {
        let (thread, text) = proc_maps::read(pid, Tid(pid.0))?;
        let lines = proc_maps::lines(pid, Timestamp(0), &text).filter(|line| line.is_code);
        let mut code: Vec<_> = lines.map(|line| line.mapped).collect();
        code.retain(|mapped| mapped.path.is_absolute());
        code.dedup_by(|a, b| a.identity == b.identity);
        let is_readable =
            code.iter().any(|it| !read_until_hole(thread, it.range.start, 1).is_empty());
        Some((thread, code, is_readable))
    };
    let answer = Deadline::default().run(PATIENCE, look);
    let (thread, code, is_readable) = answer
        .with_context(|| format!("the memory of process {pid} is locked"))?
        .with_context(|| format!("there is no process {pid} whose mappings this user may read"))?;

    let mut binaries = Binaries::default();
    let examine = |Mapped { range, file_offset, path, identity, .. }| {
        let start = range.start;
        let binary =
            binaries.open(&MappedFile { pid, neighbours: &[], range, path: &path, identity });
        let file = binary.module().file_name();
        let Some(elf) = binary.elf() else {
            let is_likely = runtime::ALL.iter().any(|runtime| runtime.is_usually_in(&file));
            return is_likely.then(|| Err(format!("{file} may have one, but cannot be opened")));
        };
        let bias = start.wrapping_sub(elf.address_of(file_offset)?);
        let found = runtime::find(&Loaded { elf, file_name: &file, bias })?;
        let prepared = |found: Found| {
            let (name, interpreter) = (found.runtime.name, found.interpreter.clone());
            let prepare =
                move || interpreter.prepare(&|at, size| read_until_hole(thread, at, size));
            let why = match Deadline::default().run(PATIENCE, prepare).flatten() {
                Some(Ok(())) => return Ok(found),
                Some(Err(why)) => why,
                None if is_readable => "it has not started".to_owned(),
                None => "its memory is closed to offcpud".to_owned(),
            };
            Err(format!("no {name} frames from {file}: {why}"))
        };
        Some(found.and_then(prepared).map(|found| FoundRuntime { found, file, is_readable }))
    };
    Ok(code.into_iter().filter_map(examine).collect())
}
