//! The names that a process goes by. They are matched whole, and no other argument counts.

use super::processes::Process;
use super::{file_name, interpreters, listed};
use crate::deadline::Deadline;
use crate::model::Name;
use anyhow::{Result, bail};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::time::Duration;

/// The kernel cuts a thread's name to this many bytes.
const COMM_LENGTH: usize = 15;
/// A JVM's class path can be this long, and its class comes after it.
const COMMAND_LINE_LENGTH: u64 = 256 << 10;
/// Reading a command line takes the process's memory-map lock, which may be held for good.
const PATIENCE: Duration = Duration::from_secs(1);
/// The Jaro-Winkler similarity from which a name is suggested.
const NEAR: f64 = 0.85;

/// Processes, each with its names.
pub struct Names<'a>(Vec<(&'a Process, Aliases)>);

impl<'a> Names<'a> {
    pub fn read(processes: &'a [Process]) -> Self {
        let job = |process: &Process| {
            let (comm, executable) = (process.comm.clone(), process.executable.clone());
            let path = process.directory.join("cmdline");
            move || {
                let mut line = Vec::new();
                let file = File::open(path);
                let _ = file.and_then(|it| it.take(COMMAND_LINE_LENGTH).read_to_end(&mut line));
                Aliases::new(&comm, executable.as_deref(), &line)
            }
        };
        let read = Deadline::default().run_all(PATIENCE, processes.iter().map(job).collect());
        let at_hand = |it: &Process| Aliases::new(&it.comm, it.executable.as_deref(), &[]);
        let pairs = processes.iter().zip(read);
        Self(pairs.map(|(it, aliases)| (it, aliases.unwrap_or_else(|| at_hand(it)))).collect())
    }

    /// The processes of a name. It is an error if there is none.
    pub fn bearers(&self, name: &str, kernel_threads: bool) -> Result<Vec<&'a Process>> {
        let real_path = name.contains('/').then(|| std::fs::canonicalize(name).ok()).flatten();
        let real_path = real_path.as_deref().and_then(|path| path.to_str());
        let bears = |it: &Aliases| it.has(name) || real_path.is_some_and(|path| it.has(path));
        let (found, left_out): (Vec<_>, Vec<_>) = (self.0.iter())
            .filter_map(|(process, aliases)| bears(aliases).then_some(*process))
            .partition(|process| kernel_threads || !process.is_kernel_thread);
        if !found.is_empty() {
            return Ok(found);
        }
        if !left_out.is_empty() {
            bail!("{name} is a kernel thread: add --kernel-threads");
        }
        match &near(name, self.0.iter().map(|(_, aliases)| aliases))[..] {
            [] => bail!(
                "no process is named {name}: start it first, or choose one that `ps -e` lists in \
                 this PID namespace"
            ),
            near => bail!("no process is named {name}: did you mean {}?", listed(near)),
        }
    }
}

/// The names that resemble `name`, the nearest first.
fn near<'a>(name: &str, all: impl Iterator<Item = &'a Aliases>) -> Vec<Name> {
    let name = file_name(name).to_lowercase();
    let known = all.flat_map(|aliases| &aliases.names).filter(|known| !known.contains('/'));
    let score = |known: &String| {
        let lower = known.to_lowercase();
        let similarity = strsim::jaro_winkler(&name, &lower);
        let is_near = similarity >= NEAR || (name.len() >= 3 && lower.contains(&name));
        is_near.then(|| (similarity, Name::from(&known[..])))
    };
    let mut near: Vec<_> = BTreeSet::from_iter(known).into_iter().filter_map(score).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().map(|(_, name)| name).collect()
}

/// All names of one process.
#[derive(Debug)]
struct Aliases {
    names: BTreeSet<String>,
    /// Its comm, if that may have been cut and no other name tells from what.
    stump: Option<Vec<u8>>,
}

impl Aliases {
    fn new(comm: &[u8], executable: Option<&str>, command_line: &[u8]) -> Self {
        let line = String::from_utf8_lossy(command_line);
        let mut arguments = line.split('\0').filter(|argument| !argument.is_empty());
        let first = arguments.next().unwrap_or_default();
        let arguments: Vec<_> = arguments.collect();
        // It may be a title, such as "nginx: worker process", or a login shell's "-bash".
        let called = match first.split_once(' ') {
            Some((word, _)) if Some(first) != executable => word,
            _ => first,
        };
        let called = called.trim_start_matches(['-', '[']).trim_end_matches(':');

        let mut names = BTreeSet::new();
        for path in executable.into_iter().chain([called]) {
            let program = file_name(path);
            let further = interpreters::names(program, &arguments);
            names.extend(further.into_iter().chain([path, program]).map(str::to_owned));
        }
        let is_stump =
            comm.len() == COMM_LENGTH && !names.iter().any(|it| it.as_bytes().starts_with(comm));
        names.insert(String::from_utf8_lossy(comm).into_owned());
        names.remove("");
        Self { names, stump: is_stump.then(|| comm.to_owned()) }
    }

    fn has(&self, name: &str) -> bool {
        self.names.contains(name)
            || self.stump.as_ref().is_some_and(|stump| name.as_bytes().starts_with(stump))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Arguments are parted by `|`.
    fn aliases(comm: &str, executable: &str, line: &str) -> Aliases {
        Aliases::new(comm.as_bytes(), Some(executable), line.replace('|', "\0").as_bytes())
    }

    #[test]
    fn a_process_goes_by_its_program_title_and_script_but_by_no_other_argument() {
        let cases = [
            (
                "nginx",
                "/usr/sbin/nginx",
                "nginx: worker process||",
                "nginx /usr/sbin/nginx",
                "worker ngin",
            ),
            (
                "php-fpm8.2",
                "/usr/sbin/php-fpm8.2",
                "php-fpm: pool www",
                "php-fpm php-fpm8.2",
                "www php",
            ),
            (
                "gunicorn: maste",
                "/bin/python3.11",
                "gunicorn: master [app]",
                "gunicorn python python3",
                "app python3.1",
            ),
            (
                "python3",
                "/bin/python3.11",
                "python3|-X|dev|-u|/srv/api.py|db",
                "api api.py /srv/api.py",
                "dev db py",
            ),
            ("python3", "/bin/python3.11", "python3|-m|http.server|80", "http.server", "server 80"),
            ("python3", "/bin/python3.11", "python3|-uc|pass|nginx", "python3", "pass nginx"),
            (
                "java",
                "/jdk/bin/java",
                "java|-cp|lib.jar|-Xmx1g|kafka.Kafka|x",
                "kafka.Kafka Kafka java",
                "lib lib.jar x",
            ),
            ("java", "/jdk/bin/java", "java|-Da=b|-jar|/opt/shop.jar", "shop shop.jar", "jar"),
            ("node", "/bin/node", "node|-r|dotenv|server.js", "server server.js", "dotenv"),
            ("bash", "/bin/bash", "-bash|-ec|nginx", "bash", "nginx"),
            ("vim", "/bin/vim.basic", "vim|nginx", "vim vim.basic", "nginx"),
            ("run", "/opt/My App/run", "/opt/My App/run", "run", "My"),
        ];
        for (comm, executable, line, names, others) in cases {
            let aliases = aliases(comm, executable, line);
            assert!(names.split(' ').all(|name| aliases.has(name)), "{aliases:?}");
            assert!(!others.split(' ').any(|name| aliases.has(name)), "{aliases:?}");
        }
    }

    #[test]
    fn a_cut_comm_stands_for_a_long_name_unless_the_whole_one_is_known() {
        let (own, other) = ("payment-gateway-eu", "payment-gateway-us");
        let known = aliases(&own[..COMM_LENGTH], &format!("/bin/{own}"), own);
        assert!(known.has(own) && known.has(&own[..COMM_LENGTH]) && !known.has(other));
        assert!(aliases(&own[..COMM_LENGTH], "/bin/host", "host").has(own));
        assert!(!aliases("payment", "/bin/host", "host").has(own));
    }

    #[test]
    fn near_names_are_offered_as_text() {
        let all =
            ["redis-server", "postgres", "cron", "redis\x1b[2J"].map(|it| aliases(it, "", ""));
        let near = |name| listed(near(name, all.iter()));
        assert_eq!(near("PostgreSQL"), "postgres");
        assert_eq!(near("redis"), r"redis\x1b[2J, redis-server");
        assert_eq!(near("nginx"), "");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_command_line_leaves_the_comm_a_name_and_adds_no_empty_one(
            comm in "[a-z]{1,15}",
            program in "(python3\\.|java|sh|node|é)?[-.0-9]{0,3}",
            words in "(\0|--?|-c|-X|[/.: é@]|py|x){0,16}",
            noise in prop::collection::vec(any::<u8>(), 0..4),
        ) {
            let line = [format!("{program}\0{words}").into_bytes(), noise].concat();
            let aliases = Aliases::new(comm.as_bytes(), Some(&program), &line);
            prop_assert!(aliases.has(&comm) && !aliases.has(""));
        }

        #[test]
        fn a_script_is_found_behind_any_options(
            options in "(-u\\||-OO\\||-W\\|error\\||-Xdev\\|){0,4}(--\\|)?",
            script in "s[a-z]{1,20}",
            argument in "a[a-z]{1,8}",
        ) {
            let line = format!("python3|{options}bin/{script}.py|{argument}");
            let aliases = aliases("python3", "/bin/python3.12", &line);
            prop_assert!(aliases.has(&script) && !aliases.has(&argument) && !aliases.has("error"));
        }
    }
}
