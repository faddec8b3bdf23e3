//! Stream capture, by CUDA's rules.
//!
//! Work on a stream that is being captured is recorded. Another stream joins the capture by waiting
//! for an event from it, and the first must wait for all of them before the end. Waiting for such a
//! stream or event, or for an event from outside, is an error that also invalidates the capture. So is
//! allocating or freeing, as the [`CaptureMode`] says.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use cclkit_adaptor::{Error, Result};
use parking_lot::Mutex;

use crate::captured_event::{CapturedEvent, Validity};
use crate::{Stream, Work};

type Node = Arc<dyn Fn() -> Result<Work> + Send + Sync>;
/// What a graph keeps alive.
pub type Retained = Arc<Mutex<Vec<Box<dyn Send>>>>;

static OPEN: Mutex<Vec<Arc<Capture>>> = Mutex::new(Vec::new());

thread_local!(static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) });

/// Which threads a capture keeps from unsafe calls, and which captures a thread heeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureMode {
    /// All.
    Global,
    /// Only its own.
    ThreadLocal,
    /// None.
    Relaxed,
}

impl CaptureMode {
    /// Makes this the calling thread's mode, and returns the one before.
    pub fn exchange(self) -> Self {
        THREAD_MODE.replace(self)
    }
}

pub(crate) struct Capture {
    origin: usize,
    mode: CaptureMode,
    thread: ThreadId,
    retained: Retained,
    pub(crate) validity: Arc<Validity>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    nodes: Vec<Node>,
    /// For each stream in the capture, the nodes that its next one comes after.
    after: BTreeMap<usize, BTreeSet<usize>>,
}

/// Captured work.
#[derive(Clone)]
pub struct Graph {
    nodes: Vec<Node>,
    retained: Retained,
}

impl Capture {
    fn join(&self, stream: &Stream, event: &CapturedEvent) {
        self.state.lock().after.entry(stream.handle()).or_default().extend(&event.after);
    }
}

pub(crate) fn is_any_open() -> bool {
    !OPEN.lock().is_empty()
}

/// Fails, and invalidates the capture, if one keeps this thread from a call such as an allocation.
pub fn check_unsafe_call(what: &str) -> Result<()> {
    let (open, mode) = (OPEN.lock(), THREAD_MODE.get());
    let forbids = |capture: &&Arc<Capture>| match (capture.mode, mode) {
        (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
        (CaptureMode::Global, CaptureMode::Global) => true,
        _ => capture.thread == thread::current().id(),
    };
    open.iter().find(forbids).map_or(Ok(()), |capture| Err(capture.validity.violate(what)))
}

impl Stream {
    pub(crate) fn capture(&self) -> Option<Arc<Capture>> {
        let is_ours = |it: &&Arc<Capture>| it.state.lock().after.contains_key(&self.handle());
        OPEN.lock().iter().find(is_ours).cloned()
    }

    /// Whether it is being captured, also if the capture is invalid.
    pub fn is_capturing(&self) -> bool {
        self.capture().is_some()
    }

    /// The error that has invalidated its capture, if any.
    pub fn check_capture(&self) -> Result<()> {
        self.capture().map_or(Ok(()), |capture| capture.validity.check())
    }

    /// Starts to capture it.
    pub fn begin_capture(&self, mode: CaptureMode) -> Result<()> {
        if self.is_capturing() {
            return Err(Error::invalid_argument(
                "cannot begin a graph capture: the stream is being captured already",
            ));
        }
        let (origin, thread) = (self.handle(), thread::current().id());
        let state = State { after: [(origin, BTreeSet::new())].into(), ..State::default() }.into();
        let (retained, validity) = Default::default();
        OPEN.lock().push(Arc::new(Capture { origin, mode, thread, retained, validity, state }));
        Ok(())
    }

    /// Ends its capture, also if that fails.
    pub fn end_capture(&self) -> Result<Graph> {
        let refused = |text| Err(Error::invalid_argument(text));
        let Some(capture) = self.capture().filter(|capture| capture.origin == self.handle()) else {
            return refused("no capture was begun on the stream");
        };
        OPEN.lock().retain(|other| !Arc::ptr_eq(other, &capture));
        capture.validity.check()?;
        let State { nodes, after } = std::mem::take(&mut *capture.state.lock());
        if capture.mode != CaptureMode::Relaxed && capture.thread != thread::current().id() {
            return refused("the capture was begun on another thread");
        }
        if after[&capture.origin].len() < nodes.len() {
            return refused("the capture has work on a stream that the first has not waited for");
        }
        Ok(Graph { nodes, retained: Arc::clone(&capture.retained) })
    }

    /// Queues the work that `make` gives. In a capture, `make` is called again for each launch.
    pub fn enqueue(&self, make: impl Fn() -> Result<Work> + Send + Sync + 'static) -> Result<()> {
        let work = make()?;
        let Some(capture) = self.capture() else { return self.submit(work) };
        capture.validity.check()?;
        let State { nodes, after } = &mut *capture.state.lock();
        after.entry(self.handle()).or_default().insert(nodes.len());
        nodes.push(Arc::new(make));
        Ok(())
    }

    /// What the graph of its capture will keep until it is dropped and its launches have finished.
    pub fn retained(&self) -> Result<Retained> {
        let retained = self.capture().map(|capture| Arc::clone(&capture.retained));
        retained
            .ok_or_else(|| Error::invalid_argument("the stream is not being captured into a graph"))
    }

    pub(crate) fn record_in_capture(&self) -> Option<CapturedEvent> {
        let capture = self.capture()?;
        let after = capture.state.lock().after.get(&self.handle())?.clone();
        Some(CapturedEvent { validity: Arc::clone(&capture.validity), after })
    }

    /// Whether the wait for `event` belongs to a capture.
    pub(crate) fn hold_in_capture(&self, event: Option<&CapturedEvent>) -> bool {
        let is_its = |capture: &Capture| {
            event.is_some_and(|event| Arc::ptr_eq(&event.validity, &capture.validity))
        };
        match (self.capture(), event) {
            (None, None) => return false,
            (Some(own), Some(event)) if is_its(&own) => own.join(self, event),
            (Some(own), _) => drop(own.validity.violate("waiting for an event from outside")),
            (None, Some(event)) => {
                OPEN.lock().iter().filter(|it| is_its(it)).for_each(|it| it.join(self, event));
            }
        }
        true
    }
}

impl Graph {
    /// Queues the captured work on `stream`, in the order in which it was captured.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        self.nodes.iter().try_for_each(|make| stream.submit(make()?))?;
        let retained = Arc::clone(&self.retained);
        stream.submit(Work::new(move || {
            drop(retained);
            Ok(())
        }))
    }
}
