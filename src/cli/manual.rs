//! `offcpud completions` and `offcpud man`, both made from the command line's own definition.

use super::output::Output;
use anyhow::Context;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(offcpud completions bash)
  offcpud completions zsh > ~/.zfunc/_offcpud
  offcpud completions fish > ~/.config/fish/completions/offcpud.fish";

const MAN_EXAMPLES: &str = "\
Examples:
  offcpud man | man -l -                   read the main page
  offcpud man /usr/local/share/man/man1    install all pages";

/// Prints a script that completes offcpud's arguments in a shell
#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub struct CompletionsArgs {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Prints the manual page, or writes one for each subcommand too
#[derive(clap::Args)]
#[command(after_help = MAN_EXAMPLES)]
pub struct ManArgs {
    /// Write offcpud.1 and offcpud-SUBCOMMAND.1 into this directory
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
}

/// Prints the script for `command`.
pub fn completions(args: CompletionsArgs, mut command: Command) -> anyhow::Result<ExitCode> {
    // The generator panics on a failed write, such as one to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "offcpud", &mut script);
    Output::new(None, &[])?.write(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

/// Prints or writes the pages for `command`.
pub fn man(args: ManArgs, command: Command) -> anyhow::Result<ExitCode> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    match args.directory {
        Some(directory) => write_pages(&command, &directory)?,
        None => Output::new(None, &[])?.write(|out| page(&command, out))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &Command, directory: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    for command in [command].into_iter().chain(command.get_subcommands()) {
        let path = directory.join(Man::new(command.clone()).get_filename());
        Output::new(Some(path), &[])?.write(|out| page(command, out))?;
    }
    Ok(())
}

/// The generator would run the examples together as a paragraph named EXTRA.
fn page(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let source = concat!("offcpud ", env!("CARGO_PKG_VERSION"));
    Man::new(command.clone().after_help(None)).source(source).render(out)?;
    let Some(examples) = command.get_after_help() else { return Ok(()) };
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.to_string().lines().filter(|&line| line != "Examples:") {
        roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
    }
    roff.control("fi", []).to_writer(out)
}
