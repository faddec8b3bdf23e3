//! The communicator as Python sees it.

use std::sync::Arc;
use std::time::Duration;

use cclkit::{Adaptor, Call, Config, DType, Error, Op, Result, UniqueId, parse_timeout};
use cclkit_bridge::{Owners, Program, Queue, SharedDevice};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::array::Array;
use crate::device::{Device, config_with};
use crate::error::OrRaise;
use crate::interrupt::{self, in_call, in_group, in_init};
use crate::on_arrays;
use crate::pending::Pending;
use crate::step::Step;

/// A registered buffer, until it is closed or dropped.
#[pyclass(frozen, module = "cclkit._native")]
pub(crate) struct Registration(Mutex<Option<cclkit::Registration>>);

#[pymethods]
impl Registration {
    /// The adaptor may wait for a call that another thread is in.
    fn close(&self, py: Python<'_>) {
        let registration = self.0.lock().take();
        py.detach(|| drop(registration));
    }
}

/// Holds nothing once it is closed.
#[pyclass(frozen, module = "cclkit._native")]
pub(crate) struct Communicator(Mutex<Option<Arc<Queue>>>);

#[pyfunction]
pub(crate) fn unique_id() -> PyResult<Vec<u8>> {
    Ok(UniqueId::new().or_raise()?.to_bytes().into())
}

/// This process's rank on its machine, if a launcher started it.
#[pyfunction]
pub(crate) fn local_rank() -> PyResult<Option<usize>> {
    Ok(cclkit::Launch::detect().or_raise()?.map(|launch| launch.local_rank))
}

fn config(name: String, seconds: Option<f64>, options: &[(String, String)]) -> PyResult<Config> {
    let mut config = config_with(options).or_raise()?;
    config.timeout = seconds.map_or(Ok(config.timeout), time_limit).or_raise()?;
    config.name = name;
    Ok(config)
}

pub(crate) fn time_limit(seconds: f64) -> Result<Duration> {
    parse_timeout(&seconds.to_string()).map_err(|error| error.context("timeout"))
}

#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "Python passes plain values")]
pub(crate) fn join(
    py: Python<'_>,
    device: &Device,
    id: &[u8],
    rank: usize,
    world_size: usize,
    name: String,
    seconds: Option<f64>,
    options: Vec<(String, String)>,
) -> PyResult<Communicator> {
    let (id, config) = (UniqueId::from_bytes(id).or_raise()?, config(name, seconds, &options)?);
    let opened = device.shared.device.clone();
    let comm = in_init(py, config, move |config| {
        cclkit::Communicator::init(&opened, &id, rank, world_size, config)
    })?;
    Communicator::new(comm, Arc::clone(&device.shared))
}

#[pyfunction]
pub(crate) fn from_launcher(
    py: Python<'_>,
    adaptor: String,
    seconds: Option<f64>,
    options: Vec<(String, String)>,
) -> PyResult<Communicator> {
    let config = config("the job".into(), seconds, &options)?;
    let comm = in_init(py, config, move |config| {
        cclkit::Communicator::from_launcher(&Adaptor::find(&adaptor)?, config)
    })?;
    let shared = SharedDevice::new(comm.device().clone());
    Communicator::new(comm, shared)
}

impl Communicator {
    fn new(comm: cclkit::Communicator, shared: Arc<SharedDevice>) -> PyResult<Self> {
        interrupt::watch()?;
        Ok(Self(Mutex::new(Some(Queue::new(comm, shared)))))
    }

    #[inline]
    pub(crate) fn open(&self) -> PyResult<Arc<Queue>> {
        let queue = self.0.lock().clone();
        queue.ok_or_else(|| Error::invalid_argument("the communicator is closed")).or_raise()
    }
}

/// A failure ends the wait too.
fn wait_while(py: Python<'_>, queue: &Queue, holds: fn(&Queue) -> bool) -> PyResult<()> {
    while holds(queue) && queue.comm.check().is_ok() {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        py.check_signals()?;
    }
    Ok(())
}

#[inline]
fn program(
    steps: &Bound<'_, PyList>,
    owners: Py<PyAny>,
    on_host: bool,
    stream: Option<usize>,
) -> PyResult<Program> {
    let steps = steps.iter().map(|step| Ok(step.cast::<Step>()?.get().0.clone()));
    let steps = steps.collect::<PyResult<_>>()?;
    Ok(Program { steps, owners: Owners::new(owners), on_host, stream })
}

#[pymethods]
impl Communicator {
    #[getter]
    fn rank(&self) -> PyResult<usize> {
        Ok(self.open()?.comm.rank())
    }

    #[getter]
    fn world_size(&self) -> PyResult<usize> {
        Ok(self.open()?.comm.world_size())
    }

    #[getter]
    fn device(&self) -> PyResult<Device> {
        Ok(Device { shared: Arc::clone(&self.open()?.shared) })
    }

    #[getter]
    fn is_strict(&self) -> PyResult<bool> {
        Ok(self.open()?.comm.config().strict)
    }

    #[getter]
    fn timeout(&self) -> PyResult<f64> {
        Ok(self.open()?.comm.timeout().as_secs_f64())
    }

    fn set_timeout(&self, seconds: f64) -> PyResult<()> {
        self.open()?.comm.set_timeout(time_limit(seconds).or_raise()?);
        Ok(())
    }

    /// Ends the communicator as at its own time-out, for a call that had `seconds`.
    fn time_out(&self, seconds: f64) -> PyResult<()> {
        self.open()?.comm.time_out(time_limit(seconds).or_raise()?);
        Ok(())
    }

    #[getter]
    fn transfers_are_independent(&self) -> PyResult<bool> {
        Ok(self.open()?.comm.transfers_are_independent())
    }

    /// Raises the error that has ended the communicator, if any.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        let queue = self.open()?;
        py.detach(|| queue.comm.check()).map_err(|error| in_group(&queue.comm, error)).or_raise()
    }

    fn senders(&self, ask: bool) -> PyResult<cclkit_rendezvous::Senders> {
        Ok(self.open()?.comm.senders(ask))
    }

    fn describe(&self, value: &Bound<'_, PyAny>, is_output: bool) -> PyResult<Array> {
        Array::of(value, is_output, &*self.open()?)
    }

    /// Makes a collective on plain CPU tensors. For any others it does nothing, and returns false.
    #[pyo3(signature = (call, source, target, root=0, op=0, /))]
    fn on_cpu_tensors(
        &self,
        call: u32,
        source: &Bound<'_, PyAny>,
        target: &Bound<'_, PyAny>,
        root: i64,
        op: u32,
    ) -> PyResult<bool> {
        let (call, op) = (Call::from_code(call).or_raise()?, Op::from_code(op).or_raise()?);
        on_arrays::cpu_tensors(&*self.open()?, call, [source, target], root, op)
    }

    /// Whether such a call is done without leaving the device.
    fn stays_on_device(&self, call: u32, dtype: u32, op: u32) -> PyResult<bool> {
        let codes = || Ok((Call::from_code(call)?, DType::from_code(dtype)?, Op::from_code(op)?));
        let (call, dtype, op) = OrRaise::or_raise(codes())?;
        let route = self.open()?.comm.route(call, dtype, op);
        Ok(route.is_ok_and(|route| route != cclkit::Route::Emulated))
    }

    fn run(
        &self,
        py: Python<'_>,
        steps: &Bound<'_, PyList>,
        owners: Py<PyAny>,
        on_host: bool,
        stream: Option<usize>,
    ) -> PyResult<()> {
        let (queue, program) = (self.open()?, program(steps, owners, on_host, stream)?);
        // SAFETY: the Python side vouches for the program.
        in_call(py, &queue.comm, || unsafe { queue.run(program) })
    }

    fn is_capturing(&self, stream: usize) -> PyResult<bool> {
        // SAFETY: the Python side vouches for the stream.
        unsafe { self.open()?.is_capturing(stream) }.or_raise()
    }

    fn capture(
        &self,
        py: Python<'_>,
        steps: &Bound<'_, PyList>,
        owners: Py<PyAny>,
        stream: usize,
    ) -> PyResult<()> {
        let (queue, program) = (self.open()?, program(steps, owners, false, Some(stream))?);
        // SAFETY: the Python side vouches for the program.
        in_call(py, &queue.comm, || unsafe { queue.capture(program) })
    }

    fn register(&self, py: Python<'_>, start: usize, bytes: usize) -> PyResult<Registration> {
        let queue = self.open()?;
        // SAFETY: the Python side vouches for the memory.
        let register =
            || unsafe { queue.comm.register(std::ptr::with_exposed_provenance_mut(start), bytes) };
        Ok(Registration(Mutex::new(Some(py.detach(register).or_raise()?))))
    }

    fn last_on(&self, stream: usize) -> PyResult<Pending> {
        Ok(Pending(self.open()?.last_on(stream).into_iter().collect()))
    }

    fn start(
        &self,
        py: Python<'_>,
        steps: &Bound<'_, PyList>,
        owners: Py<PyAny>,
        on_host: bool,
        stream: Option<usize>,
    ) -> PyResult<Pending> {
        let (queue, program) = (self.open()?, program(steps, owners, on_host, stream)?);
        // SAFETY: the Python side vouches for the program.
        in_call(py, &queue.comm, || unsafe { queue.start(program) }).map(Pending)
    }

    fn split(&self, py: Python<'_>, colour: Option<u32>, key: i64) -> PyResult<Option<Self>> {
        let queue = self.open()?;
        let mut config = queue.comm.config().clone();
        config.name = format!("part {} of {}", colour.unwrap_or_default(), config.name);
        let part = in_call(py, &queue.comm, || queue.comm.split(colour, key, &config))?;
        part.map(|comm| Self::new(comm, Arc::clone(&queue.shared))).transpose()
    }

    /// `seconds` is how long it waits for a silent rank.
    fn shrink(
        &self,
        py: Python<'_>,
        excluded: Option<Vec<usize>>,
        seconds: Option<f64>,
    ) -> PyResult<Self> {
        let (queue, limit) = (self.open()?, seconds.map(time_limit).transpose().or_raise()?);
        let (old, mut config) = (queue.comm.clone(), queue.comm.config().clone());
        config.timeout = old.timeout();
        let comm = in_init(py, config, move |config| {
            old.set_timeout(limit.unwrap_or(config.timeout));
            let shrunk = match excluded {
                Some(ranks) => old.shrink_without(&ranks, config),
                None => old.shrink(config),
            };
            old.set_timeout(config.timeout);
            shrunk.map_err(|error| in_group(&old, error))
        })?;
        Self::new(comm, Arc::clone(&queue.shared))
    }

    #[getter]
    fn lost_ranks(&self) -> PyResult<Vec<usize>> {
        Ok(self.open()?.comm.lost_ranks().into())
    }

    /// This host's address, as the other ranks reach it.
    #[getter]
    fn own_ip(&self) -> PyResult<String> {
        Ok(self.open()?.comm.own_ip().to_string())
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        let Ok(queue) = self.open() else { return Ok(()) };
        py.detach(|| queue.comm.abort()).or_raise()
    }

    /// Waits for the calls that a stream has waited for in the program's place.
    fn finish_awaited(&self, py: Python<'_>) -> PyResult<()> {
        self.open().map_or(Ok(()), |queue| wait_while(py, &queue, Queue::is_awaited))
    }

    /// Waits for the calls that peers may depend on, and disconnects.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let Some(queue) = self.0.lock().take() else { return Ok(()) };
        wait_while(py, &queue, Queue::is_busy)?;
        py.detach(|| drop(queue));
        Ok(())
    }
}
