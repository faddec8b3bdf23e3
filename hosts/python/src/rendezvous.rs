//! What comes before an init: an id through a framework's store, and a wait for the whole job.

use std::time::Duration;

use cclkit::{Config, Error, Launch, Result};
use cclkit_rendezvous::control_channel::ControlChannel;
use cclkit_rendezvous::store::{self, Store};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::communicator::time_limit;
use crate::error::OrRaise;
use crate::interrupt::in_background;

/// An object with the `set` and `get` of PyTorch's stores.
struct PythonStore {
    store: Py<PyAny>,
    host: Option<String>,
    /// The first exception, which the caller gets as it was raised.
    raised: Option<PyErr>,
}

impl PythonStore {
    fn call<T>(&mut self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| {
            py.check_signals().and_then(|()| call(self.store.bind(py))).map_err(|raised| {
                let error = Error::unavailable(raised.to_string());
                self.raised.get_or_insert(raised);
                error
            })
        })
    }

    fn or_raise<T>(&mut self, result: Result<T>) -> PyResult<T> {
        self.raised.take().map_or_else(|| result.or_raise(), Err)
    }
}

impl Store for PythonStore {
    fn set(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.call(|store| {
            store.call_method1("set", (key, PyBytes::new(store.py(), value))).map(drop)
        })
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        self.call(|store| store.call_method1("get", (key,))?.extract())
    }

    fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }
}

/// A fresh id that all ranks of a group get through its store.
#[pyclass(frozen, module = "cclkit._native")]
pub(crate) struct SharedId {
    #[pyo3(get)]
    id: Vec<u8>,
    #[pyo3(get)]
    spans_machines: bool,
    rest: Mutex<(store::SharedId, PythonStore)>,
}

#[pymethods]
impl SharedId {
    #[new]
    fn new(
        py: Python<'_>,
        store: Py<PyAny>,
        host: Option<String>,
        rank: usize,
        world_size: usize,
        seconds: Option<f64>,
    ) -> PyResult<Self> {
        let timeout = match seconds {
            Some(seconds) => time_limit(seconds),
            None => Config::from_env().map(|config| config.timeout),
        };
        let (timeout, mut store) = (timeout.or_raise()?, PythonStore { store, host, raised: None });
        let shared = py.detach(|| store::SharedId::new(&mut store, rank, world_size, timeout));
        let shared = store.or_raise(shared.map_err(|error| error.context("init")))?;
        let (id, spans_machines) = (shared.id.to_bytes().into(), shared.spans_machines);
        Ok(Self { id, spans_machines, rest: Mutex::new((shared, store)) })
    }

    /// The address of this host that faces rank 0.
    fn own_address(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.rest.lock().0.own_ip()).map(|ip| ip.to_string()).or_raise()
    }

    /// Gives the id to the ranks that have asked since. Returns whether any has yet to.
    fn answer_latecomers(&self, py: Python<'_>) -> PyResult<bool> {
        py.detach(|| {
            let (shared, store) = &mut *self.rest.lock();
            let goes_on = shared.answer_latecomers(store);
            store.or_raise(goes_on)
        })
    }
}

/// Waits for all the processes that a launcher started, `extra_seconds` longer than an init would.
#[pyfunction]
pub(crate) fn wait_for_job(py: Python<'_>, extra_seconds: u32) -> PyResult<()> {
    in_background(py, move || {
        let Some(launch) = Launch::detect()? else { return Ok(()) };
        let timeout = Config::from_env()?.timeout + Duration::from_secs(extra_seconds.into());
        ControlChannel::join(&launch, &launch.unique_id(timeout)?, timeout).map(drop)
    })
}
