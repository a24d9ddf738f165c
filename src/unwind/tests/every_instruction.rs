//! Unwinds at every instruction that a program runs, and compares with its true call stack.

use super::stepper::{Machine, Stepper};
use super::{compile, workload};
use crate::unwind::arch::{aarch64, x86_64};
use crate::unwind::{Base, Lesson, Reach, Recipe, Unwinder, UserFrame};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::process::Command;

const AARCH64: &str = "aarch64-linux-gnu-gcc";
const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

/// How far a run may fall short.
#[derive(Clone, Copy)]
struct Allowed {
    wrong: usize,
    unfinished_per_mille: usize,
    /// Of the instructions, so many must lie in a range that an earlier one has taught.
    tenths_in_ranges: usize,
}

const EXACT: Allowed = Allowed { wrong: 0, unfinished_per_mille: 0, tenths_in_ranges: 6 };
/// A function without a frame that leaves by a jump through a register tells nothing of itself.
const MUSL: Allowed = Allowed { unfinished_per_mille: 50, tenths_in_ranges: 0, ..EXACT };
/// glibc's own tables are wrong on aarch64 in the three instructions of `call_weak_fn` and the
/// first of the lazy binder. The PLT's first entry has none, and hides a push from its last four.
const GLIBC_AARCH64: Allowed = Allowed { wrong: 8, unfinished_per_mille: 3, ..EXACT };
/// A function that switches stacks is left unfinished.
const GO: Allowed = Allowed { unfinished_per_mille: 10, ..EXACT };

/// How the distinct instructions of one run fared.
#[derive(Default)]
struct Tally {
    whole: usize,
    /// Of the whole ones, those that the kernel could have walked by the recipes alone.
    whole_by_recipes: usize,
    /// The stops whose instruction was new, but lay in a range that was not.
    by_earlier_range: usize,
    taught: Taught,
    through_signal: usize,
    unfinished: Vec<String>,
    wrong: Vec<String>,
}

fn run(mut stepper: Stepper, max_steps: usize) -> Tally {
    let arch = if stepper.machine == Machine::X86_64 { &x86_64::ARCH } else { &aarch64::ARCH };
    let mut unwinder = Unwinder::new(arch);
    let (mut tally, mut seen) = (Tally::default(), FxHashSet::default());
    for _ in 0..max_steps {
        if seen.insert((stepper.ip(), stepper.is_in_handler())) {
            stepper.follow_mappings();
            tally.add(&stepper, &mut unwinder);
        }
        if !stepper.step() {
            break;
        }
    }
    tally
}

#[derive(Default)]
struct Taught {
    returns: FxHashMap<u64, Recipe>,
    ranges: Vec<(Range<u64>, Recipe)>,
}

impl Taught {
    fn learn(&mut self, Lesson { address, recipe, reach }: &Lesson) {
        match reach {
            Reach::Range(range) if !self.ranges.contains(&(range.clone(), *recipe)) => {
                self.ranges.push((range.clone(), *recipe));
            }
            Reach::Return => drop(self.returns.insert(*address, *recipe)),
            _ => {}
        }
    }

    fn find(&self, frame: UserFrame) -> Option<&Recipe> {
        match frame.interrupted {
            true => self.ranges.iter().find(|it| it.0.contains(&frame.address)).map(|it| &it.1),
            false => self.returns.get(&frame.lookup()),
        }
    }
}

impl Tally {
    fn add(&mut self, stepper: &Stepper, unwinder: &mut Unwinder) {
        let code = |address| stepper.code(address);
        let unwound = unwinder.unwind(&stepper.pt_regs(), &stepper.stack(), &code, 127);
        let truth = stepper.frames();
        // A range that an earlier instruction has taught stays in use, as it would in the kernel.
        self.by_earlier_range += usize::from(self.taught.find(unwound.frames[0]).is_some());
        unwound.lessons.iter().for_each(|lesson| self.taught.learn(lesson));
        let by_recipes = follow(stepper, &self.taught);
        let show = |frames: &[UserFrame]| {
            frames.iter().map(|frame| stepper.place(frame.address)).collect::<Vec<_>>().join(" ")
        };
        for (frames, complete) in
            [(&unwound.frames, unwound.complete), (&by_recipes.0, by_recipes.1)]
        {
            if !truth.starts_with(frames) || complete && frames.len() < truth.len() {
                self.wrong.push(format!("{} is not {}", show(frames), show(&truth)));
                break;
            }
        }
        if unwound.complete {
            self.whole += 1;
            self.whole_by_recipes += usize::from(by_recipes.1);
            self.through_signal += usize::from(stepper.is_in_handler());
        } else {
            self.unfinished.push(show(&unwound.frames));
        }
    }

    #[track_caller]
    fn assert_within(&self, allowed: Allowed) {
        let Self { whole, whole_by_recipes, unfinished, wrong, .. } = self;
        eprintln!("{whole} whole, {whole_by_recipes} by recipes, {} unfinished", unfinished.len());
        assert!(
            wrong.len() <= allowed.wrong,
            "wrong:\n{}\nunfinished:\n{}",
            wrong.join("\n"),
            unfinished.join("\n")
        );
        assert!(*whole > 500 && whole_by_recipes * 10 > whole * 7);
        assert!(
            self.by_earlier_range * 10 >= whole * allowed.tenths_in_ranges,
            "{}",
            self.by_earlier_range
        );
        assert!(
            unfinished.len() * 1000 <= whole * allowed.unfinished_per_mille,
            "{}",
            unfinished.join("\n")
        );
    }
}

/// The frames that recipes alone give, up to any signal frame, and whether they reach the end.
fn follow(stepper: &Stepper, taught: &Taught) -> (Vec<UserFrame>, bool) {
    let mut frames = vec![UserFrame { address: stepper.ip(), interrupted: true }];
    let (mut sp, mut fp) = (stepper.sp(), stepper.fp());
    while frames.len() < 127 {
        let recipe = taught.find(frames[frames.len() - 1]);
        let Some(&Recipe::Step { base, offset, saved_fp, saved_return }) = recipe else {
            return (frames, recipe == Some(&Recipe::Outermost));
        };
        sp = if base == Base::StackPointer { sp } else { fp } + u64::from(offset);
        let saved = |below: u32| stepper.word(sp - u64::from(below));
        fp = saved_fp.map_or(fp, saved);
        let address = saved_return.map_or(stepper.link(), saved) & ((1 << 48) - 1);
        if address == 0 {
            return (frames, true);
        }
        frames.push(UserFrame { address, interrupted: false });
    }
    (frames, false)
}

#[track_caller]
fn check_c(machine: Machine, compiler: &str, allowed: Allowed) {
    let directory = tempfile::tempdir().unwrap();
    let program = compile(directory.path(), compiler, "frame_shapes.c");
    let tally = run(Stepper::start(machine, &program), 300_000);
    tally.assert_within(allowed);
    assert!(tally.through_signal > 10);
}

#[track_caller]
fn check_go(machine: Machine, goarch: &str) {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("program");
    let mut build = Command::new("go");
    build.args(["build", "-ldflags=-s -w", "-o"]).arg(&program).arg(workload("chain.go"));
    assert!(build.env("GOARCH", goarch).env("CGO_ENABLED", "0").status().unwrap().success());
    let mut stepper = Stepper::start(machine, &program);
    // Go's stacks end in rt0_go, which aarch64 enters by two calls.
    while machine == Machine::Aarch64 && stepper.frames().len() < 3 {
        stepper.step();
    }
    stepper.forget_callers();
    // The runtime's start, before there is a second stack that our bookkeeping could not follow.
    run(stepper, 20_000).assert_within(GO);
}

#[test]
fn glibc_and_its_loader_unwind_exactly() {
    check_c(Machine::X86_64, "gcc -O2 -Wl,-z,lazy", EXACT);
}

#[test]
fn a_static_program_without_a_search_table_unwinds_exactly() {
    check_c(Machine::X86_64, "gcc -O2 -static -Wl,--no-eh-frame-hdr", EXACT);
}

#[test]
fn debug_frame_stands_in_for_eh_frame() {
    check_c(Machine::X86_64, &format!("clang -O2 -g -static {NO_TABLES}"), EXACT);
}

#[test]
fn shared_musl_unwinds_exactly_without_tables() {
    check_c(Machine::X86_64, "musl-gcc -O2", MUSL);
}

#[test]
fn a_stripped_program_without_any_table_unwinds_exactly() {
    check_c(Machine::X86_64, &format!("musl-gcc -O2 -static -s {NO_TABLES}"), MUSL);
}

#[test]
fn aarch64_unwinds_exactly_with_signed_return_addresses() {
    let compiler = format!("{AARCH64} -O2 -fomit-frame-pointer -mbranch-protection=standard");
    check_c(Machine::Aarch64, &compiler, GLIBC_AARCH64);
}

#[test]
fn aarch64_unwinds_exactly_without_tables() {
    let compiler = format!("{AARCH64} -O2 -static -fomit-frame-pointer {NO_TABLES}");
    check_c(Machine::Aarch64, &compiler, GLIBC_AARCH64);
}

#[test]
fn stripped_go_unwinds_exactly() {
    check_go(Machine::X86_64, "amd64");
}

#[test]
fn stripped_go_unwinds_exactly_on_aarch64() {
    check_go(Machine::Aarch64, "arm64");
}
