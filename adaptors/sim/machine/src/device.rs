//! One device: its memory, its streams and its kernels.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Weak};

use cclkit_adaptor::{CopyKind, DType, Error, Memcpy, ReduceLocal, Result, Scale};
use cclkit_reduce::{reduce_raw, scale_raw};
use parking_lot::Mutex;

use crate::{Delays, Span, Stream, Work, check_unsafe_call, locate, memory};

type DefaultStream = Mutex<Option<Stream>>;

static DEFAULT_STREAMS: Mutex<BTreeMap<usize, Weak<DefaultStream>>> = Mutex::new(BTreeMap::new());

/// An opening of a device. All openings of one index share its memory and its streams.
#[derive(Clone)]
pub struct Device {
    index: usize,
    reads_host_memory: bool,
    default_stream: Arc<DefaultStream>,
}

impl Device {
    /// Opens the device of this index. Its memory faults when the host touches it.
    pub fn new(index: usize) -> Self {
        let mut streams = DEFAULT_STREAMS.lock();
        let default_stream = streams.get(&index).and_then(Weak::upgrade).unwrap_or_default();
        streams.insert(index, Arc::downgrade(&default_stream));
        Self { index, reads_host_memory: false, default_stream }
    }

    /// The same device, but it takes host memory anywhere, and the host can read what it allocates.
    ///
    /// # Safety
    /// Every host range that it is given stays valid for as long as work uses it.
    #[must_use]
    pub unsafe fn with_host_memory(self) -> Self {
        Self { reads_host_memory: true, ..self }
    }

    /// Its index.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Allocates memory that starts on a page, and is not zeroed.
    pub fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        check_unsafe_call("allocating")?;
        memory::alloc(self.index, bytes, self.reads_host_memory)
    }

    /// Frees memory, unless it is in flight or another device's.
    pub fn free(&self, memory: *mut c_void) -> Result<()> {
        check_unsafe_call("freeing")?;
        memory::free(self.index, memory)
    }

    /// Checks that a range is this device's memory. An empty one may be anywhere.
    #[expect(clippy::not_unsafe_ptr_arg_deref, reason = "`with_host_memory` is the unsafe step")]
    pub fn span(&self, pointer: *const c_void, bytes: usize) -> Result<Span> {
        if self.reads_host_memory && bytes > 0 && locate(pointer).is_none() {
            // SAFETY: the promise of `with_host_memory`.
            return unsafe { Span::host(pointer, bytes) };
        }
        Span::on_device(self.index, pointer, bytes)
    }

    pub(crate) fn elements(
        &self,
        start: *const c_void,
        count: usize,
        dtype: DType,
    ) -> Result<Span> {
        if count > 0 && !start.addr().is_multiple_of(dtype.size()) {
            return Err(Error::invalid_argument(format!(
                "the buffer at {start:p} is not aligned for {dtype}"
            )));
        }
        self.span(start, count.saturating_mul(dtype.size()))
    }

    /// Makes a stream.
    pub fn create_stream(&self, delays: Delays) -> Result<Stream> {
        Stream::new(self.index, delays)
    }

    /// The stream that every opening of this device shares, made with `delays` on first use. It
    /// waits for no other stream.
    pub fn default_stream(&self, delays: Delays) -> Result<Stream> {
        match &mut *self.default_stream.lock() {
            Some(stream) => Ok(stream.clone()),
            vacant => Ok(vacant.insert(self.create_stream(delays)?).clone()),
        }
    }

    /// A copy, which reads and writes when it runs, host memory too.
    ///
    /// # Safety
    /// A host range stays valid until then.
    pub unsafe fn copy(&self, copy: Memcpy) -> Result<Work> {
        let side = |pointer, is_on_host: bool| {
            if is_on_host && !self.reads_host_memory {
                // SAFETY: the caller vouches for it.
                unsafe { Span::host(pointer, copy.bytes) }
            } else {
                self.span(pointer, copy.bytes)
            }
        };
        let src = side(copy.src, copy.kind == CopyKind::ToDevice)?;
        let dst = side(copy.dst, copy.kind == CopyKind::ToHost)?;
        check_apart(&dst, &src)?;
        Ok(kernel(dst, src, |dst, src| {
            // SAFETY: both spans are valid, equally long and apart.
            unsafe { dst.as_ptr().copy_from_nonoverlapping(src.as_ptr(), src.bytes()) };
        }))
    }

    /// A multiplication by a factor.
    pub fn scale(&self, call: Scale) -> Result<Work> {
        let dst = self.elements(call.dst, call.count, call.dtype)?;
        let src = self.elements(call.src, call.count, call.dtype)?;
        if dst.as_ptr() != src.as_ptr() {
            check_apart(&dst, &src)?;
        }
        Ok(kernel(dst, src, move |dst, src| {
            let Scale { count, dtype, factor, .. } = call;
            // SAFETY: both hold `count` elements, and are the same or lie apart.
            unsafe { scale_raw(dst.as_ptr(), src.as_ptr(), count, dtype, factor) };
        }))
    }

    /// A fold of one buffer into another.
    pub fn reduce_local(&self, call: ReduceLocal) -> Result<Work> {
        let dst = self.elements(call.dst, call.count, call.dtype)?;
        let src = self.elements(call.src, call.count, call.dtype)?;
        check_apart(&dst, &src)?;
        Ok(kernel(dst, src, move |dst, src| {
            let inputs = [dst.as_ptr().cast_const(), src.as_ptr()];
            // SAFETY: both hold `count` elements, and lie apart.
            unsafe { reduce_raw(dst.as_ptr(), &inputs, call.count, call.dtype, call.op, &[]) };
        }))
    }
}

fn kernel(dst: Span, src: Span, body: impl FnOnce(&Span, &Span) + Send + 'static) -> Work {
    let claims = [dst.claim(true), src.claim(false)];
    let run = move || {
        body(&dst, &src);
        Ok(())
    };
    Work::new(run).claiming(claims.into_iter().flatten())
}

pub(crate) fn check_apart(output: &Span, input: &Span) -> Result<()> {
    if output.overlaps(input) {
        return Err(Error::invalid_argument(
            "the output overlaps the input buffer of the same call",
        ));
    }
    Ok(())
}
