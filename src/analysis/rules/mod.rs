//! The table of rules that turn frames into reasons and verdicts. `builtin.toml` describes it.

mod pattern;
#[cfg(test)]
mod tests;

use super::{Reason, Verdict};
use crate::model::Name;
use crate::{runtime, saved_text};
use anyhow::{Context, bail};
use pattern::Pattern;
pub(super) use pattern::canonical;
use serde::{Deserialize, Deserializer, de};
use std::path::Path;
use std::sync::{Arc, LazyLock};

const GENERAL: &str = include_str!("builtin.toml");
const GOROUTINES: &str = include_str!("goroutines.toml");
const PROGRAMS: &str = include_str!("programs.toml");

/// The built-in rules and those that the user added. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The built-in table first. Each later one overrules those before it.
    tables: Vec<Arc<Table>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(default, deserialize_with = "one_or_many")]
    libraries: Vec<Pattern>,
    #[serde(default, deserialize_with = "one_or_many")]
    plumbing: Vec<Pattern>,
    #[serde(default)]
    rule: Vec<toml::Spanned<Rule>>,
}

/// One row of a table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    #[serde(default, deserialize_with = "one_or_many")]
    kernel: Vec<Pattern>,
    #[serde(default, deserialize_with = "one_or_many")]
    user: Vec<Pattern>,
    #[serde(default, deserialize_with = "words")]
    pub when: Vec<Reason>,
    #[serde(default, deserialize_with = "one_or_many")]
    after: Vec<Pattern>,
    pub depth: Option<usize>,
    #[serde(default, deserialize_with = "word")]
    pub reason: Option<Reason>,
    #[serde(default, deserialize_with = "word")]
    pub verdict: Option<Verdict>,
    pub what: Option<Name>,
}

/// A rule's table, and its row there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RuleId {
    pub table: usize,
    row: usize,
}

impl Default for Rules {
    /// The built-in rules.
    fn default() -> Self {
        static ALL: LazyLock<Arc<Table>> = LazyLock::new(|| Table::builtin(&[GENERAL, PROGRAMS]));
        Self { tables: vec![ALL.clone()] }
    }
}

impl Rules {
    /// The built-in rules, less those that name a program or a third-party library.
    pub fn without_programs() -> Self {
        static FEWER: LazyLock<Arc<Table>> = LazyLock::new(|| Table::builtin(&[GENERAL]));
        Self { tables: vec![FEWER.clone()] }
    }

    /// The built-in rules, with or without those for programs, extended by those in `files`.
    pub fn load(program_rules: bool, files: &[impl AsRef<Path>]) -> anyhow::Result<Self> {
        let builtin = if program_rules { Self::default() } else { Self::without_programs() };
        files.iter().map(AsRef::as_ref).try_fold(builtin, |rules, path| {
            saved_text::read(path)
                .and_then(|text| rules.extended(&text))
                .with_context(|| format!("cannot use the rules in {}", path.display()))
        })
    }

    /// These rules, overruled by a table in TOML.
    pub fn extended(mut self, text: &str) -> anyhow::Result<Self> {
        self.tables.push(Arc::new(Table::parse(text)?));
        Ok(self)
    }

    pub(super) fn table_count(&self) -> usize {
        self.tables.len()
    }

    pub(super) fn get(&self, id: RuleId) -> &Rule {
        self.tables[id.table].rule[id.row].get_ref()
    }

    /// The rules that name a kernel function, in order.
    pub(super) fn naming_kernel(&self, function: &str) -> Vec<RuleId> {
        self.naming(function, |rule| &rule.kernel)
    }

    /// The rules that name a user function, in order.
    pub(super) fn naming_user(&self, function: &str) -> Vec<RuleId> {
        self.naming(function, |rule| &rule.user)
    }

    /// Whether a function is the means of waiting rather than the program's own code.
    pub(super) fn is_plumbing(&self, function: &str) -> bool {
        let function = canonical(function);
        self.tables.iter().any(|table| any_matches(&table.plumbing, &function))
    }

    /// Whether all functions of a file are plumbing.
    pub(super) fn is_library(&self, file_name: &str) -> bool {
        self.tables.iter().any(|table| any_matches(&table.libraries, file_name))
    }

    fn naming(&self, function: &str, patterns: fn(&Rule) -> &Vec<Pattern>) -> Vec<RuleId> {
        let function = canonical(function);
        let mut ids = Vec::new();
        for (table, rules) in self.tables.iter().enumerate() {
            for (row, rule) in rules.rule.iter().enumerate() {
                if any_matches(patterns(rule.get_ref()), &function) {
                    ids.push(RuleId { table, row });
                }
            }
        }
        ids
    }
}

fn any_matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

impl Table {
    /// One table of these parts, followed by those of the runtimes.
    fn builtin(parts: &[&str]) -> Arc<Self> {
        let mut table = Self::default();
        for text in
            parts.iter().copied().chain([GOROUTINES]).chain(runtime::ALL.iter().map(|it| it.rules))
        {
            let Self { libraries, plumbing, rule } =
                toml::from_str(text).expect("tests read these tables");
            table.libraries.extend(libraries);
            table.plumbing.extend(plumbing);
            table.rule.extend(rule);
        }
        Arc::new(table)
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let (table, text): (Self, _) = saved_text::parse_toml(text)?;
        for rule in &table.rule {
            if let Some(fault) = rule.get_ref().fault() {
                let line = text[..rule.span().start].matches('\n').count() + 1;
                bail!("the rule at line {line} {fault}");
            }
        }
        Ok(table)
    }
}

impl Rule {
    /// Whether it may apply next after the rule that matched `frame`.
    pub fn may_follow(&self, frame: Option<&str>) -> bool {
        self.after.is_empty() || frame.is_some_and(|it| any_matches(&self.after, &canonical(it)))
    }

    fn fault(&self) -> Option<&'static str> {
        if self.kernel.is_empty() == self.user.is_empty() {
            Some("needs either `user` or `kernel`, with the functions that it matches")
        } else if self.reason.is_none() && self.verdict.is_none() && self.what.is_none() {
            Some("does nothing; give it a `reason`, a `verdict` or a `what`")
        } else if self
            .reason
            .iter()
            .chain(&self.when)
            .any(|&it| it.is_cpu() || it == Reason::Running)
        {
            Some(
                "names runqueue, preempted, throttled or running, which only the scheduler can tell",
            )
        } else if self.what.as_ref().is_some_and(|what| what.trim().is_empty()) {
            Some("has an empty `what`; fill it in or leave it out")
        } else {
            None
        }
    }
}

fn one_or_many<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: de::DeserializeOwned,
{
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values,
        one => vec![one],
    };
    let parse = |value: toml::Value| {
        T::deserialize(value).map_err(|error| de::Error::custom(error.message()))
    };
    values.into_iter().map(parse).collect()
}

/// Reads a keyword in any letter case.
fn keyword<T: de::DeserializeOwned, E: de::Error>(text: &str) -> Result<T, E> {
    T::deserialize(de::value::StringDeserializer::new(text.trim().to_lowercase()))
}

fn word<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: de::DeserializeOwned,
{
    keyword(&String::deserialize(deserializer)?).map(Some)
}

fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Reason>, D::Error> {
    one_or_many::<D, String>(deserializer)?.iter().map(|text| keyword(text)).collect()
}
