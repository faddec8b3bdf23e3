//! The section `[environment]`: variables that the library reads.

use std::env;

use cclkit_adaptor::{Error, Result};
use cclkit_rendezvous::Launch;

use crate::document::{Document, ENVIRONMENT};

const LOCAL_RANK: &str = "{local_rank}";
const LOCAL_RANKS: &str = "{local_ranks}";

#[derive(Debug)]
pub(crate) struct Environment(Vec<(String, String)>);

impl Environment {
    pub(crate) fn read(document: &Document) -> Result<Self> {
        let mut variables = Vec::new();
        for entry in document.section(ENVIRONMENT).filter(|entry| !entry.is_off()) {
            let (name, value) = (&entry.key, entry.verbatim()?);
            if !is_word(name) || value.contains('\0') {
                return Err(entry
                    .place
                    .error(format_args!("{name:?} cannot be set as a variable")));
            }
            let braced = value.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            for word in braced.filter(|word| is_word(word)).map(|word| format!("{{{word}}}")) {
                if ![LOCAL_RANK, LOCAL_RANKS].contains(&&*word) {
                    let help = crate::spelling::suggest(&word, &[LOCAL_RANK, LOCAL_RANKS]);
                    return Err(entry
                        .place
                        .error(format_args!("unknown `{word}`"))
                        .with_help(help));
                }
            }
            variables.push((name.clone(), value));
        }
        Ok(Self(variables))
    }

    pub(crate) fn of_rank(&self, local_rank: usize, local_ranks: usize) -> Vec<(String, String)> {
        let fill = |(name, value): &(String, String)| {
            let value = value.replace(LOCAL_RANK, &local_rank.to_string());
            (name.clone(), value.replace(LOCAL_RANKS, &local_ranks.to_string()))
        };
        self.0.iter().map(fill).collect()
    }

    /// Sets those that are alike on all ranks, so that the processes started from here may inherit them.
    pub(crate) fn set_shared(&self) {
        let is_shared = |value: &str| !value.contains(LOCAL_RANK) && !value.contains(LOCAL_RANKS);
        self.0.iter().filter(|(_, value)| is_shared(value)).for_each(set_if_missing);
    }

    /// Sets the others too, in a rank that a launcher other than cclkit's has started.
    pub(crate) fn set_own(&self) -> Result<()> {
        let Some(launch) = Launch::detect()? else { return Ok(()) };
        let needs_count = |(name, value): &&(String, String)| {
            value.contains(LOCAL_RANKS) && env::var_os(name).is_none()
        };
        if let (None, Some((name, _))) = (launch.local_ranks, self.0.iter().find(needs_count)) {
            return Err(Error::unavailable(
                "the job's launcher does not say how many ranks this machine has",
            )
            .with_help(format!("set {name} yourself")));
        }
        let variables = self.of_rank(launch.local_rank, launch.local_ranks.unwrap_or_default());
        variables.iter().for_each(set_if_missing);
        Ok(())
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

fn set_if_missing((name, value): &(String, String)) {
    if env::var_os(name).is_none() {
        // SAFETY: no other thread may be in `getenv` at this moment. A library cannot prove that,
        // and the vendor's has no other way to be told; so it is done once, before that one starts.
        unsafe { env::set_var(name, value) };
    }
}
