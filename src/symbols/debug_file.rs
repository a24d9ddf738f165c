//! Finds the files that hold a binary's debug information, where gdb would look for them.

use super::elf::{Elf, c_string};
use super::root::Root;
use crate::model::BuildId;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// A larger file without a build id is not checksummed, and so not used.
const MAX_CHECKSUMMED: u64 = 2 << 30;

/// Where a binary's full symbol table and DWARF are.
#[derive(Clone)]
pub struct DebugFile {
    /// `None`: in the binary itself.
    separate: Option<Arc<Elf>>,
    /// The checksum that `separate` must have, for want of a build id.
    checksum: Option<u32>,
    /// What `dwz` moved out of it, to share with other files.
    pub supplement: Option<Arc<Elf>>,
}

impl DebugFile {
    /// A separate file that is known to belong to the binary.
    pub fn new(separate: Elf, supplement: Option<Elf>) -> Self {
        Self {
            separate: Some(separate.into()),
            checksum: None,
            supplement: supplement.map(Arc::new),
        }
    }

    /// The one that the recorder's own system has for a build id, whoever runs the binary.
    pub fn installed(id: &BuildId) -> Option<Self> {
        let root = Root::own()?;
        let debug = open(&root, &path_by_build_id(id), Some(id))?;
        let supplement = find_supplement(&root, DEBUG_DIRECTORY.as_ref(), &debug);
        Some(Self { separate: Some(debug), checksum: None, supplement })
    }

    /// Looks under `root` for what the binary `elf`, which lies at `path`, does not hold itself.
    pub fn find(root: &Root, path: &Path, elf: &Elf) -> Option<Self> {
        let directory = path.parent()?;
        if elf.section(".debug_info").is_some() {
            let supplement = Some(find_supplement(root, directory, elf)?);
            return Some(Self { separate: None, checksum: None, supplement });
        }
        let link = link(elf, ".gnu_debuglink");
        let checksum = match elf.build_id {
            Some(_) => None,
            None => Some(u32::from_le_bytes(*link.as_ref()?.1.last_chunk()?)),
        };
        let mirror = Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").ok()?);
        let places = [directory.to_owned(), directory.join(".debug"), mirror];
        let linked =
            link.iter().flat_map(|(name, _)| places.iter().map(move |place| place.join(name)));
        elf.build_id
            .iter()
            .map(path_by_build_id)
            .chain(linked)
            .filter(|found| found != path)
            .find_map(|found| {
                let debug = open(root, &found, elf.build_id.as_ref())?;
                let supplement = find_supplement(root, directory, &debug);
                Some(Self { separate: Some(debug), checksum, supplement })
            })
    }

    /// The separate file, if there is one and it belongs to the binary. May read all of it.
    pub fn separate(&self) -> Option<&Arc<Elf>> {
        self.separate
            .as_ref()
            .filter(|elf| self.checksum.is_none() || self.checksum == checksum(elf))
    }
}

/// The path and build id of the file that `dwz` split off.
pub fn supplement_link(elf: &Elf) -> Option<(PathBuf, BuildId)> {
    let (path, id) =
        link(elf, ".gnu_debugaltlink").filter(|(_, id)| (2..=64).contains(&id.len()))?;
    Some((path, BuildId(id)))
}

fn find_supplement(root: &Root, directory: &Path, elf: &Elf) -> Option<Arc<Elf>> {
    let (path, id) = supplement_link(elf)?;
    let mut paths = vec![path_by_build_id(&id), directory.join(&path)];
    // Fedora's links are relative to the debug file, and all lead here.
    paths.extend(path.file_name().map(|name| Path::new(DEBUG_DIRECTORY).join(".dwz").join(name)));
    paths.iter().find_map(|path| open(root, path, Some(&id)))
}

fn open(root: &Root, path: &Path, id: Option<&BuildId>) -> Option<Arc<Elf>> {
    Elf::parse(root.file(path)?).filter(|elf| elf.build_id.as_ref() == id).map(Arc::new)
}

fn path_by_build_id(id: &BuildId) -> PathBuf {
    let hex = id.to_string();
    format!("{DEBUG_DIRECTORY}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into()
}

/// The path that a link section starts with, and the bytes after it.
fn link(elf: &Elf, section: &str) -> Option<(PathBuf, Vec<u8>)> {
    let section = elf.section(section)?;
    let bytes = elf.read(section.offset, section.size.min(8192))?;
    let path = c_string(&bytes, 0)?;
    Some((OsStr::from_bytes(path).into(), bytes[path.len() + 1..].to_vec()))
}

fn checksum(elf: &Elf) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(elf.stream(0, MAX_CHECKSUMMED));
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}
