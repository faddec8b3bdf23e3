//! Typed device memory that knows which streams may still touch it.

use std::ffi::c_void;
use std::marker::PhantomData;

use parking_lot::Mutex;

use crate::stream::Mark;
use crate::{CopyKind, Element, Error, Memcpy, Memory, Result, Stream};

/// Elements in device memory.
///
/// Work on one stream is ordered after the work on others that it conflicts with. `Drop` waits
/// for all of it, and leaks the memory if some has failed.
pub struct Buffer<T> {
    /// Taken only by `Drop`.
    memory: Option<Memory>,
    len: usize,
    write: Option<Mark>,
    /// Since that write, one per stream.
    reads: Mutex<Vec<Mark>>,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    fn alloc(stream: &Stream, len: usize) -> Result<Self> {
        let memory = stream.device().alloc(len.saturating_mul(size_of::<T>()))?;
        Ok(Self {
            memory: Some(memory),
            len,
            write: None,
            reads: Mutex::default(),
            element: PhantomData,
        })
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Readies `stream` to read the buffer. Call [`note_read`](Self::note_read) once it is enqueued.
    pub(crate) fn for_reading(&self, stream: &Stream) -> Result<*mut c_void> {
        let memory = self.memory.as_ref().expect("only Drop takes the memory");
        if memory.device() != stream.device() {
            return Err(Error::invalid_argument(format!(
                "the buffer is on {:?}, and the stream on another opening or another device, {:?}",
                memory.device(),
                stream.device()
            )));
        }
        self.write.iter().try_for_each(|mark| order(stream, mark))?;
        Ok(memory.as_ptr())
    }

    /// Readies `stream` to write the buffer. Call [`note_write`](Self::note_write) once it is
    /// enqueued.
    pub(crate) fn for_writing(&mut self, stream: &Stream) -> Result<*mut c_void> {
        let start = self.for_reading(stream)?;
        self.reads.get_mut().iter().try_for_each(|mark| order(stream, mark))?;
        Ok(start)
    }

    pub(crate) fn note_read(&self, stream: &Stream) {
        let mut reads = self.reads.lock();
        match reads.iter_mut().find(|mark| mark.stream == *stream) {
            Some(mark) => mark.renew(),
            None => {
                reads.retain(|mark| !mark.is_passed());
                reads.push(stream.mark());
            }
        }
    }

    pub(crate) fn note_write(&mut self, stream: &Stream) {
        self.reads.get_mut().clear();
        match &mut self.write {
            Some(mark) if mark.stream == *stream => mark.renew(),
            write => *write = Some(stream.mark()),
        }
    }
}

#[inline]
fn order(stream: &Stream, earlier: &Mark) -> Result<()> {
    if earlier.stream == *stream || earlier.is_passed() {
        return Ok(());
    }
    stream.wait_for(&earlier.stream.record()?)
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let mut marks = self.write.iter().chain(self.reads.get_mut().iter());
        let finish = |mark: &Mark| {
            !mark.stream.device().handle().is_inherited() && mark.stream.sync().is_ok()
        };
        if !marks.all(|mark| mark.is_passed() || finish(mark)) {
            std::mem::forget(self.memory.take());
        }
    }
}

/// Moving values in and out of [`Buffer`]s. Each of these waits for the stream.
impl Stream {
    /// A new buffer that holds `values`.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::alloc(self, values.len())?;
        self.write(&mut buffer, values)?;
        Ok(buffer)
    }

    /// A new buffer of `len` zeros.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        const PIECE: usize = 1 << 20;
        let mut buffer = Buffer::alloc(self, len)?;
        self.fill(&mut buffer, vec![T::default(); len.min(PIECE)])?;
        Ok(buffer)
    }

    /// Overwrites `buffer` with as many `values`.
    pub fn write<T: Element>(&self, buffer: &mut Buffer<T>, values: &[T]) -> Result<()> {
        if values.len() != buffer.len() {
            let text =
                format!("cannot write {} values to a buffer of {}", values.len(), buffer.len());
            return Err(Error::invalid_argument(text));
        }
        // A failed copy may read its source for ever, which only memory of our own can allow.
        self.fill(buffer, values.to_vec())
    }

    /// The values in `buffer`.
    pub fn download<T: Element>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let source = buffer.for_reading(self)?;
        let mut values = vec![T::default(); buffer.len()];
        let copy = Memcpy::new(
            CopyKind::ToHost,
            values.as_mut_ptr().cast(),
            source,
            size_of_val(&values[..]),
        );
        // SAFETY: both hold that many bytes, and `finish_with` keeps the values until the end.
        let enqueued = unsafe { self.copy(copy) };
        buffer.note_read(self);
        self.finish_with(values, enqueued)
    }

    /// Covers `buffer` with repeats of `pattern`.
    fn fill<T: Element>(&self, buffer: &mut Buffer<T>, pattern: Vec<T>) -> Result<()> {
        let start = buffer.for_writing(self)?.cast::<T>();
        let enqueued = (0..buffer.len()).step_by(pattern.len().max(1)).try_for_each(|offset| {
            let bytes = pattern.len().min(buffer.len() - offset) * size_of::<T>();
            let copy = Memcpy::new(
                CopyKind::ToDevice,
                start.wrapping_add(offset).cast(),
                pattern.as_ptr().cast(),
                bytes,
            );
            // SAFETY: both hold that many bytes, and `finish_with` keeps the pattern until the end.
            unsafe { self.copy(copy) }
        });
        buffer.note_write(self);
        self.finish_with(pattern, enqueued).map(drop)
    }

    fn finish_with<T>(&self, host_memory: Vec<T>, enqueued: Result<()>) -> Result<Vec<T>> {
        match enqueued.and_then(|()| self.sync()) {
            Ok(()) => Ok(host_memory),
            Err(error) => {
                std::mem::forget(host_memory);
                Err(error)
            }
        }
    }
}
