//! The titles that processes give themselves by overwriting their arguments.

use crate::deadline::Deadline;
use crate::model::{Name, Pid, Title};
use std::io::Read;
use std::time::Duration;

/// The read takes the process's mmap lock.
const PATIENCE: Duration = Duration::from_millis(200);
const LONGEST: usize = 100;

/// Those of these processes that have one.
pub fn read(deadline: &mut Deadline, pids: Vec<Pid>) -> Vec<Title> {
    let of = |pid| {
        let mut line = Vec::new();
        let file = std::fs::File::open(format!("/proc/{pid}/cmdline")).ok()?;
        file.take(4096).read_to_end(&mut line).ok()?;
        Some(Title { pid, text: title(&line)? })
    };
    let job = (!pids.is_empty()).then_some(move || pids.into_iter().filter_map(of).collect());
    job.and_then(|job| deadline.run(PATIENCE, job)).unwrap_or_default()
}

/// Arguments can hold secrets. So a title must be one string of the form `name: words`, and ends
/// before any word that may be an option, a path, a URL or a setting.
pub(super) fn title(line: &[u8]) -> Option<Name> {
    let mut strings = line.split(|&byte| byte == 0).filter(|string| !string.is_empty());
    let text = std::str::from_utf8(strings.next()?).ok().filter(|_| strings.next().is_none())?;
    let is_plain = |word: &&str| !word.starts_with('-') && !word.contains(['/', '=', '\'', '"']);
    let words: Vec<_> = text.split_whitespace().take_while(is_plain).collect();
    let text = words.join(" ");
    (words.len() > 1 && words[0].ends_with(':'))
        .then(|| Name::from_bytes(text.chars().take(LONGEST).collect::<String>().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_title_ends_where_arguments_may_begin() {
        for (line, wanted) in [
            ("php-fpm: pool www\0\0\0", Some("php-fpm: pool www")),
            ("nginx: master process /usr/sbin/nginx -g a", Some("nginx: master process")),
            ("chrome --token secret", None),
            ("/usr/bin/sleep\0", None),
        ] {
            assert_eq!(title(line.as_bytes()).as_deref(), wanted);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_list_of_arguments_is_never_a_title(first in "[a-z]+: [a-z ]*", second in "[^\\x00]+") {
            prop_assert_eq!(title(format!("{first}\0{second}\0").as_bytes()), None);
        }
    }
}
