//! Turns the BPF programs' records into events.

use super::event::*;
use super::skeleton::{Shared, c};
use crate::model::{
    CgroupId, Name, Object, Peer, Pid, Serial, State, Tid, Timestamp, Turn, WakerTime,
};
use crate::runtime::{CodeId, CodeRecord, InterpretedFrame, InterpretedStack};
use crate::unwind::{Registers, StackCopy, UserFrame};
use rustc_hash::FxHashMap;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

/// A record's kind, and its bytes without what follows it. `None` if it is cut short.
pub fn first_record(bytes: &[u8]) -> Option<(c::record_kind, &[u8])> {
    let head = c::head::read(bytes);
    let record = bytes.get(..head.size as usize)?;
    (record.len() >= size_of::<c::head>()).then_some((c::record_kind(head.kind), record))
}

/// The records in an iterator's output.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = (c::record_kind, &[u8])> {
    std::iter::from_fn(move || {
        let (kind, record) = first_record(bytes)?;
        bytes = &bytes[record.len()..];
        Some((kind, record))
    })
}

/// What comes ahead of a stack's own record.
#[derive(Default)]
struct Parts {
    registers: Option<c::registers_record>,
    memory: StackCopy,
    interpreted: InterpretedStack,
    stack_pointers: Vec<u64>,
    /// How many records of the stack are to come. A program can interrupt another that is defining
    /// the same stack, and then both do.
    awaited: u32,
    /// It was there at the last sweep.
    old: bool,
}

/// Decodes the records of one CPU after another, and gathers those that make up a stack.
#[derive(Default)]
pub struct Decoder {
    parts: FxHashMap<u64, Parts>,
}

impl Decoder {
    /// The event that a record completes, if any.
    pub fn decode(&mut self, kind: c::record_kind, bytes: &[u8], time: Timestamp) -> Option<Event> {
        Some(match kind {
            c::record_kind::RECORD_WAIT => {
                let record = c::wait_record::read(bytes);
                let mut event = total(&record.key, &record.sum);
                if let Event::Wait(wait) = &mut event {
                    wait.since = nonzero(record.since).map(Timestamp);
                    // Nobody had the CPU where there is no name.
                    wait.rivals.extend(record.rivals.iter().filter(|it| it.comm[0] != 0).map(who));
                }
                event
            }
            c::record_kind::RECORD_STACK => self.stack(&c::stack_record::read(bytes)),
            c::record_kind::RECORD_CHUNK => {
                let word = |at: usize| Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
                let address = word(offset_of!(c::chunk_record, address))?;
                let chunk = bytes.get(offset_of!(c::chunk_record, bytes)..)?.to_vec();
                let parts = self.parts.entry(word(offset_of!(c::chunk_record, id))?).or_default();
                parts.memory.chunks.push((address, chunk));
                return None;
            }
            c::record_kind::RECORD_REGISTERS => {
                let record = c::registers_record::read(bytes);
                self.parts.entry(record.id).or_default().registers = Some(record);
                return None;
            }
            c::record_kind::RECORD_INTERPRETED => {
                let record = c::interpreted_record::read(bytes);
                let parts = self.parts.entry(record.id).or_default();
                parts.interpreted = interpreted(&record);
                parts.stack_pointers = record.stack_pointers.to_vec();
                parts.awaited = parts.awaited.saturating_add(1);
                return None;
            }
            c::record_kind::RECORD_CODE => code(bytes),
            c::record_kind::RECORD_PATH | c::record_kind::RECORD_SOCKET => {
                let (id, object) = description(kind, bytes)?;
                Event::Object { id, object }
            }
            c::record_kind::RECORD_THREAD => {
                Event::Ledger(ledger(&c::thread_record::read(bytes), time))
            }
            c::record_kind::RECORD_TASK => task(&c::task_record::read(bytes), time),
            c::record_kind::RECORD_CGROUP => {
                let record = c::cgroup_record::read(bytes);
                let (id, parent) = (CgroupId(record.id), CgroupId(record.parent));
                Event::Cgroup { id, parent, name: Name::from_c_field(&record.name) }
            }
            _ => return None,
        })
    }

    /// Drops parts whose stack's record found the buffer full.
    pub fn sweep(&mut self) {
        self.parts.retain(|_, parts| !std::mem::replace(&mut parts.old, true));
    }

    fn stack(&mut self, record: &c::stack_record) -> Event {
        let (id, kind) = (StackId(record.id), c::stack_kind(record.kind.into()));
        let frames = record.frames.iter().copied().take(record.depth.into());
        let of_sample = kind == c::stack_kind::STACK_KERNEL_SAMPLE;
        if of_sample || kind == c::stack_kind::STACK_KERNEL {
            return Event::KernelStack { id, frames: frames.collect(), of_sample };
        }
        let Parts { registers, memory, interpreted, mut stack_pointers, awaited, .. } =
            self.parts.remove(&record.id).unwrap_or_default();
        if awaited > 1 {
            let (interpreted, stack_pointers) = (interpreted.clone(), stack_pointers.clone());
            let rest =
                Parts { interpreted, stack_pointers, awaited: awaited - 1, ..Parts::default() };
            self.parts.insert(record.id, rest);
        }
        let walk = match registers {
            _ if kind == c::stack_kind::STACK_COMPLETE => Walk::Complete,
            Some(record) => {
                let (registers, anywhere) = (registers_of(&record), record.anywhere != 0);
                Walk::Copied(Box::new(Copied { registers, memory, anywhere }))
            }
            None => Walk::Truncated,
        };
        stack_pointers.truncate(frames.len());
        Event::UserStack(Box::new(UserStack {
            id,
            pid: Pid(record.pid),
            generation: Generation(record.generation),
            frames: frames.map(user_frame).collect(),
            walk,
            interpreted,
            wants_hints: record.wants_hints != 0,
            unread: nonzero(record.unread),
            stack_pointers,
        }))
    }
}

fn interpreted(record: &c::interpreted_record) -> InterpretedStack {
    let frames = record.frames.iter().take(record.depth as usize).map(|frame| InterpretedFrame {
        code: nonzero(frame.code).map(CodeId),
        position: frame.position as i32,
        anchor: nonzero(frame.anchor),
    });
    InterpretedStack { frames: frames.collect(), truncated: record.truncated != 0 }
}

fn code(bytes: &[u8]) -> Event {
    let c::code_record { id, generation, pid, words, texts, .. } = c::code_record::read(bytes);
    let table = bytes.get(offset_of!(c::code_record, table)..).unwrap_or_default().to_vec();
    let record = Box::new(CodeRecord { words, texts: texts.map(Vec::from), table });
    Event::CodeRecord {
        id: CodeId(id),
        pid: Pid(pid as u32),
        generation: Generation(generation),
        record,
    }
}

pub fn nonzero(value: u64) -> Option<u64> {
    (value != 0).then_some(value)
}

fn user_frame(word: u64) -> UserFrame {
    let interrupted = 1 << c::bit::FRAME_INTERRUPTED_BIT.0;
    UserFrame { address: word & !interrupted, interrupted: word & interrupted != 0 }
}

fn registers_of(record: &c::registers_record) -> Registers {
    if record.innermost != 0 {
        return Registers::All(record.words);
    }
    let [ip, sp, fp, ..] = record.words;
    let UserFrame { address: ip, interrupted } = user_frame(ip);
    Registers::Frame { ip, sp, fp, interrupted }
}

/// The number that the BPF programs have for a state.
pub fn state_number(state: State) -> u32 {
    match state {
        State::Runnable => c::wait_state::STATE_RUNNABLE.0,
        State::Interruptible => c::wait_state::STATE_INTERRUPTIBLE.0,
        State::Uninterruptible => c::wait_state::STATE_UNINTERRUPTIBLE.0,
        State::Stopped => c::wait_state::STATE_STOPPED.0,
        State::Idle => c::wait_state::STATE_IDLE.0,
    }
}

pub fn state(number: u64) -> State {
    let is_it = |state: &State| u64::from(state_number(*state)) == number;
    State::ALL.into_iter().find(is_it).unwrap_or(State::Runnable)
}

pub fn has_flag(flags: u8, flag: c::wait_flag) -> bool {
    u32::from(flags) & flag.0 != 0
}

pub fn stacks(stacks: &c::stacks) -> StackIds {
    StackIds {
        kernel: nonzero(stacks.kernel).map(StackId),
        user: nonzero(stacks.user).map(StackId),
    }
}

pub fn object(id: u64) -> Option<ObjectRef> {
    let shift = c::object_tag::OBJECT_SHIFT.0;
    let value = id & ((1 << shift) - 1);
    Some(match c::object_tag((id >> shift) as u32) {
        c::object_tag::OBJECT_FUTEX => {
            ObjectRef::Known(Object::Futex { address: value, owner: None })
        }
        c::object_tag::OBJECT_PIPE => ObjectRef::Known(Object::Pipe { inode: value }),
        c::object_tag::OBJECT_DEFINED => ObjectRef::Defined(ObjectId(id)),
        _ if id == u64::from(c::object_id::OBJECT_EVENTS.0) => ObjectRef::Known(Object::Events),
        _ => return None,
    })
}

fn who(who: &c::who) -> Who {
    Who { pid: Pid(who.pid), tid: Tid(who.tid), comm: Name::from_c_field(&who.comm) }
}

fn waker(waker: &c::waker) -> Option<RawWaker> {
    let who = match c::waker_kind(waker.kind.into()) {
        c::waker_kind::WAKER_THREAD => Some(who(&waker.who)),
        c::waker_kind::WAKER_INTERRUPT => None,
        _ => return None,
    };
    let meanwhile = nonzero(waker.meanwhile.kernel).map(|_| MeanwhileIds {
        stacks: stacks(&waker.meanwhile),
        object: object(waker.meanwhile_object),
        state: state(waker.meanwhile_state.into()),
    });
    Some(RawWaker { who, stacks: stacks(&waker.stacks), meanwhile })
}

/// An entry of the totals: waits, or samples of a running thread.
pub fn total(key: &c::wait_key, sum: &c::wait_sum) -> Event {
    if u32::from(key.state) != c::wait_state::STATE_RUNNING.0 {
        return Event::Wait(wait(key, sum));
    }
    Event::Sample(Box::new(RawSample {
        serial: Serial(key.serial),
        who: who(&key.who),
        cgroup: CgroupId(key.cgroup),
        stacks: stacks(&key.stacks),
        count: sum.count.into(),
        first: Timestamp(sum.longest_end),
        last: Timestamp(sum.last_end),
        cpu: sum.cpu,
    }))
}

fn wait(key: &c::wait_key, sum: &c::wait_sum) -> Box<RawWait> {
    let rival = has_flag(key.flags, c::wait_flag::WAIT_RIVAL).then(|| who(&key.rival));
    Box::new(RawWait {
        serial: Serial(key.serial),
        who: who(&key.who),
        cgroup: CgroupId(key.cgroup),
        stacks: stacks(&key.stacks),
        object: object(key.object),
        waker: waker(&key.waker),
        rivals: rival.into_iter().collect(),
        state: state(key.state.into()),
        sampled: has_flag(key.flags, c::wait_flag::WAIT_SAMPLED),
        iowait: has_flag(key.flags, c::wait_flag::WAIT_IOWAIT),
        throttled: has_flag(key.flags, c::wait_flag::WAIT_THROTTLED),
        sum: Sum {
            time: Duration::from_nanos(sum.time),
            count: sum.count.into(),
            estimated_time: Duration::from_nanos(sum.estimated_time),
            estimated_count: sum.estimated_count as f64 / f64::from(1 << c::bit::COUNT_SHIFT.0),
            runqueue: Duration::from_nanos(sum.runqueue),
            waker: WakerTime {
                running: Duration::from_nanos(sum.waker.running),
                queueing: Duration::from_nanos(sum.waker.queueing),
                blocked: Duration::from_nanos(sum.waker.blocked),
                overlap: Duration::from_nanos(sum.waker.overlap),
            },
            longest: Duration::from_nanos(sum.longest),
            longest_end: Timestamp(sum.longest_end),
            last_end: Timestamp(sum.last_end),
            cpu: sum.cpu,
        },
        since: None,
        cut: false,
    })
}

/// A thread's ledger, without its open wait.
pub fn ledger(record: &c::thread_record, time: Timestamp) -> Box<Ledger> {
    let account = |state| {
        let index = state_number(state) as usize;
        let lottery = &record.lotteries[index];
        Account {
            lottery_time: Duration::from_nanos(lottery.time),
            lottery_runqueue: Duration::from_nanos(lottery.runqueue),
            lottery_count: lottery.count,
            lost_time: Duration::from_nanos(record.losses.time[index]),
            lost_count: record.losses.count[index],
        }
    };
    let span = |span: c::span| {
        let since = Timestamp(nonzero(span.since)?);
        Some(Span { since, end: Timestamp(span.end), state: state(span.state) })
    };
    Box::new(Ledger {
        serial: Serial(record.serial),
        who: who(&record.who),
        cgroup: CgroupId(record.cgroup),
        time,
        read_at: Timestamp(record.read_at),
        born: Timestamp(record.born),
        exited: record.exited != 0,
        ran: Duration::from_nanos(record.ran),
        accounts: State::ALL.map(account),
        lost_spans: record.losses.spans.map(span),
        open: None,
    })
}

fn task(record: &c::task_record, time: Timestamp) -> Event {
    let (parent_pid, parent_tid) = (Pid(record.parent_pid), Tid(record.parent_tid));
    let event = match c::task_event(record.event) {
        c::task_event::TASK_BORN => TaskEvent::Born { parent_pid, parent_tid },
        c::task_event::TASK_EXECED => TaskEvent::Execed,
        _ => TaskEvent::Entered,
    };
    let generation = Generation(record.generation);
    let (pid, tid, address_space) = (Pid(record.pid), Tid(record.tid), AddressSpace(record.mm));
    Event::Task { time, pid, tid, generation, address_space, event }
}

/// The object that a path or socket record defines.
pub fn description(kind: c::record_kind, bytes: &[u8]) -> Option<(ObjectId, Object)> {
    match kind {
        c::record_kind::RECORD_PATH => Some(path(&c::path_record::read(bytes))),
        c::record_kind::RECORD_SOCKET => Some(socket(&c::socket_record::read(bytes))),
        _ => None,
    }
}

/// A file that is in no directory, such as an eventfd, has one part and is not whole.
fn path(record: &c::path_record) -> (ObjectId, Object) {
    let parts = record.parts.iter().take(record.depth as usize).rev();
    let parts: Vec<String> = parts.map(|part| Name::from_c_field(&part.name).to_string()).collect();
    let prefix = match (record.whole, parts.len()) {
        (0, 1) => "",
        (0, _) => "…/",
        _ => "/",
    };
    let path = Name::from(format!("{prefix}{}", parts.join("/")).as_str());
    (ObjectId(record.id), Object::File { path })
}

fn socket(record: &c::socket_record) -> (ObjectId, Object) {
    let family = i32::from(record.family);
    let address = |bytes: [u8; 16], port| {
        let [a, b, c, d, ..] = bytes;
        let ip = match family {
            libc::AF_INET => IpAddr::V4(Ipv4Addr::new(a, b, c, d)),
            _ => Ipv6Addr::from(bytes).to_canonical(),
        };
        SocketAddr::new(ip, port)
    };
    let peer = match family {
        libc::AF_INET | libc::AF_INET6 => Peer::Inet {
            local: address(record.local, record.local_port),
            remote: (record.remote != [0; 16]).then(|| address(record.remote, record.remote_port)),
        },
        libc::AF_UNIX => Peer::Unix {
            path: match record.path.get(..record.path_length.into()) {
                None | Some([]) => None,
                Some([0, abstract_name @ ..]) => {
                    Some(Name::from_bytes(&[b"@", abstract_name].concat()))
                }
                Some(path) => Some(Name::from_c_field(path)),
            },
        },
        _ => Peer::Other { family: record.family },
    };
    let turn = match c::turn(record.turn.into()) {
        c::turn::TURN_LISTENING => Turn::Listening,
        c::turn::TURN_NEXT_REQUEST => Turn::NextRequest,
        c::turn::TURN_REST_OF_REQUEST => Turn::RestOfRequest,
        c::turn::TURN_REPLY => Turn::Reply,
        c::turn::TURN_STREAM => Turn::Stream,
        c::turn::TURN_SENDING => Turn::Sending,
        c::turn::TURN_ACCEPTED => Turn::Accepted,
        c::turn::TURN_CONNECTED => Turn::Connected,
        _ => Turn::Unknown,
    };
    (ObjectId(record.id), Object::Socket(peer, turn))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_path_is_joined_outermost_first_and_says_when_its_start_is_missing() {
        for (whole, expected) in [(1, "/var/wal"), (0, "…/var/wal")] {
            let mut record = c::path_record { depth: 2, whole, ..Default::default() };
            record.parts[0].name[..3].copy_from_slice(b"wal");
            record.parts[1].name[..3].copy_from_slice(b"var");
            let (_, object) = path(&record);
            assert_eq!(object, Object::File { path: expected.into() });
        }
    }

    #[test]
    fn a_stack_that_two_programs_define_at_once_has_its_interpreted_frames_both_times() {
        let mut decoder = Decoder::default();
        let frames = c::interpreted_record { id: 7, depth: 3, ..Default::default() };
        for _ in 0..2 {
            decoder.decode(c::record_kind::RECORD_INTERPRETED, frames.bytes(), Timestamp(1));
        }
        let kind = c::stack_kind::STACK_COMPLETE.0 as u8;
        for _ in 0..2 {
            let event = decoder.stack(&c::stack_record { id: 7, kind, ..Default::default() });
            assert!(matches!(event, Event::UserStack(it) if it.interpreted.frames.len() == 3));
        }
        assert!(decoder.parts.is_empty());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn records_of_any_content_are_split_as_written_and_decode_without_panic(
            written in prop::collection::vec((0u32..14, any::<Vec<u8>>()), 0..8),
        ) {
            let mut bytes = Vec::new();
            for (kind, body) in &written {
                let size = (size_of::<c::head>() + body.len()) as u32;
                bytes.extend(c::head { kind: *kind, size }.bytes());
                bytes.extend(body);
            }
            let mut decoder = Decoder::default();
            let mut read = Vec::new();
            for (kind, record) in records(&bytes) {
                decoder.decode(kind, record, Timestamp(1));
                read.push((kind.0, record[size_of::<c::head>()..].to_vec()));
            }
            prop_assert_eq!(read, written);
        }
    }
}
