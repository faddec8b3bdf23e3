//! The adaptor, the thread's device, and memory.

use std::cell::Cell;
use std::env;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};

use cclkit::{Adaptor, Device, Error, Launch, Result};
use cclkit_adaptor::abi::{cclkit_plugin, from_c_text};
use cclkit_bridge::{Allocations, Devices, given};

use crate::comm::flush_device;
use crate::results::answer;

static MEMORY: Allocations = Allocations::new();
static FIRST_USED: OnceLock<usize> = OnceLock::new();
static USES_OWN_ADAPTORS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set by `cclkit_nccl_set_device`.
    static SET: Cell<Option<usize>> = const { Cell::new(None) };
    /// That of the thread's first communicator or allocation.
    static DEFAULT: Cell<Option<usize>> = const { Cell::new(None) };
}

fn devices() -> Result<&'static Devices> {
    static DEVICES: LazyLock<Result<Devices>> = LazyLock::new(|| adaptor().map(Devices::new));
    DEVICES.as_ref().map_err(Error::clone)
}

/// Each shared object has its own copy of a bundled adaptor, and two copies share no memory or
/// stream. So where the program uses the C API too, the copy is that library's, which
/// is a plugin for this purpose.
fn adaptor() -> Result<Adaptor> {
    let adaptor = Adaptor::from_env_or("shm")?;
    match c_api_path().filter(|_| adaptor.is_compiled_in()) {
        Some(path) => Adaptor::find(&format!("{path}#{}", adaptor.name())),
        None => {
            USES_OWN_ADAPTORS.store(adaptor.is_compiled_in(), Ordering::Release);
            Ok(adaptor)
        }
    }
}

/// For a `libcclkit.so` that is loaded later: this library's adaptors, or null if it has not used them.
#[unsafe(no_mangle)]
extern "C" fn cclkit_nccl_adaptors() -> *const cclkit_plugin {
    match USES_OWN_ADAPTORS.load(Ordering::Acquire) {
        true => cclkit_adaptor::__private::bundled(),
        false => std::ptr::null(),
    }
}

fn c_api_path() -> Option<String> {
    let mut place = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: this loads nothing new, and `dladdr` fills `place` where it succeeds.
    unsafe {
        let library = libc::dlopen(c"libcclkit.so".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let symbol =
            (!library.is_null()).then(|| libc::dlsym(library, c"cclkit_version".as_ptr()))?;
        let is_found = libc::dladdr(symbol, place.as_mut_ptr()) != 0;
        is_found.then(|| from_c_text(place.assume_init().dli_fname))?
    }
}

pub(crate) fn open(index: c_int) -> Result<Device> {
    devices()?.get(crate::comm::natural(index, "device")?)
}

/// The index that the program or its launcher has chosen for this thread.
fn chosen() -> Result<Option<usize>> {
    if let Some(index) = SET.get() {
        return Ok(Some(index));
    }
    if let Some(index) = devices()?.adaptor().current_device()?.or(DEFAULT.get()) {
        return Ok(Some(index));
    }
    match env::var_os("CCLKIT_DEVICE").unwrap_or_default().to_string_lossy().trim() {
        "" => {
            let index = |launch: Launch| devices()?.adaptor().device_index(launch.local_rank);
            Launch::detect()?.map(index).transpose()
        }
        text => text.parse().map(Some).map_err(|_| {
            Error::invalid_argument(format!("CCLKIT_DEVICE: {text:?} is not a device's index"))
                .with_help("give a whole number from 0 up, or unset it")
        }),
    }
}

/// The device of a new communicator's `rank`.
pub(crate) fn for_rank(rank: usize) -> Result<Device> {
    let devices = devices()?;
    devices.get(chosen()?.map_or_else(|| devices.adaptor().device_index(rank), Ok)?)
}

/// From now on this thread stays with `device`, unless it has one already.
pub(crate) fn default_to(device: &Device) {
    FIRST_USED.get_or_init(|| device.index());
    DEFAULT.set(DEFAULT.get().or(Some(device.index())));
}

/// For a program with no runtime to select a device in. The symbol also marks this library as cclkit's.
#[unsafe(no_mangle)]
extern "C" fn cclkit_nccl_set_device(index: c_int) -> c_int {
    answer("cclkit_nccl_set_device", || open(index).map(|device| SET.set(Some(device.index()))))
}

exports!(
    fn ncclMemAlloc(memory: Option<&mut *mut c_void>, bytes: usize) -> Result<()> {
        let memory = given(memory, "ptr")?;
        let device = devices()?.get(chosen()?.or(FIRST_USED.get().copied()).unwrap_or(0))?;
        *memory = MEMORY.alloc(&device, bytes)?;
        default_to(&device);
        Ok(())
    }

    fn ncclMemFree(memory: *mut c_void) -> Result<()> {
        MEMORY.device_of(memory).iter().try_for_each(flush_device)?;
        MEMORY.free(memory)
    }
);
