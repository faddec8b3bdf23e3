//! Typed device memory that knows which streams may still touch it.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use parking_lot::Mutex;

use crate::stream::Mark;
use crate::{CopyKind, Element, Error, Memcpy, Memory, Result, Stream, deferred};

/// Elements in device memory.
///
/// Work on one stream is ordered after the work on others that it conflicts with. `Drop` waits
/// for all of it. If some has failed, the memory is freed only once that is known to have ended.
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

    /// Readies `stream` to read the buffer. Keep the result until that work is enqueued.
    pub(crate) fn read_on<'a>(&'a self, stream: &'a Stream) -> Result<Reading<'a, T>> {
        Ok(Reading { start: self.after_last_write(stream)?, buffer: self, stream })
    }

    /// Readies `stream` to write the buffer. Keep the result until that work is enqueued.
    pub(crate) fn write_on<'a>(&'a mut self, stream: &'a Stream) -> Result<Writing<'a, T>> {
        let start = self.after_last_write(stream)?;
        self.reads.get_mut().iter().try_for_each(|mark| order(stream, mark))?;
        Ok(Writing { start, buffer: self, stream })
    }

    fn after_last_write(&self, stream: &Stream) -> Result<*mut c_void> {
        let memory = self.memory.as_ref().expect("only Drop takes the memory");
        if memory.device() != stream.device() {
            return Err(Error::invalid_argument(format!(
                "the buffer is on {:?}, but the stream belongs to another device, or to \
                 another handle of the same device: {:?}",
                memory.device(),
                stream.device()
            )));
        }
        // A failed stream takes no work, and a mark on it would ruin the buffer for nothing.
        stream.check()?;
        self.write.iter().try_for_each(|mark| order(stream, mark))?;
        Ok(memory.as_ptr())
    }
}

/// A buffer that is lent to a stream for reading. `Drop` notes the stream's work in the buffer, so
/// that neither an error nor a panic skips that.
pub(crate) struct Reading<'a, T> {
    pub(crate) start: *mut c_void,
    buffer: &'a Buffer<T>,
    stream: &'a Stream,
}

/// As [`Reading`], for writing.
pub(crate) struct Writing<'a, T> {
    pub(crate) start: *mut c_void,
    buffer: &'a mut Buffer<T>,
    stream: &'a Stream,
}

impl<T> Drop for Reading<'_, T> {
    fn drop(&mut self) {
        let mut reads = self.buffer.reads.lock();
        match reads.iter_mut().find(|mark| mark.stream == *self.stream) {
            Some(mark) => mark.renew(),
            None => {
                reads.retain(|mark| !mark.is_passed());
                reads.push(self.stream.mark());
            }
        }
    }
}

impl<T> Drop for Writing<'_, T> {
    fn drop(&mut self) {
        match &mut self.buffer.write {
            Some(mark) if mark.stream == *self.stream => mark.renew(),
            write => *write = Some(self.stream.mark()),
        }
        self.buffer.reads.get_mut().clear();
    }
}

#[inline]
fn order(stream: &Stream, earlier: &Mark) -> Result<()> {
    if earlier.stream == *stream || earlier.is_passed() {
        return Ok(());
    }
    stream.wait_event(&earlier.stream.record()?)
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let marks = self.write.iter().chain(self.reads.get_mut().iter());
        let finish = |mark: &Mark| {
            !mark.stream.device().handle().is_inherited() && mark.stream.sync().is_ok()
        };
        let unfinished = marks.filter(|mark| !mark.is_passed() && !finish(mark));
        let failed: Vec<Stream> = unfinished.map(|mark| mark.stream.clone()).collect();
        // An adopted stream's owner may destroy it after this.
        if failed.iter().any(|stream| stream.is_adopted() && !stream.is_unused()) {
            std::mem::forget(self.memory.take());
        } else if !failed.is_empty() {
            let own: Vec<Stream> = failed.into_iter().filter(|it| !it.is_adopted()).collect();
            deferred::release_when(self.memory.take(), move |_| own.iter().all(Stream::is_unused));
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
        let source = buffer.read_on(self)?;
        self.lend(vec![T::default(); buffer.len()], move |values| {
            let bytes = size_of_val(&values[..]);
            let copy =
                Memcpy::new(CopyKind::ToHost, values.as_mut_ptr().cast(), source.start, bytes);
            // SAFETY: both hold that many bytes, and `lend` keeps the values until the end.
            let enqueued = unsafe { self.copy(copy) };
            drop(source);
            enqueued
        })
    }

    /// Covers `buffer` with repeats of `pattern`.
    fn fill<T: Element>(&self, buffer: &mut Buffer<T>, pattern: Vec<T>) -> Result<()> {
        let (total, target) = (buffer.len() * size_of::<T>(), buffer.write_on(self)?);
        let enqueue = move |pattern: &mut Vec<T>| {
            let (source, piece) = (pattern.as_ptr().cast(), size_of_val(&pattern[..]));
            let enqueued = (0..total).step_by(piece.max(1)).try_for_each(|offset| {
                let (start, bytes) =
                    (target.start.wrapping_byte_add(offset), piece.min(total - offset));
                // SAFETY: both hold that many bytes, and `lend` keeps the pattern until the end.
                unsafe { self.copy(Memcpy::new(CopyKind::ToDevice, start, source, bytes)) }
            });
            drop(target);
            enqueued
        };
        self.lend(pattern, enqueue).map(drop)
    }

    /// Gives `host_memory` back once the work of `enqueue` is done. A panic leaks it.
    fn lend<T: Element>(
        &self,
        host_memory: Vec<T>,
        enqueue: impl FnOnce(&mut Vec<T>) -> Result<()>,
    ) -> Result<Vec<T>> {
        let mut lent = ManuallyDrop::new(host_memory);
        let outcome = enqueue(&mut lent).and_then(|()| self.sync());
        match outcome {
            Ok(()) => Ok(ManuallyDrop::into_inner(lent)),
            Err(error) if self.is_adopted() => Err(error),
            Err(error) => {
                // SAFETY: the stream is not adopted.
                unsafe { self.release_after_work(ManuallyDrop::into_inner(lent)) };
                Err(error)
            }
        }
    }
}
