//! The 128 bytes that bring ranks together.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::link::Secret;
use super::switchboard::Listener;
use super::{Launch, address, meeting, random};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"cclkit\0\x01";
/// Where the checksum of all before it starts.
const CHECKSUM: usize = UniqueId::BYTES - 8;

/// Names one future communicator: the address of its meeting point, and a random secret.
///
/// One process makes it and passes it to the ranks, for instance through a framework's store.
/// Whoever holds it can join, so keep it out of logs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId {
    pub(super) address: SocketAddr,
    pub(super) secret: Secret,
    /// The address was agreed beforehand, so a rank may come before the meeting point does.
    pub(super) may_open_later: bool,
}

impl UniqueId {
    /// The length of [`to_bytes`](Self::to_bytes), which is that of NCCL's id.
    pub const BYTES: usize = 128;

    /// Opens a meeting point. It serves one init, and this process must live until then.
    ///
    /// It listens on this machine only, unless the [launcher](Launch) or `CCLKIT_ADDR` says that the
    /// job spans hosts.
    pub fn new() -> Result<Self> {
        Self::at(match (address::of_first_host()?, Launch::detect()?) {
            (Some(first), _) => address::facing(first.ip())?,
            (None, Some(launch)) if launch.spans_hosts() => address::across_hosts()?,
            (None, _) => Ipv4Addr::LOCALHOST.into(),
        })
    }

    /// As [`new`](Self::new), on an address of this host that the ranks are known to reach.
    #[doc(hidden)]
    pub fn at(ip: IpAddr) -> Result<Self> {
        let listener = Listener::bind((ip, 0).into())?;
        let secret = random().map_err(|cause| Error::system("drawing a secret", cause))?;
        let id = Self { address: listener.address, secret, may_open_later: false };
        meeting::open(listener, secret)?;
        Ok(id)
    }

    /// The id as it travels.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        postcard::to_slice(
            &(MAGIC, self.secret, self.address, self.may_open_later),
            &mut bytes[..CHECKSUM],
        )
        .expect("a secret and an address fit");
        let checksum = blake3::hash(&bytes[..CHECKSUM]);
        bytes[CHECKSUM..].copy_from_slice(&checksum.as_bytes()[..8]);
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = postcard::from_bytes::<([u8; 8], Secret, SocketAddr, bool)>(bytes);
        read.ok()
            .map(|(_, secret, address, may_open_later)| Self { address, secret, may_open_later })
            .filter(|id| id.to_bytes() == bytes)
            .ok_or_else(|| {
                Error::invalid_argument(format!(
                    "the unique id ({} bytes) is garbled, or not cclkit's",
                    bytes.len()
                ))
                .with_help("pass all 128 bytes on unchanged, zero bytes too")
            })
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "UniqueId({})", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_or_missing_byte_is_refused() {
        let id = UniqueId {
            address: "[::1]:4000".parse().unwrap(),
            secret: [7; 32],
            may_open_later: true,
        };
        let bytes = id.to_bytes();
        assert_eq!(UniqueId::from_bytes(&bytes).unwrap(), id);
        for index in 0..bytes.len() {
            let mut changed = bytes;
            changed[index] ^= 0x10;
            assert!(UniqueId::from_bytes(&changed).is_err(), "byte {index}");
            assert!(UniqueId::from_bytes(&bytes[..index]).is_err(), "{index} bytes");
        }
    }
}
