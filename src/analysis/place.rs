//! Where a wait stands in its thread's loop of waiting for work and doing it.

use super::{Entry, Reason, Verdict, total};
use crate::model::{Ending, Frame, Object, Turn};

/// How far from its thread's root a stack stands. Frames of a script count for more than any number
/// of native ones, which then belong to the interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Depth {
    is_scripted: bool,
    frames: usize,
}

impl Depth {
    pub fn of(entry: &Entry) -> Self {
        let user = &entry.stack.user;
        match user.iter().filter(|frame| frame.is_interpreted()).count() {
            0 => Self { is_scripted: false, frames: entry.class.site.depth.unwrap_or(user.len()) },
            frames => Self { is_scripted: true, frames },
        }
    }

    /// Only a script's depth is known in a truncated stack.
    pub fn if_known(entry: &Entry) -> Option<Self> {
        Some(Self::of(entry)).filter(|it| it.is_scripted || entry.class.site.depth.is_some())
    }

    /// Whether it is at least seven tenths of another.
    pub fn is_near(self, deeper: Self) -> bool {
        self >= deeper
            || (self.is_scripted == deeper.is_scripted && self.frames * 10 >= deeper.frames * 7)
    }

    /// Where one thread waits for work, if nothing else says so: at the shallowest of its waits,
    /// provided that it also waits well further in, or runs twice as far in for a fifth of its time.
    pub fn of_home(entries: &[&Entry]) -> Option<Self> {
        let whole = || entries.iter().filter(|entry| entry.stack.ending == Ending::Complete);
        let waits =
            whole().filter(|it| matches!(it.class.verdict, Verdict::Unclear | Verdict::Idle));
        let shallowest = waits.map(|entry| Self::of(entry)).min()?;
        let deepest = whole().filter(|it| it.is_blocked()).map(|entry| Self::of(entry)).max()?;
        let twice = Self { frames: 2 * shallowest.frames, ..shallowest };
        let work = whole().filter(|it| it.class.reason == Reason::Running && Self::of(it) >= twice);
        let computes =
            total(work.map(|it| it.stats.time)) > total(whole().map(|it| it.stats.time)) / 5;
        (computes || !shallowest.is_near(deepest)).then_some(shallowest)
    }
}

impl Entry {
    /// Whether it is blocked time, not time on a CPU or in its queue.
    pub fn is_blocked(&self) -> bool {
        !self.class.reason.is_cpu() && self.class.reason != Reason::Running
    }

    pub fn turn(&self) -> Turn {
        match self.object.as_deref() {
            Some(&Object::Socket(_, turn)) => turn,
            _ => Turn::Unknown,
        }
    }

    /// Whether it waits for many connections at once.
    pub fn is_event_loop(&self) -> bool {
        self.class.reason == Reason::Poll
            && (self.turn() == Turn::Listening || self.object.as_deref() == Some(&Object::Events))
    }

    /// Whether it waits for new connections, among others or not.
    pub fn is_intake(&self) -> bool {
        self.turn() == Turn::Listening || self.is_event_loop()
    }

    /// Whether two waits go through the same code to block, whoever called that.
    pub fn blocks_like(&self, other: &Self) -> bool {
        let (own, others) = (&self.stack.user, &other.stack.user);
        match Depth::of(self).is_scripted {
            true => self.class.site.frames.first() == other.class.site.frames.first(),
            false => own.iter().zip(others).take(5).all(|(a, b)| is_one_function(a, b, 0)),
        }
    }

    /// Whether two waits hang off one function, as the steps of one loop do.
    pub fn stands_beside(&self, other: &Self) -> bool {
        let (own, others) = (self.innermost_own(), other.innermost_own());
        own.iter().any(|a| others.iter().any(|b| is_one_function(a, b, 4096)))
    }

    fn innermost_own(&self) -> Vec<&Frame> {
        let is_scripted = Depth::of(self).is_scripted;
        let own =
            self.stack.user.iter().filter(|it| it.is_interpreted() == is_scripted && !is_libc(it));
        own.take(if is_scripted { 2 } else { 5 }).map(|frame| &**frame).collect()
    }
}

pub(super) fn is_libc(frame: &Frame) -> bool {
    frame.mapping.as_ref().is_some_and(|it| it.module.file_name().starts_with("libc."))
}

/// Without names, frames that lie within `reach` bytes in one file are taken to be.
fn is_one_function(a: &Frame, b: &Frame, reach: u64) -> bool {
    match (a.symbols.last(), b.symbols.last(), &a.mapping, &b.mapping) {
        (Some(a), Some(b), ..) => a.name == b.name,
        (None, None, Some(one), Some(other)) => {
            let offsets = a.file_offset().zip(b.file_offset());
            one.module.path == other.module.path
                && offsets.is_some_and(|(a, b)| a.abs_diff(b) <= reach)
        }
        _ => false,
    }
}
