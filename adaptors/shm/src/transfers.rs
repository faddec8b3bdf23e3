//! Messages. Each ordered pair of ranks has a mailbox of its own, so none holds up another.
//!
//! A sender copies a message in, a slot per step, or lends it in one step.

use cclkit_adaptor::{Direction, Error, Result, Transfer};
use parking_lot::{Mutex, MutexGuard};

use crate::comm::Shared;
use crate::copy::{Courier, deliver};
use crate::memory::View;
use crate::segment::{LENT, Lane, Mailbox, digest};
use crate::tuning::{LEND_MESSAGE_FROM, STREAM_MESSAGE_FROM};

/// This rank's ends of one lane: by peer, then direction.
pub(crate) struct Channels {
    lane: Lane,
    ends: Vec<[Mutex<End>; 2]>,
}

#[derive(Default)]
struct End {
    /// The last step that it has posted or read.
    step: u64,
    /// For a sender: the receiver is known to have finished this step.
    finished: u64,
    courier: Courier,
    /// For a receiver: the sender's heap.
    view: View,
}

impl Channels {
    pub(crate) fn new(lane: Lane, ranks: usize) -> Self {
        Self { lane, ends: (0..ranks).map(|_| Default::default()).collect() }
    }

    /// # Safety
    /// The buffer is valid until this returns.
    pub(crate) unsafe fn one(&self, shared: &Shared, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { drive(shared, &mut [self.queue(shared, std::slice::from_ref(transfer))]) }
    }

    /// # Safety
    /// The buffers are valid until this returns.
    pub(crate) unsafe fn many(&self, shared: &Shared, mut transfers: Vec<Transfer>) -> Result<()> {
        // The sort is stable, so each queue keeps its order.
        let key =
            |t: &Transfer| ((t.peer + shared.ranks - shared.rank) % shared.ranks, t.direction);
        transfers.sort_by_key(key);
        let (own, others) =
            transfers.split_at(transfers.partition_point(|t| t.peer == shared.rank));
        let queues = others.chunk_by(|a, b| key(a) == key(b));
        let mut queues: Vec<_> = queues.map(|messages| self.queue(shared, messages)).collect();
        // SAFETY: the caller's promise.
        unsafe {
            copy_to_self(shared.rank, own)?;
            drive(shared, &mut queues)
        }
    }

    fn queue<'a>(&'a self, shared: &'a Shared, messages: &'a [Transfer]) -> Queue<'a> {
        let Transfer { peer, direction, .. } = messages[0];
        let mailbox = match direction {
            Direction::Send => shared.segment.channel(self.lane, shared.rank, peer),
            Direction::Recv => shared.segment.channel(self.lane, peer, shared.rank),
        };
        let end = self.ends[peer][usize::from(direction == Direction::Recv)].lock();
        Queue { shared, mailbox, end, messages, moved: 0, lending: false }
    }
}

/// Moves whichever queue can move, until all are empty.
unsafe fn drive(shared: &Shared, queues: &mut [Queue<'_>]) -> Result<()> {
    while queues.iter().any(|queue| !queue.messages.is_empty()) {
        let mut any_ready = || queues.iter_mut().any(Queue::is_ready);
        if !shared.waiter.spin(1, &mut any_ready) {
            shared.block(shared.segment.message_bell(shared.rank), &mut any_ready)?;
        }
        for queue in &mut *queues {
            if queue.is_ready() {
                // SAFETY: the queue is ready, and the caller keeps its buffers valid.
                unsafe { queue.advance()? };
            }
        }
    }
    Ok(())
}

/// `transfers` holds the sends, then the receives.
unsafe fn copy_to_self(rank: usize, transfers: &[Transfer]) -> Result<()> {
    let (sends, recvs) =
        transfers.split_at(transfers.partition_point(|t| t.direction == Direction::Send));
    if !sends.iter().map(Transfer::bytes).eq(recvs.iter().map(Transfer::bytes)) {
        return Err(Error::invalid_argument(format!(
            "what rank {rank} sends to itself does not match what it receives, in number or size"
        )));
    }
    for (send, recv) in sends.iter().zip(recvs) {
        let streams = send.bytes() >= STREAM_MESSAGE_FROM;
        // SAFETY: the caller keeps both valid, and they are of one size.
        unsafe { deliver(recv.buffer.cast(), send.buffer.cast(), send.bytes(), streams) };
    }
    Ok(())
}

/// A call's messages for one peer and direction.
struct Queue<'a> {
    shared: &'a Shared,
    mailbox: Mailbox<'a>,
    end: MutexGuard<'a, End>,
    /// Those that are left.
    messages: &'a [Transfer],
    /// The bytes of the first that are through.
    moved: usize,
    /// The first is lent, and not yet read.
    lending: bool,
}

impl Queue<'_> {
    fn is_ready(&mut self) -> bool {
        let Some(message) = self.messages.first() else { return false };
        let step = self.end.step + 1;
        if message.direction == Direction::Recv {
            return self.mailbox.place(step).stamp().read(step).is_some();
        }
        let needed =
            if self.lending { self.end.step } else { Mailbox::reuses(step, self.piece_bytes()) };
        if self.end.finished < needed {
            self.end.finished = self.mailbox.finished().get();
        }
        self.end.finished >= needed
    }

    fn piece_bytes(&self) -> usize {
        (self.messages[0].bytes() - self.moved).min(self.mailbox.slot_bytes)
    }

    /// # Safety
    /// The queue is ready, and its buffers are valid until it is empty or the call has failed.
    unsafe fn advance(&mut self) -> Result<()> {
        let message = self.messages[0];
        if self.lending {
            (self.lending, self.moved) = (false, message.bytes());
        } else {
            self.end.step += 1;
            // SAFETY: the caller's promise.
            self.moved += unsafe {
                match message.direction {
                    Direction::Send => self.post(&message),
                    Direction::Recv => self.read(&message)?,
                }
            };
            self.shared.segment.message_bell(message.peer).ring();
        }
        if self.moved == message.bytes() {
            (self.messages, self.moved) = (&self.messages[1..], 0);
        }
        Ok(())
    }

    /// Returns how many bytes are through.
    unsafe fn post(&mut self, message: &Transfer) -> usize {
        let (step, total) = (self.end.step, message.bytes());
        let place = self.mailbox.place(step);
        let from = message.buffer.cast::<u8>().wrapping_add(self.moved);
        if self.moved == 0
            && total >= LEND_MESSAGE_FROM
            && let Some(offset) = self.shared.heap.offset_of(from, total)
        {
            // SAFETY: the cell is free, and its payload aligned.
            unsafe { place.payload(size_of::<usize>()).cast::<usize>().write(offset) };
            place.stamp().post(step, digest(total, 0) | LENT);
            self.lending = true;
            return 0;
        }
        let bytes = self.piece_bytes();
        // SAFETY: the payload is free, and the piece lies in the message.
        unsafe { self.end.courier.copy(place.payload(bytes), from, bytes) };
        place.stamp().post(step, digest(total, 0));
        bytes
    }

    /// Returns how many bytes are through.
    unsafe fn read(&mut self, message: &Transfer) -> Result<usize> {
        let (step, total) = (self.end.step, message.bytes());
        let place = self.mailbox.place(step);
        let note = place.stamp().read(step).filter(|note| note & !LENT == digest(total, 0));
        let lent = note.ok_or_else(|| self.wrong_size(message))? & LENT != 0;
        let to = message.buffer.cast::<u8>().wrapping_add(self.moved);
        let bytes = if lent { total - self.moved } else { self.piece_bytes() };
        let streams = total >= STREAM_MESSAGE_FROM;
        // SAFETY: the sender has posted the payload, and leaves it and what it has lent alone until
        // the step is finished.
        unsafe {
            if lent {
                let offset = place.payload(size_of::<usize>()).cast::<usize>().read();
                let from = self.end.view.of(&self.shared.heaps[message.peer], offset, bytes)?;
                deliver(to, from, bytes, streams);
                self.shared.confirm_borrowed()?;
            } else {
                deliver(to, place.payload(bytes), bytes, streams);
            }
        }
        self.mailbox.finished().set(step);
        Ok(bytes)
    }

    #[cold]
    fn wrong_size(&self, message: &Transfer) -> Error {
        Error::invalid_argument(format!(
            "rank {} expects {} bytes from rank {}, which sends another size",
            self.shared.rank,
            message.bytes(),
            message.peer
        ))
        .with_help("messages between two ranks match in order, and each pair must be of one size")
    }
}
