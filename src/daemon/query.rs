//! The query of an HTTP request.

use anyhow::{Result, anyhow, bail};

/// Reads a query as the flags of the same names, so that both take the same values.
pub fn parse<T: clap::Args>(query: Vec<(String, String)>) -> Result<T> {
    let command = clap::Command::new("query").no_binary_name(true).disable_help_flag(true);
    let command = T::augment_args(command);
    let mut flags = Vec::new();
    for (key, value) in query {
        let key = key.replace('_', "-");
        let Some(known) = command.get_arguments().find(|arg| arg.get_long() == Some(&key)) else {
            let keys: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
            bail!("{key:?} is none of {}", keys.join(", "));
        };
        match (known.get_action().takes_values(), value.as_str()) {
            (false, "" | "1" | "true") => flags.push(format!("--{key}")),
            (false, "0" | "false") | (true, "") => {}
            _ => flags.push(format!("--{key}={value}")),
        }
    }
    let parsed = command.try_get_matches_from(flags).and_then(|found| T::from_arg_matches(&found));
    parsed.map_err(|error| {
        let message = error.to_string().replace("'--", "'");
        let cause = message.trim_start_matches("error: ").split("\n\n").next();
        anyhow!("{}", cause.unwrap_or_default().trim_end())
    })
}
