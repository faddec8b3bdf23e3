//! Says what a group of failed cases has in common.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::cases::{Case, Offset, Operation, Values, call_name};

/// The conditions that all of `cases` meet: `op avg, ranks 2 to 8`.
pub(super) fn shared(cases: &[Case]) -> String {
    let operations: Vec<&Operation> = cases
        .iter()
        .filter_map(|case| if let Case::Result(operation) = case { Some(operation) } else { None })
        .collect();
    let mut parts = Vec::new();
    if !operations.is_empty() {
        let all = |holds: fn(&Operation) -> bool| operations.iter().all(|case| holds(case));
        let each = || operations.iter();
        parts.extend(few("", 3, each().map(|case| call_name(case.call))));
        parts.extend(few("dtype ", 6, each().map(|case| case.dtype)));
        if all(|case| case.call.reduces()) {
            parts.extend(few("op ", 4, each().map(|case| case.op)));
        }
        if all(|case| case.root > 0) {
            parts.push(range("root", each().map(|case| case.root)));
        }
        for (text, holds) in [
            ("in place", all(|case| case.in_place)),
            ("misaligned", all(|case| case.offset != Offset::Aligned)),
            ("inputs whose result needs rounding", all(|case| case.values == Values::Rounding)),
            ("NaN or infinity among the inputs", all(|case| case.values.may_give_nan())),
            ("sums that overflow", all(|case| case.values == Values::Overflow)),
            ("subnormal inputs", all(|case| case.values == Values::Subnormal)),
            (
                "inputs with zeros or bit patterns that look like flags",
                all(|case| case.values == Values::Sentinels),
            ),
        ] {
            parts.extend(holds.then(|| text.to_owned()));
        }
        parts.push(range("count", each().map(|case| case.count)));
    }
    if operations.is_empty() {
        parts.extend(few("", 6, cases.iter().map(|case| format!("{}/*", case.family()))));
    }
    let ranks = || cases.iter().map(Case::ranks);
    parts.push(few("ranks ", 3, ranks()).unwrap_or_else(|| range("ranks", ranks())));
    let scenarios = cases.len() - operations.len();
    if scenarios > 0 && !operations.is_empty() {
        parts.push(format!("or the same kind of call in one of {scenarios} scenarios"));
    }
    parts.join(", ")
}

fn few<T: Ord + Display>(
    label: &str,
    most: usize,
    values: impl Iterator<Item = T>,
) -> Option<String> {
    let distinct: Vec<_> = values.collect::<BTreeSet<_>>().iter().map(T::to_string).collect();
    (distinct.len() <= most).then(|| format!("{label}{}", distinct.join(" or ")))
}

fn range(label: &str, values: impl Iterator<Item = usize> + Clone) -> String {
    match (values.clone().min().unwrap_or(0), values.max().unwrap_or(0)) {
        (least, most) if least == most => format!("{label} {least}"),
        (least, most) => format!("{label} {least} to {most}"),
    }
}
