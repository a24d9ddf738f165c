//! The maps that user space uses after loading.

use super::shared::{CpuStates, Words};
use super::skeleton::{OffcpuSkel, Shared, c};
use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, OpenMapMut, libbpf_sys as sys};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

/// The kernel hands over whole hash buckets, so a batch must be larger than any of them.
const BATCH: usize = 128;

pub struct Maps {
    pub buffers: MapHandle,
    pub kernel_stacks: MapHandle,
    pub recipes: MapHandle,
    pub generations: MapHandle,
    pub farewells: MapHandle,
    pub runtimes: MapHandle,
    pub range_recipes: MapHandle,
    pub doorbells: MapHandle,
    pub clock_alarms: MapHandle,
    pub cpus: Arc<CpuStates>,
    targets: MapHandle,
    live_totals: MapHandle,
    totals: [MapHandle; 2],
}

/// Makes the two maps that take turns as the totals.
pub fn create_totals(entries: u32) -> libbpf_rs::Result<[MapHandle; 2]> {
    let (key, value) = (size_of::<c::wait_key>() as u32, size_of::<c::wait_sum>() as u32);
    let options = with_flags(0);
    let create = || MapHandle::create(MapType::Hash, Some("totals"), key, value, entries, &options);
    Ok([create()?, create()?])
}

/// Gives a variable this many bytes, all zero. libbpf would fill them from a copy, for which kernels
/// before 5.15 need memory in one piece.
pub fn resize_variable(variable: &mut OpenMapMut, bytes: u32) -> libbpf_rs::Result<()> {
    let options = with_flags(sys::BPF_F_MMAPABLE);
    let map = MapHandle::create(MapType::Array, Some(variable.name()), 4, bytes, 1, &options)?;
    replace(variable, &map)
}

/// Has an object use a map that exists instead of one of its own.
pub fn replace(own: &mut OpenMapMut, other: &MapHandle) -> libbpf_rs::Result<()> {
    // libbpf frees its copy of a variable by the size of the map that replaces it.
    own.set_value_size(other.value_size())?;
    own.reuse_fd(other.as_fd())
}

fn with_flags(map_flags: u32) -> sys::bpf_map_create_opts {
    let sz = size_of::<sys::bpf_map_create_opts>() as _;
    sys::bpf_map_create_opts { sz, map_flags, ..Default::default() }
}

impl Maps {
    pub fn new(skeleton: &OffcpuSkel, totals: [MapHandle; 2]) -> Result<Self> {
        let maps = &skeleton.maps;
        Ok(Self {
            buffers: MapHandle::try_from(&maps.buffers)?,
            kernel_stacks: MapHandle::try_from(&maps.kernel_stacks)?,
            recipes: MapHandle::try_from(&maps.recipes)?,
            generations: MapHandle::try_from(&maps.generations)?,
            farewells: MapHandle::try_from(&maps.farewells)?,
            runtimes: MapHandle::try_from(&maps.runtimes)?,
            range_recipes: MapHandle::try_from(&maps.range_recipes)?,
            doorbells: MapHandle::try_from(&maps.doorbells)?,
            targets: MapHandle::try_from(&maps.targets)?,
            clock_alarms: MapHandle::try_from(&maps.clock_alarms)?,
            cpus: Arc::new(CpuStates(Words::map(&MapHandle::try_from(&maps.bss_cpus)?)?)),
            live_totals: MapHandle::try_from(&maps.live_totals)?,
            totals,
        })
    }

    pub fn add_target(&self, target: &c::target) -> Result<()> {
        Ok(self.targets.update(target.bytes(), &[1], MapFlags::ANY)?)
    }

    /// The totals map of an era.
    pub fn totals(&self, era: u64) -> &MapHandle {
        &self.totals[(era % 2) as usize]
    }

    /// Has the programs add to an era's totals. The kernel returns once all that might still use
    /// the other map have finished.
    pub fn flip_to(&self, era: u64) -> Result<()> {
        let fd = self.totals(era).as_fd().as_raw_fd();
        let flipped = self.live_totals.update(&[0; 4], &fd.to_ne_bytes(), MapFlags::ANY);
        flipped.context("cannot swap the totals maps")
    }
}

/// Empties a hash map, and returns how many entries it had. libbpf-rs's own batches take a short
/// one for the last, which it need not be.
pub fn take_entries(
    map: &MapHandle,
    mut each: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<u64> {
    let (key_size, value_size) = (map.key_size() as usize, map.value_size() as usize);
    let (mut keys, mut values) = (vec![0u8; BATCH * key_size], vec![0u8; BATCH * value_size]);
    let (mut bucket, mut taken) = (0u32, 0);
    loop {
        let (mut from, mut count) = (bucket, BATCH as u32);
        // SAFETY: both buffers have room for `count` entries, and a hash's cursor is a u32.
        let status = unsafe {
            sys::bpf_map_lookup_and_delete_batch(
                map.as_fd().as_raw_fd(),
                (&raw mut from).cast(),
                (&raw mut bucket).cast(),
                keys.as_mut_ptr().cast(),
                values.as_mut_ptr().cast(),
                &mut count,
                std::ptr::null(),
            )
        };
        if status != 0 && status != -libc::ENOENT {
            return Err(io::Error::from_raw_os_error(-status)).context("cannot drain a BPF map");
        }
        for (key, value) in keys.chunks(key_size).zip(values.chunks(value_size)).take(count as _) {
            each(key, value)?;
        }
        taken += u64::from(count);
        if status != 0 {
            return Ok(taken);
        }
    }
}
