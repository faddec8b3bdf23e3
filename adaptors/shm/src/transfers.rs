//! Messages. Each ordered pair of ranks has a mailbox of its own, so none holds up another.
//!
//! A sender copies a message in, a slot per step, or lends it in one step. A lone sender would then
//! sit idle, so the receiver may reply with its own buffer's place, and the sender writes the second
//! half there. A further step says that it has.

use cclkit_adaptor::{Direction, Error, Result, Transfer};
use parking_lot::{Mutex, MutexGuard};

use crate::copy::{CopyTuner, deliver};
use crate::memory::View;
use crate::segment::{Lane, Mailbox};
use crate::shared::Shared;
use crate::signal::Note;
use crate::tuning::{LEND_MESSAGE_FROM, PIECE, help_from, stream_message_from};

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
    tuner: CopyTuner,
    /// The peer's heap.
    view: View,
}

/// The payload of a lent message, and of the reply to it.
#[derive(Clone, Copy)]
pub(crate) struct Loan {
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
    /// Whether the sender will write a half.
    pub(crate) is_shared: bool,
}

impl Loan {
    const BYTES: usize = size_of::<Self>();

    /// Where the sender's half starts.
    fn middle(self) -> usize {
        self.bytes / 2 / 64 * 64
    }
}

impl Channels {
    pub(crate) fn new(lane: Lane, ranks: usize) -> Self {
        Self { lane, ends: (0..ranks).map(|_| Default::default()).collect() }
    }

    /// # Safety
    /// The buffer is valid until this returns.
    pub(crate) unsafe fn one(&self, shared: &Shared, transfer: &Transfer) -> Result<()> {
        let queue = Queue { is_alone: true, ..self.queue(shared, std::slice::from_ref(transfer)) };
        // SAFETY: the caller's promise.
        unsafe { drive(shared, &mut [queue]) }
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
            copy_to_self(shared, own)?;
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
        Queue { shared, mailbox, end, messages, moved: 0, lending: false, is_alone: false }
    }
}

unsafe fn drive(shared: &Shared, queues: &mut [Queue<'_>]) -> Result<()> {
    // SAFETY: the caller keeps the buffers valid.
    unsafe { drain(shared, queues) }.inspect_err(|_| queues.iter().for_each(Queue::take_back))
}

/// Moves whichever queue can move, until all are empty.
#[inline]
unsafe fn drain(shared: &Shared, queues: &mut [Queue<'_>]) -> Result<()> {
    while queues.iter().any(|queue| !queue.messages.is_empty()) {
        let mut any_ready = || queues.iter_mut().any(Queue::is_ready);
        if !shared.waiter.spin(1, &mut any_ready) {
            shared.block(shared.segment.message_doorbell(shared.rank), &mut any_ready)?;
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
unsafe fn copy_to_self(shared: &Shared, transfers: &[Transfer]) -> Result<()> {
    let (sends, recvs) =
        transfers.split_at(transfers.partition_point(|t| t.direction == Direction::Send));
    if !sends.iter().map(Transfer::bytes).eq(recvs.iter().map(Transfer::bytes)) {
        return Err(Error::invalid_argument(format!(
            "what rank {} sends to itself does not match what it receives, in number or size",
            shared.rank
        )));
    }
    for (send, recv) in sends.iter().zip(recvs) {
        let streams = send.bytes() >= stream_message_from(shared.ranks);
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
    /// The buffer of the first is lent, and the peer is not done with it.
    lending: bool,
    /// The call has no other work.
    is_alone: bool,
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
        self.end.finished >= needed || self.is_asked_to_help()
    }

    fn is_asked_to_help(&self) -> bool {
        self.lending && self.mailbox.reply().stamp().read(self.end.step).is_some()
    }

    fn streams(&self) -> bool {
        self.messages[0].bytes() >= stream_message_from(self.shared.ranks)
    }

    fn piece_bytes(&self) -> usize {
        (self.messages[0].bytes() - self.moved).min(self.mailbox.slot_bytes)
    }

    /// # Safety
    /// The queue is ready, and its buffers are valid until it is empty or the call has failed.
    unsafe fn advance(&mut self) -> Result<()> {
        let message = self.messages[0];
        let sends = message.direction == Direction::Send;
        if sends && self.lending && !self.is_asked_to_help() {
            (self.lending, self.moved) = (false, message.bytes());
        } else {
            self.end.step += 1;
            // SAFETY: the caller's promise.
            self.moved += unsafe {
                match (sends, self.lending) {
                    (true, false) => self.post(&message),
                    (true, true) => self.help(&message)?,
                    (false, false) => self.read(&message)?,
                    (false, true) => self.accept_help(&message)?,
                }
            };
            self.shared.segment.message_doorbell(message.peer).ring();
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
            let is_shared = self.is_alone && total >= help_from(self.shared.waiter.oversubscribed);
            let loan = Loan { offset, bytes: total, is_shared };
            // SAFETY: the cell is free, and its payload aligned.
            unsafe { place.payload(Loan::BYTES).cast::<Loan>().write(loan) };
            place.stamp().post(step, Note::of_message(total).lent());
            self.lending = true;
            return 0;
        }
        let bytes = self.piece_bytes();
        // SAFETY: the payload is free, and the piece lies in the message.
        unsafe { self.end.tuner.copy(place.payload(bytes), from, bytes) };
        place.stamp().post(step, Note::of_message(total));
        bytes
    }

    /// Writes the second half to the receiver's buffer. No byte is through until it has the first.
    unsafe fn help(&mut self, message: &Transfer) -> Result<usize> {
        // SAFETY: the receiver has posted the reply, for a buffer of this message's size.
        let loan = unsafe { self.mailbox.reply().payload(Loan::BYTES).cast::<Loan>().read() };
        let to = self.end.view.of(&self.shared.heaps[message.peer], loan.offset, loan.bytes)?;
        let (from, streams) = (message.buffer.cast::<u8>(), self.streams());
        self.shared.write_to_peers((loan.middle()..loan.bytes).step_by(PIECE), |at| {
            // SAFETY: the piece lies in both buffers, and the receiver leaves it alone.
            unsafe { deliver(to.add(at), from.add(at), PIECE.min(loan.bytes - at), streams) };
        })?;
        self.mailbox.place(self.end.step).stamp().post(self.end.step, Note::default());
        Ok(0)
    }

    fn accept_help(&mut self, message: &Transfer) -> Result<usize> {
        self.lending = false;
        self.shared.heap.confirm_shared(message.buffer.cast(), message.bytes())?;
        self.mailbox.finished().set(self.end.step);
        Ok(message.bytes() - self.moved)
    }

    /// After a failure, keeps the sender out of the buffer that it was asked to write to.
    #[cold]
    fn take_back(&self) {
        if let [message @ Transfer { direction: Direction::Recv, .. }, ..] = self.messages
            && self.lending
        {
            self.shared.take_back(message.buffer.cast(), message.bytes());
        }
    }

    /// Returns how many bytes are through.
    unsafe fn read(&mut self, message: &Transfer) -> Result<usize> {
        let (step, total) = (self.end.step, message.bytes());
        let place = self.mailbox.place(step);
        let note =
            place.stamp().read(step).filter(|note| note.agrees_with(Note::of_message(total)));
        let lent = note.ok_or_else(|| self.wrong_size(message))?.is_lent();
        // SAFETY: the sender has posted the payload, and leaves it alone until the step is finished.
        let bytes = unsafe {
            if lent {
                self.borrow(message, place.payload(Loan::BYTES).cast::<Loan>().read())?
            } else {
                let (to, bytes) = (message.buffer.cast::<u8>().add(self.moved), self.piece_bytes());
                deliver(to, place.payload(bytes), bytes, self.streams());
                bytes
            }
        };
        self.mailbox.finished().set(step);
        Ok(bytes)
    }

    /// Copies a lent message, or its first half, and returns how many bytes that was.
    unsafe fn borrow(&mut self, message: &Transfer, loan: Loan) -> Result<usize> {
        if loan.bytes != message.bytes() {
            return Err(self.wrong_size(message));
        }
        let (to, mut bytes) = (message.buffer.cast::<u8>(), loan.bytes);
        if loan.is_shared
            && let Some(offset) = self.shared.heap.offset_of(to, bytes)
        {
            let reply = self.mailbox.reply();
            // SAFETY: the sender has read any earlier reply, and the payload is aligned.
            unsafe { reply.payload(Loan::BYTES).cast::<Loan>().write(Loan { offset, ..loan }) };
            reply.stamp().post(self.end.step, Note::default());
            self.shared.segment.message_doorbell(message.peer).ring();
            (self.lending, bytes) = (true, loan.middle());
        }
        let from = self.end.view.of(&self.shared.heaps[message.peer], loan.offset, bytes)?;
        // SAFETY: both hold `bytes`, and the sender leaves its own alone until the step is finished.
        unsafe { deliver(to, from, bytes, self.streams()) };
        self.shared.confirm_borrowed().map(|()| bytes)
    }

    #[cold]
    fn wrong_size(&self, message: &Transfer) -> Error {
        Error::invalid_argument(format!(
            "rank {} expects {} bytes from rank {}, which sends another size",
            self.shared.rank,
            message.bytes(),
            message.peer
        ))
        .with_help(
            "messages between two ranks match in order, and a send and \
             its recv must have the same size",
        )
    }
}
