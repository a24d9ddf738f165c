//! Cycles of threads that wait for each other's locks: glibc's mutexes, and those of Java.

use super::place::is_libc;
use super::{Entry, Profile, Reason};
use crate::model::{Interrupt, Object, Tid, Waker};
use std::collections::BTreeMap;
use std::time::Duration;

/// The owners are read one after another, so a cycle of short waits may never have existed.
const MIN_LENGTH: Duration = Duration::from_millis(50);

/// Threads of which each waits for a mutex that the next holds, and the last for the first's.
#[derive(Clone, Debug)]
pub struct Deadlock<'a> {
    pub waits: Vec<&'a Entry>,
}

/// The thread that holds the mutex for which an entry's thread still waits.
pub(super) fn owner(entry: &Entry) -> Option<Tid> {
    let Object::Futex { owner: Some(owner), .. } = entry.object.as_deref()? else { return None };
    // Any memory can look like a held mutex, so the frames must say that it is one.
    let frames = entry.stack.kernel.iter().chain(entry.stack.user.iter().take(4));
    let mut names = frames.flat_map(|frame| frame.symbols.iter()).map(|symbol| &symbol.name);
    if names.clone().any(|name| name.ends_with("lll_lock_wait_private")) {
        return None;
    }
    let locks = ["pthread_mutex_", "lll_lock_wait", "futex_lock_pi"];
    let is_mutex = names.clone().any(|name| locks.iter().any(|lock| name.contains(lock)));
    // A runtime's lock waits on a condition variable, whose owner only the runtime can have told.
    let is_runtimes = entry.stack.user.iter().any(|frame| frame.is_interpreted())
        && names.any(|name| name.contains("pthread_cond_") || name.contains("PlatformEvent::park"));
    let is_lock = entry.class.reason == Reason::Lock && (is_mutex || is_runtimes);
    (entry.still_waiting && (is_lock || is_in_nameless_libc(entry))).then_some(*owner)
}

/// `pthread_mutex_timedlock` leaves no frame with a name in a stripped glibc. Those who wait for its
/// inner locks do, such as `malloc`.
fn is_in_nameless_libc(entry: &Entry) -> bool {
    let mut inner = entry.stack.user.iter().take_while(|frame| is_libc(frame)).peekable();
    inner.peek().is_some() && inner.all(|frame| frame.symbols.is_empty())
}

/// Whether its thread has waited there for long. One that waits for a Java monitor wakes itself now
/// and then to look at it, so its last wait can be short.
fn is_old(entry: &Entry, profile: &Profile) -> bool {
    let is_long = |entry: &Entry| entry.stats.longest.is_some_and(|wait| wait.length >= MIN_LENGTH);
    let is_earlier_look = |other: &&Entry| {
        other.thread == entry.thread
            && other.stack.user == entry.stack.user
            && other.waker == Some(Waker::Interrupt(Interrupt::Timer))
    };
    is_long(entry) || profile.unfiltered().filter(is_earlier_look).any(is_long)
}

/// Java's `tryLock` with a timeout is the usual way out of a cycle, so such a one is no deadlock.
fn times_out(entry: &Entry) -> bool {
    let mut symbols = entry.stack.user.iter().take(16).flat_map(|frame| frame.symbols.iter());
    symbols.any(|symbol| symbol.name.contains("LockSupport.parkNanos"))
}

/// The deadlocks that stood at the end of a profile, if one of their threads passed the filters.
pub(super) fn deadlocks(profile: &Profile) -> Vec<Deadlock<'_>> {
    let mut waiters: BTreeMap<Tid, (&Entry, Tid, bool)> = BTreeMap::new();
    for (at, entry) in profile.unfiltered().enumerate() {
        if let Some(owner) = owner(entry).filter(|_| is_old(entry, profile) && !times_out(entry)) {
            waiters.insert(entry.thread.tid, (entry, owner, at < profile.entries.len()));
        }
    }
    let mut found = Vec::new();
    while let Some(mut next) = waiters.keys().next().copied() {
        let mut path = Vec::new();
        while let Some((entry, owner, shown)) = waiters.remove(&next) {
            path.push((entry, shown));
            next = owner;
        }
        // Those before the cycle only queue behind it.
        let start = path.iter().position(|(entry, _)| entry.thread.tid == next);
        let cycle = &path[start.unwrap_or(path.len())..];
        if cycle.iter().any(|&(_, shown)| shown) {
            found.push(Deadlock { waits: cycle.iter().map(|&(entry, _)| entry).collect() });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::samples::{profile, stack, thread, wait};
    use crate::model::{Frame, Language, Symbol, Wait};
    use std::sync::Arc;

    #[test]
    fn a_wait_for_a_monitor_is_as_old_as_those_that_its_own_timer_has_ended() {
        let mut frames =
            (*stack("futex_wait", "pthread_cond_timedwait ObjectMonitor::enter")).clone();
        let method = Symbol { name: "Bank.transfer".into(), file: None, line: None };
        frames.user.push(Arc::new(Frame::interpreted(Language("java".into()), [method].into())));
        let (frames, [one, other]) = (Arc::new(frames), [2, 3].map(|tid| thread(tid, "teller")));
        let stuck = |thread, owner, millis| Wait {
            open: true,
            object: Some(Arc::new(Object::Futex { address: 8, owner: Some(Tid(owner)) })),
            ..wait(thread, &frames, millis)
        };
        for (source, expected) in [(Interrupt::Timer, 1), (Interrupt::Other, 0)] {
            let earlier =
                Wait { waker: Some(Waker::Interrupt(source)), ..wait(&one, &frames, 1000) };
            let profile = profile([earlier, stuck(&one, 3, 10), stuck(&other, 2, 900)]);
            assert_eq!(deadlocks(&profile).len(), expected);
        }
    }
}
