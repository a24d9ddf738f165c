//! Finds the runtime's variables and the offsets of its fields, in a program without symbols.

use super::types::Types;
use crate::model::Name;
use crate::symbols::{Elf, GoSections};
use crate::tasks::Refusal;
use crate::tasks::memory::{Memory, word_at, words};
use std::ops::{Range, RangeInclusive};

/// The minor versions whose states, and use of the fields below, have been checked.
const KNOWN: RangeInclusive<u32> = 19..=26;
/// The most that is searched of a section.
const MAX_SECTION: u64 = 16 << 20;
const MAX_CANDIDATES: usize = 20_000;
const MAX_GOROUTINES: u64 = 1 << 28;
const MAX_REASONS: usize = 96;
const FIRST_REASON: &[u8] = b"GC assist marking";

/// Offsets in `runtime.g`.
#[derive(Clone, Copy)]
pub struct G {
    pub size: usize,
    pub stack_low: usize,
    pub stack_high: usize,
    pub sp: usize,
    pub pc: usize,
    pub itself: usize,
    pub syscall_sp: usize,
    pub syscall_pc: usize,
    pub status: usize,
    pub id: usize,
    pub reason: usize,
    /// It counts how often the goroutine has stopped running.
    pub stints: usize,
    pub created_at: usize,
    pub starts_at: usize,
    pub waiting: usize,
}

/// Offsets in `runtime.sudog`, which stands for a goroutine in the queue of a channel or semaphore.
pub struct Sudog {
    pub size: usize,
    pub g: usize,
    pub element: usize,
    pub next_of_select: usize,
    pub channel: usize,
    /// That of the first sender in `runtime.hchan`.
    pub senders: Option<usize>,
}

/// Offsets in `net.netFD`.
pub struct NetFd {
    pub size: usize,
    pub poller: usize,
    pub is_dialled: usize,
    pub network: usize,
    pub local: usize,
    pub remote: usize,
}

pub struct Layout {
    /// The address of `allgs`.
    pub list: u64,
    pub g: G,
    pub sudog: Option<Sudog>,
    /// A program without networking has none.
    pub socket: Option<NetFd>,
    /// By `g.waitreason`.
    pub reasons: Vec<Name>,
}

/// Refuses a binary unless its version is known.
pub fn check_version(elf: &Elf) -> Result<(), Refusal> {
    let section = elf.section(".go.buildinfo");
    let info = section.and_then(|it| elf.read(it.offset, it.size.min(128))).unwrap_or_default();
    let (first, last) = (KNOWN.start(), KNOWN.end());
    let found = match minor_version(&info) {
        _ if !cfg!(target_arch = "x86_64") || !elf.is_64 => {
            return Err(Refusal::Never("only those of x86-64 can be read".to_owned()));
        }
        Some(minor) if KNOWN.contains(&minor) => return Ok(()),
        Some(minor) => format!("Go 1.{minor}"),
        None => "an unknown version of Go".to_owned(),
    };
    Err(Refusal::Never(format!(
        "it was built with {found}, and offcpud knows 1.{first} to 1.{last}"
    )))
}

/// Since Go 1.18 the version follows a header of 32 bytes, behind its length.
fn minor_version(info: &[u8]) -> Option<u32> {
    let (&length, text) =
        info.get(32..).filter(|_| info.starts_with(b"\xff Go buildinf:"))?.split_first()?;
    let version = text.get(..length.into())?.strip_prefix(b"go1.")?;
    let digits = version.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

impl Layout {
    /// `bias` is how far from its addresses the file was loaded.
    pub fn find(
        elf: &Elf,
        sections: &GoSections,
        bias: u64,
        memory: &dyn Memory,
    ) -> Result<Self, Refusal> {
        let links = (sections.type_links.0.wrapping_add(bias), sections.type_links.1);
        let types = Types { memory, base: sections.types.wrapping_add(bias), links };
        let read = |range: &Range<u64>| {
            let size = range.end.saturating_sub(range.start).min(MAX_SECTION);
            let bytes = memory.bytes(range.start.wrapping_add(bias), size as usize);
            bytes
                .map(|it| words(&it).collect::<Vec<_>>())
                .ok_or(Refusal::NotYet("its memory cannot be read"))
        };
        let variables = read(&sections.bss)?;
        let g = G::find(&types).ok_or(Refusal::NotYet("its runtime's types are not found"))?;
        let slices = variables.windows(3).enumerate().filter(|(_, slice)| is_slice(slice));
        let list = slices.take(MAX_CANDIDATES).find(|(_, slice)| g.begins(slice[0], memory));
        let (index, _) = list.ok_or(Refusal::NotYet("their list is not found"))?;
        let reasons = reasons(&read(&sections.data)?, elf, bias);
        Ok(Self {
            list: sections.bss.start.wrapping_add(bias).wrapping_add(8 * index as u64),
            g,
            sudog: Sudog::find(&types),
            socket: NetFd::find(&types),
            reasons: reasons.ok_or(Refusal::NotYet("their wait reasons are not found"))?,
        })
    }

    /// Where the pointers to the goroutines lie, and their number.
    pub fn list(&self, memory: &dyn Memory) -> Option<(u64, usize)> {
        let read = || {
            let header = memory.bytes(self.list, 24)?;
            let slice: Vec<_> = words(&header).collect();
            let is_sound = is_slice(&slice) && self.g.begins(slice[0], memory);
            // The runtime replaces its words one by one as it grows.
            (is_sound && memory.bytes(self.list, 24)? == header)
                .then(|| (slice[0], slice[1] as usize))
        };
        (0..3).find_map(|_| read())
    }
}

fn is_slice(words: &[u64]) -> bool {
    words[0] >= 1 << 16
        && words[0].is_multiple_of(8)
        && (1..=words[2]).contains(&words[1])
        && words[2] <= MAX_GOROUTINES
}

/// `waitReasonStrings`. The words are read from the file, so that none is the process's data.
fn reasons(data: &[u64], elf: &Elf, bias: u64) -> Option<Vec<Name>> {
    let text = |string: &[u64]| {
        let length = Some(string[1]).filter(|&length| length <= 64)?;
        elf.read(elf.offset_of(string[0].wrapping_sub(bias))?, length)
    };
    let is_start = |it: &[u64]| {
        it[1] == 0
            && it[3] == FIRST_REASON.len() as u64
            && text(&it[2..]).is_some_and(|it| it == FIRST_REASON)
    };
    let strings = data[data.windows(4).position(is_start)?..].chunks_exact(2).take(MAX_REASONS);
    Some(strings.map(|string| Name::from_bytes(&text(string).unwrap_or_default())).collect())
}

impl G {
    fn find(types: &Types) -> Option<Self> {
        let g = types.find("runtime.g")?;
        Some(Self {
            size: g.size,
            stack_low: g.offset("stack.lo")?,
            stack_high: g.offset("stack.hi")?,
            sp: g.offset("sched.sp")?,
            pc: g.offset("sched.pc")?,
            itself: g.offset("sched.g")?,
            syscall_sp: g.offset("syscallsp")?,
            syscall_pc: g.offset("syscallpc")?,
            status: g.offset("atomicstatus")?,
            id: g.offset("goid")?,
            reason: g.offset("waitreason")?,
            stints: g.offset("trackingSeq")?,
            created_at: g.offset("gopc")?,
            starts_at: g.offset("startpc")?,
            waiting: g.offset("waiting")?,
        })
    }

    /// Whether an array begins with a pointer to the main goroutine.
    fn begins(&self, array: u64, memory: &dyn Memory) -> bool {
        let is_main = |address| {
            let g = memory.bytes(address, self.size)?;
            Some(word_at(&g, self.id)? == 1 && word_at(&g, self.itself)? == address)
        };
        memory.word(array).and_then(is_main) == Some(true)
    }
}

impl Sudog {
    fn find(types: &Types) -> Option<Self> {
        let sudog = types.find("runtime.sudog")?;
        // Go 1.26 wraps these pointers in structs that begin with them.
        Some(Self {
            size: sudog.size,
            g: sudog.offset("g")?,
            element: sudog.offset("elem")?,
            next_of_select: sudog.offset("waitlink")?,
            channel: sudog.offset("c")?,
            senders: types.find("runtime.hchan").and_then(|channel| channel.offset("sendq.first")),
        })
    }
}

impl NetFd {
    fn find(types: &Types) -> Option<Self> {
        let fd = types.find("net.netFD")?;
        Some(Self {
            size: fd.size,
            poller: fd.offset("pfd.pd.runtimeCtx")?,
            is_dialled: fd.offset("isConnected")?,
            network: fd.offset("net")?,
            local: fd.offset("laddr")?,
            remote: fd.offset("raddr")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_version_is_read_whole_or_not_at_all(minor in 0..200u32, suffix in "(\\.[0-9]|rc1| X:fips)?", cut in 0..60usize) {
            let version = format!("go1.{minor}{suffix}");
            let info = [b"\xff Go buildinf:", &[0; 18][..], &[version.len() as u8], version.as_bytes(), b"99"].concat();
            let is_whole = cut >= 33 + version.len();
            prop_assert_eq!(minor_version(&info[..cut.min(info.len())]), is_whole.then_some(minor));
        }
    }
}
