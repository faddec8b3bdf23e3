//! `full` and `add`. Paddle runs other kernels on CPU copies, but would run the CPU's kernels of
//! these two on device pointers.

mod api;
mod arithmetic;

use std::ffi::c_int;
use std::sync::OnceLock;

use cclkit::bridge::{array, guard, report};
use cclkit::{CopyKind, Device, Error, Memcpy, Result};

use self::api::{NO_STATUS, Object, api};
use self::arithmetic::{ELEMENTS, Element, Maker, broadcast};
use crate::plugin::DEVICE_TYPE;
use crate::{memory, runtime};

const ANY_LAYOUT: c_int = 0;
// `PD_KernelArgumentType`.
const TENSOR: c_int = 1;
const SCALAR: c_int = 10;
const INT_ARRAY: c_int = 11;
const DATA_TYPE: c_int = 12;

/// A kernel cannot return an error, so every later copy does, and no wrong value is read.
static FAILURE: OnceLock<Error> = OnceLock::new();

pub(crate) fn check() -> Result<()> {
    FAILURE.get().cloned().map_or(Ok(()), Err)
}

fn run(name: &str, body: impl FnOnce() -> Result<()>) {
    if let Err(error) = guard(body) {
        report(FAILURE.get_or_init(|| error.context(format_args!("the {name} kernel"))));
    }
}

pub(crate) fn register() -> Result<()> {
    type Packed = unsafe extern "C" fn(Object);
    extern "C" fn keep_arguments(_key: Object, _kernel: Object) {}
    let kernels: [(_, &[c_int], &[c_int], Packed, _); 2] = [
        (c"full", &[], &[INT_ARRAY, SCALAR, DATA_TYPE], packed_full, full as *const ()),
        (c"add", &[TENSOR, TENSOR], &[], packed_add, add as *const ()),
    ];
    for (name, inputs, attributes, packed, direct) in kernels {
        for element in ELEMENTS {
            // SAFETY: each list has its length, and describes the kernel's arguments.
            unsafe {
                (api()?.PD_RegisterPhiKernel)(
                    name.as_ptr(),
                    DEVICE_TYPE.as_ptr(),
                    element.code,
                    ANY_LAYOUT,
                    inputs.len(),
                    inputs.as_ptr(),
                    attributes.len(),
                    attributes.as_ptr(),
                    1,
                    &TENSOR,
                    keep_arguments,
                    packed,
                    direct,
                );
            }
        }
    }
    Ok(())
}

/// One of a kernel's `PD_Tensor` arguments.
struct Tensor {
    object: Object,
    element: &'static Element,
    shape: Vec<usize>,
}

impl Tensor {
    /// # Safety
    /// `object` is a dense, contiguous tensor, which outlives the result.
    unsafe fn new(object: Object) -> Result<Self> {
        let api = api()?;
        // SAFETY: the caller's promise.
        let (code, shape) = unsafe {
            let axes = 0..(api.PD_TensorGetNumDims)(object, NO_STATUS).max(0) as usize;
            let shape = axes.map(|axis| (api.PD_TensorGetDim)(object, axis, NO_STATUS) as usize);
            ((api.PD_TensorGetPDDataType)(object, NO_STATUS), shape.collect())
        };
        let element = ELEMENTS.iter().find(|element| element.code == code);
        let element =
            element.ok_or_else(|| Error::unsupported(format!("it has no dtype {code}")))?;
        Ok(Self { object, element, shape })
    }

    fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Its elements, repeated to the shape of `out`.
    fn read_like(&self, out: &Self, device: &Device) -> Result<Vec<u8>> {
        if self.element.code != out.element.code {
            return Err(
                Error::unsupported("its tensors differ in dtype").with_help("cast them first")
            );
        }
        if out.len() == 0 {
            return Ok(Vec::new());
        }
        let mut bytes = vec![0; self.len() * self.element.size];
        // SAFETY: the tensor holds that many bytes.
        unsafe {
            let source = (api()?.PD_TensorGetDataPointer)(self.object, NO_STATUS);
            memory::copy(
                device,
                Memcpy::new(CopyKind::ToHost, bytes.as_mut_ptr().cast(), source, bytes.len()),
            )?;
        }
        Ok(broadcast(bytes, self.element.size, &self.shape, &out.shape))
    }

    /// Gives it memory, and then what `compute` returns.
    ///
    /// # Safety
    /// `context` is the kernel's device context.
    unsafe fn write(
        &self,
        context: Object,
        compute: impl FnOnce(&Device) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let api = api()?;
        // SAFETY: the caller's promise.
        let device =
            runtime::device_of(unsafe { (api.PD_DeviceContextGetStream)(context, NO_STATUS) })?;
        // The output may be an input, and it needs its memory even after a failure.
        let bytes = compute(&device);
        // SAFETY: the caller's promise. With a size of zero, Paddle allocates for the shape.
        let target = unsafe {
            (api.PD_DeviceContextAllocateTensor)(
                context,
                self.object,
                0,
                self.element.code,
                NO_STATUS,
            )
        };
        let bytes = bytes?;
        assert_eq!(bytes.len(), self.len() * self.element.size, "the shapes do not broadcast");
        // SAFETY: both hold that many bytes.
        unsafe {
            memory::copy(
                &device,
                Memcpy::new(CopyKind::ToDevice, target, bytes.as_ptr().cast(), bytes.len()),
            )
        }
    }
}

/// Its `dtype` is of another enum, so the output's is used.
unsafe extern "C" fn full(
    context: Object,
    shape: Object,
    value: Object,
    _dtype: c_int,
    out: Object,
) {
    // SAFETY: these are the arguments that it was registered with.
    run("full", || unsafe {
        let api = api()?;
        let list = (api.PD_IntArrayGetDataPointer)(shape);
        let shape = array(list.items, list.len, "shape")?;
        (api.PD_TensorSetDims)(out, shape.len() as i64, shape.as_ptr(), NO_STATUS);
        let out = Tensor::new(out)?;
        let element = match out.element.maker {
            Maker::Integer(make) => make((api.PD_ScalarGetInt64Data)(value)),
            Maker::Float(make) => make((api.PD_ScalarGetFloat64Data)(value)),
        };
        out.write(context, |_| Ok(element.repeat(out.len())))
    });
}

unsafe extern "C" fn add(context: Object, x: Object, y: Object, out: Object) {
    // SAFETY: these are the arguments that it was registered with.
    run("add", || unsafe {
        let out = Tensor::new(out)?;
        out.write(context, |device| {
            let mut sums = Tensor::new(x)?.read_like(&out, device)?;
            out.element.add_all(&mut sums, &Tensor::new(y)?.read_like(&out, device)?);
            Ok(sums)
        })
    });
}

/// Static graphs pass a kernel its arguments in one `PD_KernelContext`.
unsafe extern "C" fn packed_full(all: Object) {
    let Ok(api) = api() else { return };
    // SAFETY: it holds the arguments that the kernel was registered with.
    unsafe {
        let shape = (api.PD_KernelContextIntArrayAttrAt)(all, 0);
        let value = (api.PD_KernelContextScalarAttrAt)(all, 1);
        let out = (api.PD_KernelContextOutputAt)(all, 0);
        full((api.PD_KernelContextGetDeviceContext)(all), shape, value, 0, out);
    }
}

unsafe extern "C" fn packed_add(all: Object) {
    let Ok(api) = api() else { return };
    // SAFETY: it holds the arguments that the kernel was registered with.
    unsafe {
        let [x, y] = [0, 1].map(|index| (api.PD_KernelContextInputAt)(all, index));
        let out = (api.PD_KernelContextOutputAt)(all, 0);
        add((api.PD_KernelContextGetDeviceContext)(all), x, y, out);
    }
}
