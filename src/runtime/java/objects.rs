//! Reads fields of Java objects. A collector may move them at any time, so each is checked to be
//! of the class that it should be.

use super::memory::{Memory, Stream};
use super::metadata::Metadata;
use super::structs::Structs;
use crate::model::Name;
use std::collections::HashMap;

const MAX_FLAGS: u64 = 8192;
const MAX_ANCESTORS: usize = 64;
const MAX_FIELD_BYTES: u32 = 1 << 14;
/// How many characters of a string are kept.
const MAX_TEXT: u32 = 128;
const IS_STATIC: u32 = 8;
/// In a compact header, the class takes the bits from this one up.
const CLASS_SHIFT: u32 = 42;

/// How a pointer is packed into 32 bits.
#[derive(Clone, Copy)]
struct Packing {
    base: u64,
    shift: u32,
}

impl Packing {
    fn unpack(self, narrow: u32) -> u64 {
        self.base.wrapping_add(u64::from(narrow).wrapping_shl(self.shift))
    }
}

/// How a class lists its fields, with the offset of that list.
enum Fields {
    /// Six 16-bit numbers each.
    Table(u16),
    Stream(u16),
}

pub struct ObjectLayout {
    references: Option<Packing>,
    classes: Option<Packing>,
    has_compact_headers: bool,
    fields: Fields,
    class_super: u16,
    class_pool: u16,
    class_layout: u16,
}

/// The flags among `wanted` that are on.
fn flags(
    memory: Memory,
    structs: &Structs,
    wanted: &[&str],
) -> Result<Option<Vec<String>>, String> {
    let table = structs.global("JVMFlag::flags|Flag::flags")?;
    let count = structs.global("JVMFlag::numFlags|Flag::numFlags")?;
    let size = u64::from(structs.size("JVMFlag|Flag")?);
    let name = structs.offset("JVMFlag::_name|Flag::_name")?;
    let value = structs.offset("JVMFlag::_addr|Flag::_addr")?;
    let read = || {
        let (table, mut on) = (memory.word(table)?, Vec::new());
        for index in 0..memory.word(count).filter(|&count| count <= MAX_FLAGS)? {
            let flag = table.wrapping_add(index * size);
            let Some(name) = memory.pointer(flag, name) else { continue };
            let name = memory.text(name)?;
            if wanted.contains(&&*name) && memory.u8(memory.u64(flag, value)?, 0u8)? != 0 {
                on.push(name);
            }
        }
        Some(on)
    };
    Ok(read())
}

impl ObjectLayout {
    /// `None` under ZGC, where a reference can point at another object until a thread has used it.
    pub fn read(memory: Memory, structs: &Structs) -> Result<Option<Self>, String> {
        let wanted = [
            "UseZGC",
            "UseCompressedOops",
            "UseCompressedClassPointers",
            "UseCompactObjectHeaders",
        ];
        let on = flags(memory, structs, &wanted)?.ok_or("its flags cannot be read")?;
        let [has_zgc, packs_references, packs_classes, has_compact_headers] =
            wanted.map(|flag| on.iter().any(|name| name == flag));
        let packing = |class: &str, field: &str| {
            let global = |part| {
                structs.global(&format!(
                    "{class}::{part}|{class}::{field}.{part}|Universe::{field}.{part}"
                ))
            };
            let both = memory.word(global("_base")?).zip(memory.u32(global("_shift")?, 0u8));
            let (base, shift) = both.ok_or("its heap cannot be read")?;
            Ok::<_, String>(Packing { base, shift })
        };
        let layout = Self {
            references: packs_references.then_some(packing("CompressedOops", "_narrow_oop")?),
            classes: packs_classes.then_some(packing("CompressedKlassPointers", "_narrow_klass")?),
            has_compact_headers,
            fields: match structs.offset("InstanceKlass::_fieldinfo_stream") {
                Ok(offset) => Fields::Stream(offset),
                Err(_) => Fields::Table(structs.offset("InstanceKlass::_fields")?),
            },
            class_super: structs.offset("Klass::_super")?,
            class_pool: structs.offset("InstanceKlass::_constants")?,
            class_layout: structs.offset("Klass::_layout_helper")?,
        };
        Ok((!has_zgc).then_some(layout))
    }
}

/// The class that declares a field, and its name.
pub type Field = (&'static str, &'static str);

/// Where the objects of a class have a field. Classes can be unloaded, so it is good for a moment.
pub type FieldOffsets = HashMap<(u64, Field), Option<u32>>;

pub struct Objects<'a> {
    pub layout: &'a ObjectLayout,
    pub metadata: Metadata<'a>,
    pub offsets: &'a mut FieldOffsets,
}

/// Each field's name, access flags and offset.
fn table_fields(bytes: &[u8]) -> Vec<(u32, u32, u32)> {
    let field = |entry: &[u8; 12]| {
        let slot = |at: usize| u32::from(u16::from_le_bytes([entry[2 * at], entry[2 * at + 1]]));
        (slot(1), slot(0), (slot(5) << 16 | slot(4)) >> 2)
    };
    bytes.as_chunks().0.iter().map(field).collect()
}

/// The same, for the fields that are not the JVM's own.
fn stream_fields(mut stream: Stream) -> Option<Vec<(u32, u32, u32)>> {
    /// The flags that each add a number: an initial value, a generic type, a contention group.
    const OPTIONAL: u32 = 0b10101;
    let (count, _injected) = (stream.number()?, stream.number()?);
    let field = |_| {
        let [name, _type, offset, access, flags] = [(); 5].map(|()| stream.number());
        for _ in 0..(flags? & OPTIONAL).count_ones() {
            stream.number()?;
        }
        Some((name?, access?, offset?))
    };
    (0..count).map(field).collect()
}

impl Objects<'_> {
    fn class_of(&self, object: u64) -> Option<u64> {
        let memory = self.metadata.memory;
        let Some(packing) = self.layout.classes else { return memory.u64(object, 8u8) };
        Some(packing.unpack(match self.layout.has_compact_headers {
            true => (memory.word(object)? >> CLASS_SHIFT) as u32,
            false => memory.u32(object, 8u8)?,
        }))
    }

    pub fn class_name(&self, object: u64) -> Option<Vec<u8>> {
        self.metadata.class_name(self.class_of(object)?)
    }

    fn declared(&self, class: u64, name: &str) -> Option<u32> {
        let memory = self.metadata.memory;
        let array = |offset, width: u32| {
            let array = memory.u64(class, offset)?;
            let size = memory.u32(array, 0u8)?.saturating_mul(width).min(MAX_FIELD_BYTES);
            memory.bytes(array.wrapping_add(4), size as usize)
        };
        let fields = match self.layout.fields {
            Fields::Table(offset) => table_fields(&array(offset, 2)?),
            Fields::Stream(offset) => stream_fields(Stream { bytes: &array(offset, 1)?, bias: 1 })?,
        };
        let pool = memory.u64(class, self.layout.class_pool)?;
        let is_it = |&(index, access, _): &(u32, u32, u32)| {
            access & IS_STATIC == 0
                && self
                    .metadata
                    .pool_symbol(pool, index as u16)
                    .is_some_and(|it| it == name.as_bytes())
        };
        fields.into_iter().find(is_it).map(|(.., offset)| offset)
    }

    /// The address of a field, if the object is of a class that has it.
    pub fn field(&mut self, object: u64, field @ (declarer, name): Field) -> Option<u64> {
        let (class, metadata) = (self.class_of(object)?, self.metadata);
        let offset = self.offsets.get(&(class, field)).copied().unwrap_or_else(|| {
            let parent = |&class: &u64| metadata.memory.pointer(class, self.layout.class_super);
            let mut ancestors = std::iter::successors(Some(class), parent).take(MAX_ANCESTORS);
            let is_it = |&class: &u64| {
                metadata.class_name(class).is_some_and(|it| it == declarer.as_bytes())
            };
            self.declared(ancestors.find(is_it)?, name)
        });
        self.offsets.insert((class, field), offset);
        Some(object.wrapping_add(offset?.into()))
    }

    /// The object in a field, unless that is null.
    pub fn reference(&mut self, object: u64, field: Field) -> Option<u64> {
        let (address, memory) = (self.field(object, field)?, self.metadata.memory);
        let Some(packing) = self.layout.references else { return memory.pointer(address, 0u8) };
        Some(packing.unpack(memory.u32(address, 0u8).filter(|&narrow| narrow != 0)?))
    }

    /// A string, or as early builds of Java 8 have for a thread's name, an array of characters.
    pub fn text(&mut self, object: u64) -> Option<Name> {
        const STRING: &str = "java/lang/String";
        let memory = self.metadata.memory;
        let array = self.reference(object, (STRING, "value")).unwrap_or(object);
        let is_chars = match &self.class_name(array)?[..] {
            b"[C" => true,
            b"[B" => false,
            _ => return None,
        };
        let is_wide = is_chars || memory.u8(self.field(object, (STRING, "coder"))?, 0u8)? != 0;
        let [_, _, header, _] =
            memory.u32(self.class_of(array)?, self.layout.class_layout)?.to_le_bytes();
        let length_at: u8 = match self.layout.classes {
            Some(_) if self.layout.has_compact_headers => 8,
            Some(_) => 12,
            None => 16,
        };
        let length = memory.u32(array, length_at)?;
        let size =
            length.saturating_mul(1 + u32::from(is_chars)).min(MAX_TEXT << u32::from(is_wide));
        let bytes = memory.bytes(array.wrapping_add(header.into()), size as usize)?;
        let units: Vec<u16> = match is_wide {
            true => bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair)).collect(),
            false => bytes.into_iter().map(u16::from).collect(),
        };
        Some(String::from_utf16_lossy(&units).as_str().into())
    }
}
