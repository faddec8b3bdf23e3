//! Moving a kernel's tensors to and from the host.

use std::mem::ManuallyDrop;

use cclkit::{CopyKind, Device, Error, Memcpy, Result};

use super::api::{NO_STATUS, Object, api};
use super::arithmetic::{ELEMENTS, Element, broadcast, positions};
use crate::{memory, runtime};

/// One of a kernel's `PD_Tensor` arguments.
pub(super) struct Tensor {
    object: Object,
    pub(super) element: &'static Element,
    shape: Vec<usize>,
}

impl Tensor {
    /// # Safety
    /// `object` is a dense tensor, which outlives the result.
    pub(super) unsafe fn new(object: Object) -> Result<Self> {
        let api = api()?;
        // SAFETY: the caller's promise.
        let (code, shape) = unsafe {
            let axes = 0..(api.PD_TensorGetNumDims)(object, NO_STATUS).max(0) as usize;
            let shape = axes.map(|axis| (api.PD_TensorGetDim)(object, axis, NO_STATUS) as usize);
            ((api.PD_TensorGetPDDataType)(object, NO_STATUS), shape.collect())
        };
        let element = ELEMENTS.iter().find(|element| element.code == code);
        let element = element.ok_or_else(|| {
            Error::unsupported(format!(
                "cclkit's kernels do not support the Paddle dtype with number {code}"
            ))
        })?;
        Ok(Self { object, element, shape })
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements of a view, in row-major order.
    pub(super) fn read_view(&self, device: &Device) -> Result<Vec<u8>> {
        let (api, size) = (api()?, self.element.size);
        // SAFETY: the tensor has a stride for each axis.
        let stride =
            |axis| unsafe { (api.PD_TensorGetStride)(self.object, axis, NO_STATUS) } as isize;
        let positions =
            positions(&self.shape, &(0..self.shape.len()).map(stride).collect::<Vec<_>>());
        let Some((&lowest, &highest)) = positions.iter().min().zip(positions.iter().max()) else {
            return Ok(Vec::new());
        };
        let span = self.download(device, lowest, highest.abs_diff(lowest) + 1)?;
        let element = |position: &isize| &span[position.abs_diff(lowest) * size..][..size];
        Ok(positions.iter().flat_map(element).copied().collect())
    }

    /// `count` elements of its memory, from `first` on.
    fn download(&self, device: &Device, first: isize, count: usize) -> Result<Vec<u8>> {
        // A copy that failed may still come, so its host side is leaked then.
        let mut bytes = ManuallyDrop::new(vec![0; count * self.element.size]);
        // SAFETY: both callers stay between the tensor's lowest and highest element.
        unsafe {
            let source = (api()?.PD_TensorGetDataPointer)(self.object, NO_STATUS);
            let source = source.wrapping_byte_offset(first * self.element.size as isize);
            memory::copy(
                device,
                Memcpy::new(CopyKind::ToHost, bytes.as_mut_ptr().cast(), source, bytes.len()),
            )?;
        }
        Ok(ManuallyDrop::into_inner(bytes))
    }

    /// The elements of a contiguous tensor, repeated to the shape of `out`.
    pub(super) fn read_like(&self, out: &Self, device: &Device) -> Result<Vec<u8>> {
        if self.element.code != out.element.code {
            return Err(Error::unsupported("the kernel's tensors differ in dtype")
                .with_help("cast them first"));
        }
        if out.len() == 0 {
            return Ok(Vec::new());
        }
        let bytes = self.download(device, 0, self.len())?;
        Ok(broadcast(bytes, self.element.size, &self.shape, &out.shape))
    }

    /// Gives it memory, and then what `compute` returns.
    ///
    /// # Safety
    /// `context` is the kernel's device context.
    pub(super) unsafe fn write(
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
        let bytes = ManuallyDrop::new(bytes?);
        assert_eq!(bytes.len(), self.len() * self.element.size, "the shapes do not broadcast");
        // SAFETY: both hold that many bytes, which are leaked if the copy fails.
        unsafe {
            memory::copy(
                &device,
                Memcpy::new(CopyKind::ToDevice, target, bytes.as_ptr().cast(), bytes.len()),
            )?;
        }
        drop(ManuallyDrop::into_inner(bytes));
        Ok(())
    }
}
