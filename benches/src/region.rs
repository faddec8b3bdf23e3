//! The buffers of a rank. They last as long as its process, so a failed call may keep using them.

use std::alloc::Layout;
use std::mem::ManuallyDrop;

use cclkit::{CopyKind, Error, ErrorKind, Memcpy, Result, Stream};

use crate::MemoryKind;

/// About how many bytes are written or read at a time.
const PIECE: usize = 1 << 20;

pub(crate) struct Region {
    start: *mut u8,
    bytes: usize,
    kind: MemoryKind,
    stream: Stream,
}

impl Region {
    pub(crate) fn new(stream: &Stream, kind: MemoryKind, bytes: usize) -> Result<Self> {
        let start = match kind {
            MemoryKind::Device => {
                ManuallyDrop::new(stream.device().alloc(bytes.max(1))?).as_ptr().cast()
            }
            MemoryKind::Host => Layout::from_size_align(bytes.max(1), 4096)
                // SAFETY: the layout is not empty.
                .map(|layout| unsafe { std::alloc::alloc(layout) })
                .ok()
                .filter(|start| !start.is_null())
                .ok_or_else(|| {
                    Error::new(
                        ErrorKind::OutOfMemory,
                        format!("cannot allocate {bytes} bytes for the benchmark's buffers"),
                    )
                    .with_help("lower the maximum size with -e")
                })?,
        };
        let region = Self { start, bytes, kind, stream: stream.clone() };
        // Touches every page, so that no timed call does.
        region.fill(0, bytes, &[0])?;
        Ok(region)
    }

    pub(crate) fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    /// Covers a range with repeats of `period`.
    pub(crate) fn fill(&self, offset: usize, bytes: usize, period: &[u8]) -> Result<()> {
        let mut tile = tile(period, bytes);
        for done in (0..bytes).step_by(tile.len()) {
            let length = tile.len().min(bytes - done);
            tile = self.copy(CopyKind::ToDevice, offset + done, length, tile)?;
        }
        Ok(())
    }

    /// Adds up what `compare` says of each piece of a range, and as many repeats of `period`.
    pub(crate) fn compare(
        &self,
        offset: usize,
        bytes: usize,
        period: &[u8],
        compare: impl Fn(&[u8], &[u8]) -> u64,
    ) -> Result<u64> {
        let expected = tile(period, bytes);
        let (mut piece, mut total) = (vec![0; expected.len()], 0);
        for done in (0..bytes).step_by(piece.len()) {
            let length = piece.len().min(bytes - done);
            piece = self.copy(CopyKind::ToHost, offset + done, length, piece)?;
            total += compare(&piece[..length], &expected);
        }
        Ok(total)
    }

    /// Gives `host` back only if the stream is done with it.
    fn copy(&self, kind: CopyKind, offset: usize, bytes: usize, host: Vec<u8>) -> Result<Vec<u8>> {
        assert!(offset + bytes <= self.bytes && bytes <= host.len());
        let mut host = ManuallyDrop::new(host);
        let (here, there) = (self.at(offset), host.as_mut_ptr());
        let (to, from) = if kind == CopyKind::ToDevice { (here, there) } else { (there, here) };
        self.stream.sync()?;
        // SAFETY: both ranges are in bounds, and the stream has no other work on them.
        unsafe {
            match self.kind {
                MemoryKind::Device => {
                    self.stream.copy(Memcpy::new(kind, to.cast(), from.cast(), bytes))?
                }
                MemoryKind::Host => to.copy_from_nonoverlapping(from, bytes),
            }
        }
        self.stream.sync()?;
        Ok(ManuallyDrop::into_inner(host))
    }
}

fn tile(period: &[u8], bytes: usize) -> Vec<u8> {
    period.repeat(bytes.min(PIECE) / period.len() + 1)
}
