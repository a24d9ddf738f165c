//! Configures, loads and attaches the BPF programs.

use super::buffers::Buffers;
use super::clock::{self, nanoseconds};
use super::decode::{self, Decoder};
use super::event::Event;
use super::maps::{self, Maps};
use super::options::{Hook, Options};
use super::programs::Programs;
use super::shared::{Control, Words};
use super::skeleton::{OffcpuSkel, OffcpuSkelBuilder, OpenOffcpuSkel, c};
use super::support::{Support, few_descriptors};
use super::targets::Targets;
use crate::model::State;
use crate::symbols::Kernel;
use anyhow::{Context, Result, anyhow, bail};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{ErrorKind, Iter, Link, MapHandle};
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

/// The inode number of the initial PID namespace, which is fixed.
const ROOT_PID_NAMESPACE: u64 = 0xefff_fffc;
/// How far a CPU may run ahead of its budget.
const BURST: Duration = Duration::from_secs(2);
/// This many captures over the budget double the quantum. With fewer, one pool that wakes all at
/// once would send it far above where it belongs.
const CAPTURES_PER_STEP: u64 = 64;
const KPROBE_TARGET: &str = "finish_task_switch";

/// The attached programs, which stay so until this is dropped.
pub struct Loaded {
    pub maps: Maps,
    pub control: Control,
    pub hook: Hook,
    pub cpus: usize,
    pub programs: Programs,
    enrol: Link,
    survey: Link,
    _hooks: Vec<Link>,
}

/// What loading needs to know, whichever hook it tries.
struct Plan<'a> {
    options: &'a Options,
    targets: &'a Targets,
    support: &'a Support,
    cpus: usize,
}

impl Loaded {
    /// Loads with the best hook that works. Nothing is charged until `control.start` is set.
    pub fn new<'k>(
        options: &Options,
        targets: &Targets,
        support: &Support,
        kernel: &dyn Fn() -> &'k Kernel,
    ) -> Result<Self> {
        let cpus = libbpf_rs::num_possible_cpus()?;
        let plan = Plan { options, targets, support, cpus };

        let mut hooks = support.hooks.clone();
        if let Some(wanted) = options.hook {
            if !hooks.contains(&wanted) {
                bail!("this kernel has no {}: leave out --hook", wanted.place());
            }
            hooks = vec![wanted];
        }
        let mut outcome = Err(anyhow!("this kernel has no hook to take stacks at"));
        for (index, &hook) in hooks.iter().enumerate() {
            outcome = plan.load(hook, kernel);
            match &outcome {
                Ok(_) if index > 0 && hook == Hook::SwitchOut => {
                    tracing::warn!("no late hook works, so every wait costs a stack walk");
                }
                Ok(_) => break,
                Err(error) => tracing::debug!("{} does not work: {error:#}", hook.place()),
            }
        }
        outcome
    }

    /// Opens the perf buffers, of this size or else of one that suits the machine.
    pub fn open_buffers(&self, bytes: Option<usize>) -> Result<Buffers> {
        let (wanted, least) = match bytes {
            Some(bytes) => (bytes, bytes),
            None => (((16 << 20) / self.cpus).clamp(256 << 10, 2 << 20), 32 << 10),
        };
        let [wanted, least] = [wanted, least].map(usize::next_power_of_two);
        let buffers = Buffers::open(&self.maps.buffers, wanted, least)?;
        self.control.copy_allowance().set(buffers.bytes() as u64 / 2);
        Ok(buffers)
    }

    /// Enrols the threads that are there, and names their processes.
    pub fn enrol(&self) -> Result<Vec<Event>> {
        // What a target forks before the first pass reaches it is there for the second.
        run(&self.enrol)?;
        self.list(&self.enrol)
    }

    /// Enrols the threads whose birth or exec the hooks have missed.
    pub fn enrol_missed(&self) -> Result<Vec<Event>> {
        self.list(&self.enrol)
    }

    fn list(&self, iterator: &Link) -> Result<Vec<Event>> {
        let (output, now, mut decoder) = (run(iterator)?, clock::now(), Decoder::default());
        let decode = |(kind, bytes)| decoder.decode(kind, bytes, now);
        Ok(decode::records(&output).filter_map(decode).collect())
    }

    /// The records of every thread's ledger and open wait.
    pub fn survey(&self) -> Result<Vec<u8>> {
        run(&self.survey)
    }
}

fn run(iterator: &Link) -> Result<Vec<u8>> {
    let (mut iterator, mut output) = (Iter::new(iterator)?, Vec::new());
    loop {
        match iterator.read_to_end(&mut output) {
            Ok(_) => return Ok(output),
            // The kernel takes a break after a million tasks without output.
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error).context("cannot list threads"),
        }
    }
}

fn explain(error: libbpf_rs::Error) -> anyhow::Error {
    // libbpf-rs has no kind for it.
    if format!("{error:#}").contains(&format!("(os error {})", libc::EMFILE)) {
        return anyhow!("cannot load the BPF programs: {}", few_descriptors());
    }
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => {
            "run as root outside any user namespace; lockdown, a security module or a \
             container's seccomp filter can forbid BPF too, and before 5.11 so can `ulimit -l`"
        }
        ErrorKind::OutOfMemory => "raise the memory limit, or ask for fewer map entries",
        _ => "this is likely a fault in offcpud",
    };
    anyhow!("the kernel refused the BPF programs ({error}): {remedy}. OFFCPUD_LOG=debug says more")
}

/// Room for threads where there is no task storage: four times as many as there are.
fn thread_table_entries() -> u32 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let threads = load.split([' ', '/']).nth(4).and_then(|count| count.parse::<u32>().ok());
    (threads.unwrap_or(0) * 4).max(16384)
}

impl Plan<'_> {
    fn load<'k>(&self, hook: Hook, kernel: &dyn Fn() -> &'k Kernel) -> Result<Loaded> {
        let by_cpus = (4096 * self.cpus as u32).clamp(8192, 65536);
        let totals = maps::create_totals(self.options.map_entries.unwrap_or(by_cpus));
        let totals = totals.map_err(explain)?;
        let mut storage = MaybeUninit::uninit();
        let mut open = OffcpuSkelBuilder::default().open(&mut storage)?;
        self.configure(&mut open, hook)?;
        open.maps.live_totals.set_inner_map_fd(totals[0].as_fd())?;
        let skeleton = open.load().map_err(explain)?;

        let control = Control(Words::map(&MapHandle::try_from(&skeleton.maps.bss)?)?);
        control.start().set(u64::MAX);
        control.stop().set(u64::MAX);
        let maps = Maps::new(&skeleton, totals)?;
        self.targets.entries().iter().try_for_each(|target| maps.add_target(target))?;
        maps.flip_to(control.era().get())?;

        let kernel = kernel();
        let address = |name| kernel.address_of(name).unwrap_or(0);
        control.irq_text_start().set(address("__irqentry_text_start"));
        control.irq_text_end().set(address("__irqentry_text_end"));
        Ok(Loaded {
            _hooks: attach(&skeleton, hook, kernel)?,
            enrol: skeleton.progs.enrol_tasks.attach().map_err(explain)?,
            survey: skeleton.progs.survey_tasks.attach().map_err(explain)?,
            maps,
            control,
            hook,
            cpus: self.cpus,
            programs: Programs::new(&skeleton)?,
        })
    }

    fn configure(&self, open: &mut OpenOffcpuSkel, hook: Hook) -> Result<()> {
        let constants = open.maps.rodata_data.as_mut().context("the BPF object has no settings")?;
        constants.settings = self.settings(hook)?;
        // One program that fails verification fails them all.
        open.progs.on_sched_exit.set_autoload(hook == Hook::SchedExit);
        open.progs.on_finish_switch.set_autoload(hook == Hook::Kprobe);
        // One more is for the command.
        open.maps.targets.set_max_entries(self.targets.entries().len() as u32 + 1)?;
        if !self.support.task_storage {
            open.maps.thread_storage.set_autocreate(false)?;
            open.maps.thread_table.set_max_entries(thread_table_entries())?;
        }
        Ok(())
    }

    fn controller(&self) -> Result<i32> {
        let controllers = &self.targets.hierarchy.controllers;
        let index = controllers.iter().find_map(|name| self.support.controller_index(name));
        match (index, self.targets.cgroups.first()) {
            (None, Some(cgroup)) if !controllers.is_empty() => bail!(
                "{} is in a v1 hierarchy without a controller: name it in another, such as pids",
                cgroup.directory.display()
            ),
            _ => Ok(index.unwrap_or(-1)),
        }
    }

    fn settings(&self, hook: Hook) -> Result<c::settings> {
        let Self { options, targets, support, .. } = self;
        let namespace =
            std::fs::metadata("/proc/self/ns/pid").map_or(ROOT_PID_NAMESPACE, |m| m.ino());
        let capture_cost = (1_000_000_000 / u64::from(options.budget.max(1))).max(1);
        let states = State::ALL.into_iter().filter(|&state| options.wants(state));
        Ok(c::settings {
            threshold: nanoseconds(options.threshold),
            min_length: nanoseconds(options.min_length),
            max_length: options.max_length.map_or(u64::MAX, nanoseconds),
            capture_cost,
            burst: nanoseconds(BURST),
            step_shift: (capture_cost * CAPTURES_PER_STEP).next_power_of_two().ilog2().into(),
            pid_namespace: namespace as u32,
            own_pid: std::process::id(),
            states: states.map(|state| 1 << decode::state_number(state)).sum(),
            controller: self.controller()?,
            root_namespace: (namespace == ROOT_PID_NAMESPACE).into(),
            all: targets.all.into(),
            by_cgroup: (!targets.cgroups.is_empty()).into(),
            by_id: (!targets.pids.is_empty() || !options.scope.command.is_empty()).into(),
            command: (!options.scope.command.is_empty()).into(),
            children: (!options.scope.no_children).into(),
            kernel_threads: options.scope.kernel_threads.into(),
            exact: options.exact.into(),
            wakers: options.wakers.into(),
            late_capture: (hook != Hook::SwitchOut).into(),
            task_storage: support.task_storage.into(),
            task_pt_regs: support.task_pt_regs.into(),
            switch_has_state: support.switch_has_state.into(),
            page_bytes: rustix::param::page_size() as u32,
            ..Default::default()
        })
    }
}

fn attach(skeleton: &OffcpuSkel, hook: Hook, kernel: &Kernel) -> Result<Vec<Link>> {
    let programs = &skeleton.progs;
    let mut links = Vec::new();
    match hook {
        Hook::SchedExit => links.push(programs.on_sched_exit.attach().map_err(explain)?),
        Hook::Kprobe => {
            // The compiler may have renamed the function, as in finish_task_switch.isra.0.
            let mut names = kernel.names_from(KPROBE_TARGET);
            names.retain(|name| name.split('.').next() == Some(KPROBE_TARGET));
            names.retain(|name| !name.contains(".cold") && !name.contains(".part"));
            if names.is_empty() {
                bail!("/proc/kallsyms does not list {KPROBE_TARGET}: leave out --hook");
            }
            for name in names {
                links.push(programs.on_finish_switch.attach_kprobe(false, name).map_err(explain)?);
            }
        }
        Hook::SwitchOut => {}
    }
    let always = [
        &programs.on_switch,
        &programs.on_waking,
        &programs.on_new_task,
        &programs.on_exec,
        &programs.on_cgroup_move,
        &programs.on_cgroup_mkdir,
    ];
    for program in always {
        links.push(program.attach().map_err(explain)?);
    }
    Ok(links)
}
