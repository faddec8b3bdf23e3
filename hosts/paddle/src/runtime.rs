//! Devices, streams and events: the plugin's own with their entries, or a vendor's runtime's.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cclkit::{Adaptor, Device, Error, ErrorKind, Event, Feature, Progress, Result, Stream};
use cclkit_bridge::{Devices, Handles, Order, given};
use parking_lot::Mutex;

use crate::entry::SUCCESS;
use crate::pending;

/// How many devices an adaptor has if it takes any index.
const UNCOUNTED_DEVICES: usize = 8;

/// `C_Device`, which points to the index.
pub(crate) type RawDevice<'a> = Option<&'a c_int>;
type Callback = unsafe extern "C" fn(RawDevice<'_>, usize, *mut c_void, &mut c_int);

static STREAMS: Handles<Stream> = Handles::new("stream");
/// Paddle makes an event first, and then records it any number of times.
static EVENTS: Handles<Mutex<Option<Arc<Event>>>> = Handles::new("event");
/// The device of threads that have set none.
static LAST_SET: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static CURRENT: Cell<Option<c_int>> = const { Cell::new(None) };
}

pub(crate) struct Plugin {
    pub(crate) devices: Devices,
    vendor: Option<VendorRuntime>,
}

pub(crate) struct VendorRuntime {
    pub(crate) get_device: unsafe extern "C" fn(&mut c_int) -> c_int,
    pub(crate) synchronize_stream: Option<unsafe extern "C" fn(&c_int, usize) -> c_int>,
}

static PLUGIN: OnceLock<Plugin> = OnceLock::new();

pub(crate) fn plugin() -> Result<&'static Plugin> {
    PLUGIN.get().ok_or_else(|| {
        Error::new(ErrorKind::Internal, "cclkit's Paddle plugin has not been set up")
            .with_help("Paddle must load the plugin before any call to it")
    })
}

impl Plugin {
    pub(crate) fn device(&self, index: c_int) -> Result<Device> {
        let negative = |_| Error::invalid_argument(format!("device {index} is negative"));
        self.devices.get(index.try_into().map_err(negative)?)
    }

    /// Whether all use of the device's memory goes through this plugin.
    pub(crate) fn owns_the_device(&self) -> bool {
        self.vendor.is_none()
    }

    pub(crate) fn current_device(&self) -> Result<Device> {
        let mut index = current_index();
        if let Some(vendor) = &self.vendor {
            // SAFETY: it is the runtime's entry of that name.
            vendors("get_device", unsafe { (vendor.get_device)(&mut index) })?;
        }
        self.device(index)
    }

    /// How to keep the order of one of Paddle's streams.
    ///
    /// # Safety
    /// `stream` is null or a stream of `device`, for as long as the result is used.
    pub(crate) unsafe fn order(&self, device: &Device, stream: usize) -> Result<Order> {
        match &self.vendor {
            None => Ok(self::stream(device, stream)?.map_or(Order::Finish(None), Order::On)),
            Some(_) if device.capabilities().has(Feature::AdoptStream) => {
                // SAFETY: the caller's promise.
                unsafe { device.adopt_stream(stream) }.map(Order::On)
            }
            Some(VendorRuntime { synchronize_stream, .. }) => {
                let index = device.index() as c_int;
                // SAFETY: it is the runtime's entry of that name, and the stream is the runtime's.
                let status = synchronize_stream.map(|sync| unsafe { sync(&index, stream) });
                vendors("synchronize_stream", status.unwrap_or(SUCCESS))?;
                Ok(Order::Finish(None))
            }
        }
    }
}

fn vendors(entry: &str, status: c_int) -> Result<()> {
    if status != SUCCESS {
        return Err(Error::vendor(
            status,
            format!("the vendor's Paddle device runtime failed in {entry}"),
        ));
    }
    Ok(())
}

pub(crate) fn set_up(adaptor: Adaptor, vendor: Option<VendorRuntime>) -> Result<()> {
    PLUGIN.set(Plugin { devices: Devices::new(adaptor), vendor }).map_err(|_| {
        Error::invalid_argument("cclkit is already used for another device type in this process")
            .with_help("keep libpaddle_cclkit.so out of the folder of a runtime that links to it")
    })
}

fn current_index() -> c_int {
    CURRENT.get().unwrap_or_else(|| LAST_SET.load(Ordering::Relaxed))
}

pub(crate) fn device_count() -> Result<usize> {
    Ok(plugin()?.devices.adaptor().device_count()?.unwrap_or(UNCOUNTED_DEVICES))
}

pub(crate) fn open(device: RawDevice<'_>) -> Result<Device> {
    plugin()?.device(*given(device, "device")?)
}

/// The stream behind a handle. The null stream stands for all of the device's, so it is `None` once
/// they are over.
fn stream(device: &Device, handle: usize) -> Result<Option<Stream>> {
    match handle {
        0 => sync_all(device).map(|()| None),
        _ => Ok(Some(Stream::clone(&*STREAMS.get(handle)?))),
    }
}

pub(crate) fn device_of(stream: usize) -> Result<Device> {
    Ok(STREAMS.get(stream)?.device().clone())
}

pub(crate) fn sync_all(device: &Device) -> Result<()> {
    let streams = STREAMS.all();
    streams.iter().filter(|stream| stream.device() == device).try_for_each(|stream| stream.sync())
}

fn sync(device: RawDevice<'_>, handle: usize) -> Result<()> {
    stream(&open(device)?, handle)?.iter().try_for_each(Stream::sync)
}

fn recorded(event: usize) -> Result<Option<Arc<Event>>> {
    Ok(EVENTS.get(event)?.lock().clone())
}

entries!(
    fn get_device_count(count: Option<&mut usize>) -> Result<()> {
        *given(count, "count")? = device_count()?;
        Ok(())
    }

    fn get_device_list(indices: *mut usize) -> Result<()> {
        for index in 0..device_count()? {
            given((!indices.is_null()).then_some(()), "devices")?;
            // SAFETY: the caller's promise of room for each device.
            unsafe { indices.add(index).write(index) };
        }
        Ok(())
    }

    fn set_device(device: RawDevice<'_>) -> Result<()> {
        let index = *given(device, "device")?;
        if CURRENT.get() != Some(index) && !(0..device_count()? as c_int).contains(&index) {
            return Err(Error::invalid_argument(format!("device {index} is out of range")));
        }
        CURRENT.set(Some(index));
        LAST_SET.store(index, Ordering::Relaxed);
        Ok(())
    }

    fn get_device(device: Option<&mut c_int>) -> Result<()> {
        *given(device, "device")? = current_index();
        Ok(())
    }

    fn synchronize_device(device: RawDevice<'_>) -> Result<()> {
        pending::wait_for_all().and(sync_all(&open(device)?))
    }

    fn create_stream(device: RawDevice<'_>, stream: Option<&mut usize>) -> Result<()> {
        let stream = given(stream, "stream")?;
        *stream = STREAMS.insert(open(device)?.create_stream()?);
        Ok(())
    }

    fn destroy_stream(_device: RawDevice<'_>, stream: usize) -> Result<()> {
        if stream == 0 { Ok(()) } else { STREAMS.remove(stream).map(drop) }
    }

    fn synchronize_stream(device: RawDevice<'_>, stream: usize) -> Result<()> {
        sync(device, stream)
    }

    fn query_stream(device: RawDevice<'_>, handle: usize) -> Result<Progress> {
        let stream = stream(&open(device)?, handle)?;
        stream.map_or(Ok(Progress::Done), |stream| stream.sync_for(Duration::ZERO))
    }

    fn stream_add_callback(
        device: RawDevice<'_>,
        stream: usize,
        callback: Option<Callback>,
        data: *mut c_void,
    ) -> Result<()> {
        let (callback, mut status) = (given(callback, "callback")?, SUCCESS);
        sync(device, stream)?;
        // SAFETY: the caller's promise.
        unsafe { callback(device, stream, data, &mut status) };
        Ok(())
    }

    fn create_event(_device: RawDevice<'_>, event: Option<&mut usize>) -> Result<()> {
        let event = given(event, "event")?;
        *event = EVENTS.insert(Mutex::new(None));
        Ok(())
    }

    fn record_event(device: RawDevice<'_>, handle: usize, event: usize) -> Result<()> {
        let mark = stream(&open(device)?, handle)?.map(|stream| stream.record()).transpose()?;
        *EVENTS.get(event)?.lock() = mark.map(Arc::new);
        Ok(())
    }

    fn destroy_event(_device: RawDevice<'_>, event: usize) -> Result<()> {
        EVENTS.remove(event).map(drop)
    }

    fn synchronize_event(_device: RawDevice<'_>, event: usize) -> Result<()> {
        recorded(event)?.map_or(Ok(()), |event| event.sync())
    }

    fn query_event(_device: RawDevice<'_>, event: usize) -> Result<Progress> {
        recorded(event)?.map_or(Ok(Progress::Done), |event| event.sync_for(Duration::ZERO))
    }

    fn stream_wait_event(device: RawDevice<'_>, handle: usize, event: usize) -> Result<()> {
        let (stream, event) = (stream(&open(device)?, handle)?, recorded(event)?);
        stream.zip(event).map_or(Ok(()), |(stream, event)| stream.wait_event(&event))
    }
);
