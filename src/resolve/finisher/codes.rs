//! Turns what a walker has copied of an interpreted function into its definition.

use super::mappings::REST_WHEN_LOCKED;
use super::{Finished, PATIENCE, StackFinisher};
use crate::capture::{Event, Generation};
use crate::model::Pid;
use crate::runtime::{CodeId, CodeRecord, Found};
use crate::target::read_until_hole;
use std::time::Instant;

impl<F: FnMut(Finished)> StackFinisher<F> {
    pub(super) fn define_code(
        &mut self,
        id: CodeId,
        pid: Pid,
        generation: Generation,
        record: CodeRecord,
    ) {
        let Some(found) = self.runtimes.of(generation) else { return };
        let record = self.completed(pid, &found, &record).unwrap_or(record);
        let (language, code) = (found.language(), found.interpreter.code(&record));
        (self.pass_on)(Finished::Event(Event::Code { id, language, code }));
    }

    fn completed(&mut self, pid: Pid, found: &Found, record: &CodeRecord) -> Option<CodeRecord> {
        let process =
            self.processes.get_mut(&pid).filter(|_| found.interpreter.completes_records())?;
        if process.is_locked() {
            return None;
        }
        let (interpreter, thread, mut record) =
            (found.interpreter.clone(), process.thread, record.clone());
        let completed = self.deadline.run(PATIENCE, move || {
            interpreter.complete(&|at, size| read_until_hole(thread, at, size), &mut record);
            record
        });
        if completed.is_none() {
            tracing::warn!("the memory of process {pid} is locked, so its frames lack lines");
            process.rest_until = Some(Instant::now() + REST_WHEN_LOCKED);
        }
        completed
    }
}
