//! Call stacks, with names and with the mappings that their addresses lie in.

use super::Name;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// Where a thread stood. Both parts run from the innermost frame outward.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// That of a wait lacks the profiler's frames and the scheduler's own (`__sched`) functions.
    pub kernel: Vec<Arc<Frame>>,
    pub user: Vec<Arc<Frame>>,
    pub ending: Ending,
}

/// What lies beyond a stack's outermost frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Ending {
    /// Nothing: it reaches the thread's entry point.
    #[default]
    Complete,
    /// Frames that were too deep or could not be found.
    Truncated,
    /// The whole stack, which the kernel could neither keep nor spill.
    Lost,
    /// The whole stack: the capture budget drew none of these waits.
    Unsampled,
}

impl Ending {
    /// The pseudo-frame that stands outermost for what is missing.
    pub fn marker(self) -> Option<&'static str> {
        match self {
            Self::Complete => None,
            Self::Truncated => Some("[truncated]"),
            Self::Lost => Some("[lost]"),
            Self::Unsampled => Some("[unsampled]"),
        }
    }
}

/// One machine frame, or one of an interpreter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The instruction pointer or return address, as it was in the process.
    pub address: u64,
    /// `None` in the kernel, and where nothing known was mapped.
    pub mapping: Option<Arc<Mapping>>,
    /// Inlined functions first, the function that holds them last. Empty without a symbol.
    pub symbols: Arc<[Symbol]>,
    /// `None` for a machine frame.
    pub language: Option<Language>,
}

/// That of an interpreted frame, as rules call it: `py`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Language(pub Name);

impl Frame {
    /// A frame of an interpreted language. It has no address, and lies just inside the machine
    /// frame that runs it.
    pub fn interpreted(language: Language, symbols: Arc<[Symbol]>) -> Self {
        Self { address: 0, mapping: None, symbols, language: Some(language) }
    }

    /// A frame of machine code.
    pub fn native(address: u64, mapping: Option<Arc<Mapping>>, symbols: Arc<[Symbol]>) -> Self {
        Self { address, mapping, symbols, language: None }
    }

    pub fn is_interpreted(&self) -> bool {
        self.language.is_some()
    }

    /// The address as an offset in the mapped file.
    pub fn file_offset(&self) -> Option<u64> {
        let mapping = self.mapping.as_ref()?;
        Some(self.address.wrapping_sub(mapping.start).wrapping_add(mapping.file_offset))
    }

    /// What stands for a frame without symbols: `file+0xoffset`, never an address.
    pub fn placeholder(&self) -> String {
        match (&self.mapping, self.file_offset()) {
            (Some(mapping), Some(offset)) if !mapping.module.is_anonymous() => {
                format!("{}+{offset:#x}", mapping.module.file_name())
            }
            (Some(_), _) => "[anon]".to_owned(),
            (None, _) => "[unknown]".to_owned(),
        }
    }
}

/// A function, and the place in it where debug information gives one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symbol {
    /// Demangled.
    pub name: Name,
    pub file: Option<Name>,
    pub line: Option<u32>,
}

/// An executable range of a process's memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub module: Arc<Module>,
}

/// A mapped file, the vDSO (`[vdso]`) or anonymous memory (`//anon`).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// As the process saw it.
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    /// Its loadable segments. Empty if the file could not be read.
    pub segments: Vec<Segment>,
}

impl Module {
    /// The path that perf gives to executable memory without a file.
    pub const ANONYMOUS: &str = "//anon";

    /// Whether this is memory without a file, such as a JIT's.
    pub fn is_anonymous(&self) -> bool {
        self.path.as_os_str() == Self::ANONYMOUS
    }

    /// The last component of the path.
    pub fn file_name(&self) -> Name {
        let name = self.path.file_name().unwrap_or(self.path.as_os_str());
        Name::from_bytes(name.as_encoded_bytes())
    }
}

/// One `PT_LOAD` program header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Segment {
    pub file_offset: u64,
    pub file_size: u64,
    pub address: u64,
    /// `PF_X`, `PF_W` and `PF_R`.
    pub flags: u32,
}

impl Segment {
    /// The virtual address that a file with these segments has an offset loaded at.
    pub fn address_of(segments: &[Self], file_offset: u64) -> Option<u64> {
        segments.iter().find_map(|segment| {
            let within = file_offset.checked_sub(segment.file_offset)?;
            segment.address.checked_add(within).filter(|_| within < segment.file_size)
        })
    }
}

/// The GNU build id of an ELF file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BuildId(pub Vec<u8>);

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
