//! A communicator's life: joining, one call at a time, abort and release.
//!
//! `CommAbort` frees the communicator, so no other thread may be inside a call on it. Every call
//! therefore holds the handle's lock. On a non-blocking communicator the holder never waits inside
//! the library, and lets go as soon as it sees the abort. On a blocking one, a call that may wait
//! for a peer runs on a thread of its own: the caller gives up on it, and `CommAbort` follows if it
//! ever returns.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use cclkit_adaptor::{Cancel, Error, ErrorKind, Progress, Result, tracing};

use crate::api::{Api, Handle, call, ncclConfig_t, ncclInProgress, ncclUniqueId};
use crate::function::MOST_ID_BYTES;
use crate::signals::BlockedSignals;
use crate::wait::on_thread;
use crate::{Vendor, out, poll};

/// `CommDestroy` waits for the node's other ranks, which may be busy or dead. After this long it
/// goes on in the background.
const DESTROY_TIME: Duration = Duration::from_secs(5);

/// `CommAbort` stops the communicator's work at once, but then waits for the whole device, and so
/// for other communicators.
const ABORT_TIME: Duration = Duration::from_secs(1);

/// One rank's end of a communicator of the vendor's library.
pub struct Comm<V: Vendor>(pub(crate) Arc<Shared<V>>);

pub(crate) struct Shared<V: Vendor> {
    pub(crate) api: Arc<Api>,
    pub(crate) device: Arc<V>,
    pub(crate) ranks: usize,
    /// For each peer, whether a transfer with it has been made.
    pub(crate) connected: Box<[AtomicBool]>,
    non_blocking: bool,
    /// Zero before the library has made it, and once it is released.
    handle: Mutex<usize>,
    aborted: AtomicBool,
    /// Whether a call was left blocked in the library.
    abandoned: AtomicBool,
    cancel: Cancel,
}

impl<V: Vendor> Comm<V> {
    /// `share` gives every rank the bytes of rank 0.
    pub(crate) fn join(
        (api, device): (&Arc<Api>, &Arc<V>),
        (rank, ranks): (usize, usize),
        cancel: Cancel,
        share: &dyn Fn(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let comm = Self(Arc::new(Shared {
            api: Arc::clone(api),
            device: Arc::clone(device),
            ranks,
            connected: (0..ranks).map(|peer| (peer == rank).into()).collect(),
            non_blocking: api.has_non_blocking() && V::allows_non_blocking(api.version)?,
            handle: Mutex::new(0),
            aborted: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            cancel,
        }));
        // With room to spare, so that a size that is too small is an error, and harms nothing.
        let bytes = api.description.id_bytes;
        let mut id = vec![0_u8; bytes + MOST_ID_BYTES];
        if rank == 0 {
            let _blocked = comm.0.block_signals();
            // SAFETY: it writes one id.
            device.on_device(|| unsafe { call!(api, GetUniqueId(id.as_mut_ptr().cast())) })?;
        }
        if let Some(last) = id.iter().rposition(|&byte| byte != 0).filter(|&last| last >= bytes) {
            let message = format!("the library's id has at least {} bytes, not {bytes}", last + 1);
            return Err(Error::invalid_argument(message)
                .with_help("correct `id_bytes` in the profile, or `Id` in the adaptor"));
        }
        share(&mut id[..bytes])?;

        let joined = comm.interruptible(move |shared| shared.join(id, rank as c_int));
        comm.0.aborted.store(joined.is_err(), Ordering::Release);
        joined.map(|()| comm)
    }

    /// As [`Shared::enter`], for calls that may have to connect, and so wait for a peer.
    #[inline]
    pub(crate) fn connecting(
        &self,
        calls: impl FnOnce(&Shared<V>, Handle) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.interruptible(move |shared| shared.enter(|handle| calls(shared, handle)))
    }

    #[inline]
    fn interruptible(
        &self,
        call: impl FnOnce(&Shared<V>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        if self.0.non_blocking || !self.0.api.description.connects_on_first_use {
            return call(&self.0);
        }
        let shared = Arc::clone(&self.0);
        let abandon = |_: &Error| self.0.abandoned.store(true, Ordering::Release);
        let keep_waiting = || self.0.check_alive().inspect_err(abandon);
        on_thread("cclkit-connect", keep_waiting, move || call(&shared))
    }

    pub(crate) fn async_error(&self) -> Result<()> {
        // An aborted kernel ends like any other, so its stream does not tell.
        self.0.check_alive()?;
        // A call that holds the lock reports the error itself.
        match self.0.handle.try_lock() {
            Ok(handle) if *handle != 0 => {
                let state = self.0.device.on_device(|| self.0.state(*handle as Handle))?;
                self.0.api.check("CommGetAsyncError", state)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn abort(&self) -> Result<()> {
        self.0.aborted.store(true, Ordering::Release);
        self.release(ABORT_TIME)
    }

    fn release(&self, limit: Duration) -> Result<()> {
        let (shared, (done, outcome)) = (Arc::clone(&self.0), mpsc::channel());
        let releaser = cclkit_adaptor::thread_builder("cclkit-release")
            .spawn(move || done.send(shared.release()).is_ok())
            .map_err(|cause| Error::system("starting a thread", cause))?;
        let Ok(outcome) = outcome.recv_timeout(limit) else {
            tracing::debug!("the communicator is still being released in the background");
            return Ok(());
        };
        drop(releaser.join());
        outcome
    }
}

impl<V: Vendor> Shared<V> {
    fn join(&self, mut id: Vec<u8>, rank: c_int) -> Result<()> {
        let id = ncclUniqueId(id.as_mut_ptr());
        let (api, ranks) = (&self.api, self.ranks as c_int);
        let mut config = ncclConfig_t::NON_BLOCKING;
        // SAFETY: each reads one id, and writes one handle.
        let start = |comm| unsafe {
            let _blocked = self.block_signals();
            if self.non_blocking {
                call!(api, CommInitRankConfig(comm, ranks, id, rank, &raw mut config))
            } else {
                call!(api, CommInitRank(comm, ranks, id, rank))
            }
        };
        let mut handle = self.lock();
        self.check_alive()?;
        self.device.on_device(|| {
            *handle = out(start)? as usize;
            self.settle(*handle as Handle, "CommInitRankConfig")
        })
    }

    fn block_signals(&self) -> Option<BlockedSignals> {
        self.api.description.block_signals_in_init.then(BlockedSignals::new)
    }

    /// Runs `calls` on the handle, with the device current.
    #[inline]
    pub(crate) fn enter(&self, calls: impl FnOnce(Handle) -> Result<()>) -> Result<()> {
        let handle = self.lock();
        self.check_alive()?;
        self.device.on_device(|| calls(*handle as Handle))
    }

    /// Waits until the last call, `name`, is on its stream: a non-blocking one returns earlier.
    #[inline]
    pub(crate) fn settle(&self, handle: Handle, name: &str) -> Result<()> {
        if !self.non_blocking {
            return Ok(());
        }
        let query = || match self.state(handle)? {
            code if code == ncclInProgress => self.check_alive().map(|()| Progress::Pending),
            code => self.api.check(name, code).map(|()| Progress::Done),
        };
        poll(Duration::MAX, query).map(drop)
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, usize> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self, handle: Handle) -> Result<c_int> {
        // SAFETY: the caller holds the lock of this live handle.
        out(|state| unsafe { call!(self.api, CommGetAsyncError(handle, state)) })
    }

    #[inline]
    fn check_alive(&self) -> Result<()> {
        if self.aborted.load(Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Cancelled, "the communicator was aborted"));
        }
        self.cancel.check()
    }

    fn release(&self) -> Result<()> {
        let mut slot = self.lock();
        let handle = std::mem::take(&mut *slot) as Handle;
        let failed = self.aborted.load(Ordering::Acquire) || self.cancel.is_raised();
        if handle.is_null() {
            return Ok(());
        }
        // SAFETY: the handle is alive, no call is inside it, and none can get it any more.
        self.device.on_device(|| unsafe {
            if failed && self.api.CommAbort.is_some() {
                call!(self.api, CommAbort(handle))
            } else {
                call!(self.api, CommDestroy(handle))
            }
        })
    }
}

impl<V: Vendor> Drop for Comm<V> {
    fn drop(&mut self) {
        // After an abort this only waits for it, so that the process does not exit under it.
        let is_abandoned = self.0.abandoned.load(Ordering::Acquire);
        if let Err(error) = self.release(if is_abandoned { ABORT_TIME } else { DESTROY_TIME }) {
            tracing::warn!("releasing a communicator: {error}");
        }
    }
}
