use super::PID;
use crate::capture::*;
use crate::model::{Pid, Tid, Timestamp};
use crate::resolve::{Finished, StackFinisher};
use crate::runtime::Found;
use crate::symbols::Identity;
use crate::unwind::{Lesson, Reach, Registers, StackCopy, UserFrame};
use std::ops::Range;
use std::sync::{Arc, Mutex};

const FIRST: Generation = Generation(7);
const CHILD: Pid = Pid(PID.0 + 1);

type Move = (Pid, Generation, Option<Generation>);

/// What the kernel has been told.
#[derive(Clone, Default)]
struct Told {
    lessons: Arc<Mutex<Vec<(Generation, Lesson, bool)>>>,
    moves: Arc<Mutex<Vec<Move>>>,
}

impl Recipes for Told {
    fn learn(&mut self, generation: Generation, lesson: &Lesson, anywhere: bool) {
        self.lessons.lock().unwrap().push((generation, lesson.clone(), anywhere));
    }
}

impl Generations for Told {
    fn reassign(
        &mut self,
        pid: Pid,
        from: Generation,
        to: Option<Generation>,
    ) -> anyhow::Result<()> {
        self.moves.lock().unwrap().push((pid, from, to));
        Ok(())
    }
}

impl Interpreters for Told {
    fn announce(&mut self, _: Generation, _: &Found) -> anyhow::Result<()> {
        panic!("there is no interpreter")
    }

    fn withdraw(&mut self, _: Generation) {}

    fn hint(&mut self, _: Generation, _: Pid, _: &[(u64, u64)]) {}
}

impl CodeSizes for Told {
    fn of(&self, _: AddressSpace) -> Option<u32> {
        Some(1)
    }

    fn doubtful(&self, _: &[(AddressSpace, u32)]) -> Vec<usize> {
        Vec::new()
    }

    fn rest(&self, _: Option<Vec<(AddressSpace, u32)>>) {}
}

fn task(pid: Pid, event: TaskEvent) -> Event {
    let (time, tid, address_space) = (Timestamp(1), Tid(pid.0), AddressSpace(1));
    Event::Task { time, pid, tid, generation: FIRST, address_space, event }
}

fn mapped(pid: Pid, range: Range<u64>, path: &str) -> Event {
    let (time, identity) = (Timestamp(2), Identity::Inode { major: 0, minor: 0, inode: range.end });
    Event::Mapped(Box::new(Mapped {
        time,
        pid,
        range,
        file_offset: 0,
        path: path.into(),
        identity,
    }))
}

fn stack(pid: Pid, addresses: &[u64], walk: Walk) -> Event {
    let frames = addresses.iter().map(|&address| UserFrame { address, interrupted: false });
    let (id, frames) = (StackId(1), frames.collect());
    let (interpreted, wants_hints, stack_pointers) = Default::default();
    let stack = UserStack {
        id,
        pid,
        generation: FIRST,
        frames,
        walk,
        interpreted,
        wants_hints,
        unread: None,
        stack_pointers,
    };
    Event::UserStack(Box::new(stack))
}

/// Each stack's files, with `…` at the end of one that is cut, after a process has started with
/// `/first` at 0x1000 and generated code at 0x3000.
fn finish(events: Vec<Event>) -> (Vec<String>, Told) {
    let (told, mut stacks) = (Told::default(), Vec::new());
    let one = || Box::new(told.clone());
    let feedback =
        Feedback { recipes: one(), generations: one(), interpreters: one(), code_sizes: one() };
    let mut finisher = StackFinisher::new(feedback, Default::default(), |finished| {
        if let Finished::UserStack(stack, _) = finished {
            let files =
                stack.sites.iter().map(|(_, region)| region.mapping.module.file_name().to_string());
            stacks.push(
                files.chain((!stack.complete).then(|| "…".into())).collect::<Vec<_>>().join(" "),
            );
        }
    });
    let start = [
        Event::Command(PID),
        mapped(PID, 0x1000..0x2000, "/first"),
        mapped(PID, 0x3000..0x4000, "//anon"),
        task(PID, TaskEvent::Execed),
    ];
    start.into_iter().chain(events).for_each(|event| finisher.take(event));
    drop(finisher);
    (stacks, told)
}

#[test]
fn a_stack_is_cut_at_its_first_frame_outside_of_any_code() {
    let stacks = [&[0x1100, 0x3100][..], &[0x1100, 0x2800, 0x1200]];
    let (files, _) = finish(stacks.map(|frames| stack(PID, frames, Walk::Complete)).into());
    assert_eq!(files, ["first anon", "first …"]);
}

#[test]
fn a_child_has_its_parents_code_until_it_execs() {
    let born = TaskEvent::Born { parent_pid: PID, parent_tid: Tid(PID.0) };
    let (files, _) = finish(vec![
        task(CHILD, born),
        stack(CHILD, &[0x1100], Walk::Complete),
        Event::Named { pid: CHILD, name: "second".into(), exec: true },
        mapped(CHILD, 0x1000..0x2000, "/second"),
        stack(CHILD, &[0x1100], Walk::Complete),
        stack(PID, &[0x1100], Walk::Complete),
    ]);
    assert_eq!(files, ["first", "second", "first"]);
}

#[test]
fn code_over_code_begins_a_generation_and_stacks_of_the_old_one_keep_their_file() {
    let (files, told) =
        finish(vec![mapped(PID, 0x1000..0x1800, "/second"), stack(PID, &[0x1100], Walk::Complete)]);
    assert_eq!(files, ["first"]);
    let [(PID, FIRST, Some(next))] = told.moves.lock().unwrap()[..] else { panic!() };
    assert_ne!(next, FIRST);
}

#[test]
fn a_copy_teaches_the_kernel_a_range_that_ends_with_its_mapping() {
    let registers = Registers::Frame { ip: 0x3100, sp: 0x9000, fp: 0x9000, interrupted: true };
    let record = [0, 0x1100].map(u64::to_le_bytes).concat();
    let memory = StackCopy { chunks: vec![(0x9000, record)] };
    let walk = Walk::Copied(Box::new(Copied { registers, memory, anywhere: true }));
    let (files, told) = finish(vec![stack(PID, &[], walk)]);
    assert_eq!(files, ["anon first …"]);
    let (generation, lesson, anywhere) = told.lessons.lock().unwrap()[0].clone();
    assert_eq!((generation, lesson.reach, anywhere), (FIRST, Reach::Range(0x3000..0x4000), true));
}
