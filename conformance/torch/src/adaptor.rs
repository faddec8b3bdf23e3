//! The trait's methods, as requests to a worker.

use std::ffi::c_void;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cclkit_adaptor::{
    Adaptor, AllToAllV, Call, Capabilities, Collective, CopyKind, DType, Error, Event, Feature,
    Init, Memcpy, Op, Open, Progress, Result, Transfer,
};
use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::group::{Group, Membership};
use crate::request::{Form, Request};
use crate::settings::{self, Settings};
use crate::stream::Stream;
use crate::worker::Worker;

pub(crate) struct Torch {
    pub(crate) worker: Arc<Worker>,
    name: String,
    capabilities: Capabilities,
    membership: Mutex<Option<Membership>>,
    /// The stream of the last call that no other may run beside.
    last_call: Mutex<Weak<Stream>>,
}

impl Torch {
    pub(crate) fn start(backend: &str, request: &Open) -> Result<Self> {
        let settings = Settings::read(&request.options)?;
        let worker = Arc::new(Worker::start()?);
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let (device_type, name): (String, String) = worker.ask(&Request::Open {
            backend,
            modules: &settings.modules,
            device: settings.device.as_deref(),
            index: request.index,
            async_op: settings.async_op,
            environment: settings::environment(),
            cores: (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect(),
        })?;
        let calls = Vec::from_iter(Call::KNOWN.iter().copied().filter(|&call| call != Call::Split));
        let capabilities = Capabilities::none()
            .reduces(&calls, DType::KNOWN, Op::KNOWN)
            .with_device_type(&device_type[..device_type.floor_char_boundary(31)])
            .with(Feature::SpansHosts)
            .with(if device_type == "cpu" { Feature::SharedDevice } else { Feature::Events });
        let promises = settings.features(backend, &device_type).iter().copied();
        let capabilities = promises.fold(capabilities, Capabilities::with);
        let (membership, last_call) = Default::default();
        Ok(Self { worker, name, capabilities, membership, last_call })
    }

    /// Each stream has a thread, but the backend sees only the calls at once that it has promised.
    fn call(&self, group: &Group, form: Form, stream: &Arc<Stream>) -> Result<()> {
        let has = |feature| self.capabilities.has(feature);
        let is_independent =
            has(Feature::IndependentTransfers) && matches!(form, Form::Transfer(_));
        if !has(Feature::Threads) && !is_independent {
            let last = std::mem::replace(&mut *self.last_call.lock(), Arc::downgrade(stream));
            if let Some(last) = last.upgrade().filter(|last| !Arc::ptr_eq(last, stream)) {
                // An error is for whoever syncs that stream.
                let _ = last.ask::<()>(&Request::Flush {});
            }
        }
        let request = Request::Call { group: &group.name, form };
        // Otherwise the channel would keep these promises in the backend's place.
        if has(Feature::NeverBlocks) || has(Feature::BlocksOnlyOnFirstUse) {
            stream.ask(&request)
        } else {
            stream.post(&request)
        }
    }
}

macro_rules! collectives {
    ($($method:ident)+) => {$(
        unsafe fn $method(&self, group: &Group, call: Collective, on: &Arc<Stream>) -> Result<()> {
            self.call(group, Form::collective(&call, group.rank, group.size), on)
        }
    )+};
}

impl Adaptor for Torch {
    const NAME: &'static str = "torch";
    /// The manual's table of options is generated from this list.
    ///
    /// - `import` (default: none): The modules that register the backend or its device, such as
    ///   `torch_npu`. Separate several with `+`.
    /// - `device` (default: the accelerator if the backend lists it and is not Gloo, otherwise
    ///   `cpu`): With `cuda`, each rank uses the device of its local rank. With `cuda:0`, all ranks
    ///   share that device.
    /// - `async_op` (default: `false`): With `true`, cclkit makes each call with `async_op=True`,
    ///   and then calls `wait()`.
    /// - `features` (default: what the section Promises lists): What the backend promises, such as
    ///   `abort+threads`, or `none`
    const OPTIONS: &'static [&'static str] = settings::KEYS;
    type Stream = Arc<Stream>;
    type Comm = Group;

    fn open(_: &Open) -> Result<Self> {
        Err(Error::invalid_argument("it needs the name of a backend, as in torch:gloo"))
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn device_name(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn alloc(&self, size: usize) -> Result<*mut c_void> {
        self.worker.ask(&Request::Alloc { size }).map(std::ptr::without_provenance_mut)
    }

    unsafe fn free(&self, memory: *mut c_void, _: usize) -> Result<()> {
        self.worker.ask(&Request::Free { address: memory.addr() })
    }

    unsafe fn copy(&self, copy: Memcpy, stream: &Arc<Stream>) -> Result<()> {
        let Memcpy { dst, src, bytes: size, .. } = copy;
        match copy.kind {
            CopyKind::ToDevice => {
                // SAFETY: the caller's promise; every earlier download has ended.
                stream.upload(dst.addr(), unsafe { std::slice::from_raw_parts(src.cast(), size) })
            }
            CopyKind::ToHost => {
                // SAFETY: the caller's promise; every earlier upload has been read.
                let bytes = unsafe { std::slice::from_raw_parts_mut(dst.cast(), size) };
                stream.download(src.addr(), bytes)
            }
            CopyKind::OnDevice => {
                stream.post(&Request::Copy { to: dst.addr(), source: src.addr(), size })
            }
        }
    }

    fn create_stream(&self) -> Result<Arc<Stream>> {
        Stream::new(&self.worker).map(Arc::new)
    }

    fn stream_sync(&self, stream: &Arc<Stream>, limit: Duration) -> Result<Progress> {
        stream.sync(limit)
    }

    fn record_event(&self, stream: &Arc<Stream>) -> Result<Box<dyn Event<Arc<Stream>>>> {
        Ok(Box::new(stream.record()?))
    }

    fn init(&self, init: &Init<'_>) -> Result<Group> {
        let membership = *self.membership.lock();
        let (group, membership) = Group::init(&self.worker, membership, init)?;
        *self.membership.lock() = Some(membership);
        Ok(group)
    }

    fn abort(&self, group: &Group) -> Result<()> {
        self.worker.ask(&Request::Abort { group: &group.name })
    }

    collectives!(all_reduce reduce broadcast all_gather reduce_scatter all_to_all gather scatter);

    unsafe fn all_to_all_v(
        &self,
        group: &Group,
        call: AllToAllV<'_>,
        on: &Arc<Stream>,
    ) -> Result<()> {
        self.call(group, Form::all_to_all_v(&call), on)
    }

    unsafe fn send(&self, group: &Group, call: Transfer, on: &Arc<Stream>) -> Result<()> {
        self.call(group, Form::Transfer((&call).into()), on)
    }

    unsafe fn recv(&self, group: &Group, call: Transfer, on: &Arc<Stream>) -> Result<()> {
        self.call(group, Form::Transfer((&call).into()), on)
    }

    unsafe fn batch(&self, group: &Group, calls: &[Transfer], on: &Arc<Stream>) -> Result<()> {
        self.call(group, Form::batch(calls), on)
    }

    fn barrier(&self, group: &Group, on: &Arc<Stream>) -> Result<()> {
        self.call(group, Form::Barrier, on)
    }
}
