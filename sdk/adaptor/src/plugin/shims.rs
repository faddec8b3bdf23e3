//! The C table of a Rust adaptor: one generic shim per slot, none of which lets a panic out.
//!
//! Every shim's safety contract is the ABI's: handles are those that the matching shim returned,
//! and the other pointers are valid during the call, a struct's for as many bytes as its size says.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use super::bootstrap::HostBootstrap;
use crate::abi::*;
use crate::{
    Adaptor, Call, Cancel, Error, ErrorKind, Event, Graph, Init, Open, Options, Progress, Result,
};

type Handle = *mut c_void;
type BoxedEvent<A> = Box<dyn Event<<A as Adaptor>::Stream>>;
type BoxedGraph<A> = Box<dyn Graph<<A as Adaptor>::Stream>>;

pub(super) fn table<A: Adaptor>(version: &str) -> cclkit_adaptor {
    let leak = |text: &str| to_c_text(text).into_raw().cast_const();
    // Each slot has the shim of its name.
    macro_rules! table {
        ($($slot:ident)+) => {
            cclkit_adaptor {
                size: size_of::<cclkit_adaptor>(),
                name: leak(A::NAME),
                version: leak(version),
                option_keys: leak(&A::OPTIONS.join(",")),
                close: Some(release::<A>),
                destroy_stream: Some(destroy::<A::Stream>),
                destroy_comm: Some(destroy::<A::Comm>),
                destroy_event: Some(destroy::<BoxedEvent<A>>),
                $($slot: Some($slot::<A>),)+
            }
        };
    }
    table! {
        open alloc free copy create_stream stream_sync init all_reduce send recv
        capabilities probe device_count rank_environment describe_device scale reduce_local
        record_event event_sync event_hold adopt_stream stream_handle abort async_error
        batch reduce broadcast all_gather reduce_scatter all_to_all all_to_all_v gather scatter barrier
        current_device select_device capture_status begin_capture end_capture launch_graph
        destroy_graph retain_in_graph register_buffer deregister_buffer
    }
}

/// Declares shims that take a last `error` argument, and turn their body's result into a status.
macro_rules! shims {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)+) => {$(
        unsafe extern "C" fn $name<A: Adaptor>($($argument: $type,)* error: *mut cclkit_error) -> cclkit_status {
            // SAFETY: the module's contract covers every pointer that a body uses.
            let body = || -> Result<()> { unsafe { $body } };
            match catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panicked(panic))) {
                Ok(()) => CCLKIT_OK,
                // SAFETY: the module's contract covers `error`.
                Err(cause) => unsafe { report(error, &cause) },
            }
        }
    )+};
}

/// Declares shims that pass one struct of arguments to the method of the same name.
macro_rules! communicator_shims {
    ($($method:ident($arguments:ty)),+ $(,)?) => {$(shims! {
        fn $method(device: Handle, comm: Handle, call: *const $arguments, stream: Handle) {
            view::<A>(device).$method(view(comm), with_sized(call, |call| call.read())?, view(stream))
        }
    })+};
}

/// The same for the collectives. Each knows its kind, and builds the call where its method reads it.
macro_rules! collective_shims {
    ($($method:ident: $kind:ident),+ $(,)?) => {$(shims! {
        fn $method(device: Handle, comm: Handle, call: *const cclkit_collective, stream: Handle) {
            with_sized(call, #[inline(always)] move |call| match call.read_as(Call::$kind) {
                Some(call) => view::<A>(device).$method(view(comm), call, view(stream)),
                None => Err(call.unknown_code()),
            })
        }
    })+};
}

collective_shims! {
    all_reduce: AllReduce,
    reduce: Reduce,
    broadcast: Broadcast,
    all_gather: AllGather,
    reduce_scatter: ReduceScatter,
    all_to_all: AllToAll,
    gather: Gather,
    scatter: Scatter,
}

communicator_shims! {
    all_to_all_v(cclkit_all_to_all_v),
    send(cclkit_transfer),
    recv(cclkit_transfer),
}

shims! {
    fn open(request: *const cclkit_open, device: *mut Handle) {
        let request = read_sized(request);
        let job_rank = (request.job_rank != CCLKIT_UNKNOWN).then_some(request.job_rank as usize);
        let options = read_options(request.options);
        give(device, A::open(&Open { index: request.index as usize, options, job_rank }))
    }

    fn alloc(device: Handle, bytes: usize, memory: *mut *mut c_void) {
        view::<A>(device).alloc(bytes).map(|start| *memory = start)
    }

    fn free(device: Handle, memory: *mut c_void, bytes: usize) {
        view::<A>(device).free(memory, bytes)
    }

    fn copy(device: Handle, call: *const cclkit_memcpy, stream: Handle) {
        view::<A>(device).copy(with_sized(call, |call| call.read())?, view(stream))
    }

    fn create_stream(device: Handle, stream: *mut Handle) {
        give(stream, view::<A>(device).create_stream())
    }

    fn stream_sync(device: Handle, stream: Handle, limit_ns: u64, done: *mut u32) {
        let progress = view::<A>(device).stream_sync(view(stream), Duration::from_nanos(limit_ns));
        progress.map(|progress| *done = u32::from(progress == Progress::Done))
    }

    fn init(device: Handle, request: *const cclkit_init, comm: *mut Handle) {
        let request = read_sized(request);
        static NEVER_RAISED: AtomicU32 = AtomicU32::new(0);
        let world_size = request.world_size as usize;
        let init = Init {
            rank: request.rank as usize,
            world_size,
            name: &from_c_text(request.name).unwrap_or_default(),
            options: &read_options(request.options),
            timeout: Duration::from_nanos(request.timeout_ns),
            cancel: Cancel::new(request.cancel.cast::<AtomicU32>().as_ref().unwrap_or(&NEVER_RAISED)),
            bootstrap: &HostBootstrap::new(request.bootstrap, world_size),
        };
        give(comm, view::<A>(device).init(&init))
    }

    fn capabilities(device: Handle, out: *mut cclkit_capabilities) {
        write_sized(out, &view::<A>(device).capabilities().0);
        Ok(())
    }

    fn probe(facts: *mut cclkit_facts) {
        let library = A::probe()?;
        library.facts.into_iter().for_each(|(key, value)| put(facts, &key, Some(value)));
        put(facts, "path", library.path.map(|path| path.display().to_string()));
        put(facts, "version", library.version);
        put(facts, "stand_in", library.stand_in.then(String::new));
        Ok(())
    }

    fn device_count(count: *mut u32) {
        A::device_count().map(|known| *count = known.map_or(CCLKIT_UNKNOWN, |known| known as u32))
    }

    fn rank_environment(local_rank: u32, local_ranks: u32, facts: *mut cclkit_facts) {
        let environment = A::rank_environment(local_rank as usize, local_ranks as usize)?;
        for (name, value) in environment.variables {
            put(facts, &name, Some(value));
        }
        put(facts, "", environment.note);
        Ok(())
    }

    fn describe_device(device: Handle, facts: *mut cclkit_facts) {
        put(facts, "name", view::<A>(device).device_name());
        Ok(())
    }

    fn scale(device: Handle, call: *const cclkit_scale, stream: Handle) {
        view::<A>(device).scale(with_sized(call, |call| call.read())?, view(stream))
    }

    fn reduce_local(device: Handle, call: *const cclkit_reduce_local, stream: Handle) {
        view::<A>(device).reduce_local(with_sized(call, |call| call.read())?, view(stream))
    }

    fn record_event(device: Handle, stream: Handle, event: *mut Handle) {
        give(event, view::<A>(device).record_event(view(stream)))
    }

    fn event_sync(_device: Handle, event: Handle, limit_ns: u64, done: *mut u32) {
        let progress = view::<BoxedEvent<A>>(event).sync(Duration::from_nanos(limit_ns));
        progress.map(|progress| *done = u32::from(progress == Progress::Done))
    }

    fn event_hold(_device: Handle, event: Handle, stream: Handle) {
        view::<BoxedEvent<A>>(event).hold(view(stream))
    }

    fn adopt_stream(device: Handle, handle: usize, stream: *mut Handle) {
        give(stream, view::<A>(device).adopt_stream(handle))
    }

    fn stream_handle(device: Handle, stream: Handle, handle: *mut usize) {
        view::<A>(device).stream_handle(view(stream)).map(|value| *handle = value)
    }

    fn batch(device: Handle, comm: Handle, call: *const cclkit_batch, stream: Handle) {
        let (count, first) = with_sized(call, |call| (call.count, call.transfers));
        let transfers = (0..count).map(|index| with_sized(*first.add(index), cclkit_transfer::read));
        view::<A>(device).batch(view(comm), &transfers.collect::<Result<Vec<_>>>()?, view(stream))
    }

    fn barrier(device: Handle, comm: Handle, stream: Handle) {
        view::<A>(device).barrier(view(comm), view(stream))
    }

    fn abort(device: Handle, comm: Handle) {
        view::<A>(device).abort(view(comm))
    }

    fn async_error(device: Handle, comm: Handle) {
        view::<A>(device).async_error(view(comm))
    }

    fn current_device(current: *mut cclkit_current_device) {
        let index = A::current_device()?.map_or(CCLKIT_UNKNOWN, |index| index as u32);
        write_sized(current, &cclkit_current_device { index, ..Extensible::empty() });
        Ok(())
    }

    fn select_device(current: *mut cclkit_current_device) {
        A::select_device(read_sized(current).index as usize)
    }

    fn capture_status(device: Handle, stream: Handle, capture: *mut cclkit_capture) {
        // Every version of the struct has this field.
        view::<A>(device).is_capturing(view(stream)).map(|it| (*capture).is_capturing = it.into())
    }

    fn begin_capture(device: Handle, stream: Handle, _capture: *mut cclkit_capture) {
        view::<A>(device).begin_capture(view(stream))
    }

    fn end_capture(device: Handle, stream: Handle, capture: *mut cclkit_capture) {
        give(&raw mut (*capture).graph, view::<A>(device).end_capture(view(stream)))
    }

    fn launch_graph(_device: Handle, stream: Handle, capture: *mut cclkit_capture) {
        view::<BoxedGraph<A>>(read_sized(capture).graph).launch(view(stream))
    }

    fn destroy_graph(_device: Handle, capture: *const cclkit_capture) {
        release::<BoxedGraph<A>>(read_sized(capture).graph);
        Ok(())
    }

    fn retain_in_graph(device: Handle, stream: Handle, retain: *const cclkit_retain) {
        view::<A>(device).retain_in_graph(view(stream), Box::new(Retained(read_sized(retain))))
    }

    fn register_buffer(device: Handle, comm: Handle, registration: *mut cclkit_registration) {
        let range = read_sized(registration);
        let handle = view::<A>(device).register_buffer(view(comm), range.start, range.bytes)?;
        write_sized(registration, &cclkit_registration { handle, ..range });
        Ok(())
    }

    fn deregister_buffer(device: Handle, comm: Handle, registration: *mut cclkit_registration) {
        view::<A>(device).deregister_buffer(view(comm), read_sized(registration).handle)
    }
}

/// Something of the host's, which `Drop` gives back.
struct Retained(cclkit_retain);

// SAFETY: the ABI lets any thread release it.
unsafe impl Send for Retained {}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: the host gave the two together, and this is the one call.
        self.0.release.into_iter().for_each(|release| unsafe { release(self.0.context) });
    }
}

unsafe extern "C" fn destroy<T>(_device: Handle, handle: Handle) {
    // SAFETY: the module's contract.
    unsafe { release::<T>(handle) }
}

unsafe extern "C" fn release<T>(handle: Handle) {
    // SAFETY: `give` boxed a `T`, and the host releases it once.
    let value = unsafe { Box::from_raw(handle.cast::<T>()) };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(value))) {
        crate::tracing::error!("dropping a {}: {}", std::any::type_name::<T>(), panicked(panic));
    }
}

unsafe fn give<T>(out: *mut Handle, value: Result<T>) -> Result<()> {
    // SAFETY: the module's contract covers `out`.
    value.map(|value| unsafe { *out = Box::into_raw(Box::new(value)).cast() })
}

unsafe fn view<'a, T>(handle: Handle) -> &'a T {
    // SAFETY: `give` boxed a `T`, and the host has not released it.
    unsafe { &*handle.cast() }
}

unsafe fn read_options(options: *const cclkit_options) -> Options {
    let mut read = Options::default();
    // SAFETY: the module's contract; both arrays hold `count` texts.
    unsafe {
        let options = read_sized(options);
        for index in 0..options.count {
            let [key, value] = [options.keys, options.values]
                .map(|texts| from_c_text(*texts.add(index)).unwrap_or_default());
            read.set(&key, &value);
        }
    }
    read
}

unsafe fn put(facts: *mut cclkit_facts, key: &str, value: Option<String>) {
    // SAFETY: the module's contract covers `facts`, and both texts outlive the call.
    unsafe {
        if let (Some(put), Some(value)) = (read_sized(facts).put, value) {
            put(facts, to_c_text(key).as_ptr(), to_c_text(&value).as_ptr());
        }
    }
}

#[cold]
unsafe fn report(sink: *mut cclkit_error, error: &Error) -> cclkit_status {
    let (text, help) = (to_c_text(error.message()), error.help().map(to_c_text));
    let help = help.as_ref().map_or(std::ptr::null(), |help| help.as_ptr());
    // SAFETY: the module's contract covers `sink`, and both texts outlive the call.
    unsafe {
        if let Some(report) = read_sized(sink).report {
            report(sink, error.vendor_code().unwrap_or(0), text.as_ptr(), help);
        }
    }
    error.kind().code()
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Error {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    Error::new(
        ErrorKind::Internal,
        format!("the adaptor panicked: {}", text.unwrap_or("no message")),
    ).with_help("this is a bug in the adaptor's code, like a failed assertion; report it to the adaptor's authors")
}
