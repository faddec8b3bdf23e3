//! Calls into `cclkit.torch._gloo.Connection`, from any thread.

use std::ffi::{c_int, c_void};
use std::net::IpAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cclkit_adaptor::{
    Cancel, Collective, Direction, Error, ErrorKind, Init, Result, Transfer, thread_builder,
};
use pyo3::ffi::PyMemoryView_FromMemory;
use pyo3::prelude::*;

use crate::hook::{describe, in_python};

/// How long the host gets to find the rank that is behind a failure.
const DIAGNOSIS_TIME: Duration = Duration::from_secs(1);
/// `PyBUF_WRITE`, which the limited API names only from Python 3.11.
const WRITABLE: c_int = 0x200;

pub(super) struct Connection {
    /// Taken only by `drop`.
    object: Option<Py<PyAny>>,
    cancel: Cancel,
}

/// Some bytes of this rank, and where to send those of all ranks.
type Ask = (Vec<u8>, mpsc::Sender<Vec<Vec<u8>>>);

/// Lets Python use the bootstrap, which stays on the thread of `init`.
#[pyclass(frozen)]
struct AllGather(mpsc::Sender<Option<Ask>>);

#[pymethods]
impl AllGather {
    fn __call__(&self, py: Python<'_>, own: Vec<u8>) -> Option<Vec<Vec<u8>>> {
        let (reply, replies) = mpsc::channel();
        self.0.send(Some((own, reply))).ok()?;
        py.detach(move || replies.recv().ok())
    }
}

/// # Safety
/// The memory outlives every use of the view.
unsafe fn view(py: Python<'_>, start: *mut c_void, bytes: usize) -> PyResult<Bound<'_, PyAny>> {
    // SAFETY: the caller's promise, and the function returns a new reference or null.
    unsafe {
        let view = PyMemoryView_FromMemory(start.cast(), bytes.cast_signed(), WRITABLE);
        Bound::from_owned_ptr_or_err(py, view)
    }
}

/// Gloo's errors name no rank. If one has died, the host is about to say which.
fn in_gloo<T>(cancel: Cancel, call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let failed = |text| Error::new(ErrorKind::Vendor, text).context("Gloo");
    in_python(|py| call(py).map_err(|error| failed(describe(py, &error)))).inspect_err(|error| {
        let started = Instant::now();
        while error.kind() == ErrorKind::Vendor
            && !cancel.is_raised()
            && started.elapsed() < DIAGNOSIS_TIME
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    })
}

impl Connection {
    pub(super) fn open(init: &Init<'_>, address: IpAddr) -> Result<Self> {
        let Init { rank, world_size, timeout, cancel, .. } = *init;
        let (asker, asks) = mpsc::channel();
        let connect = move || {
            let (all_gather, seconds) = (AllGather(asker.clone()), timeout.as_secs_f64());
            let arguments = (rank, world_size, address.to_string(), seconds, all_gather);
            let object = in_gloo(cancel, |py| {
                let module = py.import("cclkit.torch._gloo")?;
                module.call_method1("Connection", arguments).map(Bound::unbind)
            });
            let _ = asker.send(None);
            object.map(|object| Self { object: Some(object), cancel })
        };
        let thread = thread_builder("cclkit-gloo-init").spawn(connect);
        let thread = thread.map_err(|cause| Error::system("starting a thread", cause))?;
        while let Ok(Some((own, reply))) = asks.recv() {
            let _ = reply.send(init.bootstrap.all_gather(&own)?);
        }
        thread.join().unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Internal, "a call to Gloo crashed (a Rust panic)")
                .with_help("this is a bug in cclkit; please report it"))
        })
    }

    fn call(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<()>) -> Result<()> {
        let object = self.object.as_ref().expect("it has not been dropped");
        in_gloo(self.cancel, |py| call(object.bind(py)))
    }

    /// # Safety
    /// The call's output is valid until this returns.
    pub(super) unsafe fn all_reduce_in_place(&self, call: &Collective) -> Result<()> {
        self.call(|object| {
            // SAFETY: the caller's promise.
            let memory = unsafe { view(object.py(), call.recv, call.block_bytes()) }?;
            object.call_method1("all_reduce", (memory, call.dtype.name(), call.op.name())).map(drop)
        })
    }

    /// # Safety
    /// Their buffers are valid until this returns.
    pub(super) unsafe fn transfer(&self, calls: &[Transfer]) -> Result<()> {
        self.call(|object| {
            let message = |call: &Transfer| {
                // SAFETY: the caller's promise.
                let memory = unsafe { view(object.py(), call.buffer, call.bytes()) }?;
                Ok((call.direction == Direction::Send, memory, call.peer))
            };
            let messages = calls.iter().map(message).collect::<PyResult<Vec<_>>>()?;
            object.call_method1("transfer", (messages,)).map(drop)
        })
    }

    pub(super) fn abort(&self) -> Result<()> {
        self.call(|object| object.call_method0("abort").map(drop))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Without the GIL, its sockets would stay open until Python is next entered.
        let object = self.object.take();
        let _ = in_python(|_| Ok(object.map(drop)));
    }
}
