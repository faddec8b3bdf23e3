//! Holds the host to what the device has declared, and to what the trait promises an adaptor.

use std::collections::BTreeMap;
use std::ffi::c_void;

use cclkit_adaptor::{
    AllToAllV, Call, Capabilities, Collective, DType, Direction, Error, Feature, Op, ReduceLocal,
    Result, Scale, Transfer,
};

pub(crate) struct Rules(pub(crate) Capabilities);

impl Rules {
    pub(crate) fn feature(&self, feature: Feature) -> Result<()> {
        declared(self.0.has(feature), || feature.to_string())
    }

    pub(crate) fn barrier(&self) -> Result<()> {
        declared(self.0.has_call(Call::Barrier), || Call::Barrier.to_string())
    }

    pub(crate) fn collective(&self, call: &Collective) -> Result<()> {
        self.call(call.call, call.dtype, call.op)?;
        self.buffers(call.count, &[call.send, call.recv])
    }

    pub(crate) fn all_to_all_v(&self, call: &AllToAllV<'_>) -> Result<()> {
        self.call(Call::AllToAllV, call.dtype, Op::Sum)?;
        self.aligned(&[call.send, call.recv])
    }

    pub(crate) fn transfer(&self, transfer: &Transfer, rank: usize) -> Result<()> {
        self.call(transfer.call(), transfer.dtype, Op::Sum)?;
        if transfer.peer == rank {
            return Err(Error::invalid_argument(
                "a message to the rank itself needs a batch that holds both the send and the recv",
            ));
        }
        self.buffers(transfer.count, &[transfer.buffer])
    }

    pub(crate) fn batch(&self, transfers: &[Transfer], rank: usize) -> Result<()> {
        let mut messages = BTreeMap::<_, usize>::new();
        for transfer in transfers {
            self.call(Call::Batch, transfer.dtype, Op::Sum)?;
            self.buffers(transfer.count, &[transfer.buffer])?;
            if transfer.peer == rank {
                self.feature(Feature::SelfSend)?;
            }
            *messages.entry((transfer.direction, transfer.peer)).or_default() += 1;
        }
        if messages.get(&(Direction::Send, rank)) != messages.get(&(Direction::Recv, rank)) {
            return Err(Error::invalid_argument(
                "a message to the rank itself has no matching send or recv",
            ));
        }
        let limit = self.0.max_messages_per_peer().unwrap_or(usize::MAX);
        match messages.into_iter().find(|&(_, count)| count > limit) {
            None => Ok(()),
            Some(((direction, peer), count)) => Err(Error::invalid_argument(format!(
                "a batch holds {count} {direction}s with rank {peer}, and the limit is {limit}"
            ))),
        }
    }

    pub(crate) fn scale(&self, call: &Scale) -> Result<()> {
        declared(self.0.supports_scale(call.dtype), || format!("scale of {}", call.dtype))?;
        self.buffers(call.count, &[call.dst, call.src])
    }

    pub(crate) fn reduce_local(&self, call: &ReduceLocal) -> Result<()> {
        let ReduceLocal { dtype, op, .. } = *call;
        let name = || format!("reduce_local of {dtype} with {op}");
        declared(self.0.supports_reduce_local(dtype, op), name)?;
        self.buffers(call.count, &[call.dst, call.src])
    }

    fn call(&self, call: Call, dtype: DType, op: Op) -> Result<()> {
        declared(self.0.supports(call, dtype, op), || match call.reduces() {
            true => format!("{call} of {dtype} with {op}"),
            false => format!("{call} of {dtype}"),
        })
    }

    fn buffers(&self, count: usize, buffers: &[*const c_void]) -> Result<()> {
        if count == 0 {
            return Err(Error::invalid_argument(
                "a call reached the sim adaptor, but the count is zero",
            )
            .with_help("an adaptor takes no empty calls, so its caller must skip them"));
        }
        self.aligned(buffers)
    }

    fn aligned(&self, buffers: &[*const c_void]) -> Result<()> {
        let alignment = self.0.alignment();
        match buffers.iter().find(|buffer| !buffer.addr().is_multiple_of(alignment)) {
            None => Ok(()),
            Some(&buffer) => Err(Error::invalid_argument(format!(
                "the buffer at {buffer:p} is not aligned to {alignment} bytes"
            ))),
        }
    }
}

fn declared(is_declared: bool, name: impl FnOnce() -> String) -> Result<()> {
    if is_declared {
        return Ok(());
    }
    Err(Error::unsupported(format!("the adaptor sim has not declared {}", name()))
        .with_help("its options turn on more: methods, features, dtypes, ops and moves"))
}
