//! Waits made by hand, for unit tests.

use super::{Profile, ProfileBuilder};
use crate::model::{
    Cgroup, CgroupId, Drain, Ending, Frame, Language, Meanwhile, Object, Pid, Stack, Symbol,
    Thread, ThreadWaker, Tid, Timestamp, Update, Wait, WaitKind, Waker, WakerTime,
};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

/// The length of every sample recording, in milliseconds.
pub const RECORDED: u64 = 10_000;

/// A thread of process 1, `app`.
pub fn thread(tid: u32, comm: &str) -> Arc<Thread> {
    Arc::new(Thread { pid: Pid(1), tid: Tid(tid), comm: comm.into(), process: "app".into() })
}

/// A whole stack from names with spaces between them, innermost first.
pub fn stack(kernel: &str, user: &str) -> Arc<Stack> {
    let frame = |name: &str| {
        let symbols = [Symbol { name: name.into(), file: None, line: None }].into();
        Arc::new(Frame::native(rustc_hash::FxBuildHasher.hash_one(name), None, symbols))
    };
    let [kernel, user] = [kernel, user].map(|names| names.split_whitespace().map(frame).collect());
    Arc::new(Stack { kernel, user, ending: Ending::Complete })
}

/// A sleep under a function of a script. The machine's frames are the same for every function.
pub fn script_stack(function: &str) -> Arc<Stack> {
    let mut stack = Arc::unwrap_or_clone(stack("do_nanosleep", "time_sleep evaluate main"));
    let symbol = Symbol { name: function.into(), file: None, line: None };
    stack.user.insert(1, Arc::new(Frame::interpreted(Language("py".into()), [symbol].into())));
    Arc::new(stack)
}

/// One interruptible wait that ends with the recording.
pub fn wait(thread: &Arc<Thread>, stack: &Arc<Stack>, millis: u64) -> Wait {
    let cgroup = Arc::new(Cgroup { id: CgroupId(1), path: "/system.slice/app.service".into() });
    Wait::plain(thread.clone(), cgroup, stack.clone(), at(RECORDED), Duration::from_millis(millis))
}

/// The same as a sum of 100 waits.
pub fn waits(thread: &Arc<Thread>, stack: &Arc<Stack>, millis: u64) -> Wait {
    let longest = Duration::from_millis(millis) / 100;
    Wait { kind: WaitKind::Sum, count: 100, longest, ..wait(thread, stack, millis) }
}

/// A single wait as a piece of the one that `longest` gives the length of.
pub fn piece(wait: Wait) -> Wait {
    Wait { kind: WaitKind::Piece(wait.id_by_its_fields()), ..wait }
}

/// The thread of `own` as a waker, whose wait there overlapped by so many milliseconds.
pub fn after(own: &Wait, overlap: u64) -> Option<Waker> {
    let (state, object, overlap) = (own.state, own.object.clone(), Duration::from_millis(overlap));
    Some(Waker::Thread(ThreadWaker {
        thread: own.thread.clone(),
        stack: stack("futex_wake", "wake_next main"),
        meanwhile: Some(Meanwhile { stack: own.stack.clone(), state, object }),
        time: WakerTime { overlap, ..WakerTime::default() },
    }))
}

/// A futex as an object.
pub fn futex(address: u64, owner: Option<u32>) -> Option<Arc<Object>> {
    Some(Arc::new(Object::Futex { address, owner: owner.map(Tid) }))
}

/// So many milliseconds into the recording.
pub fn at(millis: u64) -> Timestamp {
    Timestamp(millis * 1_000_000)
}

/// A recording of these waits.
pub fn profile(waits: impl IntoIterator<Item = Wait>) -> Profile {
    let mut builder = ProfileBuilder::default();
    waits.into_iter().for_each(|wait| builder.add(&Update::Wait(wait)));
    let (health, lengths, runqueue) = Default::default();
    let (start, end, end_wall) = (at(0), at(RECORDED), UNIX_EPOCH);
    builder.add(&Update::Drain(Drain {
        start,
        end,
        end_wall,
        last: true,
        health,
        lengths,
        runqueue,
    }));
    builder.finish()
}
