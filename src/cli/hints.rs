//! Hints for those who ask for a duration as they would with another profiler.

use super::values;
use crate::live::Scope;
use clap::Command;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use std::path::Path;

/// bcc's tools take a duration as their last argument. This adds a tip to the refusal of one.
pub fn for_trailing_duration(mut error: clap::Error, offcpud: &Command) -> clap::Error {
    let name = std::env::args_os().nth(1).unwrap_or_default();
    let Some(subcommand) = offcpud.find_subcommand(name) else { return error };
    let has_flag = |long| subcommand.get_arguments().any(|arg| arg.get_long() == Some(long));
    let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg) else { return error };
    if error.kind() != ErrorKind::UnknownArgument || values::span(word).is_err() {
        return error;
    }
    let mut tips = Vec::new();
    if has_flag("duration") {
        tips.push(format!("to stop after that long, use '-d {word}'").into());
    }
    // An unquoted $(pidof NAME) looks the same.
    if has_flag("pid") && word.parse::<u32>().is_ok() {
        tips.push(
            r#"if it is a further id, part the ids by commas or quote them: '-p "1 2"'"#.into(),
        );
    }
    if !tips.is_empty() {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    error
}

/// With perf, `-p PID -- sleep 5` only sets a duration. Here the command is one more target.
pub fn for_sleep_as_timer(scope: &Scope) -> Option<String> {
    let [program, length] = &scope.command[..] else { return None };
    let named = scope.pids.len() + scope.tids.len() + scope.cgroups.len() + scope.units.len();
    let named = named + scope.names.len() + scope.ports.len();
    if Path::new(program).file_name()? != "sleep" || (named == 0 && !scope.all) {
        return None;
    }
    let length = length.to_str().filter(|length| values::span(length).is_ok())?;
    Some(format!(
        "Hint: the waits of `sleep` are included too. To only set a duration, use -d {length}."
    ))
}
