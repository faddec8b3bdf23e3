//! Groups, through which every call reaches its stream.

use std::cell::RefCell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cclkit_adaptor::{Collective, Direction, ErrorKind, Result, Transfer};
use cclkit_sim_machine::{Stream, Work};
use stand_in_common::{Failure, Outcome, exports, require, setting};

use crate::comm::{ANY_COLLECTIVE, COMMS, Comm, GROUP_DEPTH, system};
use crate::cuda;
use crate::types::*;

/// What a thread has asked for since its outermost `ncclGroupStart`.
#[derive(Default)]
struct Open {
    failure: Option<Failure>,
    launch: Option<Launch>,
}

pub(crate) struct Launch {
    pub(crate) comm: Arc<Comm>,
    stream: Stream,
    pub(crate) collectives: Vec<Collective>,
    pub(crate) transfers: Vec<Transfer>,
}

static LATENCY: LazyLock<Duration> =
    LazyLock::new(|| Duration::from_millis(setting("STAND_IN_LATENCY_MS", 0)));

thread_local!(static OPEN: RefCell<Open> = RefCell::default());

/// Lets `add` put a call into the thread's group, or into one of its own.
pub(crate) fn post(
    comm: ncclComm_t,
    stream: cudaStream_t,
    add: impl FnOnce(&mut Launch) -> Outcome,
) -> Outcome {
    GROUP_DEPTH.set(GROUP_DEPTH.get() + 1);
    let posted = OPEN.with_borrow_mut(|open| {
        let posted = launch_for(&mut open.launch, comm, stream).and_then(add);
        open.failure = open.failure.take().or(posted.clone().err());
        posted
    });
    posted.and(end())
}

fn launch_for(
    slot: &mut Option<Launch>,
    comm: ncclComm_t,
    stream: cudaStream_t,
) -> Outcome<&mut Launch> {
    let comm = COMMS.get(comm)?;
    comm.check_ready()?;
    let stream = cuda::stream_on(comm.board, stream)
        .map_err(|Failure(_, why)| Failure(ncclUnhandledCudaError, why))?;
    let (ours, handle) = (Arc::clone(&comm), stream.handle());
    let launch =
        slot.get_or_insert(Launch { comm, stream, collectives: Vec::new(), transfers: Vec::new() });
    let is_same = Arc::ptr_eq(&launch.comm, &ours) && launch.stream.handle() == handle;
    require(
        is_same,
        ncclInvalidUsage,
        "the stand-in's groups have one communicator and one stream",
    )?;
    Ok(launch)
}

fn end() -> Outcome {
    require(GROUP_DEPTH.get() > 0, ncclInvalidUsage, "this thread is in no group")?;
    GROUP_DEPTH.set(GROUP_DEPTH.get() - 1);
    let closed = (GROUP_DEPTH.get() == 0).then(|| OPEN.take());
    match closed {
        Some(Open { failure: Some(failure), .. }) => Err(failure),
        Some(Open { launch: Some(launch), .. }) => launch.start(),
        _ => Ok(()),
    }
}

impl Launch {
    fn start(self) -> Outcome {
        let comm = Arc::clone(&self.comm);
        let to_self = |direction| {
            self.transfers
                .iter()
                .filter(|call| call.peer == comm.rank && call.direction == direction)
                .count()
        };
        let is_paired = to_self(Direction::Send) == to_self(Direction::Recv);
        require(
            is_paired,
            ncclInvalidUsage,
            "a send to the rank itself needs its receive in the same group",
        )?;
        if self.collectives.is_empty() && self.transfers.is_empty() {
            return Ok(());
        }
        let alone = comm.board.issuing.try_lock();
        require(alone.is_some(), ncclInvalidUsage, "another thread is issuing to this device")?;
        let collective = self.collectives.first().map(|_| ANY_COLLECTIVE);
        let waits = comm.group().must_connect(collective, &self.transfers);
        comm.callers.fetch_add(1, Ordering::AcqRel);
        let outcome = comm.perform(waits, move || self.submit());
        comm.callers.fetch_sub(1, Ordering::AcqRel);
        outcome
    }

    fn submit(self) -> Outcome {
        let group = self.comm.group();
        group.connect_together(&self.transfers).map_err(system)?;
        if !self.collectives.is_empty() {
            group.connect_collective(ANY_COLLECTIVE).map_err(system)?;
        }
        if let Ok(retained) = self.stream.retained() {
            retained.lock().push(Box::new(Arc::clone(&self.comm.in_graphs)));
        }
        for &call in &self.collectives {
            self.enqueue(move |data| data.collective(call))?;
        }
        let transfers = self.transfers.clone();
        if transfers.is_empty() {
            Ok(())
        } else {
            self.enqueue(move |data| data.transfers(&transfers))
        }
    }

    fn enqueue(
        &self,
        make: impl Fn(&cclkit_sim_machine::Comm) -> Result<Work> + Send + Sync + 'static,
    ) -> Outcome {
        // NCCL checks no pointer: a bad one faults later. An aborted kernel just ends.
        let hide = |outcome: Result<()>| {
            if let Some(cause) = outcome.err().filter(|cause| cause.kind() != ErrorKind::Cancelled)
            {
                cuda::fault(&cause);
            }
            Ok(())
        };
        let data = self.comm.group().data.clone();
        let kernel = move || {
            let work = make(&data).unwrap_or_else(|cause| Work::new(|| Err(cause)));
            Ok(work.map_outcome(hide).after(*LATENCY))
        };
        self.stream.enqueue(kernel).map_err(|cause| Failure(ncclInvalidUsage, cause.to_string()))
    }
}

exports! {
    fn ncclGroupStart() -> ncclResult_t {
        GROUP_DEPTH.set(GROUP_DEPTH.get() + 1);
        Ok(())
    }

    fn ncclGroupEnd() -> ncclResult_t {
        end()
    }
}
