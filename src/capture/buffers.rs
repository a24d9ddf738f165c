//! One perf buffer per online CPU, for the BPF programs' records and the kernel's sideband.

use super::options::Pace;
use super::perf_events::{explain, online_cpus};
use super::sideband::SAMPLE_TYPE;
use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle, libbpf_sys as sys};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// The reader is woken for this much, such as a stack copy. Less waits for its time-out.
const WAKE_AT_BYTES: usize = 2048;
/// At leisure, it is woken for this part of a buffer.
const LEISURELY_PART: usize = 16;

/// The buffers of all CPUs that were online when they were opened.
pub struct Buffers {
    raw: NonNull<sys::perf_buffer>,
    cpus: Vec<c_int>,
    bytes: usize,
    pub pace: Pace,
    bell: Arc<Bell>,
    /// Where libbpf's callback leaves records. Boxed, since libbpf keeps its address.
    inbox: Box<RefCell<Vec<Vec<u8>>>>,
}

// SAFETY: libbpf's perf_buffer is tied to no thread, and `&mut self` guards all use of it.
unsafe impl Send for Buffers {}

unsafe extern "C" fn take(
    inbox: *mut c_void,
    _cpu: c_int,
    header: *mut sys::perf_event_header,
) -> sys::bpf_perf_event_ret {
    // SAFETY: libbpf passes the inbox that we gave it, and a whole record of the header's size.
    let (inbox, record) = unsafe {
        let record = std::slice::from_raw_parts(header.cast::<u8>(), (*header).size.into());
        (&*inbox.cast::<RefCell<Vec<Vec<u8>>>>(), record)
    };
    inbox.borrow_mut().push(record.to_vec());
    sys::LIBBPF_PERF_EVENT_CONT
}

impl Buffers {
    /// Opens buffers of `wanted` bytes each, a power of two, and enters them in the BPF map. Where
    /// locked memory does not suffice they are smaller, down to `least`.
    pub fn open(map: &MapHandle, wanted: usize, least: usize, pace: Pace) -> Result<Self> {
        let mut bytes = wanted;
        loop {
            let error = match Self::open_with(map, bytes, pace) {
                Ok(buffers) => return Ok(buffers),
                Err(error) => error,
            };
            let is_too_large = matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM));
            if !is_too_large || bytes <= least {
                return Err(explain(&error, bytes));
            }
            bytes /= 2;
        }
    }

    /// The size of each buffer.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn open_with(map: &MapHandle, bytes: usize, pace: Pace) -> io::Result<Self> {
        let mut attr = sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            size: size_of::<sys::perf_event_attr>() as u32,
            config: sys::PERF_COUNT_SW_BPF_OUTPUT.into(),
            sample_type: SAMPLE_TYPE,
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = 1;
        attr.__bindgen_anon_2.wakeup_watermark =
            if pace == Pace::Leisurely { bytes / LEISURELY_PART } else { WAKE_AT_BYTES } as u32;
        attr.set_watermark(1);
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_mmap(1);
        // Never with `build_id`: the kernel leaves that flag in the mapping records of other tools,
        // and perf then crashes.
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);

        let inbox = Box::new(RefCell::default());
        let pages = (bytes / rustix::param::page_size()).max(1);
        let mut cpus = online_cpus()?;
        let options = sys::perf_buffer_raw_opts {
            sz: size_of::<sys::perf_buffer_raw_opts>() as _,
            cpu_cnt: cpus.len() as c_int,
            cpus: cpus.as_mut_ptr(),
            map_keys: cpus.as_mut_ptr(),
            ..Default::default()
        };
        // SAFETY: the attr and the options outlive the call, and the inbox outlives the buffer.
        let raw = unsafe {
            let inbox = std::ptr::from_ref(&*inbox).cast_mut().cast();
            let map = map.as_fd().as_raw_fd();
            sys::perf_buffer__new_raw(map, pages as _, &mut attr, Some(take), inbox, &options)
        };
        let raw = NonNull::new(raw).ok_or_else(io::Error::last_os_error)?;
        // SAFETY: the buffer is live, and owns this descriptor for as long.
        let epoll = unsafe { BorrowedFd::borrow_raw(sys::perf_buffer__epoll_fd(raw.as_ptr())) };
        let bell = epoll.try_clone_to_owned().inspect_err(|_| {
            // SAFETY: the buffer is live, and is not used again.
            unsafe { sys::perf_buffer__free(raw.as_ptr()) }
        })?;
        Ok(Self { raw, cpus, bytes, pace, bell: Arc::new(Bell(bell)), inbox })
    }

    /// Enters the buffers in the BPF map again.
    pub fn enter(&self, map: &MapHandle) -> Result<()> {
        for (index, cpu) in self.cpus.iter().enumerate() {
            // SAFETY: the buffer is live, and has one descriptor for each of these CPUs.
            let fd = unsafe { sys::perf_buffer__buffer_fd(self.raw.as_ptr(), index as _) };
            map.update(&cpu.to_ne_bytes(), &fd.to_ne_bytes(), MapFlags::ANY)?;
        }
        Ok(())
    }

    /// Copies out what the buffers hold, CPU by CPU.
    pub fn read(&mut self) -> Vec<Vec<u8>> {
        // SAFETY: the buffer is live, and nothing borrows the inbox. Our callback never fails.
        unsafe { sys::perf_buffer__consume(self.raw.as_ptr()) };
        self.inbox.take()
    }

    /// Something to wait on while another thread may read.
    pub fn bell(&self) -> Arc<Bell> {
        self.bell.clone()
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: the buffer is live, and is not used again.
        unsafe { sys::perf_buffer__free(self.raw.as_ptr()) }
    }
}

/// Rings when a buffer has filled to its watermark.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn wait(&self, limit: Duration) {
        let limit = Timespec::try_from(limit).ok();
        // A signal only ends the wait early.
        let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], limit.as_ref());
    }
}
