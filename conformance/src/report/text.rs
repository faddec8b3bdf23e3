//! Keeps text from a plugin or a user from acting on a terminal, a parser or its neighbours.

/// `text` on one line, with every character that is not plain text spelt out.
pub fn line(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let barred_from_xml = matches!(character, '\u{fffe}' | '\u{ffff}');
        if character.is_control() || reorders || barred_from_xml {
            plain.extend(character.escape_default());
        } else {
            plain.push(character);
        }
    }
    plain
}

/// As [`line`], but line ends stay, and each line starts with `indent`.
pub(super) fn block(text: &str, indent: &str) -> String {
    let lines: Vec<_> = text.lines().map(|each| format!("{indent}{}", line(each))).collect();
    lines.join("\n")
}

/// `12,345`.
pub(super) fn number(value: usize) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", number(thousands), value % 1000),
    }
}

/// `1 case`, `2 cases`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `a, b, c`.
pub(super) fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
