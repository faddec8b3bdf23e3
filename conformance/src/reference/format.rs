//! A recording's file:
//!
//! | | |
//! |---|---|
//! | `cclkit recording 1\n` | the number is the format's version |
//! | 8 bytes | the body's length, little-endian |
//! | body | [`Body`] in postcard's encoding |
//! | 32 bytes | BLAKE3 of all before |

use std::collections::BTreeMap;

use cclkit::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::report::Subject;

const MAGIC: &str = "cclkit recording ";
const FORMAT: u32 = 1;

const AGAIN: &str = "copy it again, as a binary file, or make a new one with `cclkit record`";

/// The stored form. Any change to it, or to a type in it, is a new format.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Body {
    pub(super) cclkit: String,
    pub(super) adaptor: Subject,
    pub(super) level: String,
    pub(super) seed: u64,
    /// By a digest of the case's id. A case that the reference skipped is absent.
    pub(super) cases: BTreeMap<Digest, Entry>,
}

pub(super) type Digest = [u8; 8];

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Absent if the case did not get that far.
    pub(super) results: Option<Results>,
    /// What the oracle found wrong.
    pub(super) failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Results {
    pub(super) inputs: Digest,
    pub(super) outputs: Digest,
    /// The largest error as a share of its bound, where more than one output is right.
    pub(super) error: Option<f64>,
}

pub(super) fn encode(body: &Body) -> Result<Vec<u8>> {
    let body = postcard::to_stdvec(body)
        .map_err(|cause| Error::system("encoding the recording", cause))?;
    Ok(seal(&body))
}

pub(super) fn seal(body: &[u8]) -> Vec<u8> {
    let head = format!("{MAGIC}{FORMAT}\n");
    let mut file = [head.as_bytes(), &(body.len() as u64).to_le_bytes(), body].concat();
    file.extend(*blake3::hash(&file).as_bytes());
    file
}

pub(super) fn decode(file: &[u8]) -> Result<Body> {
    let cut_short = || {
        Error::invalid_argument(format!("the recording is truncated, at {} bytes", file.len()))
            .with_help(AGAIN)
    };
    let altered = |how| {
        Error::invalid_argument(format!("the recording has been altered: {how}")).with_help(AGAIN)
    };

    let Some(rest) = file.strip_prefix(MAGIC.as_bytes()) else {
        if MAGIC.as_bytes().starts_with(file) {
            return Err(cut_short());
        }
        return Err(Error::invalid_argument("this is not a recording")
            .with_help("make one with `cclkit record`"));
    };
    let end = rest.iter().position(|&byte| byte == b'\n').ok_or_else(cut_short)?;
    match str::from_utf8(&rest[..end]).ok().and_then(|number| number.parse::<u32>().ok()) {
        Some(FORMAT) => {}
        Some(newer) if newer > FORMAT => {
            let text = format!(
                "the recording has the newer format {newer}, and this cclkit reads {FORMAT}"
            );
            return Err(Error::invalid_argument(text)
                .with_help("upgrade cclkit, or record again with this one"));
        }
        _ => return Err(altered("its first line has no format version")),
    }
    let (length, rest) = rest[end + 1..].split_first_chunk().ok_or_else(cut_short)?;
    let (body, checksum) = rest.split_last_chunk::<{ blake3::OUT_LEN }>().ok_or_else(cut_short)?;
    if (body.len() as u64) < u64::from_le_bytes(*length) {
        return Err(cut_short());
    }
    if blake3::hash(&file[..file.len() - checksum.len()]) != *checksum {
        return Err(altered("its checksum is wrong"));
    }
    postcard::from_bytes(body).map_err(|_| altered("its content cannot be read"))
}

/// For the fuzzer and a property test: reads `bytes` as a file, and as a body whose checksum fits.
///
/// # Panics
/// If what was read does not survive being written and read again, or the reader itself does.
pub fn check_recording_bytes(bytes: &[u8]) {
    for body in [decode(bytes), decode(&seal(bytes))].into_iter().flatten() {
        let written = encode(&body).expect("what was read can be written");
        let again = decode(&written).and_then(|body| encode(&body));
        assert_eq!(again.expect("what was written can be read"), written);
    }
}
