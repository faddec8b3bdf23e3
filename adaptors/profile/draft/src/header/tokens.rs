//! From a header's text to lines of tokens.

use std::path::Path;
use std::rc::Rc;

use cclkit_adaptor::{Error, Result};

const OPERATORS: [&str; 11] = ["...", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "::", "##"];

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub(super) text: Rc<str>,
    pub(super) follows_space: bool,
    file: Rc<Path>,
    line: usize,
}

impl Token {
    pub(super) fn is(&self, text: &str) -> bool {
        &*self.text == text
    }

    pub(super) fn is_name(&self) -> bool {
        self.text.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
    }

    pub(super) fn is_from(&self, file: &Path) -> bool {
        &*self.file == file
    }

    /// Another token in this one's place.
    pub(super) fn with(&self, text: &str) -> Self {
        Self { text: text.into(), ..self.clone() }
    }

    pub(super) fn error(&self, fault: &str) -> Error {
        let place = format!("{}:{}", self.file.display(), self.line);
        Error::invalid_argument(format!("{place}: the header does not parse: {fault}")).with_help(
            "correct it, or give the output of `c++ -E -dD` for it; with no \
             --header, you fill in its values by hand",
        )
    }
}

/// The lines that are not empty, with no comments, and joined where they end in a backslash.
pub(super) fn lines(file: &Path, text: &str) -> Result<Vec<Vec<Token>>> {
    let mut token = Token { text: "".into(), follows_space: false, file: file.into(), line: 1 };
    let (mut lines, mut line, mut rest) = (Vec::new(), Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let run =
            |belongs: &dyn Fn(char) -> bool| rest.find(|it| !belongs(it)).unwrap_or(rest.len());
        let splice = || rest.strip_prefix('\\')?.trim_start_matches([' ', '\t']).strip_prefix('\n');
        let (length, is_token) = match first {
            _ if rest.starts_with("//") => (run(&|it| it != '\n'), false),
            _ if rest.starts_with("/*") => {
                let end =
                    rest[2..].find("*/").ok_or_else(|| token.error("this comment never ends"))?;
                (end + 4, false)
            }
            _ if let Some(after) = splice() => (rest.len() - after.len(), false),
            _ if first.is_whitespace() => (first.len_utf8(), false),
            '"' | '\'' => (quoted(rest, first), true),
            '0'..='9' => (run(&|it| is_word(it) || it == '.' || it == '\''), true),
            _ if is_word(first) => (run(&is_word), true),
            _ => (
                OPERATORS
                    .iter()
                    .find(|it| rest.starts_with(**it))
                    .map_or(first.len_utf8(), |it| it.len()),
                true,
            ),
        };
        let piece;
        (piece, rest) = rest.split_at(length);
        if is_token {
            line.push(token.with(piece));
        } else if first == '\n' && !line.is_empty() {
            lines.push(std::mem::take(&mut line));
        }
        token.follows_space = !is_token;
        token.line += piece.matches('\n').count();
    }
    lines.extend((!line.is_empty()).then_some(line));
    Ok(lines)
}

/// The length of a literal, or of the quote alone if its line does not close it.
fn quoted(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (index, letter) in text.char_indices().skip(1) {
        match letter {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '\n' => break,
            _ if letter == quote => return index + 1,
            _ => {}
        }
    }
    1
}

fn nesting(token: &Token) -> isize {
    match &*token.text {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// What lies inside the bracket that `tokens` start with, and what follows it.
pub(super) fn enclosed(tokens: &[Token]) -> Option<(&[Token], &[Token])> {
    tokens.first().filter(|first| nesting(first) == 1)?;
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += nesting(token);
        depth == 0
    })?;
    Some((&tokens[1..end], &tokens[end + 1..]))
}

/// The parts between each `separator` that is in no bracket.
pub(super) fn split<'a>(tokens: &'a [Token], separator: &str) -> Vec<&'a [Token]> {
    let mut depth = 0;
    let parts = tokens.split(|token| {
        depth += nesting(token);
        depth == 0 && token.is(separator)
    });
    parts.collect()
}
