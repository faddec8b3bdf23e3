//! `ncclComm_t`: its state, its queries and its end.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cclkit::{
    Communicator, Config, DType, Device, Error, Feature, Progress, Registration, Result, Scalar,
};
use cclkit_adaptor::Cancel;
use cclkit_bridge::{Handles, Member, Order, given};
use parking_lot::Mutex;

use crate::results::{misuse, note, success};

/// How long an abort waits for an init that the vendor's library may not let go of.
const ABORT_TIME: Duration = Duration::from_secs(5);

pub(crate) static COMMS: Handles<Comm> = Handles::new("communicator");

/// A handle exists before its init is over, in a group or with a non-blocking config.
pub(crate) struct Comm {
    outcome: OnceLock<Result<Ready>>,
    /// Raised when the handle ends before the init does. An init may outlive both, so it is leaked.
    abandoned: &'static AtomicU32,
    /// Held while the init runs.
    pub(crate) in_init: Mutex<()>,
    /// By `ncclCommFinalize` or `ncclCommRevoke`.
    finalized: AtomicBool,
    revoked: AtomicBool,
    /// Its PreMulSum ops, by their `ncclRedOp_t`.
    pub(crate) factors: Mutex<BTreeMap<c_int, Factor>>,
    pub(crate) registrations: Handles<Registration>,
}

/// What `ncclRedOpCreatePreMulSum` was given.
#[derive(Clone, Copy)]
pub(crate) struct Factor {
    pub(crate) dtype: DType,
    pub(crate) value: Value,
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Known(Scalar),
    OnDevice(usize),
}

pub(crate) struct Ready {
    pub(crate) member: Arc<Member>,
    null_stream: Order,
}

impl Comm {
    /// One whose init is to run with `config`.
    pub(crate) fn new(config: &mut Config) -> Arc<Self> {
        let abandoned = Box::leak(Box::default());
        config.ends_with = Some(Cancel::new(abandoned));
        let (outcome, in_init, finalized, revoked, factors) = Default::default();
        let registrations = Handles::new("registration");
        Arc::new(Self { outcome, abandoned, in_init, finalized, revoked, factors, registrations })
    }

    pub(crate) fn end_init(&self, member: Result<Member>) -> Result<()> {
        let outcome = self.outcome.get_or_init(|| member.and_then(Ready::new));
        outcome.as_ref().map(drop).map_err(Error::clone)
    }

    #[inline]
    pub(crate) fn ready(&self) -> Result<&Ready> {
        let early = || {
            Error::invalid_argument("the communicator's init has not finished").with_help(
                "end its group, or poll ncclCommGetAsyncError until it gives ncclSuccess",
            )
        };
        self.outcome.get().ok_or_else(early)?.as_ref().map_err(Error::clone)
    }

    /// As [`ready`](Self::ready), for a call that communicates.
    #[inline]
    pub(crate) fn usable(&self) -> Result<&Ready> {
        if self.finalized.load(Ordering::Relaxed) {
            return Err(misuse(format!("the communicator was {}", self.ending())));
        }
        self.ready()
    }

    /// From now on it takes no calls.
    fn finalize(&self) -> Result<&Ready> {
        let ready = self.ready()?;
        if self.finalized.swap(true, Ordering::Relaxed) {
            let text = format!("the communicator was {} already", self.ending());
            return Err(Error::invalid_argument(text));
        }
        Ok(ready)
    }

    pub(crate) fn revoke(&self) -> Result<()> {
        let comm = self.finalize()?.member.comm();
        self.revoked.store(true, Ordering::Relaxed);
        comm.abort().map(|()| comm.wait_for_failed_work())
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Relaxed)
    }

    fn ending(&self) -> &'static str {
        if self.is_revoked() { "revoked" } else { "finalized" }
    }
}

impl Ready {
    fn new(member: Member) -> Result<Self> {
        let device = member.comm().device();
        let has = |feature| device.capabilities().has(feature);
        // SAFETY: the default stream lasts as long as the device.
        let default = has(Feature::AdoptStream).then(|| unsafe { device.adopt_stream(0) });
        // A program that has no runtime has no way to wait for a stream.
        let null_stream = match default.transpose()? {
            Some(stream) if !has(Feature::HostMemory) => Order::On(stream),
            default => Order::Finish(default),
        };
        Ok(Self { member: Arc::new(member), null_stream })
    }

    /// # Safety
    /// `stream` is null, or a stream of the device until the call or its group has returned.
    #[inline]
    pub(crate) unsafe fn order(&self, stream: usize) -> Result<Order> {
        if stream == 0 {
            return Ok(self.null_stream.clone());
        }
        // SAFETY: the caller's promise. A member keeps no adopted stream.
        let adopted = unsafe { self.member.comm().device().adopt_stream(stream) };
        adopted.map(Order::On).map_err(|error| {
            error.context(format_args!("stream {stream:#x}")).with_help("pass the null stream")
        })
    }
}

/// Waits for the calls of every communicator on `device`.
pub(crate) fn flush_device(device: &Device) -> Result<()> {
    let all = COMMS.all();
    let members = all.iter().filter_map(|comm| comm.ready().ok()).map(|ready| &ready.member);
    members.filter(|member| member.comm().device() == device).try_for_each(|member| member.flush())
}

/// A rank, a count or an index, which C passes with a sign.
#[inline]
pub(crate) fn natural(number: c_int, role: &str) -> Result<usize> {
    number.try_into().map_err(|_| Error::invalid_argument(format!("{role} {number} is negative")))
}

fn query(comm: usize, out: Option<&mut c_int>, ask: fn(&Communicator) -> usize) -> Result<()> {
    *given(out, "the output")? = ask(COMMS.get(comm)?.ready()?.member.comm()) as c_int;
    Ok(())
}

/// Ends the handle at once, and the communicator when no call is using it.
fn remove(comm: usize, before_drop: fn(&Communicator) -> Result<()>) -> Result<()> {
    if comm == 0 {
        return Ok(());
    }
    let comm = COMMS.remove(comm)?;
    if comm.outcome.get().is_none() {
        comm.abandoned.store(1, Ordering::Release);
        drop(comm.in_init.try_lock_for(ABORT_TIME));
    }
    comm.ready().map_or(Ok(()), |ready| before_drop(ready.member.comm()))
}

exports!(
    fn ncclCommCount(comm: usize, count: Option<&mut c_int>) -> Result<()> {
        query(comm, count, Communicator::world_size)
    }

    fn ncclCommUserRank(comm: usize, rank: Option<&mut c_int>) -> Result<()> {
        query(comm, rank, Communicator::rank)
    }

    fn ncclCommCuDevice(comm: usize, device: Option<&mut c_int>) -> Result<()> {
        query(comm, device, |comm| comm.device().index())
    }

    fn ncclCommGetAsyncError(comm: usize, result: Option<&mut c_int>) -> Result<()> {
        let (comm, result) = (COMMS.get(comm)?, given(result, "asyncError")?);
        let state = match comm.outcome.get() {
            None => Ok(Progress::Pending),
            Some(Ok(_)) if comm.is_revoked() => Ok(Progress::Done),
            Some(Ok(ready)) => ready.member.comm().check().map(|()| Progress::Done),
            Some(Err(error)) => Err(error.clone()),
        };
        *result = state.map_or_else(|error| note(&error), success);
        Ok(())
    }

    fn ncclCommFinalize(comm: usize) -> Result<()> {
        if comm == 0 {
            return Ok(());
        }
        COMMS.get(comm)?.finalize()?.member.flush()
    }

    fn ncclCommDestroy(comm: usize) -> Result<()> {
        remove(comm, |_| Ok(()))
    }

    fn ncclCommAbort(comm: usize) -> Result<()> {
        remove(comm, Communicator::abort)
    }
);
