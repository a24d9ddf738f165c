//! A process's mappings, as /proc lists them.

use crate::capture::Mapped;
use crate::model::{Pid, Tid, Timestamp};
use crate::symbols::Identity;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// One mapping.
pub struct Line {
    pub mapped: Mapped,
    pub is_code: bool,
    pub is_private: bool,
}

/// The text of a living process's maps, and the thread that gave it: this one, or if it has exited
/// another. It takes the process's mmap lock, and so may hang.
pub fn read(pid: Pid, thread: Tid) -> Option<(Tid, Vec<u8>)> {
    let through = |thread: Tid| {
        let text = std::fs::read(format!("/proc/{pid}/task/{thread}/maps")).ok()?;
        (!text.is_empty()).then_some((thread, text))
    };
    through(thread).or_else(|| {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
        let mut threads = threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        threads.find_map(|thread| through(Tid(thread)))
    })
}

/// Parses that text.
pub fn lines(pid: Pid, time: Timestamp, text: &[u8]) -> impl Iterator<Item = Line> {
    text.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = next()?.split_once('-')?;
        let permissions = next()?;
        let file_offset = hex(next()?)?;
        let (major, minor) = next()?.split_once(':')?;
        let (major, minor) = (hex(major)? as u32, hex(minor)? as u32);
        let identity = Identity::Inode { major, minor, inode: next()?.parse().ok()? };
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Line {
            mapped: Mapped {
                time,
                pid,
                range: hex(start)?..hex(end)?,
                file_offset,
                path,
                identity,
            },
            is_code: permissions.contains('x'),
            is_private: permissions.contains('p'),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn code_is_told_from_data_and_paths_keep_their_bytes(
            start: u64, offset: u64, inode: u64, name in prop::collection::vec(32u8.., 0..20),
            noise: Vec<u8>,
        ) {
            let path = [b"/", &name[..]].concat();
            let mut text = Vec::new();
            for permissions in ["rw-p", "r-xp"] {
                let line = format!("{start:x}-ff {permissions} {offset:08x} fe:01 {inode}     ");
                text.extend([line.as_bytes(), &path, b"\n"].concat());
            }
            text.extend(noise);
            let (pid, time) = (Pid(1), Timestamp(2));
            let identity = Identity::Inode { major: 0xfe, minor: 1, inode };
            let path = OsStr::from_bytes(&path).into();
            let expected = Mapped { time, pid, range: start..0xff, file_offset: offset, path, identity };
            let code = lines(pid, time, &text).filter(|line| line.is_code);
            prop_assert_eq!(code.map(|line| line.mapped).collect::<Vec<_>>(), [expected]);
        }
    }
}
