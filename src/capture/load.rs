//! Configures, loads and attaches the BPF programs.

use super::buffers::Buffers;
use super::clock::{self, nanoseconds};
use super::constants;
use super::decode::{self, Decoder};
use super::event::Event;
use super::late_hook::LateHook;
use super::maps::{self, Maps};
use super::options::{Hook, Options, Pace};
use super::perf_events::cpu_numbers;
use super::programs::Programs;
use super::shared::{Control, Words};
use super::skeleton::{OffcpuSkel, OffcpuSkelBuilder, OpenOffcpuSkel, c};
use super::support::{Support, few_descriptors};
use super::targets::Targets;
use super::walkers::{Selection, Walkers};
use crate::model::State;
use crate::symbols::Kernel;
use anyhow::{Context, Result, anyhow, bail};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{ErrorKind, Iter, Link, MapHandle, OpenMapMut};
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

/// The inode number of the initial PID namespace, which is fixed.
const ROOT_PID_NAMESPACE: u64 = 0xefff_fffc;
/// How far a CPU may run ahead of its budget.
const BURST: Duration = Duration::from_secs(2);
/// This many captures over the budget double the quantum. With fewer, one pool that wakes all at
/// once would send it far above where it belongs.
const CAPTURES_PER_STEP: u64 = 64;
/// How many samples of a flood a CPU takes in a second, and how many more thin it by half. A short
/// recording needs thousands for its shares. The daemon has time, and takes as many as it does of
/// running threads.
const FLOOD: (u64, u64) = (60, 4096);
const FLOOD_AT_LEISURE: (u64, u64) = (19, 20);

/// The attached programs, which stay so until this is dropped.
pub struct Loaded {
    pub maps: Maps,
    pub control: Control,
    pub walkers: Arc<Walkers>,
    pub cpus: usize,
    /// Whether the hooks can tell strangers.
    pub has_sieve: bool,
    pub programs: Programs,
    enrol: Link,
    list_threads: Link,
    survey_files: Link,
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
    ) -> Result<(Self, LateHook)> {
        let cpus = cpu_numbers().context("cannot list the CPUs in /sys/devices/system/cpu")?;
        let plan = Plan { options, targets, support, cpus };
        let mut outcome = Err(anyhow!("this kernel has no hook to take stacks at"));
        for (index, hooks) in choices_of_hooks(options, support)?.into_iter().enumerate() {
            outcome = plan.load(&hooks, kernel);
            match &outcome {
                Ok(_) if index > 0 && hooks == [Hook::SwitchOut] => {
                    tracing::warn!("no late hook works, so every wait costs a stack walk");
                }
                Ok(_) => break,
                Err(error) => tracing::debug!("{hooks:?} does not work: {error:#}"),
            }
        }
        outcome
    }

    /// Opens the perf buffers, of this size or else of one that suits the machine.
    pub fn open_buffers(&self, bytes: Option<usize>, pace: Pace) -> Result<Buffers> {
        let (wanted, least) = match bytes {
            Some(bytes) => (bytes, bytes),
            None => (((16 << 20) / self.cpus).clamp(256 << 10, 2 << 20), 32 << 10),
        };
        let [wanted, least] = [wanted, least].map(usize::next_power_of_two);
        let buffers = Buffers::open(&self.maps.buffers, wanted, least, pace)?;
        self.control.copy_allowance().set(buffers.bytes() as u64 / 2);
        Ok(buffers)
    }

    /// Before the start: enrols the threads that are there, and names those in scope. After it: the
    /// same for those whose birth or exec the hooks have missed.
    pub fn enrol(&self) -> Result<Vec<Event>> {
        let (output, now, mut decoder) = (run(&self.enrol)?, clock::now(), Decoder::default());
        let decode = |(kind, bytes)| decoder.decode(kind, bytes, now);
        Ok(decode::records(&output).filter_map(decode).collect())
    }

    /// The records of every thread's ledger and open wait.
    pub fn list_threads(&self) -> Result<Vec<u8>> {
        // The list also enters in the sieve the threads that these moves have brought into scope.
        let moves = self.control.unsieved_moves().get();
        run(&self.list_threads).inspect(|_| self.control.unsieved_moves().subtract(moves))
    }

    /// The records of the descriptors that have something to tell.
    pub fn survey_files(&self) -> Result<Vec<u8>> {
        run(&self.survey_files)
    }
}

/// The ways to take stacks that are worth trying, best first.
fn choices_of_hooks(options: &Options, support: &Support) -> Result<Vec<Vec<Hook>>> {
    if let Some(wanted) = options.hook {
        if !support.hooks.contains(&wanted) {
            bail!("this kernel has no {}: leave out --hook", wanted.place());
        }
        return Ok(vec![vec![wanted]]);
    }
    use Hook::{Interrupt, Kprobe, SchedExit, SwitchOut};
    // Where every wait is captured, the interrupt is the dearest of the late hooks.
    let mut choices = match options.exact {
        true => vec![vec![SchedExit], vec![Kprobe], vec![Interrupt]],
        false => vec![vec![SchedExit, Interrupt], vec![SchedExit], vec![Interrupt], vec![Kprobe]],
    };
    choices.push(vec![SwitchOut]);
    // There the interrupt's hook also runs for wakings across CPUs, so a change would save nothing.
    if cfg!(target_arch = "aarch64") {
        choices.retain(|hooks| hooks.len() == 1);
    }
    choices.retain(|hooks| hooks.iter().all(|hook| support.hooks.contains(hook)));
    Ok(choices)
}

fn run(iterator: &Link) -> Result<Vec<u8>> {
    let (mut iterator, mut output) = (Iter::new(iterator)?, Vec::with_capacity(32 << 10));
    loop {
        match iterator.read_to_end(&mut output) {
            Ok(_) => return Ok(output),
            // The kernel takes a break after a million tasks without output.
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error).context("cannot list threads"),
        }
    }
}

pub fn explain(error: libbpf_rs::Error) -> anyhow::Error {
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

fn threads_on_the_machine() -> u32 {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Returns the size of the table. Threads that find no slot only cost a little more.
fn make_room_for_slots(table: &mut OpenMapMut) -> libbpf_rs::Result<u32> {
    const MOST_BYTES_BEFORE_6_0: u32 = 4 << 20;
    let slots = (threads_on_the_machine() * 3 / 2).clamp(4096, 1 << 18).next_power_of_two();
    let wanted = slots * c::limit::HOT_SLOT_BYTES.0;
    let mut resize = |bytes| maps::resize_variable(table, bytes).map(|()| bytes);
    resize(wanted).or_else(|_| resize(wanted.min(MOST_BYTES_BEFORE_6_0)))
}

impl Plan<'_> {
    fn load<'k>(
        &self,
        hooks: &[Hook],
        kernel: &dyn Fn() -> &'k Kernel,
    ) -> Result<(Loaded, LateHook)> {
        let by_cpus = (2048 * self.cpus as u32).clamp(4096, 65536);
        let totals = maps::create_totals(self.options.map_entries.unwrap_or(by_cpus));
        let totals = totals.map_err(explain)?;
        let Options { wakers, cpu_hz, .. } = *self.options;
        let selection = Selection::new(hooks == [Hook::Kprobe], wakers, cpu_hz > 0);
        let mut storage = MaybeUninit::uninit();
        let mut open = OffcpuSkelBuilder::default().open(&mut storage)?;
        selection.apply(open.open_object_mut());
        self.configure(&mut open, hooks)?;
        open.maps.live_totals.set_inner_map_fd(totals[0].as_fd())?;
        constants::fold(open.open_object_mut()).map_err(explain)?;
        let skeleton = open.load().map_err(explain)?;

        let control = Control(Words::map(&MapHandle::try_from(&skeleton.maps.data_control)?)?);
        control.start().set(u64::MAX);
        control.charged_before().set(u64::MAX);
        control.stop().set(u64::MAX);
        let maps = Maps::new(&skeleton, totals)?;
        self.targets.entries().iter().try_for_each(|target| maps.add_target(target))?;
        maps.flip_to(control.era().get())?;

        let kernel = kernel();
        let address = |name| kernel.address_of(name).unwrap_or(0);
        control.irq_text_start().set(address("__irqentry_text_start"));
        control.irq_text_end().set(address("__irqentry_text_end"));
        let loaded = Loaded {
            walkers: Walkers::new(skeleton.object(), selection)?,
            _hooks: attach(&skeleton)?,
            enrol: skeleton.progs.enrol_tasks.attach().map_err(explain)?,
            list_threads: skeleton.progs.list_threads.attach().map_err(explain)?,
            survey_files: skeleton.progs.survey_files.attach().map_err(explain)?,
            maps,
            control,
            cpus: self.cpus,
            has_sieve: self.has_sieve(),
            programs: Programs::new(&skeleton)?,
        };
        let late_hook = LateHook::attach(hooks, &skeleton, &loaded, kernel)?;
        Ok((loaded, late_hook))
    }

    fn configure(&self, open: &mut OpenOffcpuSkel, hooks: &[Hook]) -> Result<()> {
        // These would point into the memory that the variables leave behind.
        (open.maps.bss_cpus_data, open.maps.bss_slots_data) = (None, None);
        let states = self.cpus.next_power_of_two() as u32;
        let bytes_of_states = states * size_of::<c::cpu_state>() as u32;
        maps::resize_variable(&mut open.maps.bss_cpus, bytes_of_states).map_err(explain)?;
        let bytes_of_slots = make_room_for_slots(&mut open.maps.bss_slots).map_err(explain)?;
        let settings = c::settings {
            cpu_mask: states - 1,
            slot_mask: bytes_of_slots - c::limit::HOT_SLOT_BYTES.0,
            ..self.settings(hooks)?
        };
        let constants = open.maps.rodata_settings_data.as_mut();
        constants.context("the BPF object has no settings")?.settings = settings;
        // One program that fails verification fails them all.
        let programs = &mut open.progs;
        programs.on_sched_exit.set_autoload(hooks.contains(&Hook::SchedExit));
        programs.on_interrupt.set_autoload(hooks.contains(&Hook::Interrupt));
        programs.try_interrupt.set_autoload(hooks.contains(&Hook::Interrupt));
        programs.on_finish_switch.set_autoload(hooks.contains(&Hook::Kprobe));
        programs.before_wait.set_autoload(hooks.contains(&Hook::SwitchOut));
        programs.on_waking.set_autoload(settings.waking_hook != 0);
        let can_spoil_accounts = settings.waking_hook == 0 && self.support.lets_sleepers_linger();
        programs.on_migration.set_autoload(can_spoil_accounts);
        programs.on_cpu_clock.set_autoload(self.options.cpu_hz > 0);

        let maps = &mut open.maps;
        // One more is for the command.
        maps.targets.set_max_entries(self.targets.entries().len() as u32 + 1)?;
        maps.cpu_logs.set_max_entries(self.cpus as u32)?;
        if !self.support.task_storage {
            maps.thread_storage.set_autocreate(false)?;
            maps.thread_table.set_max_entries((threads_on_the_machine() * 4).max(16384))?;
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

    fn has_waking_hook(&self) -> bool {
        self.options.wakers || !self.support.accounts_run_queues()
    }

    /// Only its waking tells how a stranger slept that was moved into scope meanwhile.
    fn has_sieve(&self) -> bool {
        !self.targets.all && (self.targets.cgroups.is_empty() || self.has_waking_hook())
    }

    fn settings(&self, hooks: &[Hook]) -> Result<c::settings> {
        let Self { options, targets, support, .. } = self;
        let namespace =
            std::fs::metadata("/proc/self/ns/pid").map_or(ROOT_PID_NAMESPACE, |m| m.ino());
        let capture_cost = (1_000_000_000 / u64::from(options.budget.max(1))).max(1);
        let states = State::ALL.into_iter().filter(|&state| options.wants(state));
        let threshold = nanoseconds(options.threshold);
        let (flood_rate, flood_step) =
            if options.pace == Pace::Leisurely { FLOOD_AT_LEISURE } else { FLOOD };
        let flood_cost = 1_000_000_000 / flood_rate;
        let step_shift = |lead: u64| lead.next_power_of_two().ilog2().into();
        Ok(c::settings {
            threshold,
            longest_mark: threshold.min(1 << c::limit::SHORT_WAIT_BITS.0),
            min_length: nanoseconds(options.min_length),
            max_length: options.max_length.map_or(u64::MAX, nanoseconds),
            capture_cost,
            burst: nanoseconds(BURST),
            step_shift: step_shift(capture_cost * CAPTURES_PER_STEP),
            flood_cost,
            flood_step_shift: step_shift(flood_cost * flood_step),
            jiffy: clock::jiffy(),
            pid_namespace: namespace as u32,
            own_pid: std::process::id(),
            states: states.map(|state| 1 << decode::state_number(state)).sum(),
            controller: self.controller()?,
            root_namespace: (namespace == ROOT_PID_NAMESPACE).into(),
            all: targets.all.into(),
            by_cgroup: (!targets.cgroups.is_empty()).into(),
            enrols_all: (targets.all || !targets.cgroups.is_empty()).into(),
            by_id: (!targets.pids.is_empty() || !options.scope.command.is_empty()).into(),
            command: (!options.scope.command.is_empty()).into(),
            children: (!options.scope.no_children).into(),
            kernel_threads: options.scope.kernel_threads.into(),
            filters: (!options.states.is_empty()
                || !options.min_length.is_zero()
                || options.max_length.is_some())
            .into(),
            exact: options.exact.into(),
            wakers: options.wakers.into(),
            waking_hook: self.has_waking_hook().into(),
            sieves: self.has_sieve().into(),
            late_capture: (hooks != [Hook::SwitchOut]).into(),
            task_storage: support.task_storage.into(),
            task_pt_regs: support.task_pt_regs.into(),
            switch_has_state: support.switch_has_state.into(),
            page_bytes: rustix::param::page_size() as u32,
            ..Default::default()
        })
    }
}

/// Attaches all hooks but the late one.
fn attach(skeleton: &OffcpuSkel) -> Result<Vec<Link>> {
    let programs = &skeleton.progs;
    let all = [
        &programs.on_switch,
        &programs.on_waking,
        &programs.on_migration,
        &programs.on_new_task,
        &programs.on_exec,
        &programs.on_cgroup_move,
        &programs.on_cgroup_mkdir,
    ];
    let loaded = all.into_iter().filter(|program| program.autoload());
    loaded.map(|program| program.attach().map_err(explain)).collect()
}
