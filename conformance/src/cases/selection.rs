//! `--ranks`, `--filter` and `--skip`.

use cclkit_adaptor::{Error, Result};

use super::{Case, IdGlob, Level, MAX_RANKS};
use crate::rule::Rule;

enum Pattern {
    /// A whole id, which need not be among the level's.
    Id(Case),
    Rule(Rule),
    Glob(IdGlob),
}

impl Pattern {
    fn new(typed: &str) -> Result<Self> {
        let text = typed.trim().trim_end_matches('/').to_lowercase();
        if let Some(case) = Case::parse(&text) {
            return Ok(Self::Id(case));
        }
        let is_named = |rule: &&Rule| rule.to_string().eq_ignore_ascii_case(&text);
        if let Some(&rule) = Rule::ALL.iter().find(is_named) {
            return Ok(Self::Rule(rule));
        }
        let glob = IdGlob::new(&text).map_err(|cause| {
            Error::invalid_argument(format!(
                "the pattern {typed:?} is not a valid glob: {}",
                cause.kind()
            ))
            .with_help("`*` stands for any text, as in '*/bf16/*'")
        })?;
        Ok(Self::Glob(glob))
    }

    fn matches(&self, case: &Case) -> bool {
        match self {
            Self::Id(id) => id == case,
            Self::Rule(rule) => case.tests(*rule),
            Self::Glob(glob) => glob.matches(&case.to_string()),
        }
    }
}

/// Whether one of `skips`, which [`select`] has accepted, leaves out a case that was found later.
pub(crate) fn is_skipped(case: &Case, skips: &[String]) -> bool {
    skips.iter().any(|typed| Pattern::new(typed).is_ok_and(|pattern| pattern.matches(case)))
}

/// The cases to run, and their world sizes. The size of a launcher's job joins the level's.
pub(crate) fn select(
    level: Level,
    ranks: &[usize],
    job_size: Option<usize>,
    filters: &[String],
    skips: &[String],
) -> Result<(Vec<Case>, Vec<usize>)> {
    if let Some(wrong) = ranks.iter().find(|ranks| !(1..=MAX_RANKS).contains(ranks)) {
        return Err(Error::invalid_argument(format!("the suite cannot run {wrong} ranks"))
            .with_help(format!("give world sizes from 1 to {MAX_RANKS}")));
    }
    let read = |typed: &[String]| typed.iter().map(|text| Pattern::new(text)).collect();
    let (wanted, unwanted): (Result<Vec<_>>, Result<Vec<_>>) = (read(filters), read(skips));
    let (wanted, unwanted) = (wanted?, unwanted?);

    let mut world_sizes = if ranks.is_empty() { level.world_sizes() } else { ranks }.to_vec();
    world_sizes.extend(job_size.filter(|_| ranks.is_empty()));
    world_sizes.sort_unstable();
    world_sizes.dedup();
    let mut cases = Case::all(level, &world_sizes);
    for &size in level.sampled_world_sizes() {
        if ranks.is_empty() && job_size != Some(size) {
            let sample = Case::sample(size);
            cases.retain(|case| case.ranks() != size || sample.contains(case));
        }
    }
    if !wanted.is_empty() {
        cases.retain(|case| wanted.iter().any(|pattern| pattern.matches(case)));
    }
    for (pattern, typed) in wanted.iter().zip(filters) {
        match pattern {
            _ if cases.iter().any(|case| pattern.matches(case)) => {}
            Pattern::Id(case) if ranks.is_empty() || ranks.contains(&case.ranks()) => {
                cases.push(*case)
            }
            _ => {
                let text = format!("the filter {typed:?} matches no case of the {level} level");
                return Err(Error::invalid_argument(text).with_help(
                    "ids look like all_reduce/bf16/sum/ranks=3/count=37/in-place; \
                     try 'all_reduce/*', '*/bf16/*', a rule such as R7, or other --ranks",
                ));
            }
        }
    }
    cases.retain(|case| !unwanted.iter().any(|pattern| pattern.matches(case)));
    if cases.is_empty() {
        return Err(Error::invalid_argument(format!("skipping {skips:?} leaves no case to run"))
            .with_help("skip fewer cases with --skip, or select more with --filter"));
    }
    let mut used: Vec<_> = cases.iter().map(Case::ranks).collect();
    used.sort_unstable();
    used.dedup();
    Ok((cases, used))
}
