//! Calls that are held back, and then made together, as between NCCL's group start and end.

use std::sync::Arc;

use cclkit::{Call, Communicator, Memcpy, Op, Result, Stream, Transfer, checks};

use crate::launch_order::IsStalled;
use crate::member::{Member, Order};
use crate::operation::Operation;
use crate::queue::{Owners, Pending, Program};

/// Calls on any number of communicators, which progress together.
///
/// On each communicator the collectives go first, in order, and then the transfers as one batch.
/// Ranks need not add the calls of different communicators in the same order.
#[derive(Default)]
pub struct Group(Vec<Part>);

struct Part {
    member: Arc<Member>,
    orders: Vec<Order>,
    /// Each with the copy to make before it, if it receives into its own input.
    collectives: Vec<(Option<Memcpy>, Operation)>,
    transfers: Vec<Transfer>,
    /// The same for the transfers.
    copies: Vec<Memcpy>,
}

impl Group {
    /// Whether it holds no call.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each communicator with its transfers.
    pub fn transfers(&self) -> impl Iterator<Item = (&Communicator, &[Transfer])> {
        self.0.iter().map(|part| (part.member.comm(), &part.transfers[..]))
    }

    /// Checks a call, and holds it back.
    pub fn add(
        &mut self,
        member: &Arc<Member>,
        mut operation: Operation,
        order: Order,
    ) -> Result<()> {
        let copy = member.send_copies.redirect(&mut operation, member.comm(), order.stream())?;
        operation.check(member.comm())?;
        let known = self.0.iter().position(|part| Arc::ptr_eq(&part.member, member));
        let index = known.unwrap_or_else(|| {
            let (orders, collectives, transfers, copies) = Default::default();
            self.0.push(Part {
                member: Arc::clone(member),
                orders,
                collectives,
                transfers,
                copies,
            });
            self.0.len() - 1
        });
        let part = &mut self.0[index];
        if !part.orders.contains(&order) {
            part.orders.push(order);
        }
        match operation.transfers() {
            Some(transfers) => part.transfers.extend_from_slice(transfers),
            None => part.collectives.push((copy, operation)),
        }
        Ok(())
    }

    /// Makes the calls. If any is refused for its arguments, none is made.
    ///
    /// # Safety
    /// As [`Raw`](cclkit::Raw#safety-of-calls) says, for each call.
    pub unsafe fn launch(mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Part::check_transfers)?;
        if let [part] = &self.0[..] {
            // SAFETY: the caller's promise.
            let enqueue = |stream: &Stream| unsafe { part.enqueue(stream) };
            return match part.has_copies() {
                true => part.member.on_carrier(&part.orders, enqueue),
                false => part.member.ordered(&part.orders, enqueue),
            };
        }
        self.0.sort_by_key(|part| part.member.key);
        let enter = |part: Part| Ok((part.member.enter(&part.orders)?.clone(), Arc::new(part)));
        let parts = self.0.into_iter().map(enter).collect::<Result<Vec<_>>>()?;
        // SAFETY: the caller's promise.
        unsafe {
            match parts.iter().any(|(_, part)| part.may_block()) {
                true => enqueue_from_workers(&parts),
                false => parts.iter().try_for_each(|(carrier, part)| part.enqueue(carrier)),
            }
        }?;
        parts.iter().try_for_each(|(carrier, part)| part.member.leave(&part.orders, carrier))
    }

    /// Whether a device of its takes one blocking call at a time, and so needs the program's order.
    pub fn is_serial(&self) -> bool {
        self.0.iter().any(|part| part.member.queue.shared.order.is_needed())
    }

    /// Waits for the work that is on its calls' streams.
    pub fn sync_streams(&self) -> Result<()> {
        self.0.iter().flat_map(|part| &part.orders).try_for_each(|order| match order {
            Order::On(stream) => stream.sync(),
            Order::Finish(stream) => stream.iter().try_for_each(Stream::sync),
        })
    }

    /// Starts each communicator's transfers in its queue, beside the streams.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). Earlier work on the buffers is over, and later work waits.
    pub unsafe fn start_transfers(&self) -> impl Iterator<Item = Result<Vec<Pending>>> {
        self.0.iter().map(|part| {
            let steps = vec![Operation::of_transfers(part.transfers.clone()).into()];
            let program = Program { steps, owners: Owners::new(()), on_host: false, stream: None };
            // SAFETY: the caller's promise.
            unsafe { part.member.queue.start(program) }
        })
    }
}

/// # Safety
/// As [`Raw`](cclkit::Raw#safety-of-calls) says, for each call.
unsafe fn enqueue_from_workers(parts: &[(Stream, Arc<Part>)]) -> Result<()> {
    // The tickets go out in the keys' order, which is the same on every rank.
    let mut requests = Vec::new();
    for ranks in parts.chunk_by(|(_, one), (_, next)| one.member.key == next.member.key) {
        let group = IsStalled::default();
        for (carrier, part) in ranks {
            let (comm, own, carrier) = (part.member.comm(), Arc::clone(part), carrier.clone());
            let first = parts
                .iter()
                .map(|(_, other)| other)
                .find(|other| other.member.comm().device() == comm.device());
            let ticket = first.and_then(|first| first.member.queue.shared.order.ticket(&group));
            requests.push(comm.spawn(move |comm, _| {
                ticket.iter().try_for_each(|ticket| ticket.wait(comm))?;
                // SAFETY: the caller's promise.
                unsafe { own.enqueue(&carrier) }
            }));
        }
    }
    // Every job is waited for, also after an error, since the buffers are the caller's.
    let outcomes: Vec<_> = requests.into_iter().map(|request| request?.wait()).collect();
    outcomes.into_iter().collect()
}

impl Part {
    fn check_transfers(&mut self) -> Result<()> {
        let comm = self.member.comm();
        let check =
            |transfers: &[Transfer]| checks::batch(transfers, comm.rank(), comm.world_size());
        if check(&self.transfers).is_ok() {
            return Ok(());
        }
        let stream = self.orders.first().and_then(Order::stream);
        self.copies = self.member.send_copies.redirect_sends(&mut self.transfers, stream)?;
        check(&self.transfers)
    }

    fn has_copies(&self) -> bool {
        !self.copies.is_empty() || self.collectives.iter().any(|(copy, _)| copy.is_some())
    }

    fn may_block(&self) -> bool {
        let comm = self.member.comm();
        let blocks = |operation: &Operation| {
            let (call, dtype, op) = operation.signature();
            matches!(operation, Operation::ScaledFromDevice(..)) || comm.may_block(call, dtype, op)
        };
        comm.config().check
            || self.collectives.iter().any(|(_, call)| blocks(call))
            || self.transfers.iter().any(|one| comm.may_block(Call::Batch, one.dtype, Op::Sum))
    }

    /// # Safety
    /// As [`Raw`](cclkit::Raw#safety-of-calls) says, for each call.
    unsafe fn enqueue(&self, stream: &Stream) -> Result<()> {
        let comm = self.member.comm();
        // SAFETY: the caller's promise.
        unsafe {
            for (copy, call) in &self.collectives {
                copy.iter().try_for_each(|&copy| stream.copy(copy))?;
                call.enqueue(comm, stream)?;
            }
            self.copies.iter().try_for_each(|&copy| stream.copy(copy))?;
            match &self.transfers[..] {
                [] => Ok(()),
                all => comm.raw().batch(all, stream),
            }
        }
    }
}
