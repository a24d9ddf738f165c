//! The perf events besides the buffers, one of each kind on every online CPU: the clocks that sample
//! running threads, and the doorbells through which a CPU interrupts itself.

use super::support::few_descriptors;
use anyhow::{Context, Result, anyhow};
use libbpf_rs::{MapCore, MapFlags, MapHandle, libbpf_sys as sys};
use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// `_IO('$', 0)`, `_IO('$', 1)` and `_IOW('$', 8, u32)`.
const PERF_EVENT_IOC_ENABLE: libc::Ioctl = 0x2400;
const PERF_EVENT_IOC_DISABLE: libc::Ioctl = 0x2401;
const PERF_EVENT_IOC_SET_BPF: libc::Ioctl = 0x4004_2408;

pub fn online_cpus() -> io::Result<Vec<c_int>> {
    cpus_that_are("online")
}

/// One more than the highest number that a CPU can have. There can be gaps below that.
pub fn cpu_numbers() -> io::Result<usize> {
    Ok(cpus_that_are("possible")?.into_iter().max().unwrap_or(0) as usize + 1)
}

fn cpus_that_are(kind: &str) -> io::Result<Vec<c_int>> {
    let list = std::fs::read_to_string(format!("/sys/devices/system/cpu/{kind}"))?;
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<c_int>().ok()?..=last.parse().ok()?)
    });
    Ok(ranges.flatten().collect())
}

/// Why a perf event with a buffer of `bytes` could not be had, and what helps.
pub fn explain(error: &io::Error, bytes: usize) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EACCES) => anyhow!(
            "this kernel lets only CAP_SYS_ADMIN open perf events: run as root, add that \
             capability, or set kernel.perf_event_paranoid to 2 or less"
        ),
        Some(libc::EPERM | libc::ENOMEM) => anyhow!(
            "cannot set up perf buffers of {} KiB per CPU ({error}): add CAP_IPC_LOCK or raise \
             the limit on locked memory (`ulimit -l`); in a container, allow perf_event_open",
            bytes / 1024
        ),
        Some(libc::EMFILE | libc::ENFILE) => {
            anyhow!("cannot open perf events: {}", few_descriptors())
        }
        _ => anyhow!("cannot open perf events ({error}): the kernel needs CONFIG_BPF_EVENTS"),
    }
}

fn software_event(kind: sys::perf_sw_ids, period: u64) -> sys::perf_event_attr {
    let mut attr = sys::perf_event_attr {
        type_: sys::PERF_TYPE_SOFTWARE,
        size: size_of::<sys::perf_event_attr>() as u32,
        config: kind.into(),
        ..Default::default()
    };
    attr.__bindgen_anon_1.sample_period = period;
    attr
}

fn open(attr: &sys::perf_event_attr, cpu: c_int) -> io::Result<OwnedFd> {
    let flags = libc::c_ulong::from(sys::PERF_FLAG_FD_CLOEXEC);
    // SAFETY: the kernel only reads the attr, and a result that is no error is a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_perf_event_open, attr, -1, cpu, -1, flags) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as c_int)),
        }
    }
}

/// Runs a program at a steady rate, while one CPU is not idle.
pub struct CpuClock(OwnedFd);

impl CpuClock {
    pub fn open(cpu: c_int, hertz: u32, program: &OwnedFd) -> Result<Self> {
        let mut attr =
            software_event(sys::PERF_COUNT_SW_CPU_CLOCK, 1_000_000_000 / u64::from(hertz));
        attr.set_exclude_idle(1);
        let clock = Self(open(&attr, cpu).map_err(|error| explain(&error, 0))?);
        let attached = clock.request(PERF_EVENT_IOC_SET_BPF, program.as_raw_fd());
        attached.context("cannot sample running threads")?;
        Ok(clock)
    }

    /// It goes on from where in its interval it stopped.
    pub fn set_running(&self, runs: bool) -> io::Result<()> {
        self.request(if runs { PERF_EVENT_IOC_ENABLE } else { PERF_EVENT_IOC_DISABLE }, 0)
    }

    fn request(&self, request: libc::Ioctl, number: c_int) -> io::Result<()> {
        // SAFETY: these requests take a number, and touch no memory of ours.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, number) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// A write to one of these wakes its reader, which the kernel does from an interrupt. They have no
/// reader, and a read-only buffer is overwritten and so is never full.
pub struct Doorbells {
    _events: Vec<(OwnedFd, memmap2::Mmap)>,
}

impl Doorbells {
    pub fn open(map: &MapHandle) -> Result<Self> {
        let mut attr = software_event(sys::PERF_COUNT_SW_BPF_OUTPUT, 1);
        attr.sample_type = sys::PERF_SAMPLE_RAW.into();
        attr.__bindgen_anon_2.wakeup_events = 1;
        let mut events = Vec::new();
        for cpu in online_cpus()? {
            let event = open(&attr, cpu)?;
            let pages = 2 * rustix::param::page_size();
            // SAFETY: the mapping is never read.
            let buffer = unsafe { memmap2::MmapOptions::new().len(pages).map(&event)? };
            map.update(&cpu.to_ne_bytes(), &event.as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
            events.push((event, buffer));
        }
        Ok(Self { _events: events })
    }
}
