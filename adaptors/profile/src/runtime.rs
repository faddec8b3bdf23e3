//! The section `[runtime]`: the device runtime's calls, under CUDA's names.

use std::sync::Arc;

use cclkit_adaptor::{CopyKind, Error, Progress, Result};
use cclkit_nccl_like::engine::{Function, Kind, Prototype};
use cclkit_nccl_like::{SharedLibrary, out, text};

use crate::document::{Document, Entry, Place};
use crate::functions::{self, Context, Wanted};
use crate::library::{Location, check_functions};

const FUNCTIONS: &str = "runtime.functions";

macro_rules! prototypes {
    ($($name:ident($($parameter:ident: $kind:ident),*);)+) => {
        /// Each is its own place in [`PROTOTYPES`].
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Name { $($name),+ }

        /// Every function of the runtime that a profile's device calls.
        pub const PROTOTYPES: &[Prototype] = &[$(Prototype {
            name: stringify!($name),
            parameters: &[$((stringify!($parameter), Kind::$kind)),*],
        }),+];
    };
}

prototypes! {
    GetErrorString(code: In);
    GetDeviceCount(count: Out);
    GetDevice(device: Out);
    SetDevice(device: In);
    Malloc(memory: Out, bytes: In);
    Free(memory: In);
    MemcpyAsync(dst: In, src: In, bytes: In, kind: In, stream: In);
    Memcpy(dst: In, src: In, bytes: In, kind: In);
    StreamCreate(stream: Out);
    StreamDestroy(stream: In);
    StreamQuery(stream: In);
    StreamSynchronize(stream: In);
    EventCreate(event: Out);
    EventRecord(event: In, stream: In);
    EventQuery(event: In);
    StreamWaitEvent(stream: In, event: In);
    EventDestroy(event: In);
    StreamBeginCapture(stream: In);
    StreamEndCapture(stream: In, graph: Out);
    GraphDestroy(graph: In);
    StreamIsCapturing(stream: In, capturing: Out);
    GraphInstantiate(executable: Out, graph: In);
    GraphLaunch(executable: In, stream: In);
    GraphExecDestroy(executable: In);
    ThreadExchangeStreamCaptureMode(mode: Out);
}

/// One of each group will do.
pub const REQUIRED: &[&[&str]] = &[
    &["GetDeviceCount"],
    &["SetDevice"],
    &["Malloc"],
    &["Free"],
    &["MemcpyAsync", "Memcpy"],
    &["StreamCreate"],
    &["StreamDestroy"],
    &["StreamQuery", "StreamSynchronize"],
];

/// For `connects_on_first_use`.
const CAPTURE: &[&[&str]] = &[&["StreamBeginCapture"], &["StreamEndCapture"], &["GraphDestroy"]];

/// For the feature `capture`, beside those.
const GRAPHS: &[&[&str]] =
    &[&["StreamIsCapturing"], &["GraphInstantiate"], &["GraphLaunch"], &["GraphExecDestroy"]];

/// What the profile says.
#[derive(Debug)]
pub(crate) struct RuntimeProfile {
    /// `None` for one that the collective library holds, or is linked to.
    location: Option<Location>,
    functions: Vec<Wanted>,
    required: Vec<&'static [&'static str]>,
    /// To the device, to the host, and on the device.
    copy_kinds: [i32; 3],
    not_ready: Vec<i32>,
    not_ready_place: Place,
}

impl RuntimeProfile {
    pub(crate) fn read(
        document: &Document,
        variable: String,
        connects_on_first_use: bool,
        captures: bool,
    ) -> Result<Self> {
        let groups =
            [(REQUIRED, true), (CAPTURE, connects_on_first_use || captures), (GRAPHS, captures)];
        let prefix = document.require("runtime", "prefix", r#""cuda""#)?;
        let context = Context { prefix, id_bytes: 0, has_streams: true };
        let kind = |key, example| document.require("runtime", key, example)?.number();
        let not_ready = document.require("runtime", "not_ready", "600")?;
        let files = document.get("runtime", "files").filter(|files| !files.is_off());
        Ok(Self {
            location: files.map(|files| Location::read(document, files, variable)).transpose()?,
            functions: functions::read(document, FUNCTIONS, PROTOTYPES, &context)?,
            required: groups.iter().filter(|it| it.1).flat_map(|it| it.0).copied().collect(),
            copy_kinds: [kind("to_device", "1")?, kind("to_host", "2")?, kind("on_device", "3")?],
            not_ready: not_ready.items().iter().map(Entry::number).collect::<Result<_>>()?,
            not_ready_place: not_ready.place.clone(),
        })
    }
}

/// The loaded runtime, for one device.
pub(crate) struct Runtime {
    profile: Arc<RuntimeProfile>,
    functions: Vec<Option<Function>>,
}

impl Runtime {
    pub(crate) fn load(
        profile: &Arc<RuntimeProfile>,
        collectives: &SharedLibrary,
        device: usize,
    ) -> Result<Self> {
        let library =
            profile.location.as_ref().map_or_else(|| Ok(collectives.clone()), Location::load)?;
        check_functions(&library, &profile.functions, &profile.required, FUNCTIONS)?;
        let find = |prototype: &Prototype| {
            let wanted = profile.functions.iter().find(|it| it.name == prototype.name)?;
            Function::find(&library, &wanted.binding, device)
        };
        Ok(Self { profile: Arc::clone(profile), functions: PROTOTYPES.iter().map(find).collect() })
    }

    #[inline]
    pub(crate) fn has(&self, name: Name) -> bool {
        self.functions[name as usize].is_some()
    }

    /// The calling thread's device. Some runtimes fail where the thread has none yet.
    #[inline]
    pub(crate) fn current_device(&self) -> Option<usize> {
        // SAFETY: it writes one index.
        let ask = |index: *mut usize| unsafe { self.call(Name::GetDevice, &[index as usize]) };
        self.has(Name::GetDevice).then(|| out(ask).ok())?.filter(|&index| index as i32 >= 0)
    }

    pub(crate) fn copy_kind(&self, kind: CopyKind) -> usize {
        self.profile.copy_kinds[match kind {
            CopyKind::ToDevice => 0,
            CopyKind::ToHost => 1,
            CopyKind::OnDevice => 2,
        }] as usize
    }

    /// # Safety
    /// The profile is true, and `parameters` are fit for the prototype.
    #[inline(always)]
    pub(crate) unsafe fn call(&self, name: Name, parameters: &[usize]) -> Result<()> {
        // SAFETY: the caller's promise.
        match unsafe { self.code(name, parameters) }? {
            0 => Ok(()),
            code => Err(self.error(name, code)),
        }
    }

    /// # Safety
    /// As above, for a function that takes one stream or event.
    pub(crate) unsafe fn query(&self, name: Name, handle: usize) -> Result<Progress> {
        // SAFETY: the caller's promise.
        match unsafe { self.code(name, &[handle]) }? {
            0 => Ok(Progress::Done),
            code if self.profile.not_ready.contains(&code) => Ok(Progress::Pending),
            code => {
                let place = &self.profile.not_ready_place;
                Err(match place.is_bundled() {
                    true => self.error(name, code),
                    false => self.error(name, code).with_help(format!(
                        "if that code means \"not ready\", write not_ready = {code} at {place}"
                    )),
                })
            }
        }
    }

    #[inline(always)]
    unsafe fn code(&self, name: Name, parameters: &[usize]) -> Result<i32> {
        match &self.functions[name as usize] {
            // SAFETY: the caller's promise.
            Some(function) => Ok(unsafe { function.call(parameters) } as i32),
            None => Err(lacks(name)),
        }
    }

    #[cold]
    fn error(&self, name: Name, code: i32) -> Error {
        let function = |name: Name| self.functions[name as usize].as_ref();
        // SAFETY: it takes a code, and returns a static text.
        let meaning = function(Name::GetErrorString)
            .and_then(|function| unsafe { text(function.call(&[code as usize]) as _) });
        let symbol = function(name).map_or("the runtime", |function| &function.binding.symbol);
        Error::vendor(code, meaning.unwrap_or("failed".into())).context(symbol)
    }
}

#[cold]
fn lacks(name: Name) -> Error {
    Error::unsupported(format!(
        "the device runtime that the profile names has no function {name:?}"
    ))
}
