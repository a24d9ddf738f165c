//! The programs that take stacks, which the hooks jump to: those of the main object for native
//! code, and those of each runtime's object once a process has that runtime.

use super::constants::SETTINGS;
use super::maps;
use crate::runtime::Runtime;
use anyhow::{Context, Result};
use libbpf_rs::{Map, MapCore, MapFlags, MapHandle, Object, ObjectBuilder, OpenObject};
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

/// The index of the native walker.
const NATIVE: u32 = 0;

/// Which of an object's capture programs are in use, each with the array that it goes in.
#[derive(Clone)]
pub struct Selection(Vec<(&'static str, &'static str)>);

impl Selection {
    pub fn new(at_kprobe: bool, wakers: bool, samples: bool) -> Self {
        let all = [
            (!at_kprobe, "capture_wait", "wait_walkers"),
            (at_kprobe, "capture_at_kprobe", "wait_walkers"),
            (wakers, "capture_waker", "waker_walkers"),
            (samples, "capture_sample", "sample_walkers"),
        ];
        Self(
            all.into_iter().filter(|it| it.0).map(|(_, program, array)| (program, array)).collect(),
        )
    }

    /// Keeps the others from being loaded.
    pub fn apply(&self, object: &mut OpenObject) {
        super::verifier::ask_for_counts(object);
        for mut program in object.progs_mut() {
            if program.name().as_encoded_bytes().starts_with(b"capture_") {
                let is_used = self.0.iter().any(|&(name, _)| program.name() == name);
                program.set_autoload(is_used);
            }
        }
    }
}

pub struct Walkers {
    selection: Selection,
    /// Those of the main object that walkers share. The kernel empties the arrays of programs when
    /// these are closed.
    maps: Vec<(OsString, MapHandle)>,
    /// The runtimes that have been asked for, in the order of their indices.
    runtimes: Mutex<Vec<&'static str>>,
}

impl Walkers {
    pub fn new(main: &Object, selection: Selection) -> Result<Arc<Self>> {
        let maps = main.maps().filter(|map| map.autocreate() && !holds_own_constants(map));
        let maps = maps.map(|map| Ok((map.name().to_owned(), MapHandle::try_from(&map)?)));
        let walkers =
            Self { selection, maps: maps.collect::<Result<_>>()?, runtimes: Mutex::default() };
        walkers.install(main, NATIVE)?;
        Ok(Arc::new(walkers))
    }

    /// The index of a runtime's walker. The first call starts loading it, and until that has
    /// succeeded, the hooks go on to the native one.
    pub fn index_of(self: &Arc<Self>, runtime: &'static Runtime) -> u32 {
        self.start_loading(runtime).0
    }

    /// Loads these walkers side by side, and names those that the kernel has taken.
    pub fn load_now(self: &Arc<Self>, runtimes: &[&'static Runtime]) -> Vec<&'static str> {
        let loads = runtimes.iter().filter_map(|it| Some((it.name, self.start_loading(it).1?)));
        let loads = loads.collect::<Vec<_>>().into_iter();
        loads.filter_map(|(name, load)| load.join().ok()?.then_some(name)).collect()
    }

    fn start_loading(
        self: &Arc<Self>,
        runtime: &'static Runtime,
    ) -> (u32, Option<JoinHandle<bool>>) {
        let mut runtimes = self.runtimes.lock().unwrap_or_else(PoisonError::into_inner);
        let position = runtimes.iter().position(|&name| name == runtime.name);
        let index = NATIVE + 1 + position.unwrap_or(runtimes.len()) as u32;
        if position.is_some() {
            return (index, None);
        }
        runtimes.push(runtime.name);
        let walkers = self.clone();
        let load =
            move || walkers.load(runtime, index).map_err(|why| give_up(runtime, &why)).is_ok();
        let thread = std::thread::Builder::new().name("walker".into()).spawn(load);
        (index, thread.map_err(|error| give_up(runtime, &error.into())).ok())
    }

    fn map(&self, name: impl AsRef<std::ffi::OsStr>) -> Option<&MapHandle> {
        self.maps.iter().find(|(own, _)| own == name.as_ref()).map(|(_, map)| map)
    }

    fn load(&self, runtime: &Runtime, index: u32) -> Result<()> {
        let mut object = ObjectBuilder::default().open_memory(runtime.walker)?;
        self.selection.apply(&mut object);
        for mut map in object.maps_mut() {
            match self.map(map.name()) {
                Some(shared) => maps::replace(&mut map, shared)?,
                // The kernel lacks that kind of map, or else it holds the object's own constants.
                None if map.initial_value().is_none() => map.set_autocreate(false)?,
                None => {}
            }
        }
        self.install(&object.load()?, index)?;
        tracing::debug!("loaded the walker for {}", runtime.name);
        Ok(())
    }

    fn install(&self, object: &Object, index: u32) -> Result<()> {
        for &(name, array) in &self.selection.0 {
            let program = object.progs().find(|program| program.name() == name);
            let (program, array) = program.zip(self.map(array)).context("a program is missing")?;
            let descriptor = program.as_fd().as_raw_fd().to_ne_bytes();
            array.update(&index.to_ne_bytes(), &descriptor, MapFlags::ANY)?;
        }
        Ok(())
    }
}

/// Clang gives such sections the same names in every object, whatever they hold.
fn holds_own_constants(map: &Map) -> bool {
    map.name() != SETTINGS && map.name().as_encoded_bytes().starts_with(b".rodata")
}

fn give_up(Runtime { name, .. }: &Runtime, why: &anyhow::Error) {
    tracing::warn!(
        "this kernel rejects the walker for {name} ({why:#}), so only threads that sleep through \
         a drain have {name} frames. OFFCPUD_LOG=debug says more"
    );
}
