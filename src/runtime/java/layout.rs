//! Where a running JVM keeps what we read, from its VMStructs.

use super::c::{self, code_heap, part};
use super::memory::Memory;
use super::objects::ObjectLayout;
use super::structs::Structs;
use super::threads::ThreadLayout;

const VERSIONS: [u32; 5] = [8, 11, 17, 21, 25];
const CODE_HEAPS: u32 = c::java_fact::CODE_HEAPS.0;
/// The kernel reads a struct of at most this size at once.
const MAX_STRUCT_BYTES: u16 = 512;
/// A code cache cannot be larger.
const MAX_CODE_BYTES: u64 = 1 << 32;
/// A JVM that has started has at least this many threads.
const OWN_THREADS: u32 = 5;
const UNREADABLE: &str = "its VMStructs lead to no code cache and heap";

/// A JVM that has started.
pub struct Vm {
    pub version: u32,
    pub java: c::java,
    pub threads: ThreadLayout,
    /// `None` if its objects cannot be read from outside.
    pub objects: Option<ObjectLayout>,
}

impl Vm {
    /// `None` while it starts.
    pub fn read(memory: Memory, structs: &Structs) -> Result<Option<Self>, String> {
        let count = memory.u32(structs.global("Threads::_number_of_threads")?, 0u8);
        // The second thread is started from Java code, which needs all that follows.
        let count @ 2.. = count.ok_or(UNREADABLE)? else { return Ok(None) };
        let version = version(memory, structs)?;
        let threads = ThreadLayout::of(structs)?;
        let Some(thread_slot) = threads.find_slot(memory) else {
            let why = "its threads do not keep their state where HotSpot's do";
            return if count < OWN_THREADS { Ok(None) } else { Err(why.to_owned()) };
        };
        let java = c::java { thread_slot, ..offsets(structs, version)? };
        let java = with_addresses(java, memory, structs)?;
        Ok(Some(Self { version, java, threads, objects: ObjectLayout::read(memory, structs)? }))
    }
}

fn version(memory: Memory, structs: &Structs) -> Result<u32, String> {
    let major = memory.u32(structs.global("Abstract_VM_Version::_vm_major_version")?, 0u8);
    let version = match major.ok_or(UNREADABLE)? {
        // Java 8 has HotSpot 25, and is the last with one code heap.
        25 if structs.global("CodeCache::_heap").is_ok() => 8,
        major => major,
    };
    let unknown = || format!("its HotSpot is {version}, not that of Java 8, 11, 17, 21 or 25");
    VERSIONS.contains(&version).then_some(version).ok_or_else(unknown)
}

/// The parts of an nmethod. Java 8 counts them from its start, and 25 keeps most of them elsewhere.
fn parts(structs: &Structs, version: u32) -> Result<c::java, String> {
    let field = |name: &str| match name {
        "" => Ok(0),
        _ => structs.offset(&format!("nmethod::_{name}|CompiledMethod::_{name}|CodeBlob::_{name}")),
    };
    let part =
        |(base, offset)| Ok::<_, String>(part { base: field(base)?, offset: field(offset)? });
    let [code, deopt, deopt_handle, places, places_end, scopes, metadata] = match version {
        8 => [
            ("", "code_offset"),
            ("", "deoptimize_offset"),
            ("", "deoptimize_mh_offset"),
            ("", "scopes_pcs_offset"),
            ("", "dependencies_offset"),
            ("", "scopes_data_offset"),
            ("", "metadata_offset"),
        ],
        ..25 => [
            ("code_begin", ""),
            ("deopt_handler_begin", ""),
            ("deopt_mh_handler_begin", ""),
            ("", "scopes_pcs_offset"),
            ("", "dependencies_offset"),
            ("scopes_data_begin", ""),
            ("", "metadata_offset"),
        ],
        _ => [
            ("", "code_offset"),
            ("", "deopt_handler_offset"),
            ("", "deopt_mh_handler_offset"),
            ("immutable_data", "scopes_pcs_offset"),
            ("immutable_data", "scopes_data_offset"),
            ("immutable_data", "scopes_data_offset"),
            ("mutable_data", "relocation_size"),
        ],
    }
    .map(part);
    Ok(c::java {
        code: code?,
        deopt: deopt?,
        deopt_handle: deopt_handle?,
        places: places?,
        places_end: places_end?,
        scopes: scopes?,
        metadata: metadata?,
        nmethod_method: field("method")?,
        nmethod_entry: field(if version < 25 { "verified_entry_point" } else { "" })?,
        nmethod_entry_offset: field(if version < 25 { "" } else { "verified_entry_offset" })?,
        ..Default::default()
    })
}

fn offsets(structs: &Structs, version: u32) -> Result<c::java, String> {
    let offset = |names| structs.offset(names);
    let loaded_size = |name| match structs.size(name)? {
        size @ 1..=MAX_STRUCT_BYTES => Ok(size),
        size => Err(format!("its {name} has {size} bytes")),
    };
    // Both walkers have these built in.
    for (name, expected) in [
        ("JavaFrameAnchor::_last_Java_sp", 0),
        ("JavaFrameAnchor::_last_Java_pc", 8),
        ("JavaFrameAnchor::_last_Java_fp", 16),
        ("PcDesc::_pc_offset", 0),
        ("PcDesc::_scope_decode_offset", 4),
    ] {
        if offset(name)? != expected || structs.size("PcDesc")? != 16 {
            return Err(format!("its {name} lies elsewhere than in known versions"));
        }
    }
    let source = "ConstantPool::_source_file_name_index|InstanceKlass::_source_file_name_index";
    offset(source)?;
    let references = offset("Symbol::_refcount|Symbol::_hash_and_refcount")?;
    Ok(c::java {
        symbol_mask: !(0xffff << (references % 8 * 8)),
        thread_anchor: offset("JavaThread::_anchor")?,
        thread_stack_base: offset("JavaThread::_stack_base")?,
        wrapper_anchor: offset("JavaCallWrapper::_anchor")?,
        block_used: offset("HeapBlock::Header::_used")?,
        block_size: structs.size("HeapBlock")?,
        blob_name: offset("CodeBlob::_name")?,
        blob_frame_size: offset("CodeBlob::_frame_size")?,
        blob_frame_complete: offset("CodeBlob::_frame_complete_offset")?,
        nmethod_size: loaded_size("nmethod")?,
        nmethod_id: offset("nmethod::_compile_id")?,
        nmethod_original_pc: offset("nmethod::_orig_pc_offset")?,
        method_entry: offset("Method::_i2i_entry")?,
        method_const: offset("Method::_constMethod")?,
        const_pool: offset("ConstMethod::_constants")?,
        const_words: offset("ConstMethod::_constMethod_size")?,
        const_flags: offset("ConstMethod::_flags|ConstMethod::_flags._flags")?,
        const_code_size: offset("ConstMethod::_code_size")?,
        const_name: offset("ConstMethod::_name_index")?,
        const_size: loaded_size("ConstMethod")?,
        pool_class: offset("ConstantPool::_pool_holder")?,
        pool_size: structs.size("ConstantPool")?,
        pool_source: structs.offset_if_any("ConstantPool::_source_file_name_index"),
        class_source: structs.offset_if_any("InstanceKlass::_source_file_name_index"),
        class_name: offset("Klass::_name")?,
        symbol_length: offset("Symbol::_length")?,
        symbol_body: offset("Symbol::_body")?,
        frame_bytecode: if version == 8 { 56 } else { 64 },
        number_bias: (version >= 21).into(),
        ..parts(structs, version)?
    })
}

/// The addresses of the `CodeHeap`s.
fn code_heaps(memory: Memory, structs: &Structs) -> Result<Vec<u64>, String> {
    if let Ok(only) = structs.global("CodeCache::_heap") {
        return Ok(vec![memory.word(only).ok_or(UNREADABLE)?]);
    }
    let array = structs.global("CodeCache::_heaps")?;
    let length = structs.offset("GrowableArrayBase::_len|GenericGrowableArray::_len")?;
    let data = structs.offset("GrowableArray<int>::_data")?;
    let read = || {
        let array = memory.word(array)?;
        let length = memory.u32(array, length).filter(|it| (1..=CODE_HEAPS).contains(it))?;
        let data = memory.u64(array, data)?;
        (0..length).map(|index| memory.u64(data, index * 8)).collect::<Option<_>>()
    };
    read().ok_or_else(|| UNREADABLE.to_owned())
}

fn with_addresses(mut java: c::java, memory: Memory, structs: &Structs) -> Result<c::java, String> {
    let offset = |names| structs.offset(names).map(u64::from);
    let pointer = |base, offset: u64| memory.pointer(base, offset).ok_or(UNREADABLE);
    let global = |name| Ok::<_, String>(pointer(structs.global(name)?, 0)?);

    let (space, map) = (offset("CodeHeap::_memory")?, offset("CodeHeap::_segmap")?);
    let (low, high) = (offset("VirtualSpace::_low")?, offset("VirtualSpace::_high_boundary")?);
    let mut heaps = Vec::new();
    for heap in code_heaps(memory, structs)? {
        let shift = memory.u16(heap, offset("CodeHeap::_log2_segment_size")?);
        java.segment_shift = shift.filter(|&shift| shift < 16).ok_or(UNREADABLE)?;
        java.code_end = java.code_end.max(pointer(heap, space + high)?);
        let (start, segment_map) = (pointer(heap, space + low)?, pointer(heap, map + low)?);
        heaps.push(code_heap { start, segment_map });
    }
    heaps.sort_by_key(|heap| heap.start);
    java.heaps.iter_mut().zip(heaps).for_each(|(to, heap)| *to = heap);
    java.code_start = java.heaps[0].start;

    let interpreter = global("AbstractInterpreter::_code")?;
    let size = memory.u32(interpreter, offset("StubQueue::_buffer_limit")?).ok_or(UNREADABLE)?;
    java.interpreter_start = pointer(interpreter, offset("StubQueue::_stub_buffer")?)?;
    java.interpreter_end = java.interpreter_start.saturating_add(size.into());
    java.call_stub_return = global("StubRoutines::_call_stub_return_address")?;

    let heap = global("Universe::_collectedHeap")?;
    let is_collecting = offset("CollectedHeap::_is_gc_active|CollectedHeap::_is_stw_gc_active")?;
    java.is_collecting = heap.wrapping_add(is_collecting);
    java.collections = heap.wrapping_add(offset("CollectedHeap::_total_collections")?);

    let code = java.code_start..java.code_end;
    let own = [java.interpreter_start, java.interpreter_end, java.call_stub_return];
    let fits = own.iter().all(|it| code.contains(it)) && code.end - code.start <= MAX_CODE_BYTES;
    fits.then_some(java).ok_or_else(|| UNREADABLE.to_owned())
}
