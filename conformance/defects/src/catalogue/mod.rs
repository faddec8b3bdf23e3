//! The named defects. Each imitates a kind of fault that a collective library has shipped.
//!
//! Where a kind has a blatant form and a subtle one, this is the subtle one.

mod contexts;
mod graphs;
mod lifecycle;
mod long_jobs;
mod numbers;
mod ordering;
mod results;
mod sizes;

use std::sync::LazyLock;

use cclkit_adaptor::{Error, Result};

use crate::Draw;
use crate::defect::Defect;
use crate::stream::Streams;

/// These must pass the suite, or a failure would prove nothing about the rest.
const CONTROLS: &[Defect] = &[
    Defect::named("none"),
    Defect::named("none-queued").on(Streams::Queued),
    long_jobs::DECLARED_LIMITS,
    graphs::CONTROL,
];

fn all() -> impl Iterator<Item = &'static Defect> {
    [
        CONTROLS,
        results::ALL,
        ordering::ALL,
        lifecycle::ALL,
        numbers::ALL,
        contexts::ALL,
        sizes::ALL,
        long_jobs::ALL,
        graphs::ALL,
    ]
    .into_iter()
    .flatten()
}

/// The one that `CCLKIT_DEFECT` names.
pub(crate) fn chosen() -> Result<&'static Defect> {
    static CHOSEN: LazyLock<Result<Defect>> = LazyLock::new(|| {
        find(&std::env::var_os("CCLKIT_DEFECT").unwrap_or_default().to_string_lossy())
    });
    CHOSEN.as_ref().map_err(Clone::clone)
}

fn find(typed: &str) -> Result<Defect> {
    let name = typed.trim().to_lowercase().replace('_', "-");
    if let Some(Ok(seed)) = name.strip_prefix("generated-").map(str::parse) {
        return Ok(Defect::drawn(Draw::new(seed)));
    }
    all().find(|defect| defect.name == name || name.is_empty()).copied().ok_or_else(|| {
        let names: Vec<_> = all().map(|defect| defect.name).collect();
        Error::invalid_argument(format!("CCLKIT_DEFECT: no defect is named {typed:?}"))
            .with_help(format!("use generated-SEED, or one of: {}", names.join(", ")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_people_type_them() {
        for (typed, name) in
            [("", "none"), (" Avg_Is_Sum\r", "avg-is-sum"), ("generated-7", "generated")]
        {
            assert_eq!(find(typed).unwrap().name, name);
        }
        let error = find("avg-is-some").err().unwrap().to_string();
        assert!(error.contains("\"avg-is-some\"") && error.contains("avg-is-sum"), "{error}");
    }

    #[test]
    fn the_scripts_know_every_defect() {
        let rows = include_str!("../../expected.txt").lines().filter(|line| !line.starts_with('#'));
        let listed: Vec<_> = rows.filter_map(|row| row.split_whitespace().next()).collect();
        let planted: Vec<_> = all().skip(CONTROLS.len()).map(|defect| defect.name).collect();
        assert_eq!(listed, planted);
    }
}
