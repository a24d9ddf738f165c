//! What an interpreter runs, going by its command line.

use super::file_name;

/// As much of an interpreter's options as it takes to find the script among them.
struct Interpreter {
    /// Without a version.
    programs: &'static [&'static str],
    /// Options whose value is the next argument.
    with_value: &'static [&'static str],
    /// Options with which there is no script. Those of one letter may end a cluster, as in `-ec`.
    inline: &'static [&'static str],
    /// Words that may stand before the script.
    verbs: &'static [&'static str],
}

const PLAIN: Interpreter = Interpreter { programs: &[], with_value: &[], inline: &[], verbs: &[] };

const SHELL: Interpreter = Interpreter {
    programs: &["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh"],
    with_value: &["-o", "-O", "--rcfile", "--init-file"],
    inline: &["-c", "-s"],
    ..PLAIN
};

const ALL: [Interpreter; 8] = [
    SHELL,
    Interpreter {
        programs: &["python", "pypy"],
        with_value: &["-W", "-X", "--check-hash-based-pycs"],
        inline: &["-c"],
        ..PLAIN
    },
    Interpreter {
        programs: &["ruby"],
        with_value: &["-I", "-r", "-C", "-E"],
        inline: &["-e"],
        ..PLAIN
    },
    Interpreter { programs: &["perl"], with_value: &["-I"], inline: &["-e", "-E"], ..PLAIN },
    Interpreter {
        programs: &["php", "php-cgi", "php-fpm"],
        with_value: &["-c", "-d", "-z", "-t", "-b", "-y", "--fpm-config", "-g", "--pid"],
        inline: &["-r", "-S"],
        ..PLAIN
    },
    Interpreter {
        programs: &["node", "nodejs", "bun", "deno"],
        with_value: &["-r", "--require", "--import", "--loader", "--env-file", "--config", "-C"],
        inline: &["-e", "--eval", "-p", "--print"],
        verbs: &["run", "serve"],
    },
    Interpreter {
        programs: &["java"],
        with_value: &[
            "-cp",
            "-classpath",
            "--class-path",
            "-p",
            "--module-path",
            "--add-modules",
            "--add-opens",
            "--add-exports",
            "--add-reads",
        ],
        ..PLAIN
    },
    Interpreter {
        programs: &["lua", "luajit", "dotnet"],
        inline: &["-e"],
        verbs: &["exec"],
        ..PLAIN
    },
];

const EXTENSIONS: [&str; 16] = [
    "py", "pyc", "pyz", "rb", "pl", "php", "phar", "js", "mjs", "cjs", "ts", "sh", "lua", "jar",
    "war", "dll",
];

pub fn is_shell(program: &str) -> bool {
    SHELL.programs.contains(&program)
}

fn without_version(program: &str) -> &str {
    program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

/// The further names of a process that runs `program` with `arguments`, if that is an interpreter:
/// the interpreter's with less of its version, and those of its script, module or class.
pub fn names<'a>(program: &'a str, arguments: &[&'a str]) -> Vec<&'a str> {
    let family = without_version(program);
    let Some(interpreter) = ALL.iter().find(|it| it.programs.contains(&family)) else {
        return Vec::new();
    };
    let mut names = vec![family];
    names.extend(program.match_indices('.').map(|(dot, _)| &program[..dot]));
    if let Some(path) = interpreter.script(arguments) {
        let file = file_name(path);
        names.extend([path, file]);
        match file.rsplit_once('.') {
            Some((stem, extension)) if EXTENSIONS.contains(&extension) => names.push(stem),
            Some((_, class)) if family == "java" => names.push(class),
            _ => {}
        }
    }
    names
}

impl Interpreter {
    /// The first argument that is no option. That is also the value of `-m` or `-jar`.
    fn script<'a>(&self, arguments: &[&'a str]) -> Option<&'a str> {
        let mut arguments = arguments.iter().copied();
        loop {
            match arguments.next()? {
                "--" => return arguments.next(),
                "-" => return None,
                word if self.with_value.contains(&word) => drop(arguments.next()),
                word if self.is_inline(word) => return None,
                word if word.starts_with(['-', '@']) || self.verbs.contains(&word) => {}
                word => return Some(word),
            }
        }
    }

    fn is_inline(&self, word: &str) -> bool {
        let ends_cluster = |letter| {
            let before = word.strip_prefix('-').and_then(|cluster| cluster.strip_suffix(letter));
            before.is_some_and(|it| it.len() <= 3 && it.bytes().all(|c| c.is_ascii_alphabetic()))
        };
        self.inline.iter().any(|&it| it == word || (it.len() == 2 && ends_cluster(&it[1..])))
    }
}
