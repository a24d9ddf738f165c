//! The kernel's symbols.
//!
//! They have no sizes, but all are listed: each function ends where the next symbol begins.

use super::elf::{build_id_in, c_string};
use super::names;
use crate::model::{KernelImage, Name};
use object::LittleEndian;
use object::elf::FileHeader64;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// The symbols of the kernel proper. `Send + Sync`.
#[derive(Default)]
pub struct Kernel {
    table: Table,
    /// `None` where the kernel hides its addresses.
    text: Option<Range<u64>>,
}

impl Kernel {
    /// Reads them once, quickly. Empty, with a warning, where the kernel hides its addresses.
    pub fn load() -> Self {
        let kernel = Self::new(Table::read(Part::Core));
        if kernel.text.is_none() {
            tracing::warn!(
                "/proc/kallsyms shows no addresses, so kernel frames have no names; \
                 that needs CAP_SYSLOG and the sysctl kernel.kptr_restrict below 2"
            );
        }
        kernel
    }

    fn new(table: Table) -> Self {
        let start = table.address_of("_text").or_else(|| table.address_of("_stext"));
        let text = start.zip(table.address_of("_etext")).map(|(start, end)| start..end);
        Self { table, text }
    }

    pub fn image(&self) -> Option<KernelImage> {
        let Range { start, end } = self.text.clone()?;
        let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
        Some(KernelImage {
            start,
            end,
            build_id: build_id_in::<FileHeader64<LittleEndian>>(&notes, 4),
        })
    }

    /// The address of a text symbol or marker, such as `__sched_text_start`.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.table.address_of(name)
    }

    /// The names that start with `prefix`. Works with hidden addresses too.
    pub fn names_from(&self, prefix: &str) -> Vec<String> {
        let found = self.table.starting_with(prefix).map(|entry| self.table.name(entry));
        found.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    /// Whether the address lies in the kernel proper, and so in no module.
    pub(super) fn contains(&self, address: u64) -> bool {
        self.text.as_ref().is_some_and(|text| text.contains(&address))
    }

    pub(super) fn function(&self, address: u64) -> Option<Name> {
        self.table.function(address, self.text.as_ref()?)
    }
}

/// The symbols of the loaded modules, which come and go.
#[derive(Default)]
pub struct Modules {
    loaded: Vec<(String, Range<u64>)>,
    /// Read at first need.
    table: Option<Table>,
}

impl Modules {
    /// Looks at which modules are loaded now, and says whether that has changed.
    pub fn refresh(&mut self) -> bool {
        let loaded = parse_modules(&std::fs::read_to_string("/proc/modules").unwrap_or_default());
        let has_changed = loaded != self.loaded;
        if has_changed {
            *self = Self { loaded, table: None };
        }
        has_changed
    }

    pub fn function(&mut self, address: u64) -> Option<Name> {
        // Since 6.4 a module's size counts data that lies elsewhere, so these ranges can overlap.
        let around =
            self.loaded.iter().map(|(_, range)| range).filter(|range| range.contains(&address));
        let range = around.max_by_key(|range| range.start)?;
        self.table.get_or_insert_with(|| Table::read(Part::Modules)).function(address, range)
    }
}

pub fn parse_modules(text: &str) -> Vec<(String, Range<u64>)> {
    let module = |line: &str| {
        let [name, size, _users, _dependants, _state, start, ..] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let start =
            u64::from_str_radix(start.strip_prefix("0x")?, 16).ok().filter(|&start| start != 0)?;
        Some((name.to_owned(), start..start.checked_add(size.parse().ok()?)?))
    };
    text.lines().filter_map(module).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Core,
    Modules,
}

/// A part of `/proc/kallsyms`, sorted by address.
#[derive(Default)]
pub struct Table {
    entries: Vec<Entry>,
    /// Each ends in NUL. The first is empty, for symbols that only end the one before.
    names: Vec<u8>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Entry {
    address: u64,
    name: u32,
}

impl Table {
    fn read(part: Part) -> Self {
        match File::open("/proc/kallsyms") {
            Ok(file) => Self::parse(BufReader::with_capacity(64 << 10, file), part),
            Err(_) => Self::parse(&b""[..], part),
        }
    }

    pub fn parse(mut text: impl BufRead, part: Part) -> Self {
        let mut table = Self { entries: Vec::new(), names: vec![0] };
        let mut line = Vec::new();
        while text.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let found = if line.ends_with(b"]\n") { Part::Modules } else { Part::Core };
            match (found, part) {
                // Modules come last, and are slow to list.
                (Part::Modules, Part::Core) => break,
                (Part::Core, Part::Modules) => {}
                _ => table.add(&line, part).unwrap_or_default(),
            }
            line.clear();
        }
        table.entries.sort_by_key(|entry| entry.address);
        table.entries.shrink_to_fit();
        table.names.shrink_to_fit();
        table
    }

    /// Takes a line such as `ffffffffc0401000 t ext4_sync_file\t[ext4]`.
    fn add(&mut self, line: &[u8], part: Part) -> Option<()> {
        let (address, [b' ', kind, b' ', name @ .., b'\n']) = line.split_at_checked(16)? else {
            return None;
        };
        let is_code = match name {
            // The padding before each function, and Arm's marks for code and data.
            [b'_', b'_', b'p' | b'c', b'f', b'x' | b'i', b'_', ..] | [b'$' | b'.', ..] => {
                return None;
            }
            b"_etext" => true,
            _ => matches!(kind, b't' | b'T' | b'w' | b'W'),
        };
        let name = match part {
            Part::Core => is_code.then_some(name)?,
            Part::Modules if is_code && !name.ends_with(b"[bpf]") => {
                name.split(|&byte| byte == b'\t').next()?
            }
            Part::Modules => &[],
        };
        let mut entry = Entry {
            address: u64::from_str_radix(str::from_utf8(address).ok()?, 16).ok()?,
            name: 0,
        };
        if !name.is_empty() {
            entry.name = u32::try_from(self.names.len()).ok()?;
            self.names.extend_from_slice(name);
            self.names.push(0);
        }
        self.entries.push(entry);
        Some(())
    }

    fn name(&self, entry: &Entry) -> &[u8] {
        c_string(&self.names, entry.name as usize).unwrap_or_default()
    }

    fn starting_with(&self, prefix: &str) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| self.names[entry.name as usize..].starts_with(prefix.as_bytes()))
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        let address = self.starting_with(&format!("{name}\0")).next()?.address;
        (address != 0).then_some(address)
    }

    /// The function at `address`, if both it and the function's start lie `within`.
    pub fn function(&self, address: u64, within: &Range<u64>) -> Option<Name> {
        let before =
            &self.entries[..self.entries.partition_point(|entry| entry.address <= address)];
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|entry| entry.address == start);
        let names = aliases.map(|entry| String::from_utf8_lossy(self.name(entry)));
        let is_marker = |name: &str| name.starts_with('_') && name.contains("text");
        // Of `__x64_sys_pause`, `__ia32_sys_pause` and `__do_sys_pause`, the first is like the rest.
        let name =
            names.min_by_key(|name| (is_marker(name), !name.starts_with("__x64_"), name.len()))?;
        (!name.is_empty() && within.contains(&start) && within.contains(&address))
            .then(|| names::function(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const KALLSYMS: &str = "\
        ffffffff81000000 T _text\n\
        ffffffff810000f0 t __pfx_finish_task_switch.isra.0\n\
        ffffffff81000100 t finish_task_switch.isra.0\n\
        ffffffff81000200 T io_schedule_with_a_long_name\n\
        ffffffff81000200 T __sched_text_start\n\
        ffffffff81000300 D _etext\n\
        ffffffff82000000 D jiffies\n\
        ffffffffc0001100 t ext4_sync_file\t[ext4]\n\
        ffffffffc0001000 t ext4_write\t[ext4]\n\
        ffffffffc0001200 d ext4_table\t[ext4]\n\
        ffffffffc0003100 t xfs_wait\t[xfs]\n\
        ffffffffc0003200 t bpf_prog_1234_probe\t[bpf]\n";

    fn kernel(kallsyms: &str) -> Kernel {
        Kernel::new(Table::parse(kallsyms.as_bytes(), Part::Core))
    }

    #[test]
    fn a_function_reaches_to_the_next_one_or_the_end_of_the_text() {
        let kernel = kernel(KALLSYMS);
        let name = |offset: u64| kernel.function(0xffff_ffff_8100_0000 + offset);
        assert_eq!(name(0x1ff).as_deref(), Some("finish_task_switch"));
        assert_eq!(name(0x200).as_deref(), Some("io_schedule_with_a_long_name"));
        assert_eq!(name(0x300), None);
        assert_eq!(kernel.address_of("__sched_text_start"), Some(0xffff_ffff_8100_0200));
        assert_eq!(kernel.address_of("__sched_text"), None);
    }

    #[test]
    fn hidden_addresses_leave_only_the_names() {
        let hidden: String =
            KALLSYMS.lines().map(|line| format!("{:016}{}\n", 0, &line[16..])).collect();
        let kernel = kernel(&hidden);
        assert_eq!(kernel.image(), None);
        assert_eq!(kernel.function(0xffff_ffff_8100_0100), None);
        assert_eq!(kernel.names_from("finish_task"), ["finish_task_switch.isra.0"]);
    }

    #[test]
    fn a_module_lends_no_name_to_what_follows_it() {
        let loaded = parse_modules(
            "ext4 12288 1 - Live 0xffffffffc0001000\nxfs 4096 0 - Live 0xffffffffc0003000 (OE)\n",
        );
        let mut modules =
            Modules { loaded, table: Some(Table::parse(KALLSYMS.as_bytes(), Part::Modules)) };
        let mut name = |offset: u64| modules.function(0xffff_ffff_c000_0000 + offset);
        assert_eq!(name(0x1010).as_deref(), Some("ext4_write"));
        assert_eq!(name(0x1110).as_deref(), Some("ext4_sync_file"));
        assert_eq!(name(0x3110).as_deref(), Some("xfs_wait"));
        for outside in [0x0ff0, 0x1210, 0x3010, 0x3210, 0x4000] {
            assert_eq!(name(outside), None, "{outside:#x}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_listed_function_is_found_among_junk(
            starts in prop::collection::btree_set(1..1000u64, 1..20),
            junk in "[ -Z]{0,30}",
        ) {
            let lines = starts.iter().rev().map(|start| format!("{junk}\n{start:016x} t f{start}\n"));
            let table = Table::parse(lines.collect::<String>().as_bytes(), Part::Core);
            for address in (0..1100).step_by(7) {
                let expected = starts.range(..=address).next_back().map(|start| format!("f{start}"));
                prop_assert_eq!(table.function(address, &(0..1100)).map(|name| name.to_string()), expected);
            }
        }
    }
}
