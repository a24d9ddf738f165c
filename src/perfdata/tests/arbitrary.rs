//! Random recordings. Ids and addresses are few, so that they are reused and overlap.
//! Large strategies are boxed: unoptimized, their nested values overflow a test's stack.

use crate::model::*;
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub fn header() -> Header {
    Header {
        hostname: "host".into(),
        kernel_release: "6.1.0".into(),
        arch: "x86_64".into(),
        boot_id: "boot".into(),
        cpus: 4,
        command_line: vec!["offcpud".into(), "record".into()],
        start: Timestamp(1000),
        start_wall: SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        threshold: Duration::from_millis(500),
        kernel: Some(KernelImage {
            start: 0xffff_ffff_8100_0000,
            end: 0xffff_ffff_8200_0000,
            build_id: Some(BuildId(vec![7; 20])),
        }),
    }
}

fn name() -> BoxedStrategy<Name> {
    vec(select(&b"ab\xff\0;"[..]), 0..3).prop_map(|bytes| Name::from_bytes(&bytes)).boxed()
}

fn duration() -> impl Strategy<Value = Duration> {
    prop_oneof![0..3u64, 0..1u64 << 50].prop_map(Duration::from_nanos)
}

fn time() -> impl Strategy<Value = Timestamp> {
    (990..1100u64).prop_map(Timestamp)
}

fn ids() -> impl Strategy<Value = (Pid, Tid)> {
    (1..4u32, 1..6u32).prop_map(|(pid, tid)| (Pid(pid), Tid(tid)))
}

fn thread() -> impl Strategy<Value = Arc<Thread>> {
    (ids(), name(), name())
        .prop_map(|((pid, tid), comm, process)| Arc::new(Thread { pid, tid, comm, process }))
}

fn symbols() -> impl Strategy<Value = Arc<[Symbol]>> {
    let symbol = (name(), of(name()), of(any::<u32>()));
    vec(symbol.prop_map(|(name, file, line)| Symbol { name, file, line }), 0..3).prop_map(Arc::from)
}

/// A frame in one of several files, whose data segment covers the next slot.
fn user_frame(slot: u64) -> impl Strategy<Value = Arc<Frame>> {
    (0..3u8, 0..0x1000u64, symbols()).prop_map(move |(file, offset, symbols)| {
        let segment =
            |address, flags| Segment { file_offset: address, file_size: 9, address, flags };
        let module = Arc::new(Module {
            path: format!("/lib/{file}.so").into(),
            build_id: (file > 0).then(|| BuildId(vec![file; 16 * usize::from(file)])),
            segments: vec![segment(0, 4), segment(0x1000, 5), segment(0x2000, 6)],
        });
        let start = 0x40_0000 + slot * 0x1000;
        let mapping = Mapping { start, end: start + 0x1000, file_offset: 0x1000, module };
        Arc::new(Frame::native(start + offset, Some(Arc::new(mapping)), symbols))
    })
}

fn stack() -> impl Strategy<Value = Arc<Stack>> {
    let kernel = (0..9u64, symbols()).prop_map(|(offset, symbols)| {
        Arc::new(Frame::native(0xffff_ffff_8100_0000 + offset, None, symbols))
    });
    let user = [0, 1, 2].map(|slot| of(user_frame(slot)));
    let ending = select(&[Ending::Complete, Ending::Truncated, Ending::Lost, Ending::Unsampled]);
    (vec(kernel, 0..3), user, ending).prop_map(|(kernel, user, ending)| {
        Arc::new(Stack { kernel, user: user.into_iter().flatten().collect(), ending })
    })
}

fn object() -> BoxedStrategy<Arc<Object>> {
    prop_oneof![
        any::<(u64, Option<u32>)>()
            .prop_map(|(address, owner)| Object::Futex { address, owner: owner.map(Tid) }),
        name().prop_map(|path| Object::File { path }),
        any::<u64>().prop_map(|inode| Object::Pipe { inode }),
        (any::<(SocketAddr, Option<SocketAddr>)>(), select(&[Turn::Unknown, Turn::Reply]))
            .prop_map(|((local, remote), turn)| Object::Socket(Peer::Inet { local, remote }, turn)),
        of(name()).prop_map(|path| Object::Socket(Peer::Unix { path }, Turn::Connected)),
        any::<u16>().prop_map(|family| Object::Socket(Peer::Other { family }, Turn::Unknown)),
        (
            prop::sample::select(&[Primitive::Mutex, Primitive::Send, Primitive::Receive]),
            any::<u64>()
        )
            .prop_map(|(kind, address)| Object::Primitive { kind, address }),
        Just(Object::Events),
        Just(Object::Many),
    ]
    .prop_map(Arc::new)
    .boxed()
}

fn waker(stacks: Vec<Arc<Stack>>) -> impl Strategy<Value = Waker> {
    let meanwhile = (select(stacks.clone()), select(&State::ALL), of(object()))
        .prop_map(|(stack, state, object)| Meanwhile { stack, state, object });
    let times = [duration(), duration(), duration(), duration()];
    prop_oneof![
        select(&[Interrupt::Timer, Interrupt::Disk, Interrupt::Network, Interrupt::Other])
            .prop_map(Waker::Interrupt),
        (thread(), select(stacks), of(meanwhile), times).prop_map(
            |(thread, stack, meanwhile, times)| {
                let [running, queueing, blocked, overlap] = times;
                let overlap = if meanwhile.is_some() { overlap } else { Duration::ZERO };
                let time = WakerTime { running, queueing, blocked, overlap };
                Waker::Thread(ThreadWaker { thread, stack, meanwhile, time })
            }
        ),
    ]
}

fn kind() -> impl Strategy<Value = WaitKind> {
    let piece = |(thread, since)| WaitKind::Piece(WaitId { thread: Serial(thread), since });
    prop_oneof![
        select(&[WaitKind::Whole, WaitKind::Sum, WaitKind::Share]),
        (any::<u64>(), time()).prop_map(piece),
    ]
}

fn running(stacks: Vec<Arc<Stack>>) -> impl Strategy<Value = Running> {
    wait(stacks).prop_map(|Wait { thread, cgroup, stack, time, cpu, duration, count, .. }| {
        Running { thread, cgroup, stack, time, cpu, duration, samples: count }
    })
}

prop_compose! {
    fn wait(stacks: Vec<Arc<Stack>>)(
        (thread, cgroup, stack) in (thread(), 1..3u64, select(stacks.clone())),
        (state, time, cpu, count) in (select(&State::ALL), time(), 0..4u32, 0..1000u64),
        [duration, runqueue, longest] in [duration(), duration(), duration()],
        [direct, open, sampled, iowait, throttled] in any::<[bool; 5]>(),
        (primitive, object) in (of(name()), of(object())),
        (waker, rivals, kind) in (of(waker(stacks)), vec(thread(), 0..4), kind()),
    ) -> Wait {
        let path = format!("/group{cgroup}").as_str().into();
        let cgroup = Arc::new(Cgroup { id: CgroupId(cgroup), path });
        let delivery = if direct { Delivery::Direct } else { Delivery::Dumped };
        Wait {
            thread, cgroup, stack, state, delivery, time, cpu, duration, runqueue, count, longest,
            open, sampled, iowait, throttled, primitive, object, waker, rivals, kind,
        }
    }
}

prop_compose! {
    fn life()(time in time(), (pid, tid) in ids(), parent in of(ids())) -> Life {
        let born = |(parent_pid, parent_tid)| LifeEvent::Born { parent_pid, parent_tid };
        Life { time, pid, tid, event: parent.map_or(LifeEvent::Exited, born) }
    }
}

prop_compose! {
    fn drain()(
        [start, end] in [time(), time()],
        [wall, unattributed, sum] in [duration(), duration(), duration()],
        (last, counts, n) in any::<(bool, [u64; 3], [u64; 12])>(),
    ) -> Drain {
        let health = Health {
            captured: n[0], skipped: n[1], spilled: n[2], stack_copies: n[3], lost_records: n[4],
            missed_switches: n[5], anomalies: n[6], untracked_threads: n[7], map_entries: n[8],
            map_capacity: n[9], skipped_hooks: n[10], captured_wakers: n[11], unattributed,
        };
        Drain {
            start, end, end_wall: SystemTime::UNIX_EPOCH + wall, last, health,
            lengths: Histogram { counts: counts.to_vec(), sum },
            runqueue: Histogram { counts: n.to_vec(), sum: wall },
        }
    }
}

fn survey() -> BoxedStrategy<Arc<Survey>> {
    let endpoint = || {
        prop_oneof![
            any::<(SocketAddr, u32)>()
                .prop_map(|(address, network)| Endpoint::Inet { address, network }),
            name().prop_map(Endpoint::Unix),
            name().prop_map(Endpoint::File),
            any::<u16>().prop_map(Endpoint::Udp),
        ]
    };
    let pid = || any::<u32>().prop_map(Pid);
    let listener = (pid(), endpoint()).prop_map(|(pid, at)| Listener { pid, at });
    let sight = select(&[Sight::Queued, Sight::Watched, Sight::FacesLock]);
    let sighting = (sight, pid(), name(), endpoint(), duration(), duration()).prop_map(
        |(sight, pid, process, at, time, oldest)| Sighting {
            sight,
            pid,
            process,
            at,
            time,
            oldest,
        },
    );
    let on = prop_oneof![
        (duration(), duration()).prop_map(|(quota, period)| Resource::Cpu { quota, period }),
        (any::<[u64; 3]>(), duration()).prop_map(|([bytes, hits, refaults], span)| {
            Resource::Memory { bytes, span, hits, refaults }
        }),
    ];
    let limit =
        (name(), vec(pid(), 0..3), on).prop_map(|(cgroup, pids, on)| Limit { cgroup, pids, on });
    let title = (pid(), name()).prop_map(|(pid, text)| Title { pid, text });
    let lists = (vec(listener, 0..3), vec(sighting, 0..3), vec(limit, 0..2), vec(title, 0..2));
    (duration(), any::<(u32, u64)>(), vec((endpoint(), duration()), 0..2), lists)
        .prop_map(|(span, (looks, omitted), backlogs, (listeners, sightings, limits, titles))| {
            let (listeners, children) = (listeners.into(), vec![(Tid(looks), Pid(7))]);
            Arc::new(Survey {
                span,
                looks,
                listeners,
                sightings,
                backlogs,
                omitted,
                limits,
                titles,
                children,
            })
        })
        .boxed()
}

fn census(stacks: Vec<Arc<Stack>>) -> BoxedStrategy<Arc<Census>> {
    use TaskState::{InCall, Parked, Runnable, Running};
    let state = prop::sample::select(&[Parked, Runnable, Running, InCall]);
    let crowd = (
        thread(),
        prop::sample::select(stacks),
        state,
        of(object()),
        any::<[u64; 3]>(),
        duration(),
    )
        .prop_map(|(thread, stack, state, object, [mean, first, last], oldest)| {
            let kind =
                Thread::of_tasks(thread.pid, thread.process.clone(), thread.comm.clone()).into();
            Crowd { kind, stack, state, object, mean, first, last, oldest }
        });
    (ids(), name(), duration(), duration(), any::<bool>(), vec(crowd, 0..4))
        .prop_map(|((pid, _), path, span, spacing, is_settled, crowds)| {
            let cgroup = Arc::new(Cgroup { id: CgroupId(1), path });
            Arc::new(Census { pid, cgroup, span, spacing, is_settled, crowds })
        })
        .boxed()
}

pub fn updates() -> impl Strategy<Value = Vec<Update>> {
    vec(stack(), 1..4).prop_flat_map(|stacks| {
        let update = prop_oneof![
            6 => wait(stacks.clone()).prop_map(Update::Wait),
            1 => census(stacks.clone()).prop_map(Update::Census),
            2 => running(stacks).prop_map(Update::Running),
            2 => life().prop_map(Update::Life),
            1 => survey().prop_map(Update::Survey),
            1 => drain().prop_map(Update::Drain),
        ];
        vec(update, 0..24)
    })
}

/// A dumped wait of one millisecond, under `depth` user frames that `variant` makes distinct.
pub fn plain_wait(tid: u32, variant: u64, depth: u64) -> Wait {
    let module = Arc::new(Module { path: "/bin/app".into(), build_id: None, segments: Vec::new() });
    let mapping = Arc::new(Mapping { start: 1 << 22, end: 1 << 40, file_offset: 0, module });
    let frame = |level| {
        let address = mapping.start + if level == 0 { variant << 16 } else { level };
        let name = format!("function_{address:x}").as_str().into();
        let symbols = Arc::from([Symbol { name, file: None, line: None }]);
        Arc::new(Frame::native(address, Some(mapping.clone()), symbols))
    };
    let comm = Name::from("app");
    Wait::plain(
        Arc::new(Thread { pid: Pid(1), tid: Tid(tid), process: comm.clone(), comm }),
        Arc::new(Cgroup { id: CgroupId(1), path: "/".into() }),
        Arc::new(Stack { user: (0..depth).map(frame).collect(), ..Stack::default() }),
        Timestamp(2000),
        Duration::from_millis(1),
    )
}

pub fn plain_drain() -> Update {
    Update::Drain(Drain {
        start: Timestamp(1000),
        end: Timestamp(3000),
        end_wall: header().start_wall,
        last: false,
        health: Health::default(),
        lengths: Histogram::default(),
        runqueue: Histogram::default(),
    })
}
