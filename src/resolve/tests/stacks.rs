use super::{PID, namer};
use crate::capture::{Generation, StackId, StackIds};
use crate::model::{Ending, Language, Mapping, Module, Stack, Symbol, Timestamp};
use crate::resolve::finisher::FinishedStack;
use crate::resolve::remaps::Remap;
use crate::resolve::space::Region;
use crate::resolve::stacks::Stacks;
use crate::runtime::{Code, CodeId};
use crate::unwind::UserFrame;
use std::sync::Arc;

const GENERATION: Generation = Generation(1);

struct Function;

impl Code for Function {
    fn symbols(&self, position: i32) -> Vec<Symbol> {
        vec![Symbol { name: "handle".into(), file: None, line: position.try_into().ok() }]
    }
}

/// Stacks that know three frames under each of the ids 1 and 2, and under 3 with an interpreted one.
fn defined() -> Stacks {
    let module =
        Arc::new(Module { path: Module::ANONYMOUS.into(), build_id: None, segments: vec![] });
    let mapping = Arc::new(Mapping { start: 0, end: 0x1000, file_offset: 0, module });
    let site = |address| {
        (UserFrame { address, interrupted: false }, Region { mapping: mapping.clone(), file: None })
    };
    let mut stacks = Stacks::new(namer());
    stacks.interpreted.define(CodeId(9), Language("xx".into()), Box::new(Function));
    for (id, interpreted) in [(1, vec![]), (2, vec![]), (3, vec![(1, CodeId(9), 42)])] {
        let (id, sites) = (StackId(id), [0x100, 0x200, 0x300].map(site).into());
        let stack = FinishedStack {
            id,
            generation: GENERATION,
            sites,
            interpreted,
            perf_map: None,
            complete: true,
        };
        stacks.define_user(stack, &[]);
    }
    stacks
}

fn join(stacks: &mut Stacks, user: u64, time: u64) -> Arc<Stack> {
    stacks.join(StackIds { kernel: None, user: Some(StackId(user)) }, PID, Timestamp(time))
}

fn outline(stack: &Stack) -> (Vec<u64>, Ending) {
    (stack.user.iter().map(|frame| frame.address).collect(), stack.ending)
}

#[test]
fn equal_stacks_under_two_ids_are_one_allocation() {
    let mut stacks = defined();
    assert!(Arc::ptr_eq(&join(&mut stacks, 1, 0), &join(&mut stacks, 2, 0)));
}

#[test]
fn an_interpreted_frame_stands_just_inside_the_frame_that_runs_it() {
    let stack = join(&mut defined(), 3, 0);
    assert_eq!(outline(&stack).0, [0x100, 0, 0x200, 0x300]);
    assert_eq!(
        (stack.user[1].symbols[0].line, &*stack.user[1].language.as_ref().unwrap().0),
        (Some(42), "xx")
    );
}

#[test]
fn a_stack_is_cut_at_replaced_code_only_after_that_was_replaced() {
    let mut stacks = defined();
    stacks.remap(Remap {
        pid: PID,
        generation: GENERATION,
        range: 0x180..0x280,
        time: Timestamp(50),
    });
    assert_eq!(outline(&join(&mut stacks, 1, 49)), (vec![0x100, 0x200, 0x300], Ending::Complete));
    assert_eq!(outline(&join(&mut stacks, 1, 50)), (vec![0x100], Ending::Truncated));
}

#[test]
fn a_stack_that_is_in_use_outlasts_drains_and_any_other_is_lost() {
    let mut stacks = defined();
    for _ in 0..10 {
        stacks.sweep();
        assert_eq!(join(&mut stacks, 1, 0).ending, Ending::Complete);
    }
    assert_eq!([2, 4].map(|id| join(&mut stacks, id, 0).ending), [Ending::Lost; 2]);
}
