//! Entries to updates. Nothing that a file says is trusted.

use super::extras::{self, Found};
use super::stored::{self, Id, flag, kind, tag};
use super::survey::{Listeners, Survey};
use super::{ENTRY_LIMIT, census};
use crate::model::{
    BuildId, Census, Cgroup, CgroupId, Changes, Crowd, Delivery, Dormant, Frame, Header, Language,
    Listener, Mapping, Meanwhile, Module, Name, Object, Peer, Pid, Running, Segment, Stack, Symbol,
    Thread, ThreadWaker, Tid, Timestamp, Turn, Update, Wait, WaitKind, Waker, WakerTime,
};
use anyhow::{Context, Result, bail, ensure};
use postcard::from_bytes;
use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

/// Decodes a journal that arrives in stretches.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    position: usize,
    /// Those of the last wait and of the last running time.
    time: u64,
    running_time: u64,
    dormant_time: u64,
    dormant: Dormant,
    begun: Vec<Arc<Wait>>,
    tables: Tables,
}

impl Decoder {
    pub fn feed(&mut self, stretch: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.position));
        self.bytes.extend_from_slice(stretch);
    }

    /// Has frames that are yet to be decoded take their names from those that `late` defines.
    pub fn name_late(&mut self, mut late: Self) -> Result<()> {
        ensure!(late.update()?.is_none(), "its late frames hold more than frames");
        for frame in late.tables.frames.0 {
            let place = (frame.address, frame.mapping.clone());
            // Two processes can have different code at one address. Then neither gets a name.
            let known = self.tables.late.entry(place).or_insert_with(|| frame.symbols.clone());
            if *known != frame.symbols {
                *known = Arc::default();
            }
        }
        Ok(())
    }

    /// The first entry, or `None` until enough has been fed.
    pub fn header(&mut self) -> Result<Option<Header>> {
        let Some((kind, body)) = self.entry()? else { return Ok(None) };
        ensure!(kind == kind::HEADER, "it does not begin with a header");
        Ok(Some(from_bytes::<stored::Header>(&self.bytes[body])?.into()))
    }

    /// The next update, or `None` until more has been fed.
    pub fn update(&mut self) -> Result<Option<Update>> {
        while let Some((kind, body)) = self.entry()? {
            let body = &self.bytes[body];
            return Ok(Some(match kind {
                kind::WAIT => Update::Wait(self.tables.wait(extras::split(body)?, &mut self.time)?),
                kind::RUNNING => {
                    Update::Running(self.tables.running(from_bytes(body)?, &mut self.running_time)?)
                }
                kind::DORMANT_WAIT => {
                    let wait = self.tables.wait(extras::split(body)?, &mut self.dormant_time)?;
                    self.begun.push(Arc::new(wait));
                    continue;
                }
                kind::DORMANT => {
                    let gaps = from_bytes::<Vec<usize>>(body)?.into_iter();
                    let ended = gaps.scan(0usize, |at, gap| {
                        *at = at.saturating_add(gap);
                        Some(*at)
                    });
                    let begun = &std::mem::take(&mut self.begun);
                    self.dormant = self.dormant.changed(Changes { ended: ended.collect(), begun });
                    Update::Dormant(self.dormant.clone())
                }
                kind::LIFE => Update::Life(from_bytes::<stored::Life>(body)?.into()),
                kind::SURVEY => {
                    let survey: Survey = from_bytes(body)?;
                    let listeners = self.tables.listeners.get(survey.listeners)?;
                    Update::Survey(Arc::new(survey.in_model(listeners)))
                }
                kind::CENSUS => Update::Census(Arc::new(self.tables.census(from_bytes(body)?)?)),
                kind::DRAIN => Update::Drain(from_bytes::<stored::Drain>(body)?.into()),
                _ => {
                    self.tables.define(kind, body)?;
                    continue;
                }
            }));
        }
        Ok(None)
    }

    fn entry(&mut self) -> Result<Option<(u8, Range<usize>)>> {
        let (kind, size, rest) = match postcard::take_from_bytes(&self.bytes[self.position..]) {
            Ok(((kind, size), rest)) => (kind, size, rest.len()),
            Err(postcard::Error::DeserializeUnexpectedEnd) => return Ok(None),
            Err(error) => bail!(error),
        };
        ensure!(ENTRY_LIMIT >= size, "an entry claims a size of {size} bytes");
        if size > rest {
            return Ok(None);
        }
        let start = self.bytes.len() - rest;
        self.position = start + size;
        Ok(Some((kind, start..self.position)))
    }
}

/// The definitions of one kind.
struct Table<T>(Vec<T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> Table<T> {
    fn get(&self, id: Id) -> Result<T> {
        self.0.get(id as usize).cloned().context("an entry refers to something never defined")
    }

    fn optional(&self, id: Option<Id>) -> Result<Option<T>> {
        id.map(|id| self.get(id)).transpose()
    }

    fn all(&self, ids: &[Id]) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(ids.len());
        for &id in ids {
            values.push(self.get(id)?);
        }
        Ok(values)
    }
}

/// A frame's address and mapping.
type Location = (u64, Option<Arc<Mapping>>);

#[derive(Default)]
struct Tables {
    names: Table<Name>,
    symbols: Table<Arc<[Symbol]>>,
    modules: Table<Arc<Module>>,
    mappings: Table<Arc<Mapping>>,
    frames: Table<Arc<Frame>>,
    stacks: Table<Arc<Stack>>,
    threads: Table<Arc<Thread>>,
    cgroups: Table<Arc<Cgroup>>,
    objects: Table<Arc<Object>>,
    listeners: Table<Arc<[Listener]>>,
    late: HashMap<Location, Arc<[Symbol]>>,
}

impl Tables {
    fn define(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        match kind {
            kind::NAME => self.names.0.push(from_bytes::<&str>(body)?.into()),
            kind::SYMBOLS => {
                let symbols = from_bytes::<Vec<stored::Symbol>>(body)?.into_iter();
                let symbols = symbols.map(|symbol| self.symbol(symbol)).collect::<Result<_>>()?;
                self.symbols.0.push(symbols);
            }
            kind::MODULE => self.modules.0.push(Arc::new(module(from_bytes(body)?))),
            kind::MAPPING => {
                let stored::Mapping { start, end, file_offset, module } = from_bytes(body)?;
                let module = self.modules.get(module)?;
                self.mappings.0.push(Arc::new(Mapping { start, end, file_offset, module }));
            }
            kind::FRAME => {
                let (stored::Frame { address, mapping, symbols }, extras) = extras::split(body)?;
                let mapping = self.mappings.optional(mapping)?;
                let address = address.wrapping_add(mapping.as_ref().map_or(0, |m| m.start));
                let mut symbols = self.symbols.get(symbols)?;
                // JIT code that had a name at the time keeps it: the address may have been reused.
                let is_jit = mapping.as_ref().is_some_and(|mapping| mapping.module.is_anonymous());
                if let Some(late) = self.late.get(&(address, mapping.clone()))
                    && !late.is_empty()
                    && (symbols.is_empty() || !is_jit)
                {
                    symbols = late.clone();
                }
                let is_interpreted = address == 0 && mapping.is_none() && !symbols.is_empty();
                let implied = is_interpreted.then(|| stored::FIRST_LANGUAGE.into());
                let language = self.names.optional(extras.get(tag::FRAME_LANGUAGE)?)?.or(implied);
                let language = language.map(Language);
                self.frames.0.push(Arc::new(Frame { address, mapping, symbols, language }));
            }
            kind::STACK => {
                let stored::Stack { kernel, user, ending } = from_bytes(body)?;
                let (kernel, user) = (self.frames.all(&kernel)?, self.frames.all(&user)?);
                self.stacks.0.push(Arc::new(Stack { kernel, user, ending: ending.into() }));
            }
            kind::THREAD => {
                let stored::Thread { pid, tid, comm, process } = from_bytes(body)?;
                let (comm, process) = (self.names.get(comm)?, self.names.get(process)?);
                let thread = Thread { pid: Pid(pid), tid: Tid(tid), comm, process };
                self.threads.0.push(Arc::new(thread));
            }
            kind::CGROUP => {
                let stored::Cgroup { id, path } = from_bytes(body)?;
                let path = self.names.get(path)?;
                self.cgroups.0.push(Arc::new(Cgroup { id: CgroupId(id), path }));
            }
            kind::OBJECT => {
                let object = self.object(extras::split(body)?)?;
                self.objects.0.push(Arc::new(object));
            }
            kind::LISTENERS => self.listeners.0.push(from_bytes::<Listeners>(body)?.in_model()),
            kind::FORGET => {
                *self = Self { late: std::mem::take(&mut self.late), ..Self::default() }
            }
            _ => {}
        }
        Ok(())
    }

    fn symbol(&self, stored::Symbol { name, file, line }: stored::Symbol) -> Result<Symbol> {
        Ok(Symbol { name: self.names.get(name)?, file: self.names.optional(file)?, line })
    }

    fn object(&self, (object, extras): (stored::Object, Found)) -> Result<Object> {
        let turn = extras.get(tag::OBJECT_TURN)?.map_or(Turn::Unknown, Into::into);
        Ok(match object {
            stored::Object::Futex { address, owner } => match extras.get(tag::OBJECT_PRIMITIVE)? {
                Some(kind) => Object::Primitive { kind: kind.into(), address },
                None => Object::Futex { address, owner: owner.map(Tid) },
            },
            stored::Object::File { path } => Object::File { path: self.names.get(path)? },
            stored::Object::Pipe { inode } => Object::Pipe { inode },
            stored::Object::Inet { local, remote } => Object::Socket(
                Peer::Inet { local: local.into(), remote: remote.map(Into::into) },
                turn,
            ),
            stored::Object::Unix { path } => {
                Object::Socket(Peer::Unix { path: self.names.optional(path)? }, turn)
            }
            stored::Object::OtherSocket { family } => Object::Socket(Peer::Other { family }, turn),
            stored::Object::Many if extras.get(tag::OBJECT_EVENTS)?.is_some() => Object::Events,
            stored::Object::Many => Object::Many,
        })
    }

    fn waker(&self, waker: stored::Waker, extras: Found) -> Result<Option<Waker>> {
        Ok(match waker {
            stored::Waker::Unknown => None,
            stored::Waker::Interrupt(source) => Some(Waker::Interrupt(source.into())),
            stored::Waker::Thread { thread, stack, meanwhile } => {
                let [running, queueing, blocked] =
                    extras.get(tag::WAIT_WAKER_TIME)?.unwrap_or_default().map(Duration::from_nanos);
                let overlap = Duration::from_nanos(meanwhile.as_ref().map_or(0, |it| it.overlap));
                Some(Waker::Thread(ThreadWaker {
                    time: WakerTime { running, queueing, blocked, overlap },
                    thread: self.threads.get(thread)?,
                    stack: self.stacks.get(stack)?,
                    meanwhile: meanwhile.map(|meanwhile| self.meanwhile(meanwhile)).transpose()?,
                }))
            }
        })
    }

    fn meanwhile(&self, meanwhile: stored::Meanwhile) -> Result<Meanwhile> {
        Ok(Meanwhile {
            stack: self.stacks.get(meanwhile.stack)?,
            state: meanwhile.state.into(),
            object: self.objects.optional(meanwhile.object)?,
        })
    }

    fn wait(&self, (wait, extras): (stored::Wait, Found), time: &mut u64) -> Result<Wait> {
        let has = |flag| wait.flags & flag != 0;
        let longest = if has(flag::WHOLE) { wait.duration } else { wait.longest };
        *time = time.wrapping_add_signed(wait.time);
        let rivals =
            extras.get(tag::WAIT_RIVALS)?.unwrap_or_else(|| wait.rival.into_iter().collect());
        let mut wait = Wait {
            kind: WaitKind::Sum,
            thread: self.threads.get(wait.thread)?,
            cgroup: self.cgroups.get(wait.cgroup)?,
            stack: self.stacks.get(wait.stack)?,
            state: wait.state.into(),
            delivery: if has(flag::DIRECT) { Delivery::Direct } else { Delivery::Dumped },
            time: Timestamp(*time),
            cpu: wait.cpu,
            duration: Duration::from_nanos(wait.duration),
            runqueue: Duration::from_nanos(wait.runqueue),
            count: wait.count,
            longest: Duration::from_nanos(longest),
            open: has(flag::OPEN),
            sampled: has(flag::SAMPLED),
            iowait: has(flag::IOWAIT),
            throttled: has(flag::THROTTLED),
            primitive: self.names.optional(wait.primitive)?,
            object: self.objects.optional(wait.object)?,
            waker: self.waker(wait.waker, extras)?,
            rivals: self.threads.all(&rivals)?,
        };
        wait.kind = match extras.get(tag::WAIT_KIND)? {
            Some(kind) => kind.in_model(&wait),
            None => stored::implied_kind(&wait),
        };
        Ok(wait)
    }

    fn census(&self, census: census::Census) -> Result<Census> {
        let crowd = |crowd: census::Crowd| {
            let kind = self.threads.get(crowd.kind)?;
            ensure!(kind.is_tasks(), "a census has a thread among its tasks");
            Ok(Crowd {
                kind,
                stack: self.stacks.get(crowd.stack)?,
                state: *census::STATES.get(usize::from(crowd.state)).unwrap_or(&census::STATES[0]),
                object: self.objects.optional(crowd.object)?,
                mean: crowd.mean,
                first: crowd.first,
                last: crowd.last,
                oldest: Duration::from_nanos(crowd.oldest),
            })
        };
        Ok(Census {
            pid: Pid(census.pid),
            cgroup: self.cgroups.get(census.cgroup)?,
            span: Duration::from_nanos(census.span),
            spacing: Duration::from_nanos(census.spacing),
            is_settled: census.is_settled,
            crowds: census.crowds.into_iter().map(crowd).collect::<Result<_>>()?,
        })
    }

    fn running(&self, running: stored::Running, time: &mut u64) -> Result<Running> {
        *time = time.wrapping_add_signed(running.time);
        Ok(Running {
            thread: self.threads.get(running.thread)?,
            cgroup: self.cgroups.get(running.cgroup)?,
            stack: self.stacks.get(running.stack)?,
            time: Timestamp(*time),
            cpu: running.cpu,
            duration: Duration::from_nanos(running.duration),
            samples: running.samples,
        })
    }
}

fn module(stored::Module { path, build_id, segments }: stored::Module) -> Module {
    let segment = |stored::Segment { file_offset, file_size, address, flags }| Segment {
        file_offset,
        file_size,
        address,
        flags,
    };
    Module {
        path: OsString::from_vec(path).into(),
        build_id: build_id.map(BuildId),
        segments: segments.into_iter().map(segment).collect(),
    }
}
