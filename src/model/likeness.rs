//! What makes waits alike, so that they can be summed.
//!
//! The kernel's `struct wait_key` is a first, finer cut: it has ids where this has values.

use super::{Cgroup, Interrupt, Name, Object, Stack, State, Thread, Wait, Waker};
use std::sync::Arc;

/// Gives equal values one number.
pub trait Numbering {
    fn thread(&mut self, thread: &Arc<Thread>) -> usize;
    fn cgroup(&mut self, cgroup: &Arc<Cgroup>) -> usize;
    fn stack(&mut self, stack: &Arc<Stack>) -> usize;
    fn object(&mut self, object: &Arc<Object>) -> usize;
}

/// For values of which equal ones share an allocation that outlives the number.
pub struct ByAddress;

impl Numbering for ByAddress {
    fn thread(&mut self, thread: &Arc<Thread>) -> usize {
        Arc::as_ptr(thread).addr()
    }

    fn cgroup(&mut self, cgroup: &Arc<Cgroup>) -> usize {
        Arc::as_ptr(cgroup).addr()
    }

    fn stack(&mut self, stack: &Arc<Stack>) -> usize {
        Arc::as_ptr(stack).addr()
    }

    fn object(&mut self, object: &Arc<Object>) -> usize {
        Arc::as_ptr(object).addr()
    }
}

/// Equal for waits that differ only in their numbers, with lengths within a factor of four.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Likeness(Standing, Blocking, Queueing, Option<u32>);

/// Who waited, and where.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Standing {
    thread: usize,
    cgroup: usize,
    stack: usize,
    state: State,
}

/// All else that is known of its blocked time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Blocking {
    primitive: Option<Name>,
    iowait: bool,
    open: bool,
    object: Option<usize>,
    ended_by: Option<EndedBy>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum EndedBy {
    Interrupt(Interrupt),
    Thread { thread: usize, stack: usize, meanwhile: Option<(usize, State, Option<usize>)> },
}

/// All else that is known of its run-queue time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Queueing {
    throttled: bool,
    rival: Option<usize>,
}

impl Wait {
    pub fn likeness(&self, numbers: &mut impl Numbering) -> Likeness {
        let class_of_length = self.longest.as_nanos().checked_ilog(4);
        Likeness(
            self.standing(numbers),
            self.blocking(numbers),
            self.queueing(numbers),
            class_of_length,
        )
    }

    pub fn standing(&self, numbers: &mut impl Numbering) -> Standing {
        Standing {
            thread: numbers.thread(&self.thread),
            cgroup: numbers.cgroup(&self.cgroup),
            stack: numbers.stack(&self.stack),
            state: self.state,
        }
    }

    pub fn blocking(&self, numbers: &mut impl Numbering) -> Blocking {
        let ended_by = self.waker.as_ref().map(|waker| match waker {
            Waker::Interrupt(source) => EndedBy::Interrupt(*source),
            Waker::Thread(waker) => EndedBy::Thread {
                thread: numbers.thread(&waker.thread),
                stack: numbers.stack(&waker.stack),
                meanwhile: waker.meanwhile.as_ref().map(|own| {
                    let object = own.object.as_ref().map(|object| numbers.object(object));
                    (numbers.stack(&own.stack), own.state, object)
                }),
            },
        });
        let object = self.object.as_ref().map(|object| numbers.object(object));
        let (primitive, iowait, open) = (self.primitive.clone(), self.iowait, self.open);
        Blocking { primitive, iowait, open, object, ended_by }
    }

    pub fn queueing(&self, numbers: &mut impl Numbering) -> Queueing {
        Queueing {
            throttled: self.throttled,
            rival: self.rival().map(|rival| numbers.thread(rival)),
        }
    }
}
