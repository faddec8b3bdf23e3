//! Any call on a communicator, in a form that can wait in a queue.

use cclkit_adaptor::{AllToAllV, Collective, DType, Transfer};

#[derive(Clone)]
pub(crate) enum Request {
    Collective(Collective),
    AllToAllV(Varied),
    Transfer(Transfer),
    Batch(Vec<Transfer>),
    Barrier,
}

/// An [`AllToAllV`] that owns its counts and offsets.
#[derive(Clone)]
pub(crate) struct Varied {
    buffers: AllToAllV<'static>,
    /// Of the input, then of the output.
    counts: [Vec<usize>; 2],
    offsets: [Vec<usize>; 2],
}

impl Varied {
    pub(crate) fn new(call: &AllToAllV<'_>) -> Self {
        Self {
            buffers: AllToAllV::new((call.send, &[], &[]), (call.recv, &[], &[]), call.dtype),
            counts: [call.send_counts.to_vec(), call.recv_counts.to_vec()],
            offsets: [call.send_offsets.to_vec(), call.recv_offsets.to_vec()],
        }
    }

    pub(crate) fn borrowed(&self) -> AllToAllV<'_> {
        let Self { buffers, counts, offsets } = self;
        let send = (buffers.send, &counts[0][..], &offsets[0][..]);
        AllToAllV::new(send, (buffers.recv, &counts[1], &offsets[1]), buffers.dtype)
    }

    /// The same blocks as bytes, with the offsets left as they were.
    pub(crate) fn with_counts_in_bytes(&self) -> Self {
        let mut bytes = self.clone();
        bytes.counts.iter_mut().flatten().for_each(|count| *count *= self.buffers.dtype.size());
        bytes.buffers.dtype = DType::U8;
        bytes
    }
}

impl Request {
    /// The messages of a call that is no [`Collective`].
    pub(crate) fn transfers(&self) -> Vec<Transfer> {
        match self {
            Self::AllToAllV(varied) => {
                let call = varied.borrowed();
                let peers = 0..call.send_counts.len();
                let both = peers.flat_map(|peer| [call.send_to(peer), call.recv_from(peer)]);
                both.filter(|transfer| transfer.count > 0).collect()
            }
            Self::Transfer(transfer) => vec![*transfer],
            Self::Batch(transfers) => transfers.clone(),
            Self::Collective(_) | Self::Barrier => Vec::new(),
        }
    }

    /// A measure of its size, to tell calls of different sizes apart.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Collective(call) => call.block_bytes(),
            other => other.transfers().iter().map(Transfer::bytes).sum(),
        }
    }
}
