//! The maps that user space uses after loading.

use super::shared::{CpuStates, Words};
use super::skeleton::{OffcpuSkel, Shared, c};
use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, libbpf_sys as sys};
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
    let one = || create(MapType::Hash, "totals", key, value, entries);
    Ok([one()?, one()?])
}

/// So many bytes, or as many of them as this kernel allows a variable.
pub fn fit_variable(bytes: u32) -> u32 {
    const MOST_BEFORE_6_0: u32 = 4 << 20;
    let fits = bytes <= MOST_BEFORE_6_0 || create(MapType::Array, "trial", 4, bytes, 1).is_ok();
    if fits { bytes } else { MOST_BEFORE_6_0 }
}

fn create(
    kind: MapType,
    name: &str,
    key_bytes: u32,
    value_bytes: u32,
    entries: u32,
) -> libbpf_rs::Result<MapHandle> {
    let options = sys::bpf_map_create_opts {
        sz: size_of::<sys::bpf_map_create_opts>() as _,
        ..Default::default()
    };
    MapHandle::create(kind, Some(name), key_bytes, value_bytes, entries, &options)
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
