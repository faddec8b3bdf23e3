//! The 128 bytes that bring ranks together.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::codec::Secret;
use super::{address, launcher, random, root_server};
use crate::variable;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"cclkit\0\x01";
/// Where the checksum of all before it starts.
const CHECKSUM: usize = UniqueId::BYTES - 8;

/// Names one future communicator: the address of its root server, and a random secret.
///
/// One process makes it and passes it to the ranks, for instance through a framework's store.
/// Whoever holds it can join, so keep it out of logs.
#[derive(Clone, Copy, Eq)]
pub struct UniqueId {
    pub(crate) address: SocketAddr,
    pub(crate) secret: Secret,
    /// The address was agreed beforehand, so a rank may come before the root server does.
    pub(crate) may_open_later: bool,
    /// The size of the launcher's job, if its rank 0 made this id for all. It does not travel.
    pub(crate) job_size: Option<u32>,
}

pub(crate) fn random_secret() -> Result<Secret> {
    random().map_err(|cause| Error::system("generating a random secret", cause))
}

/// The key that `CCLKIT_SECRET` gives.
pub(crate) fn agreed_secret() -> Result<Option<Secret>> {
    variable("CCLKIT_SECRET", |text| {
        Ok(blake3::derive_key("cclkit CCLKIT_SECRET", text.as_bytes()))
    })
}

impl UniqueId {
    /// The length of [`to_bytes`](Self::to_bytes), which is that of NCCL's id.
    pub const BYTES: usize = 128;

    /// Starts a root server. It serves one init, and this process must live until then.
    ///
    /// It listens on this machine only, unless `CCLKIT_ADDR` or the launcher's variables say that the
    /// job may span hosts.
    pub fn new() -> Result<Self> {
        Self::at(Self::own_ip()?)
    }

    /// The address on which [`new`](Self::new) listens.
    #[doc(hidden)]
    pub fn own_ip() -> Result<IpAddr> {
        match address::of_first_host()? {
            Some(first) => address::facing(first.ip()),
            None => launcher::own_address(),
        }
    }

    /// As [`new`](Self::new), on an address of this host that the ranks are known to reach.
    #[doc(hidden)]
    pub fn at(ip: IpAddr) -> Result<Self> {
        Self::open((ip, 0).into(), random_secret()?)
    }

    pub(crate) fn open(address: SocketAddr, secret: Secret) -> Result<Self> {
        let address = root_server::open(address, secret)?;
        Ok(Self { address, secret, may_open_later: false, job_size: None })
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
            .map(|(_, secret, address, may_open_later)| Self {
                address,
                secret,
                may_open_later,
                job_size: None,
            })
            .filter(|id| id.to_bytes() == bytes)
            .ok_or_else(|| {
                Error::invalid_argument(format!(
                    "the unique id ({} bytes) is corrupted, or was not made by cclkit",
                    bytes.len()
                ))
                .with_help("pass all 128 bytes unchanged, including any zero bytes")
            })
    }
}

impl PartialEq for UniqueId {
    fn eq(&self, other: &Self) -> bool {
        self.to_bytes() == other.to_bytes()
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
            job_size: None,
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
