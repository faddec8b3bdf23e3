//! A communicator that takes calls on streams that a framework may destroy at any time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cclkit::{Communicator, Config, Device, Error, Result, Stream, UniqueId};

use crate::operation::Operation;
use crate::overlap::SendCopies;
use crate::queue::{Queue, SharedDevice};

/// A rank's end of a communicator, for a bridge.
pub struct Member {
    pub(super) queue: Arc<Queue>,
    /// A communicator remembers its last stream, so calls run here instead of on an adopted one.
    pub(super) stream: Stream,
    /// The same on every rank, so that all can put their communicators in one order.
    pub(super) key: [u8; 32],
    splits: AtomicU64,
    pub(super) send_copies: SendCopies,
}

/// When a call happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// In this stream's order.
    On(Stream),
    /// After this stream's work, if there is one, and before the call returns.
    Finish(Option<Stream>),
}

impl Order {
    pub(super) fn stream(&self) -> Option<&Stream> {
        match self {
            Self::On(stream) => Some(stream),
            Self::Finish(_) => None,
        }
    }
}

impl Member {
    /// As [`Communicator::init`].
    pub fn init(
        device: &Device,
        id: &UniqueId,
        rank: usize,
        world_size: usize,
        config: &Config,
    ) -> Result<Self> {
        let comm = Communicator::init(device, id, rank, world_size, config)?;
        Self::new(comm, &id.to_bytes())
    }

    /// As [`Communicator::split`].
    pub fn split(&self, colour: Option<u32>, key: i64, config: &Config) -> Result<Option<Self>> {
        let number = self.splits.fetch_add(1, Ordering::Relaxed);
        let origin = [&self.key[..], &number.to_le_bytes(), &colour.unwrap_or(0).to_le_bytes()];
        let child = self.comm().split(colour, key, config)?;
        child.map(|comm| Self::new(comm, &origin.concat())).transpose()
    }

    /// As [`Communicator::shrink_without`], or with no list as [`Communicator::shrink`].
    pub fn shrink(&self, excluded: Option<&[usize]>, config: &Config) -> Result<Self> {
        let comm = match excluded {
            Some(ranks) => self.comm().shrink_without(ranks, config),
            None => self.comm().shrink(config),
        }?;
        let origin = comm.fingerprint();
        Self::new(comm, &origin)
    }

    fn new(comm: Communicator, origin: &[u8]) -> Result<Self> {
        let stream = comm.device().create_stream()?;
        let shared = SharedDevice::new(comm.device().clone());
        let queue = Queue::new(comm, shared);
        let (key, send_copies) = (blake3::hash(origin).into(), SendCopies::new(stream.clone()));
        Ok(Self { queue, stream, key, splits: AtomicU64::new(0), send_copies })
    }

    /// The communicator.
    #[inline]
    pub fn comm(&self) -> &Communicator {
        &self.queue.comm
    }

    /// Waits for the calls that were made on adopted streams.
    pub fn flush(&self) -> Result<()> {
        self.stream.sync()
    }

    /// Makes one call, outside any [`Group`](super::Group).
    ///
    /// # Safety
    /// As [`Raw`](cclkit::Raw#safety-of-calls) says.
    #[inline]
    pub unsafe fn call(&self, operation: &Operation, order: &Order) -> Result<()> {
        let orders = std::slice::from_ref(order);
        if !SendCopies::is_needed_for(operation, self.comm()) {
            // SAFETY: the caller's promise.
            return self
                .ordered(orders, |stream| unsafe { operation.enqueue(self.comm(), stream) });
        }
        let mut operation = operation.clone();
        let copy = self.send_copies.redirect(&mut operation, self.comm(), order.stream())?;
        operation.check(self.comm())?;
        // SAFETY: the caller's promise, and the copy's memory lasts as long as the member.
        self.on_carrier(orders, |stream| unsafe {
            copy.into_iter().try_for_each(|copy| stream.copy(copy))?;
            operation.enqueue(self.comm(), stream)
        })
    }

    /// Lets `enqueue` put work on a stream that is tied to all of `orders`.
    #[inline]
    pub(super) fn ordered(
        &self,
        orders: &[Order],
        enqueue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        if let [Order::On(stream)] = orders
            && !stream.is_adopted()
        {
            return enqueue(stream);
        }
        self.on_carrier(orders, enqueue)
    }

    /// As [`ordered`](Self::ordered), on the stream that [`enter`](Self::enter) gives.
    #[inline]
    pub(super) fn on_carrier(
        &self,
        orders: &[Order],
        enqueue: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<()> {
        let carrier = self.enter(orders)?;
        enqueue(carrier)?;
        self.leave(orders, carrier)
    }

    /// The stream that carries the calls, which now comes after all of `orders`. It is the member's
    /// own, except in a capture, which would hold on to that one until its end.
    #[inline]
    pub(super) fn enter<'a>(&'a self, orders: &'a [Order]) -> Result<&'a Stream> {
        let mut captured = Vec::new();
        for stream in orders.iter().filter_map(Order::stream) {
            captured.extend(stream.is_capturing()?.then_some(stream));
        }
        if !captured.is_empty() && captured.len() < orders.len() {
            let cause = "a group has streams that are being captured, and streams that are not";
            return Err(Error::invalid_argument(cause).with_help("put the calls on captured streams in one group of calls, and the others in another"));
        }
        let carrier = captured.first().copied().unwrap_or(&self.stream);
        orders.iter().try_for_each(|order| match order {
            Order::On(stream) => follow(carrier, stream),
            Order::Finish(stream) => stream.iter().try_for_each(Stream::sync),
        })?;
        Ok(carrier)
    }

    #[inline]
    pub(super) fn leave(&self, orders: &[Order], carrier: &Stream) -> Result<()> {
        orders.iter().try_for_each(|order| match order {
            Order::On(stream) => follow(stream, carrier),
            Order::Finish(_) => self.stream.sync(),
        })
    }
}

#[inline]
fn follow(later: &Stream, earlier: &Stream) -> Result<()> {
    // Each call adopts the program's stream anew.
    let are_adopted = later.is_adopted() && earlier.is_adopted();
    if later == earlier || are_adopted && later.native_handle()? == earlier.native_handle()? {
        return Ok(());
    }
    later.wait_event(&earlier.record()?)
}
