//! Updates to entries. Each distinct name, frame, stack and so on is defined once, ahead of use.

use super::extras::Extras;
use super::stored::{self, Id, flag, kind, nanos, tag};
use super::survey::{Listeners, Survey};
use super::{ENTRY_LIMIT, census};
use crate::model::{
    Census, Cgroup, Changes, Crowd, Delivery, Dormant, Frame, Header, Mapping, Module, Name,
    Object, Peer, Running, Segment, Stack, Symbol, Thread, ThreadWaker, Turn, Update, Wait, Waker,
};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::io;
use std::sync::Arc;

/// Beyond this many definitions, writer and reader start afresh, which bounds their memory.
const DEFINITION_LIMIT: usize = 1 << 21;

/// The entry that a journal begins with.
pub fn begin(header: &Header) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::default();
    encoder.put(kind::HEADER, &stored::Header::from(header));
    encoder.encode(&[])
}

/// A journal that only defines these frames.
pub fn frames(frames: &[Arc<Frame>]) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::default();
    for frame in frames {
        encoder.frame(frame);
    }
    encoder.encode(&[])
}

/// Encodes the updates of one journal.
#[derive(Default)]
pub struct Encoder {
    out: Vec<u8>,
    body: Vec<u8>,
    too_large: bool,
    /// Those of the last wait and of the last running time.
    time: u64,
    running_time: u64,
    dormant_time: u64,
    dormant: Dormant,
    /// The stacks of this period and of the last, which mostly come again. They are kept alive.
    stacks: [FxHashMap<usize, (Arc<Stack>, Id)>; 2],
    by_content: [FxHashMap<Box<[u8]>, Id>; kind::DEFINITIONS],
    /// Addresses identify values only while one call of `encode` borrows them.
    by_address: [FxHashMap<(usize, usize), Id>; kind::DEFINITIONS],
}

impl Encoder {
    /// The next stretch of the journal.
    pub fn encode(&mut self, updates: &[Update]) -> io::Result<Vec<u8>> {
        if self.definitions() > DEFINITION_LIMIT {
            (self.by_content, self.stacks) = Default::default();
            self.put(kind::FORGET, &());
        }
        for update in updates {
            match update {
                Update::Wait(wait) => self.put_wait(kind::WAIT, wait),
                Update::Dormant(dormant) => self.put_dormant(dormant),
                Update::Running(running) => self.put_running(running),
                Update::Life(life) => self.put(kind::LIFE, &stored::Life::from(life)),
                Update::Survey(survey) => {
                    let all = &*survey.listeners;
                    let listeners = self.define(kind::LISTENERS, all, |_| Listeners::of(all));
                    self.put(kind::SURVEY, &Survey::of(survey, listeners));
                }
                Update::Census(census) => self.put_census(census),
                Update::Drain(drain) => {
                    self.put(kind::DRAIN, &stored::Drain::from(drain));
                    self.stacks.swap(0, 1);
                    self.stacks[0].clear();
                }
            }
        }
        self.by_address = Default::default();
        if self.too_large {
            return Err(io::Error::other(
                "a name or stack is larger than a file's limit of 16 MiB",
            ));
        }
        Ok(std::mem::take(&mut self.out))
    }

    pub fn definitions(&self) -> usize {
        self.by_content.iter().map(FxHashMap::len).sum()
    }

    fn put(&mut self, kind: u8, value: &impl Serialize) {
        self.serialize(value, &Extras::default());
        self.put_body(kind);
    }

    fn serialize(&mut self, value: &impl Serialize, extras: &Extras) {
        self.body.clear();
        self.too_large |= postcard::to_io(value, &mut self.body).is_err();
        self.body.extend_from_slice(extras.bytes());
        self.too_large |= self.body.len() > ENTRY_LIMIT;
    }

    fn put_body(&mut self, kind: u8) {
        self.too_large |= postcard::to_io(&(kind, self.body.len()), &mut self.out).is_err();
        self.out.extend_from_slice(&self.body);
    }

    /// The id of `value`, which `store` describes if it has not been seen at this address.
    fn define<T: ?Sized, S: Serialize>(
        &mut self,
        kind: u8,
        value: &T,
        store: impl FnOnce(&mut Self) -> S,
    ) -> Id {
        self.define_with_extras(kind, value, |this| (store(this), Extras::default()))
    }

    fn define_with_extras<T: ?Sized, S: Serialize>(
        &mut self,
        kind: u8,
        value: &T,
        store: impl FnOnce(&mut Self) -> (S, Extras),
    ) -> Id {
        let table = usize::from(kind);
        let address = (std::ptr::from_ref(value).addr(), size_of_val(value));
        if let Some(&id) = self.by_address[table].get(&address) {
            return id;
        }
        let (stored, extras) = store(self);
        self.serialize(&stored, &extras);
        let id = self.by_content[table].get(&*self.body).copied().unwrap_or_else(|| {
            let id = self.by_content[table].len() as Id;
            self.by_content[table].insert(self.body.as_slice().into(), id);
            self.put_body(kind);
            id
        });
        self.by_address[table].insert(address, id);
        id
    }

    fn name(&mut self, name: &Name) -> Id {
        let text: &str = name;
        self.define(kind::NAME, text, |_| text)
    }

    fn symbols(&mut self, symbols: &[Symbol]) -> Id {
        self.define(kind::SYMBOLS, symbols, |this| {
            let store = |Symbol { name, file, line }: &Symbol| stored::Symbol {
                name: this.name(name),
                file: file.as_ref().map(|file| this.name(file)),
                line: *line,
            };
            symbols.iter().map(store).collect::<Vec<_>>()
        })
    }

    fn module(&mut self, module: &Module) -> Id {
        let Module { path, build_id, segments } = module;
        let store = |&Segment { file_offset, file_size, address, flags }| stored::Segment {
            file_offset,
            file_size,
            address,
            flags,
        };
        self.define(kind::MODULE, module, |_| stored::Module {
            path: path.as_os_str().as_encoded_bytes().to_vec(),
            build_id: build_id.as_ref().map(|id| id.0.clone()),
            segments: segments.iter().map(store).collect(),
        })
    }

    fn mapping(&mut self, mapping: &Mapping) -> Id {
        let Mapping { start, end, file_offset, ref module } = *mapping;
        self.define(kind::MAPPING, mapping, |this| stored::Mapping {
            start,
            end,
            file_offset,
            module: this.module(module),
        })
    }

    fn frame(&mut self, frame: &Frame) -> Id {
        let Frame { address, mapping, symbols, language } = frame;
        self.define_with_extras(kind::FRAME, frame, |this| {
            let stored = stored::Frame {
                address: address.wrapping_sub(mapping.as_ref().map_or(0, |mapping| mapping.start)),
                mapping: mapping.as_ref().map(|mapping| this.mapping(mapping)),
                symbols: this.symbols(symbols),
            };
            let named = language.as_ref().filter(|language| &*language.0 != stored::FIRST_LANGUAGE);
            (stored, Extras::default().with(tag::FRAME_LANGUAGE, named.map(|it| this.name(&it.0))))
        })
    }

    fn stack(&mut self, stack: &Arc<Stack>) -> Id {
        let address = Arc::as_ptr(stack).addr();
        if let Some(&(_, id)) = self.stacks[0].get(&address) {
            return id;
        }
        let known = self.stacks[1].remove(&address);
        let known = known.unwrap_or_else(|| (stack.clone(), self.define_stack(stack)));
        self.stacks[0].entry(address).or_insert(known).1
    }

    fn define_stack(&mut self, stack: &Stack) -> Id {
        let Stack { kernel, user, ending } = stack;
        self.define(kind::STACK, stack, |this| stored::Stack {
            kernel: kernel.iter().map(|frame| this.frame(frame)).collect(),
            user: user.iter().map(|frame| this.frame(frame)).collect(),
            ending: (*ending).into(),
        })
    }

    fn thread(&mut self, thread: &Thread) -> Id {
        let Thread { pid, tid, comm, process } = thread;
        self.define(kind::THREAD, thread, |this| stored::Thread {
            pid: pid.0,
            tid: tid.0,
            comm: this.name(comm),
            process: this.name(process),
        })
    }

    fn cgroup(&mut self, cgroup: &Cgroup) -> Id {
        let Cgroup { id, path } = cgroup;
        self.define(kind::CGROUP, cgroup, |this| stored::Cgroup { id: id.0, path: this.name(path) })
    }

    fn object(&mut self, object: &Object) -> Id {
        let turn = match *object {
            Object::Socket(_, turn) if turn != Turn::Unknown => Some(turn.into()),
            _ => None,
        };
        let primitive = match *object {
            Object::Primitive { kind, .. } => Some(kind.into()),
            _ => None,
        };
        self.define_with_extras(kind::OBJECT, object, |this| {
            let extras = Extras::default()
                .with(tag::OBJECT_TURN, turn)
                .with(tag::OBJECT_EVENTS, (*object == Object::Events).then_some(()))
                .with(tag::OBJECT_PRIMITIVE, primitive);
            (this.stored_object(object), extras)
        })
    }

    fn stored_object(&mut self, object: &Object) -> stored::Object {
        match *object {
            Object::Futex { address, owner } => {
                stored::Object::Futex { address, owner: owner.map(|tid| tid.0) }
            }
            Object::File { ref path } => stored::Object::File { path: self.name(path) },
            Object::Primitive { address, .. } => stored::Object::Futex { address, owner: None },
            Object::Pipe { inode } => stored::Object::Pipe { inode },
            Object::Socket(Peer::Inet { local, remote }, _) => {
                stored::Object::Inet { local: local.into(), remote: remote.map(Into::into) }
            }
            Object::Socket(Peer::Unix { ref path }, _) => {
                stored::Object::Unix { path: path.as_ref().map(|path| self.name(path)) }
            }
            Object::Socket(Peer::Other { family }, _) => stored::Object::OtherSocket { family },
            Object::Events | Object::Many => stored::Object::Many,
        }
    }

    fn waker(&mut self, waker: Option<&Waker>) -> stored::Waker {
        match waker {
            None => stored::Waker::Unknown,
            Some(Waker::Interrupt(source)) => stored::Waker::Interrupt((*source).into()),
            Some(Waker::Thread(ThreadWaker { thread, stack, meanwhile, time })) => {
                stored::Waker::Thread {
                    thread: self.thread(thread),
                    stack: self.stack(stack),
                    meanwhile: meanwhile.as_ref().map(|meanwhile| stored::Meanwhile {
                        stack: self.stack(&meanwhile.stack),
                        state: meanwhile.state.into(),
                        object: meanwhile.object.as_ref().map(|object| self.object(object)),
                        overlap: nanos(time.overlap),
                    }),
                }
            }
        }
    }

    fn put_wait(&mut self, kind: u8, wait: &Wait) {
        let whole = wait.longest == wait.duration;
        let flags = [
            (wait.delivery == Delivery::Direct, flag::DIRECT),
            (wait.open, flag::OPEN),
            (wait.sampled, flag::SAMPLED),
            (wait.iowait, flag::IOWAIT),
            (wait.throttled, flag::THROTTLED),
            (whole, flag::WHOLE),
        ];
        // A reader that skips one kind must still follow the times of the other.
        let last = if kind == kind::WAIT { &mut self.time } else { &mut self.dormant_time };
        let time = wait.time.0.wrapping_sub(std::mem::replace(last, wait.time.0)) as i64;
        let stored = stored::Wait {
            thread: self.thread(&wait.thread),
            cgroup: self.cgroup(&wait.cgroup),
            stack: self.stack(&wait.stack),
            state: wait.state.into(),
            flags: flags.iter().filter(|(set, _)| *set).map(|(_, bit)| bit).sum(),
            primitive: wait.primitive.as_ref().map(|name| self.name(name)),
            object: wait.object.as_ref().map(|object| self.object(object)),
            rival: wait.rival().map(|thread| self.thread(thread)),
            waker: self.waker(wait.waker.as_ref()),
            cpu: wait.cpu,
            count: wait.count,
            time,
            duration: nanos(wait.duration),
            runqueue: nanos(wait.runqueue),
            longest: if whole { 0 } else { nanos(wait.longest) },
        };
        let extras = self.extras_of(wait);
        self.serialize(&stored, &extras);
        self.put_body(kind);
    }

    fn extras_of(&mut self, wait: &Wait) -> Extras {
        let kind = (wait.kind != stored::implied_kind(wait)).then(|| stored::WaitKind::of(wait));
        let rivals =
            (wait.rivals.len() > 1).then(|| wait.rivals.iter().map(|it| self.thread(it)).collect());
        let waker_time = match &wait.waker {
            Some(Waker::Thread(ThreadWaker { time, .. })) if !time.divided().is_zero() => {
                Some([time.running, time.queueing, time.blocked].map(nanos))
            }
            _ => None,
        };
        Extras::default()
            .with(tag::WAIT_KIND, kind)
            .with(tag::WAIT_RIVALS, rivals)
            .with(tag::WAIT_WAKER_TIME, waker_time)
    }

    fn put_dormant(&mut self, dormant: &Dormant) {
        let earlier = std::mem::replace(&mut self.dormant, dormant.clone());
        let Changes { ended, begun } = dormant.changes_since(&earlier);
        begun.iter().for_each(|wait| self.put_wait(kind::DORMANT_WAIT, wait));
        let gaps = ended.iter().scan(0, |last, &at| Some(at - std::mem::replace(last, at)));
        if !dormant.0.is_empty() || !ended.is_empty() {
            self.put(kind::DORMANT, &gaps.collect::<Vec<_>>());
        }
    }

    fn put_census(&mut self, census: &Census) {
        let crowd = |crowd: &Crowd| census::Crowd {
            kind: self.thread(&crowd.kind),
            stack: self.stack(&crowd.stack),
            state: census::STATES.iter().take_while(|&&state| state != crowd.state).count() as u8,
            object: crowd.object.as_ref().map(|object| self.object(object)),
            mean: crowd.mean,
            first: crowd.first,
            last: crowd.last,
            oldest: nanos(crowd.oldest),
        };
        let stored = census::Census {
            crowds: census.crowds.iter().map(crowd).collect(),
            pid: census.pid.0,
            cgroup: self.cgroup(&census.cgroup),
            span: nanos(census.span),
            spacing: nanos(census.spacing),
            is_settled: census.is_settled,
        };
        self.put(kind::CENSUS, &stored);
    }

    fn put_running(&mut self, running: &Running) {
        let stored = stored::Running {
            thread: self.thread(&running.thread),
            cgroup: self.cgroup(&running.cgroup),
            stack: self.stack(&running.stack),
            cpu: running.cpu,
            samples: running.samples,
            time: running.time.0.wrapping_sub(self.running_time) as i64,
            duration: nanos(running.duration),
        };
        self.running_time = running.time.0;
        self.put(kind::RUNNING, &stored);
    }
}
