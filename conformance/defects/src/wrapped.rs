//! The correct adaptor under the defects, through the host's driver.
//!
//! Its memory is the host's, and every call here has finished when it returns.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use cclkit_adaptor::abi::from_c_text;
use cclkit_adaptor::{Error, Event, Progress, Result};
use cclkit_host::Adaptor;
use cclkit_host::driver::{CommHandle, StreamHandle};
use parking_lot::{Mutex, RwLock};

use crate::registration::Registered;
use crate::request::Request;
use crate::stream::Stream;

const FILE: &str = "libcclkit_shm.so";

/// Loads it from beside this plugin's own file.
pub(crate) fn load() -> Result<Adaptor> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: all zeros is a valid `Dl_info`, and its name is then null or the loader's own text.
    let own = unsafe {
        libc::dladdr(FILE.as_ptr().cast(), info.as_mut_ptr());
        from_c_text(info.assume_init().dli_fname)
    };
    let own = own.ok_or_else(|| Error::unavailable("the plugin cannot find its own file"))?;
    Adaptor::find(&Path::new(&own).with_file_name(FILE).to_string_lossy()).map_err(|error| {
        error.context("the adaptor that it wraps").with_help("build it: cargo build -p cclkit-shm")
    })
}

/// A communicator, with what defects need to know of it.
pub(crate) struct Comm {
    pub(crate) handle: CommHandle,
    pub(crate) stream: Arc<StreamHandle>,
    /// The wrapped adaptor watches it in every wait.
    pub(crate) cancel: &'static AtomicU32,
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    /// The index of its device, if it is the first communicator there.
    pub(crate) first_on_device: Option<usize>,
    /// Each rank's process id.
    pub(crate) processes: Vec<u64>,
    /// For a defect that numbers its calls.
    pub(crate) sequence: AtomicU64,
    /// The size of each call that has been made and has not finished.
    pub(crate) unfinished: Mutex<VecDeque<usize>>,
    /// Held by each running call.
    pub(crate) running: RwLock<()>,
    /// The end of its last call, where it orders its calls itself.
    pub(crate) last_end: Mutex<Option<Box<dyn Event<Stream>>>>,
    pub(crate) last_captured: Mutex<Option<Request>>,
    /// A handle is an index.
    pub(crate) registrations: Mutex<Vec<Registered>>,
    /// Counts it among its device's.
    pub(crate) _token: Arc<()>,
}

impl Comm {
    /// Does `request` correctly.
    ///
    /// # Safety
    /// As for the trait's method that it stands for.
    pub(crate) unsafe fn run(&self, request: &Request) -> Result<()> {
        let Self { handle, stream, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            match request {
                Request::Collective(call) => handle.collective(call, stream),
                Request::AllToAllV(call) => handle.all_to_all_v(&call.borrowed(), stream),
                Request::Transfer(call) => handle.transfer(call, stream),
                Request::Batch(transfers) => handle.batch(transfers, stream),
                Request::Barrier => handle.barrier(stream),
            }
        }?;
        while stream.sync(Duration::from_secs(1))? == Progress::Pending {}
        Ok(())
    }
}
