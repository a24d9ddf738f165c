//! Gives threads the names that their runtime has for them, of which the kernel keeps 15 bytes.

use super::{Finished, PATIENCE, StackFinisher};
use crate::capture::{Event, TaskEvent, Who};
use crate::target::{inner_id, read_until_hole};

impl<F: FnMut(Finished)> StackFinisher<F> {
    pub(super) fn name_threads(&mut self, event: &mut Event) {
        match event {
            Event::Wait(wait) => {
                let waker = wait.waker.as_mut().and_then(|waker| waker.who.as_mut());
                let others = waker.into_iter().chain(&mut wait.rivals);
                others.chain([&mut wait.who]).for_each(|who| self.name_thread(who));
            }
            Event::Sample(sample) => self.name_thread(&mut sample.who),
            Event::Ledger(ledger) => {
                self.name_thread(&mut ledger.who);
                if let Some(process) =
                    self.processes.get_mut(&ledger.who.pid).filter(|_| ledger.exited)
                {
                    process.thread_names.exited(ledger.who.tid);
                }
            }
            Event::Task { pid, tid, event: TaskEvent::Born { .. }, .. } => {
                let process = self.processes.get_mut(pid);
                if let Some(process) = process.filter(|it| it.space.borrow().runtime.is_some()) {
                    process.thread_names.born(*tid);
                }
            }
            _ => {}
        }
    }

    /// A thread's first wait may come only with the next drain, when it is gone.
    pub(super) fn name_newborns(&mut self) {
        let mut born = Vec::new();
        for (&pid, process) in &mut self.processes {
            born.extend(process.thread_names.take_born().into_iter().map(|tid| (pid, tid)));
        }
        for (pid, tid) in born {
            self.name_thread(&mut Who { pid, tid, ..Who::default() });
        }
    }

    fn name_thread(&mut self, who: &mut Who) {
        let Who { pid, tid, .. } = *who;
        // The leader's name is that of its process.
        let Some(process) = self.processes.get_mut(&pid).filter(|_| pid.0 != tid.0) else { return };
        let space = process.space.borrow();
        let Some(found) = space.runtime.as_ref().filter(|it| it.interpreter.knows_threads()) else {
            return;
        };
        let list = || {
            let interpreter = found.interpreter.clone();
            let list = move || interpreter.thread_names(&|at, size| read_until_hole(tid, at, size));
            self.deadline.run(PATIENCE, list).unwrap_or_default()
        };
        if let Some(name) = process.thread_names.get(tid, &who.comm, || inner_id(pid, tid), list) {
            who.comm = name;
        }
    }
}
