//! A JVM's threads: their names, and who holds the locks that they wait for.

use super::layout::Vm;
use super::memory::Memory;
use super::metadata::Metadata;
use super::objects::{Field, FieldOffsets, Objects};
use super::structs::Structs;
use crate::model::Name;
use crate::runtime::Lock;

const MAX_THREADS: usize = 16384;
/// How far above a `pthread_t` the C library keeps the thread's first keys.
const KEYS_REACH: usize = 4096;
/// The owner of a monitor that was locked before it had one.
const ANONYMOUS: u64 = 1;
const LOCK_STACK_BYTES: u32 = 64;

const NAME: Field = ("java/lang/Thread", "name");
const BLOCKER: Field = ("java/lang/Thread", "parkBlocker");
const JAVA_THREAD: Field = ("java/lang/Thread", "eetop");
const OWNER: Field =
    ("java/util/concurrent/locks/AbstractOwnableSynchronizer", "exclusiveOwnerThread");

/// With the address of the list.
enum List {
    Linked { first: u64, next: u16 },
    Array { list: u64, length: u16, threads: u16 },
}

/// Byte offsets in a `JavaThread` and what it leads to, or zero where a version lacks the field.
pub struct ThreadLayout {
    list: List,
    os_thread: u16,
    os_id: u16,
    os_pthread: u16,
    object: u16,
    /// The virtual thread that it carries, or else its own object.
    mounted: u16,
    stack_base: u16,
    stack_size: u16,
    pending_monitor: u16,
    owner_id: u16,
    /// Where it counts the objects that it has locked without a monitor, and where those lie.
    lock_stack: Option<(u32, u32)>,
    monitor_owner: u16,
    monitor_object: u16,
    monitor_stack_locker: u16,
}

impl ThreadLayout {
    pub fn of(structs: &Structs) -> Result<Self, String> {
        let offset = |names| structs.offset(names);
        let in_lock_stack = |name| {
            Some(u32::from(offset("JavaThread::_lock_stack").ok()?) + u32::from(offset(name).ok()?))
        };
        Ok(Self {
            list: match structs.global("Threads::_thread_list") {
                Ok(first) => List::Linked { first, next: offset("JavaThread::_next")? },
                Err(_) => List::Array {
                    list: structs.global("ThreadsSMRSupport::_java_thread_list")?,
                    length: offset("ThreadsList::_length")?,
                    threads: offset("ThreadsList::_threads")?,
                },
            },
            os_thread: offset("JavaThread::_osthread|Thread::_osthread")?,
            os_id: offset("OSThread::_thread_id")?,
            os_pthread: offset("OSThread::_pthread_id")?,
            object: offset("JavaThread::_threadObj")?,
            mounted: offset("JavaThread::_vthread|JavaThread::_threadObj")?,
            stack_base: offset("JavaThread::_stack_base")?,
            stack_size: offset("JavaThread::_stack_size")?,
            pending_monitor: offset(
                "JavaThread::_current_pending_monitor|Thread::_current_pending_monitor",
            )?,
            owner_id: structs.offset_if_any("JavaThread::_monitor_owner_id"),
            lock_stack: in_lock_stack("LockStack::_top").zip(in_lock_stack("LockStack::_base[0]")),
            monitor_owner: offset("ObjectMonitor::_owner")?,
            monitor_object: offset("ObjectMonitor::_object")?,
            monitor_stack_locker: structs.offset_if_any("ObjectMonitor::_stack_locker"),
        })
    }

    fn list(&self, memory: Memory, most: usize) -> Option<Vec<u64>> {
        Some(match self.list {
            List::Linked { first, next } => {
                let next = |&thread: &u64| memory.pointer(thread, next);
                std::iter::successors(memory.pointer(first, 0u8), next).take(most).collect()
            }
            List::Array { list, length, threads } => {
                let list = memory.word(list)?;
                let length = (memory.u32(list, length)? as usize).min(most);
                words(&memory.bytes(memory.u64(list, threads)?, length * 8)?).collect()
            }
        })
    }

    /// The first few threads, each with its thread pointer.
    pub fn first_threads(&self, memory: Memory) -> Vec<(u64, u64)> {
        let with_pointer = |thread| {
            Some((thread, memory.u64(memory.u64(thread, self.os_thread)?, self.os_pthread)?))
        };
        self.list(memory, 64).into_iter().flatten().filter_map(with_pointer).collect()
    }

    /// How far above its thread pointer each thread has the address of its `JavaThread`. HotSpot
    /// keeps that under a key of the C library's. Two threads must agree.
    pub fn find_slot(&self, memory: Memory) -> Option<u16> {
        let mut seen = Vec::new();
        for (thread, thread_pointer) in self.first_threads(memory) {
            let bytes = (memory.0)(thread_pointer, KEYS_REACH);
            let Some(index) = words(&bytes).position(|word| word == thread) else { continue };
            if seen.contains(&index) {
                return Some(index as u16 * 8);
            }
            seen.push(index);
        }
        None
    }

    fn id(&self, memory: Memory, thread: u64) -> Option<u32> {
        memory.u32(memory.u64(thread, self.os_thread)?, self.os_id)
    }

    /// The object in one of its fields. Versions that list threads in an array have a handle there.
    fn object(&self, memory: Memory, thread: u64, field: u16) -> Option<u64> {
        let value = memory.pointer(thread, field)?;
        match self.list {
            List::Linked { .. } => Some(value),
            List::Array { .. } => memory.pointer(value, 0u8),
        }
    }

    fn has_locked(&self, memory: Memory, thread: u64, object: u64) -> Option<bool> {
        let (top, base) = self.lock_stack?;
        let size = memory.u32(thread, top)?.checked_sub(base)?.min(LOCK_STACK_BYTES);
        let locked = memory.bytes(thread.wrapping_add(base.into()), size as usize)?;
        Some(words(&locked).any(|word| word == object))
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

/// What a monitor may know its owner by.
struct Listed {
    thread: u64,
    stack: std::ops::Range<u64>,
    owner_id: u64,
}

/// What has been read of the threads at one moment.
#[derive(Default)]
pub struct Threads {
    listed: Option<Vec<Listed>>,
    offsets: FieldOffsets,
}

impl Threads {
    fn objects<'a>(&'a mut self, vm: &'a Vm, memory: Memory<'a>) -> Option<Objects<'a>> {
        let metadata = Metadata { java: &vm.java, memory };
        Some(Objects { layout: vm.objects.as_ref()?, metadata, offsets: &mut self.offsets })
    }

    /// By the ids of their own PID namespace.
    pub fn names(&mut self, vm: &Vm, memory: Memory) -> Vec<(u32, Name)> {
        let (layout, Some(mut objects)) = (&vm.threads, self.objects(vm, memory)) else {
            return Vec::new();
        };
        let named = |thread| {
            let mut read = || {
                let object = layout.object(memory, thread, layout.object)?;
                let name = objects.reference(object, NAME)?;
                Some((object, name, objects.text(name)?))
            };
            // If nothing has moved between two looks, the text was not that of another string.
            let (.., name) = read().filter(|first| read().as_ref() == Some(first))?;
            Some((layout.id(memory, thread)?, name)).filter(|(_, name)| !name.is_empty())
        };
        layout.list(memory, MAX_THREADS).into_iter().flatten().filter_map(named).collect()
    }

    fn listed(&mut self, layout: &ThreadLayout, memory: Memory) -> &[Listed] {
        let read = |thread| {
            let base = memory.u64(thread, layout.stack_base)?;
            let stack = base.checked_sub(memory.u64(thread, layout.stack_size)?)?..base;
            let owner_id =
                if layout.owner_id == 0 { thread } else { memory.u64(thread, layout.owner_id)? };
            Some(Listed { thread, stack, owner_id })
        };
        self.listed.get_or_insert_with(|| {
            layout.list(memory, MAX_THREADS).into_iter().flatten().filter_map(read).collect()
        })
    }

    fn monitor_owner(
        &mut self,
        layout: &ThreadLayout,
        memory: Memory,
        monitor: u64,
    ) -> Option<u64> {
        let mut owner = memory.pointer(monitor, layout.monitor_owner)?;
        if owner == ANONYMOUS && layout.monitor_stack_locker != 0 {
            owner = memory.pointer(monitor, layout.monitor_stack_locker).unwrap_or(ANONYMOUS);
        }
        let mut listed = self.listed(layout, memory).iter();
        let found = if owner == ANONYMOUS {
            // The low bits of a handle are tags.
            let object = memory.word(memory.u64(monitor, layout.monitor_object)? & !7)?;
            listed.find(|it| layout.has_locked(memory, it.thread, object) == Some(true))
        } else {
            listed.find(|it| it.owner_id == owner || it.stack.contains(&owner))
        };
        found.map(|it| it.thread)
    }

    /// The owner of the lock of `java.util.concurrent` for which a thread is parked, if it is for one.
    fn parked_for(&mut self, vm: &Vm, memory: Memory, thread: u64) -> Option<Option<u64>> {
        let object = vm.threads.object(memory, thread, vm.threads.mounted)?;
        let mut objects = self.objects(vm, memory)?;
        let blocker = objects.reference(object, BLOCKER)?;
        // Latches and semaphores have that field too, but never set it.
        let Some(owner) = objects.reference(blocker, OWNER) else {
            let class = objects.class_name(blocker)?;
            return class.starts_with(b"java/util/concurrent/locks/Reentrant").then_some(None);
        };
        Some(objects.field(owner, JAVA_THREAD).and_then(|field| memory.pointer(field, 0u8)))
    }

    pub fn lock(&mut self, vm: &Vm, memory: Memory, thread_pointer: u64) -> Option<Lock> {
        let (layout, thread) = (&vm.threads, memory.pointer(thread_pointer, vm.java.thread_slot)?);
        // The JVM's other threads have an object of another class there, and no Java frames.
        let last_frame = memory.pointer(thread, vm.java.thread_anchor)?;
        let depth = memory.u64(thread, layout.stack_base)?.checked_sub(last_frame)?;
        memory.u64(thread, layout.stack_size).filter(|&size| depth < size)?;
        let owner = match memory.pointer(thread, layout.pending_monitor) {
            Some(monitor) => self.monitor_owner(layout, memory, monitor),
            None => self.parked_for(vm, memory, thread)?,
        };
        // One that has just got the lock may not have woken yet.
        let owner = owner.filter(|&owner| owner != thread);
        Some(Lock { owner: owner.and_then(|owner| layout.id(memory, owner)) })
    }
}
