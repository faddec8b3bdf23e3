//! Collectives and transfers, as calls of the library.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fmt::Display;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cclkit_adaptor::{Call, Collective, Direction, Error, ErrorKind, Op, Result, Transfer};

use crate::api::{Handle, call, ncclScalarHostImmediate};
use crate::comm::{Comm, Shared};
use crate::stream::Stream;
use crate::{Vendor, out};

/// Each takes buffers as the adaptor's methods do.
impl<V: Vendor> Comm<V> {
    #[inline]
    pub(crate) unsafe fn collective(&self, call: Collective, stream: &Stream<V>) -> Result<()> {
        let shared = &*self.0;
        if shared.ranks == 1 {
            // SAFETY: the caller vouches for the call, and the vendor for what it makes of it.
            return shared.enter(|comm| unsafe {
                let library = |call| shared.collective(comm, call, stream.raw());
                shared.device.on_one_rank(call, stream.raw(), &library)
            });
        }
        // Each algorithm connects on its first use, so any collective may.
        let stream = Arc::clone(stream);
        // SAFETY: the caller keeps the buffers: for good, if this fails.
        self.connecting(move |shared, comm| unsafe { shared.collective(comm, call, stream.raw()) })
    }

    #[inline]
    pub(crate) unsafe fn transfer(&self, call: Transfer, stream: &Stream<V>) -> Result<()> {
        let name = if call.direction == Direction::Send { "Send" } else { "Recv" };
        self.connect_peers(&[call])?;
        self.0.enter(|comm| {
            // SAFETY: the caller's promise.
            unsafe { self.0.post(comm, call, stream.raw()) }?;
            self.0.settle(comm, name)
        })
    }

    #[inline]
    pub(crate) unsafe fn batch(&self, calls: &[Transfer], stream: &Stream<V>) -> Result<()> {
        self.connect_peers(calls)?;
        // SAFETY: the caller's promise.
        self.0.enter(|comm| unsafe { self.0.group(comm, calls, stream.raw()) })
    }

    /// Zero stands for a registration that the library has no use for, as in NCCL.
    pub(crate) unsafe fn register(&self, start: Handle, bytes: usize) -> Result<usize> {
        let (api, mut handle) = (&self.0.api, null_mut());
        if api.has_registration() {
            let place = &raw mut handle;
            // SAFETY: the caller vouches for the range, and it writes one handle.
            self.0.enter(|comm| unsafe { call!(api, CommRegister(comm, start, bytes, place)) })?;
        }
        Ok(handle as usize)
    }

    pub(crate) unsafe fn deregister(&self, handle: usize) -> Result<()> {
        if handle == 0 {
            return Ok(());
        }
        let api = &self.0.api;
        // SAFETY: the caller vouches for the handle.
        match self.0.enter(|comm| unsafe { call!(api, CommDeregister(comm, handle as Handle)) }) {
            // An abort ends the registrations too.
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(()),
            outcome => outcome,
        }
    }

    /// An `all_reduce` with the library's own numbers, whatever they mean.
    ///
    /// # Safety
    /// Both buffers hold `count` elements of any size, until the stream has passed the call.
    #[doc(hidden)]
    pub unsafe fn all_reduce_by_numbers(
        &self,
        call: Collective,
        (dtype, op): (c_int, c_int),
        stream: &Stream<V>,
    ) -> Result<()> {
        let (Collective { send, recv, count, .. }, api) = (call, &self.0.api);
        self.0.enter(|comm| {
            // SAFETY: the caller's promise.
            unsafe { call!(api, AllReduce(send, recv, count, dtype, op, comm, stream.raw())) }?;
            self.0.settle(comm, "AllReduce")
        })
    }

    /// Connects to each new peer in both directions, so that it does not matter how either side
    /// groups its own transfers. One group for all would keep a peer waiting for the others.
    ///
    /// Every rank goes from its lowest peer up, so batches cannot wait for each other in a cycle.
    /// The empty messages never run: they would hold the stream until the peer's had caught up.
    #[inline]
    fn connect_peers(&self, calls: &[Transfer]) -> Result<()> {
        if !self.0.api.description.connects_on_first_use {
            return Ok(());
        }
        let is_new = |call: &&Transfer| !self.0.connected[call.peer].swap(true, Ordering::Relaxed);
        let new: BTreeSet<_> = calls.iter().filter(is_new).map(|it| (it.peer, it.dtype)).collect();
        new.into_iter().try_for_each(|(peer, dtype)| {
            let empty = [
                Transfer::send(null(), 0, dtype, peer),
                Transfer::recv(null_mut(), 0, dtype, peer),
            ];
            self.connecting(move |shared, comm| {
                // SAFETY: there are no buffers, and the vendor vouches for the stream.
                shared
                    .device
                    .without_running(&|stream| unsafe { shared.group(comm, &empty, stream) })
            })
        })
    }
}

/// Each is also given the communicator's handle by [`Shared::enter`].
impl<V: Vendor> Shared<V> {
    #[inline]
    unsafe fn collective(&self, comm: Handle, call: Collective, stream: Handle) -> Result<()> {
        let (Collective { mut send, mut recv, count, mut factor, .. }, library) =
            (call, &self.api.description);
        if send.is_null() && !library.null_input {
            send = recv;
        } else if recv.is_null() && !library.null_output {
            recv = send.cast_mut();
        }
        let (dtype, root) = (number(&library.dtypes, call.dtype)?, call.root as c_int);
        macro_rules! run {
            ($name:ident($($argument:ident),*)) => {{
                // SAFETY: the caller vouches for the buffers and the handles.
                unsafe {
                    call!(self.api, $name(send, recv, count, dtype, $($argument,)* comm, stream))?
                };
                self.settle(comm, stringify!($name))
            }};
        }
        let run = |op: c_int| match call.call {
            Call::AllReduce => run!(AllReduce(op)),
            Call::Reduce => run!(Reduce(op, root)),
            Call::ReduceScatter => run!(ReduceScatter(op)),
            Call::Broadcast => run!(Broadcast(root)),
            Call::AllGather => run!(AllGather()),
            Call::AllToAll => run!(AlltoAll()),
            Call::Gather => run!(Gather(root)),
            Call::Scatter => run!(Scatter(root)),
            other => Err(Error::invalid_argument(format!("{other} is not a collective"))),
        };
        if !call.call.reduces() {
            return run(0);
        } else if call.op != Op::PreMulSum {
            return run(number(&library.ops, call.op)?);
        }
        let factor = (&raw mut factor).cast();
        // SAFETY: the factor is read at once, and an op may go once its last call is queued.
        unsafe {
            let op = out(|op| {
                call!(
                    self.api,
                    RedOpCreatePreMulSum(op, factor, dtype, ncclScalarHostImmediate, comm)
                )
            })?;
            // A call that was cancelled may still use the op, which goes with the communicator.
            run(op)?;
            call!(self.api, RedOpDestroy(op, comm))
        }
    }

    #[inline]
    unsafe fn group(&self, comm: Handle, calls: &[Transfer], stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.api, GroupStart())?;
            // oneCCL deadlocks where two ranks each list a receive before their send.
            let going = |way| calls.iter().filter(move |call| call.direction == way);
            let mut sends_first = going(Direction::Send).chain(going(Direction::Recv));
            let posted = sends_first.try_for_each(|&call| self.post(comm, call, stream));
            // The thread stays inside the group until this, whatever failed.
            posted.and(call!(self.api, GroupEnd()))?;
        }
        self.settle(comm, "GroupEnd")
    }

    #[inline]
    unsafe fn post(&self, comm: Handle, call: Transfer, stream: Handle) -> Result<()> {
        let Transfer { buffer, count, .. } = call;
        let (dtype, peer) = (number(&self.api.description.dtypes, call.dtype)?, call.peer as c_int);
        // SAFETY: the caller vouches for the buffer and the handles.
        unsafe {
            match call.direction {
                Direction::Send => call!(self.api, Send(buffer, count, dtype, peer, comm, stream)),
                Direction::Recv => call!(self.api, Recv(buffer, count, dtype, peer, comm, stream)),
            }
        }
    }
}

#[inline]
fn number<T: PartialEq + Display>(table: &[(T, i32)], wanted: T) -> Result<c_int> {
    let entry = table.iter().find(|(item, _)| *item == wanted);
    entry
        .map(|&(_, number)| number)
        .ok_or_else(|| Error::unsupported(format!("the vendor's library has no {wanted}")))
}
