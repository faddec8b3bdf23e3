//! Names as people type them.

/// Without letter case, spaces, `-` and `_`.
pub fn plain(name: &str) -> String {
    name.replace(['-', '_', ' ', '\t'], "").to_lowercase()
}

/// The one of `names` that the fewest slips turn into `typed`.
pub(crate) fn nearest<'a>(
    typed: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = plain(typed);
    names.into_iter().min_by_key(|name| strsim::osa_distance(&typed, &plain(name)))
}

/// The help for a `typed` that is none of `names`.
pub(crate) fn suggest(typed: &str, names: &[&str]) -> String {
    match nearest(typed, names.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`? Use one of: {}", names.join(", ")),
        None => "remove it".to_owned(),
    }
}

/// A whole number in decimal, or in hexadecimal after `0x`.
pub(crate) fn number(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
