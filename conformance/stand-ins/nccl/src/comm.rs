//! A communicator's life.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle, ThreadId};

use cclkit_adaptor::{Call, Cancel, DType, Error, ErrorKind, Scalar};
use cclkit_sim_machine::{Id, Join, Sharing};
use parking_lot::Mutex;
use stand_in_common::{
    Board, Failure, Group, Handles, Outcome, exports, last_error, require, setting, write,
};

use crate::types::*;
use crate::{cuda, version};

/// The collectives share their connections.
pub(crate) const ANY_COLLECTIVE: Call = Call::AllReduce;

pub(crate) static COMMS: Handles<Comm> = Handles::new("communicator", ncclInvalidArgument);

thread_local! {
    /// How many groups this thread is in.
    pub(crate) static GROUP_DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The communicator of this thread's last non-blocking call.
    static LAST_JOB: RefCell<Weak<Comm>> = const { RefCell::new(Weak::new()) };
}

pub(crate) struct Comm {
    pub(crate) board: &'static Board,
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) blocking: bool,
    pub(crate) factors: Mutex<BTreeMap<ncclRedOp_t, (DType, Scalar)>>,
    /// How many threads are inside a call on it.
    pub(crate) callers: AtomicUsize,
    /// Each graph with a call of its holds a clone.
    pub(crate) in_graphs: Arc<()>,
    registrations: Handles<()>,
    group: OnceLock<Group>,
    aborted: &'static AtomicU32,
    state: Mutex<State>,
    /// The thread that made it.
    maker: ThreadId,
}

/// What a non-blocking communicator still has to do for the last call.
enum State {
    Idle(Outcome),
    /// It needs no peer, and is done by the second question about it: late enough to show a
    /// caller that does not ask, and cheaper than a thread.
    Deferred(Box<dyn FnOnce() -> Outcome + Send>, bool),
    Running(JoinHandle<Outcome>),
}

pub(crate) fn system(cause: Error) -> Failure {
    let code =
        if cause.kind() == ErrorKind::Internal { ncclInternalError } else { ncclSystemError };
    Failure(code, cause.to_string())
}

impl Comm {
    pub(crate) fn group(&self) -> &Group {
        self.group.get().expect("only a communicator that has joined is ready")
    }

    /// Refuses a call while the last one is in progress, or after a failure.
    pub(crate) fn check_ready(&self) -> Outcome {
        match &*self.state.lock() {
            State::Idle(outcome) => outcome.clone(),
            _ => Err(Failure(ncclInvalidArgument, "the previous call is still in progress".into())),
        }
    }

    /// Before 2.27 a non-blocking call keeps its job in its thread's storage, until the next call on
    /// the communicator clears it. Another thread or communicator in between corrupts that.
    fn check_job_storage(self: &Arc<Self>) -> Outcome {
        if self.blocking || version::current() >= version::JOBS_ON_HEAP {
            return Ok(());
        }
        let last = LAST_JOB.replace(Arc::downgrade(self)).upgrade();
        let is_sound = self.maker == thread::current().id()
            && last.is_none_or(|last| Arc::ptr_eq(&last, self));
        let rule = "before 2.27, a non-blocking communicator needs one thread all to itself";
        require(is_sound, ncclInternalError, rule)
    }

    /// Does `job` now, or in the background if the communicator is non-blocking.
    pub(crate) fn perform(
        self: &Arc<Self>,
        waits: bool,
        job: impl FnOnce() -> Outcome + Send + 'static,
    ) -> Outcome {
        if self.blocking {
            return job();
        }
        self.check_job_storage()?;
        *self.state.lock() = if waits {
            State::Running(thread::spawn(job))
        } else {
            State::Deferred(Box::new(job), false)
        };
        Err(Failure(ncclInProgress, String::new()))
    }

    fn poll(&self) -> Outcome {
        let mut state = self.state.lock();
        *state = match std::mem::replace(&mut *state, State::Idle(Ok(()))) {
            State::Deferred(job, false) => State::Deferred(job, true),
            State::Deferred(job, true) => State::Idle(job()),
            State::Running(job) if job.is_finished() => {
                State::Idle(job.join().expect("no job panics"))
            }
            unchanged => unchanged,
        };
        match &*state {
            State::Idle(outcome) => outcome.clone(),
            _ => Err(Failure(ncclInProgress, String::new())),
        }
    }

    fn join(&self, id: Id) -> Outcome {
        let cancel = Some(Cancel::new(self.aborted));
        let join = Join { cancel, ..Join::new(id, self.rank, self.ranks) };
        let group = Group::join(&self.board.device, join, Sharing::Serialised).map_err(system)?;
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let place = (setting("NCCL_HOSTID", host), self.board.device.index());
        let place = BuildHasherDefault::<DefaultHasher>::default().hash_one(place);
        let allowed = version::current() >= version::SHARED_GPU
            && setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) != 0;
        let shared = group.shares(place).map_err(system)?;
        require(!shared || allowed, ncclInvalidUsage, "two ranks use the same GPU")?;
        if version::current() < version::RUNTIME_CONNECT {
            group.connect_collective(ANY_COLLECTIVE).map_err(system)?;
        }
        self.group.get_or_init(|| group);
        Ok(())
    }

    fn wait_for_graphs(&self) {
        while Arc::strong_count(&self.in_graphs) > 1 {
            thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    fn check_unused(&self) -> Outcome {
        let unused = self.callers.load(Ordering::Acquire) == 0;
        require(unused, ncclInvalidUsage, "another thread is inside a call on the communicator")
    }
}

/// The id's last bytes are the machine's, so that a cut id finds nobody.
fn machine_id(id: &ncclUniqueId) -> Id {
    Id(*id.internal.last_chunk().expect("an id is longer than the machine's"))
}

/// # Safety
/// `handle` is valid for a write.
unsafe fn init(
    handle: *mut ncclComm_t,
    ranks: c_int,
    id: ncclUniqueId,
    rank: c_int,
    blocking: bool,
) -> Outcome {
    let board = cuda::context().map_err(|Failure(_, why)| Failure(ncclUnhandledCudaError, why))?;
    require((0..ranks).contains(&rank), ncclInvalidArgument, "the rank is out of range")?;
    require(GROUP_DEPTH.get() == 0, ncclInvalidUsage, "the stand-in takes no init in a group")?;
    let comm = Arc::new(Comm {
        board,
        rank: rank as usize,
        ranks: ranks as usize,
        blocking: setting("NCCL_COMM_BLOCKING", u8::from(blocking)) != 0,
        factors: Mutex::default(),
        callers: AtomicUsize::new(0),
        in_graphs: Arc::default(),
        registrations: Handles::new("registration", ncclInvalidUsage),
        group: OnceLock::new(),
        aborted: Box::leak(Box::default()),
        state: Mutex::new(State::Idle(Ok(()))),
        maker: thread::current().id(),
    });
    let joining = Arc::clone(&comm);
    let outcome = comm.perform(true, move || joining.join(machine_id(&id)));
    if outcome.is_ok() || !comm.blocking {
        // SAFETY: the caller vouches for it.
        unsafe { handle.write(COMMS.insert(comm)) };
    }
    outcome
}

/// As in `nccl.h`.
#[unsafe(no_mangle)]
pub extern "C" fn ncclGetErrorString(code: ncclResult_t) -> *const c_char {
    let text = match code {
        0 => c"no error",
        ncclUnhandledCudaError => c"unhandled cuda error",
        ncclSystemError => c"unhandled system error",
        ncclInternalError => c"internal error",
        ncclInvalidArgument => c"invalid argument",
        ncclInvalidUsage => c"invalid usage",
        ncclRemoteError => c"remote process exited or there was a network error",
        ncclInProgress => c"NCCL operation in progress",
        _ => c"unknown result code",
    };
    text.as_ptr()
}

/// As in `nccl.h`.
#[unsafe(no_mangle)]
pub extern "C" fn ncclGetLastError(_comm: ncclComm_t) -> *const c_char {
    last_error()
}

exports! {
    fn ncclGetVersion(found: *mut c_int) -> ncclResult_t {
        write(found, version::current())
    }

    fn ncclGetUniqueId(id: *mut ncclUniqueId) -> ncclResult_t {
        let mut internal = [0; 128];
        internal[128 - Id::BYTES..].copy_from_slice(&Id::random().map_err(system)?.0);
        write(id, ncclUniqueId { internal })
    }

    fn ncclCommInitRank(comm: *mut ncclComm_t, ranks: c_int, id: ncclUniqueId, rank: c_int) -> ncclResult_t {
        init(comm, ranks, id, rank, true)
    }

    fn ncclCommInitRankConfig(
        comm: *mut ncclComm_t, ranks: c_int, id: ncclUniqueId, rank: c_int, config: *mut ncclConfig_t,
    ) -> ncclResult_t {
        let config = config.as_ref();
        let is_sound = |config: &ncclConfig_t| {
            config.magic == NCCL_API_MAGIC && config.size >= size_of::<ncclConfig_t>()
        };
        require(config.is_none_or(is_sound), ncclInvalidArgument, "the config is not initialised")?;
        init(comm, ranks, id, rank, config.is_none_or(|config| config.blocking != 0 || config.version < 21400))
    }

    fn ncclCommGetAsyncError(comm: ncclComm_t, state: *mut ncclResult_t) -> ncclResult_t {
        let comm = COMMS.get(comm)?;
        write(state, stand_in_common::answer("asynchronously", || comm.poll()))
    }

    fn ncclCommRegister(comm: ncclComm_t, buffer: *mut c_void, bytes: usize, handle: *mut *mut c_void) -> ncclResult_t {
        let comm = COMMS.get(comm)?;
        comm.check_ready()?;
        comm.board.device.span(buffer, bytes).map_err(|cause| Failure(ncclInvalidArgument, cause.to_string()))?;
        write(handle, comm.registrations.insert(()))
    }

    fn ncclCommDeregister(comm: ncclComm_t, handle: *mut c_void) -> ncclResult_t {
        let comm = COMMS.get(comm)?;
        if handle.is_null() { Ok(()) } else { comm.registrations.remove(handle).map(drop) }
    }

    /// Waits for the other ranks, for all the device's work, and until its graphs are destroyed.
    fn ncclCommDestroy(comm: ncclComm_t) -> ncclResult_t {
        if comm.is_null() {
            return Ok(());
        }
        COMMS.get(comm).and_then(|comm| comm.check_unused().and(comm.check_ready()))?;
        let comm = COMMS.remove(comm)?;
        cuda::wait_for_device(comm.board);
        comm.wait_for_graphs();
        comm.group().leave().map_err(system)
    }

    /// Ends the communicator's work at once, and then waits for all the device's other work and for
    /// its graphs.
    fn ncclCommAbort(comm: ncclComm_t) -> ncclResult_t {
        if comm.is_null() {
            return Ok(());
        }
        COMMS.get(comm).and_then(|comm| comm.check_unused().and(comm.check_job_storage()))?;
        let comm = COMMS.remove(comm)?;
        comm.aborted.store(1, Ordering::Release);
        comm.group.get().into_iter().for_each(Group::abort);
        if let State::Running(job) = std::mem::replace(&mut *comm.state.lock(), State::Idle(Ok(()))) {
            drop(job.join());
        }
        cuda::wait_for_device(comm.board);
        comm.wait_for_graphs();
        Ok(())
    }
}
