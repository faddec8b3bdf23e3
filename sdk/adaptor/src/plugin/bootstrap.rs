//! The host's C bootstrap as the Rust [`Bootstrap`].

use crate::abi::{CCLKIT_OK, cclkit_bootstrap, cclkit_status, read_sized};
use crate::{Bootstrap, Error, ErrorKind, Result};

pub(super) struct HostBootstrap {
    raw: *const cclkit_bootstrap,
    world_size: usize,
}

impl HostBootstrap {
    /// # Safety
    /// `raw` serves `world_size` ranks, and outlives the result.
    pub(super) unsafe fn new(raw: *const cclkit_bootstrap, world_size: usize) -> Self {
        Self { raw, world_size }
    }

    fn all_gather_equal(&self, own: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0u8; own.len() * self.world_size];
        // SAFETY: `new` vouches for `raw`, and `all` has room for every rank.
        check(unsafe {
            let slot = read_sized(self.raw).all_gather;
            slot.map(|slot| slot(self.raw, own.as_ptr().cast(), all.as_mut_ptr().cast(), own.len()))
        })?;
        Ok(all)
    }
}

impl Bootstrap for HostBootstrap {
    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lengths = self.all_gather_equal(&bytes.len().to_le_bytes())?;
        let lengths: Vec<usize> =
            lengths.as_chunks().0.iter().copied().map(usize::from_le_bytes).collect();
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let mut padded = bytes.to_vec();
        padded.resize(longest, 0);
        let all = self.all_gather_equal(&padded)?;
        Ok(lengths
            .iter()
            .enumerate()
            .map(|(rank, &length)| all[rank * longest..][..length].to_vec())
            .collect())
    }

    fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()> {
        let root = u32::try_from(root).unwrap_or(u32::MAX);
        // SAFETY: `new` vouches for `raw`, and the length is the slice's own.
        check(unsafe {
            let slot = read_sized(self.raw).broadcast;
            slot.map(|slot| slot(self.raw, root, bytes.as_mut_ptr().cast(), bytes.len()))
        })
    }
}

fn check(status: Option<cclkit_status>) -> Result<()> {
    match status {
        Some(CCLKIT_OK) => Ok(()),
        Some(status) => Err(Error::new(ErrorKind::from_code(status)?, "the bootstrap failed: the ranks could not exchange their setup data")),
        None => Err(Error::unsupported("the cclkit that loaded this plugin lacks a bootstrap function (an exchange of setup data) that the adaptor calls").with_help("upgrade cclkit to the version that the plugin was built with")),
    }
}
