//! The second stage: names what the first has finished, and yields each thread's time as waits.

use super::accounts::Holder;
use super::catalog::Catalog;
use super::circumstances::Circumstances;
use super::finisher::Finished;
use super::running::Settlement;
use super::threads::{Threads, Tracked};
use crate::capture::{Event, Hierarchy, Ledger, Options, RawSample, RawWait, TaskEvent};
use crate::model::{Drain, Frame, Life, LifeEvent, Running, Update};
use crate::symbols::Namer;
use std::sync::Arc;
use std::time::Duration;

pub struct Accountant<F> {
    catalog: Catalog,
    threads: Threads,
    circumstances: Circumstances,
    cpu_hz: u32,
    has_warned: bool,
    emit: F,
}

impl<F: FnMut(Update)> Accountant<F> {
    pub fn new(namer: Namer, hierarchy: Hierarchy, options: &Options, emit: F) -> Self {
        let Options { threshold, cpu_hz, .. } = *options;
        let catalog = Catalog::new(namer, hierarchy);
        let circumstances = Circumstances::new(options.pace);
        Self {
            catalog,
            threads: Threads::new(threshold),
            circumstances,
            cpu_hz,
            has_warned: false,
            emit,
        }
    }

    /// Ends the recording, and gives the frames whose names came after their waits.
    pub fn into_late_frames(self) -> Vec<Arc<Frame>> {
        self.catalog.stacks.into_late_frames()
    }

    pub fn take_all(&mut self, batch: Vec<Finished>) {
        self.catalog.stacks.prepare(batch.iter().filter_map(|finished| match finished {
            Finished::UserStack(stack, files) => Some((&**stack, &files[..])),
            _ => None,
        }));
        batch.into_iter().for_each(|finished| self.take(finished));
    }

    pub fn take(&mut self, finished: Finished) {
        let catalog = &mut self.catalog;
        match finished {
            Finished::UserStack(stack, files) => catalog.stacks.define_user(*stack, &files),
            Finished::Remap(remap) => catalog.stacks.remap(remap),
            Finished::Host(_) => {}
            Finished::JitEnded(map) => catalog.stacks.end_jit(&map),
            Finished::Event(event) => match event {
                Event::KernelStack { id, frames, of_sample } => {
                    catalog.stacks.define_kernel(id, &frames, of_sample)
                }
                Event::Code { id, language, code } => {
                    catalog.stacks.interpreted.define(id, language, code)
                }
                Event::Object { id, object } => catalog.defined_objects.insert(id, object),
                Event::Cgroup { id, parent, name } => catalog.cgroups.made(id, parent, &name),
                Event::Named { pid, name, .. } => catalog.process_names.insert(pid, name),
                Event::Task {
                    time,
                    pid,
                    tid,
                    event: TaskEvent::Born { parent_pid, parent_tid },
                    ..
                } => {
                    if let Some(name) = catalog.process_names.get(&parent_pid).cloned() {
                        catalog.process_names.insert(pid, name);
                    }
                    let event = LifeEvent::Born { parent_pid, parent_tid };
                    (self.emit)(Update::Life(Life { time, pid, tid, event }));
                }
                Event::Wait(raw) => self.wait(&raw),
                Event::Sample(raw) => self.sample(&raw),
                Event::Ledger(ledger) => self.ledger(&ledger),
                Event::Dormancy(dormancy) => {
                    dormancy.begun.iter().for_each(|&serial| self.threads.lay_dormant(serial));
                    dormancy.unlisted.iter().for_each(|&serial| self.threads.rouse(serial));
                    // That keeps them from being forgotten.
                    for pid in &dormancy.processes {
                        catalog.process_names.get(pid);
                    }
                }
                Event::Survey(mut survey) => {
                    self.circumstances.complete(&mut survey);
                    (self.emit)(Update::Survey(survey.into()));
                }
                Event::Drain(drain) => self.drain(*drain),
                _ => {}
            },
        }
    }

    fn wait(&mut self, raw: &RawWait) {
        let wait = self.catalog.wait(raw);
        self.circumstances.note(&wait);
        let Tracked { accounts, running, .. } =
            self.threads.hear_of(raw.serial, &raw.who, raw.sum.last_end);
        running.note_stack(&wait.stack);
        match raw.since {
            None => accounts.add(wait, raw.sum),
            Some(since) => {
                accounts.close(since, wait).map(Update::Wait).into_iter().for_each(&mut self.emit);
            }
        }
    }

    fn sample(&mut self, raw: &RawSample) {
        let sample = Running {
            thread: self.catalog.thread(&raw.who),
            cgroup: self.catalog.cgroups.get(raw.cgroup),
            stack: self.catalog.stacks.join(raw.stacks, raw.who.pid, raw.last),
            time: raw.first,
            cpu: raw.cpu,
            duration: Duration::ZERO,
            samples: raw.count,
        };
        self.threads.hear_of(raw.serial, &raw.who, raw.last).running.add(sample);
    }

    fn ledger(&mut self, ledger: &Ledger) {
        let Ledger { ref who, time, .. } = *ledger;
        let catalog = &mut self.catalog;
        if who.pid.0 == who.tid.0 {
            catalog.process_names.insert(who.pid, who.comm.clone());
            self.circumstances.note_process(who.pid);
        }
        let holder =
            Holder { thread: catalog.thread(who), cgroup: catalog.cgroups.get(ledger.cgroup) };
        let description = ledger.open.as_ref().and_then(|open| open.description.as_ref());
        let place = description.map(|found| {
            (
                catalog.stacks.join(found.stacks, who.pid, time),
                catalog.object(found.object.as_ref()),
            )
        });
        let tracked = self.threads.hear_of(ledger.serial, who, ledger.read_at);
        tracked.running.follow(ledger.ran);
        tracked.accounts.enter(ledger, holder, place, &mut |wait| (self.emit)(Update::Wait(wait)));
        if ledger.exited {
            tracked.exited = Some(ledger.read_at);
            let life = Life { time, pid: who.pid, tid: who.tid, event: LifeEvent::Exited };
            (self.emit)(Update::Life(life));
        }
    }

    fn drain(&mut self, mut drain: Drain) {
        let mut running = Settlement::new(self.cpu_hz);
        let dormant = self.threads.drain(drain.end, |tracked| {
            if let Some((holder, time)) = tracked.accounts.holder() {
                let emit = &mut |running| (self.emit)(Update::Running(running));
                running.take(&mut tracked.running, holder, *time, emit);
            }
            let lived_until = tracked.exited.unwrap_or(tracked.heard_at);
            tracked.accounts.settle(lived_until, &mut |wait| (self.emit)(Update::Wait(wait)));
            tracked.accounts.check_running(tracked.running.total(), lived_until);
            drain.health.anomalies += tracked.accounts.take_anomalies();
        });
        if !dormant.0.is_empty() {
            (self.emit)(Update::Dormant(dormant));
        }
        running.finish(&mut |running| (self.emit)(Update::Running(running)));
        if drain.health.anomalies > 0 && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("a thread's time could not be true, which is a fault in offcpud");
        }
        (self.emit)(Update::Drain(drain));
        self.catalog.sweep();
    }
}
