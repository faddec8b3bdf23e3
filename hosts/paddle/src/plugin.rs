//! The two ways in: as a whole device, or as the collectives of a vendor's own runtime.

use std::ffi::{CStr, c_char};

use cclkit::{Adaptor, Error, Result};
use cclkit_adaptor::abi::from_c_text;
use cclkit_bridge::{given, guard};

use crate::entry::{Entry, SUCCESS, answer};
use crate::layout::Layout;
use crate::runtime::{VendorRuntime, plugin, set_up};
use crate::{kernels, memory, python, runtime, xccl};

/// Not the adaptor's device type, since Paddle keeps names such as `cpu` and `gpu` for itself.
const DEVICE_TYPE: &CStr = c"cclkit";
const RUNTIME_VERSION: [usize; 3] = [0, 1, 1];

/// The start of `CustomRuntimeParams`.
#[repr(C)]
pub(crate) struct Params {
    pub(crate) size: usize,
    /// `C_DeviceInterface`, which starts with its size.
    pub(crate) interface: *mut usize,
    pub(crate) version: [usize; 3],
    pub(crate) device_type: *const c_char,
}

/// A `C_DeviceInterface` of a known layout.
struct Interface(*mut usize, Layout);

impl Interface {
    /// # Safety
    /// `params` is Paddle's, and outlives the result.
    unsafe fn of(params: &Params) -> Result<Self> {
        // SAFETY: the caller's promise.
        let size = *given(unsafe { params.interface.as_ref() }, "interface")?;
        Ok(Self(params.interface, Layout::of_size(size)?))
    }

    fn slot<F>(&self, name: &str) -> Result<*mut F> {
        Ok(self.0.wrapping_byte_add(self.1.offset(name)?).cast())
    }

    fn fill(&self, entries: &[Entry]) -> Result<()> {
        for &(name, function) in entries {
            // SAFETY: the layout is this struct's.
            unsafe { self.slot::<*const ()>(name)?.write(function) };
        }
        Ok(())
    }
}

/// Paddle calls this when it is imported. If it filled nothing, Paddle would go on with the CPU.
#[unsafe(export_name = "InitPlugin")]
pub(crate) unsafe extern "C" fn init_plugin(params: Option<&mut Params>) {
    let fill = || {
        let params = given(params, "params")?;
        // SAFETY: the caller's promise.
        let interface = unsafe { Interface::of(params) }?;
        set_up(Adaptor::from_env_or("shm")?, None)?;
        if runtime::device_count()? == 0 {
            let name = plugin()?.devices.adaptor().name();
            return Err(Error::unavailable(format!("adaptor {name:?} sees no device"))
                .with_help("`cclkit doctor` shows what each adaptor finds"));
        }
        kernels::register(DEVICE_TYPE)?;
        python::extend_process_group()?;
        interface.fill(&[runtime::ENTRIES, memory::ENTRIES, xccl::ENTRIES].concat())?;
        (params.version, params.device_type) = (RUNTIME_VERSION, DEVICE_TYPE.as_ptr());
        Ok(())
    };
    answer("loading the device", || guard(fill).inspect_err(python::fail_import));
}

/// See `include/cclkit_paddle.h`.
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cclkit_paddle_fill_xccl(
    params: Option<&mut Params>,
    adaptor: *const c_char,
) -> bool {
    let fill = || {
        // SAFETY: the caller's promise; each slot is null, or a function of that entry's type.
        let (interface, choice, vendor) = unsafe {
            let interface = Interface::of(given(params, "params")?)?;
            let vendor = VendorRuntime {
                get_device: given(*interface.slot("get_device")?, "get_device")?,
                synchronize_stream: *interface.slot("synchronize_stream")?,
            };
            (interface, from_c_text(adaptor), vendor)
        };
        let adaptor = choice.map_or_else(|| Adaptor::from_env_or("shm"), |one| Adaptor::find(&one));
        set_up(adaptor?, Some(vendor))?;
        python::extend_process_group()?;
        interface.fill(xccl::ENTRIES)
    };
    answer("cclkit_paddle_fill_xccl", fill) == SUCCESS
}
