//! The executable mappings of a process that was running before we looked.

use crate::capture::Mapped;
use crate::model::{Pid, Timestamp};
use crate::symbols::Identity;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Reads the text of `/proc/PID/maps`.
pub fn parse(pid: Pid, time: Timestamp, text: &[u8]) -> impl Iterator<Item = Mapped> {
    text.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = next()?.split_once('-')?;
        next().filter(|permissions| permissions.contains('x'))?;
        let file_offset = hex(next()?)?;
        let (major, minor) = next()?.split_once(':')?;
        let (major, minor) = (hex(major)? as u32, hex(minor)? as u32);
        let identity = Identity::Inode { major, minor, inode: next()?.parse().ok()? };
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Mapped { time, pid, range: hex(start)?..hex(end)?, file_offset, path, identity })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_executable_lines_are_read_and_paths_keep_their_bytes(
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
            prop_assert_eq!(parse(pid, time, &text).collect::<Vec<_>>(), [expected]);
        }
    }
}
