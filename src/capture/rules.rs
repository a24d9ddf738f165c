//! The unwind rules that the kernel walks stacks by: a set-associative cache in shared memory.
//!
//! Nothing is ever deleted. Generations are never reused, so old rules match nothing, and a rule
//! that is displaced while in use costs one more stack copy.

use super::load::Loaded;
use super::programs::{AddressSpace, CodeSize};
use super::scripts::Runtimes;
use super::shared::Words;
use super::skeleton::{Shared, c};
use crate::model::Pid;
use crate::runtime::Runtime;
use crate::unwind::{Base, Rule};
use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A set of mappings within which an address always means the same code. Forks share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Generation(pub u64);

impl Generation {
    /// A new generation, for the `nth` time that a process leaves this one.
    pub fn successor(self, pid: Pid, nth: u64) -> Self {
        Self(mix(mix(self.0, pid.0.into()), nth))
    }
}

/// The one way back from resolve to the kernel.
pub trait RuleSink: Send {
    /// Teaches the rule for an address.
    fn learn(&mut self, generation: Generation, address: u64, rule: Rule);

    /// Moves a process from the generation that it was born with to another, or with `None`
    /// forgets that it was moved.
    fn reassign(&mut self, pid: Pid, born_with: Generation, to: Option<Generation>) -> Result<()>;

    /// Tells an interpreter's walker where to look for each thread, by its thread pointer. The
    /// hints of one thread follow one another, the best first.
    fn hint(&mut self, generation: Generation, pid: Pid, hints: &[(u64, u64)]);

    /// A number that changes when a process maps or unmaps code, and when it exits.
    fn code_size(&self, space: AddressSpace) -> Option<u32>;

    /// Says which interpreter the processes of a generation have.
    fn set_runtime(&mut self, generation: Generation, runtime: Option<&Runtime>) -> Result<()>;
}

pub struct RuleTable {
    words: Words,
    generations: MapHandle,
    runtimes: Arc<Runtimes>,
    code_size: CodeSize,
    learned: usize,
}

/// src/bpf/state.h has the same function.
fn mix(hash: u64, word: u64) -> u64 {
    let hash = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ hash >> 32
}

fn encode(rule: Rule) -> u64 {
    let field = |bytes: u32, shift: c::rule_layout| u64::from(bytes / 8) << shift.0;
    let (kind, fields) = match rule {
        Rule::Signal => (c::rule_kind::RULE_SIGNAL, 0),
        Rule::Outermost => (c::rule_kind::RULE_OUTERMOST, 0),
        Rule::DeadEnd => (c::rule_kind::RULE_DEAD_END, 0),
        Rule::Step { base, offset, saved_fp, saved_return } => (
            match base {
                Base::StackPointer => c::rule_kind::RULE_FROM_SP,
                Base::FramePointer => c::rule_kind::RULE_FROM_FP,
                Base::PresumedFramePointer => c::rule_kind::RULE_FROM_PRESUMED_FP,
                Base::FramePointerElsewhere => c::rule_kind::RULE_FROM_FP_ELSEWHERE,
            },
            field(offset, c::rule_layout::RULE_OFFSET_SHIFT)
                | field(saved_fp.unwrap_or(0), c::rule_layout::RULE_FP_SHIFT)
                | field(saved_return.unwrap_or(0), c::rule_layout::RULE_RETURN_SHIFT),
        ),
    };
    u64::from(kind.0) | fields
}

impl RuleTable {
    pub fn new(Loaded { maps, programs, .. }: &Loaded) -> Result<Self> {
        let generations = MapHandle::try_from(&maps.generations)?;
        Ok(Self {
            words: Words::map(&maps.rules)?,
            generations,
            runtimes: maps.runtimes.clone(),
            code_size: programs.code_size.clone(),
            learned: 0,
        })
    }

    fn store(&mut self, key: u64, word: u64) {
        let ways = c::limit::RULE_WAYS.0 as usize;
        let set = (key % u64::from(c::limit::RULE_SETS.0)) as usize;
        let slots = &self.words.as_chunks::<2>().0[set * ways..][..ways];
        let holding = |key| {
            slots.iter().find(|[check, rule]| check.load(Relaxed) ^ rule.load(Relaxed) == key)
        };
        self.learned += 1;
        let victim = &slots[mix(key, self.learned as u64) as usize % ways];
        let [check, rule] = holding(key).or_else(|| holding(0)).unwrap_or(victim);
        rule.store(word, Relaxed);
        check.store(key ^ word, Relaxed);
    }
}

impl RuleSink for RuleTable {
    fn set_runtime(&mut self, generation: Generation, runtime: Option<&Runtime>) -> Result<()> {
        self.runtimes.set(generation, runtime)
    }

    fn learn(&mut self, generation: Generation, address: u64, rule: Rule) {
        self.store(mix(generation.0, address), encode(rule));
    }

    fn hint(&mut self, generation: Generation, pid: Pid, hints: &[(u64, u64)]) {
        let (process, most) = (mix(generation.0, pid.0.into()), c::hint_layout::HINTS.0.into());
        for thread in hints.chunk_by(|a, b| a.0 == b.0) {
            for (index, &(thread_pointer, word)) in (0..most).zip(thread) {
                let page = thread_pointer >> c::hint_layout::HINT_PAGE_SHIFT.0;
                self.store(mix(process, page * most + index), word);
            }
        }
    }

    fn code_size(&self, space: AddressSpace) -> Option<u32> {
        self.code_size.of(space)
    }

    fn reassign(&mut self, pid: Pid, born_with: Generation, to: Option<Generation>) -> Result<()> {
        let key = c::generation_key { born_with: born_with.0, pid: pid.0.into() };
        match to {
            Some(to) => self.generations.update(key.bytes(), &to.0.to_ne_bytes(), MapFlags::ANY)?,
            None => self.generations.delete(key.bytes())?,
        }
        Ok(())
    }
}
