//! Printing. Text from a user or a plugin never reaches the terminal as control characters.

use std::fmt::Display;
use std::io::{self, Write};

use cclkit_adaptor::{Error, Result};
use cclkit_conformance::report::OutputFile;
use serde::Serialize;

/// `text` with every control character but the line end spelt out.
pub(crate) fn escaped(text: impl Display) -> String {
    let mut plain = String::new();
    for character in text.to_string().chars() {
        if character.is_control() && character != '\n' {
            plain.extend(character.escape_default());
        } else {
            plain.push(character);
        }
    }
    plain
}

/// Prints `text`, escaped, and a line end.
pub(crate) fn print(text: impl Display) -> Result<()> {
    write_raw((escaped(text) + "\n").as_bytes())
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub(crate) fn write_raw(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::system("writing to standard output", cause))
        }
        _ => Ok(()),
    }
}

/// Prints `text`, escaped, and a line end to standard error.
pub(crate) fn print_aside(text: impl Display) {
    // There is nowhere left to report a failure of standard error.
    // One write, so that the lines of a job's processes do not run into each other.
    let _ = io::stderr().write_all((escaped(text) + "\n").as_bytes());
}

/// Prints an error and its help to standard error.
pub(crate) fn print_error(error: &Error) {
    print_aside(format_args!("error: {error}"));
}

/// Writes `value` to `file`, if the user asked for one.
pub(crate) fn write_json(file: Option<OutputFile>, value: &impl Serialize) -> Result<()> {
    let Some(file) = file else { return Ok(()) };
    let json = serde_json::to_string_pretty(value).expect("every key is text");
    file.replace((json + "\n").as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(escaped("é\x1b[2J\r\n\u{9b}"), "é\\u{1b}[2J\\r\n\\u{9b}");
    }
}
