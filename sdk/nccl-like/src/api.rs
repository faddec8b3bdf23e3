//! The collective library's functions, under the vendor's names.
//!
//! The types have NCCL's names, so that `scripts/interop nccl` can hold them to `nccl.h`.

#![expect(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "NCCL's names")]

use std::ffi::{c_char, c_int, c_uint, c_void};

use cclkit_adaptor::{Error, Library, Result};

use crate::description::Description;
use crate::function::{Function, Kind, Prototype};
use crate::{Search, SharedLibrary, Vendor, out, text};

/// A communicator, stream or event.
pub(crate) type Handle = *mut c_void;

type ncclComm_t = *mut c_void;
type cudaStream_t = *mut c_void;
type ncclResult_t = c_int;
type ncclDataType_t = c_int;
type ncclRedOp_t = c_int;
type ncclScalarResidence_t = c_int;

pub(crate) const ncclInProgress: c_int = 7;
pub(crate) const ncclScalarHostImmediate: c_int = 1;
const NCCL_API_MAGIC: c_uint = 0xcafe_beef;

/// The address of an id, whose size only the description knows. A pointer to one is that address too.
pub(crate) struct ncclUniqueId(pub(crate) *mut u8);

/// As 2.14 had it. Later versions give the fields that follow their defaults.
#[repr(C)]
pub(crate) struct ncclConfig_t {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// Padding in 2.14.
    cgaClusterSize: c_int,
}

impl ncclConfig_t {
    pub(crate) const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: NCCL_API_MAGIC,
        version: 21400,
        blocking: 0,
        cgaClusterSize: c_int::MIN,
    };
}

/// A parameter's or a result's type, as a word of [`Function::call`].
trait AsWord {
    const KIND: Kind;
    fn word(self) -> usize;
}

macro_rules! as_word {
    ($($kind:ident: $($type:ty),+;)+) => {$($(
        impl AsWord for $type {
            const KIND: Kind = Kind::$kind;
            #[inline]
            fn word(self) -> usize {
                self as usize
            }
        }
    )+)+};
}

as_word! {
    In: c_int, usize, *const c_void, *mut c_void;
    Out: *mut c_int, *mut ncclComm_t, *mut ncclUniqueId, *mut ncclConfig_t;
}

impl AsWord for ncclUniqueId {
    const KIND: Kind = Kind::Id;
    fn word(self) -> usize {
        self.0 as usize
    }
}

/// Each function is a field, and a method that gives `None` where the library lacks it.
macro_rules! api {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)+) => {
        pub(crate) struct Api {
            pub(crate) library: SharedLibrary,
            pub(crate) description: Description,
            pub(crate) version: Option<i32>,
            $(pub(crate) $name: Option<Function>,)+
        }

        /// Every function of the collective library that the engine calls.
        pub const PROTOTYPES: &[Prototype] = &[$(Prototype {
            name: stringify!($name),
            parameters: &[$((stringify!($parameter), <$type>::KIND)),*],
        }),+];

        impl Api {
            fn resolve(library: SharedLibrary, description: Description, device: usize) -> Self {
                let find = |name| Function::find(&library, description.functions.get(name)?, device);
                Self { $($name: find(stringify!($name)),)+ library, description, version: None }
            }

            $(#[inline]
            #[allow(clippy::too_many_arguments, reason = "NCCL's prototypes")]
            pub(crate) unsafe fn $name(&self, $($parameter: $type),*) -> Option<$result> {
                // SAFETY: the description's maker vouches for the binding, and the caller for the rest.
                Some(unsafe { self.$name.as_ref()?.call(&[$($parameter.word()),*]) } as $result)
            })+
        }
    };
}

api! {
    fn GetVersion(version: *mut c_int) -> ncclResult_t;
    fn GetErrorString(code: ncclResult_t) -> *const c_char;
    fn GetLastError(comm: ncclComm_t) -> *const c_char;
    fn GetUniqueId(id: *mut ncclUniqueId) -> ncclResult_t;
    fn CommInitRank(comm: *mut ncclComm_t, ranks: c_int, id: ncclUniqueId, rank: c_int) -> ncclResult_t;
    fn CommInitRankConfig(
        comm: *mut ncclComm_t, ranks: c_int, id: ncclUniqueId, rank: c_int, config: *mut ncclConfig_t
    ) -> ncclResult_t;
    fn CommDestroy(comm: ncclComm_t) -> ncclResult_t;
    fn CommAbort(comm: ncclComm_t) -> ncclResult_t;
    fn CommGetAsyncError(comm: ncclComm_t, state: *mut ncclResult_t) -> ncclResult_t;
    fn CommRegister(
        comm: ncclComm_t, buffer: *mut c_void, bytes: usize, handle: *mut *mut c_void
    ) -> ncclResult_t;
    fn CommDeregister(comm: ncclComm_t, handle: *mut c_void) -> ncclResult_t;
    fn GroupStart() -> ncclResult_t;
    fn GroupEnd() -> ncclResult_t;
    fn RedOpCreatePreMulSum(
        op: *mut ncclRedOp_t, factor: *mut c_void, dtype: ncclDataType_t,
        residence: ncclScalarResidence_t, comm: ncclComm_t
    ) -> ncclResult_t;
    fn RedOpDestroy(op: ncclRedOp_t, comm: ncclComm_t) -> ncclResult_t;
    fn AllReduce(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        op: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn Reduce(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        op: ncclRedOp_t, root: c_int, comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn ReduceScatter(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        op: ncclRedOp_t, comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn Broadcast(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        root: c_int, comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn AllGather(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn AlltoAll(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn Gather(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        root: c_int, comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn Scatter(
        send: *const c_void, recv: *mut c_void, count: usize, dtype: ncclDataType_t,
        root: c_int, comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn Send(
        send: *const c_void, count: usize, dtype: ncclDataType_t, peer: c_int,
        comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
    fn Recv(
        recv: *mut c_void, count: usize, dtype: ncclDataType_t, peer: c_int,
        comm: ncclComm_t, stream: cudaStream_t
    ) -> ncclResult_t;
}

/// Those of the [`PROTOTYPES`] that every library must have.
pub const REQUIRED: &[&str] =
    &["GetUniqueId", "CommInitRank", "CommDestroy", "AllReduce", "Send", "Recv"];

/// Calls a function of an [`Api`] that returns a result code.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        match $api.$name($($argument),*) {
            Some(code) => $api.check(stringify!($name), code),
            None => Err($api.lacks(stringify!($name))),
        }
    };
}
pub(crate) use call;

/// NCCL's numbering: 22707 is 2.27.7, and up to 2.8 the minor version had one digit.
pub(crate) fn version_text(code: i32) -> String {
    let major_unit = if code < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100)
}

impl Api {
    pub(crate) fn load<V: Vendor>() -> Result<Self> {
        let description = Description::of::<V>(PROTOTYPES)?;
        let variable = format!("CCLKIT_{}_LIBRARY", V::NAME.to_uppercase());
        let search = Search::new(V::LIBRARY).variable(&variable).folders(V::folders());
        // SAFETY: `Vendor` promises these prototypes. None of them takes the device.
        let api = unsafe { Self::new(search.load()?, description, 0) }?;
        if let Some(version) = api.version.filter(|&version| version < V::OLDEST_VERSION) {
            let [found, oldest] = [version, V::OLDEST_VERSION].map(version_text);
            let path = api.library.path().display();
            return Err(Error::unavailable(format!("{path} is version {found}, which is too old"))
                .with_help(format!("install {oldest} or later, or set {variable} to one")));
        }
        for name in REQUIRED {
            // SAFETY: any symbol has an address.
            unsafe { api.library.require::<Handle>(api.symbol(name)) }?;
        }
        Ok(api)
    }

    /// # Safety
    /// `description` is true of `library`.
    pub(crate) unsafe fn new(
        library: SharedLibrary,
        description: Description,
        device: usize,
    ) -> Result<Self> {
        let mut api = Self::resolve(library, description, device);
        if api.GetVersion.is_some() {
            // SAFETY: it writes one int.
            api.version = Some(out(|version| unsafe { call!(api, GetVersion(version)) })?);
        }
        Ok(api)
    }

    pub(crate) fn describe(&self) -> Library {
        self.library.describe(self.version.map(version_text))
    }

    fn symbol<'a>(&'a self, name: &'a str) -> &'a str {
        self.description.functions.get(name).map_or(name, |binding| &binding.symbol)
    }

    pub(crate) fn has_registration(&self) -> bool {
        self.CommRegister.is_some() && self.CommDeregister.is_some()
    }

    pub(crate) fn has_non_blocking(&self) -> bool {
        let has_calls = self.CommInitRankConfig.is_some() && self.CommGetAsyncError.is_some();
        let first = self.description.non_blocking_from;
        has_calls && first.is_some_and(|first| self.version.unwrap_or(0) >= first)
    }

    /// "In progress" is no error: `Comm` then waits for the outcome.
    #[inline]
    pub(crate) fn check(&self, name: &str, code: c_int) -> Result<()> {
        if code == 0 || code == ncclInProgress && self.has_non_blocking() {
            return Ok(());
        }
        Err(self.error(code).context(self.symbol(name)))
    }

    #[cold]
    pub(crate) fn error(&self, code: c_int) -> Error {
        // SAFETY: both return static strings, and the second ignores its communicator.
        let (meaning, detail) = unsafe {
            (
                self.GetErrorString(code).and_then(|meaning| text(meaning)),
                self.GetLastError(std::ptr::null_mut()).and_then(|detail| text(detail)),
            )
        };
        let meaning = meaning.unwrap_or_else(|| "failed".to_owned());
        Error::vendor(code, detail.map_or(meaning.clone(), |detail| format!("{meaning}: {detail}")))
    }

    #[cold]
    pub(crate) fn lacks(&self, name: &str) -> Error {
        let path = self.library.path().display();
        Error::unsupported(format!("{path} has no function `{}`", self.symbol(name)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_read_in_both_of_nccls_numberings() {
        assert_eq!([2708, 21403, 23007].map(super::version_text), ["2.7.8", "2.14.3", "2.30.7"]);
    }
}
