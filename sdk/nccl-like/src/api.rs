//! The collective library's functions, under the vendor's names.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cclkit_adaptor::{Error, Result};

use crate::{Search, SharedLibrary, Vendor, out, text};

pub(crate) type Handle = *mut c_void;
type In = *const c_void;
type Out = *mut c_void;

/// C passes a struct by value, and an array as a pointer.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Id<Bytes>(pub(crate) Bytes);

/// `ncclConfig_t` as 2.14 had it. Later versions give the fields that follow their defaults.
#[repr(C)]
pub(crate) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// Fills the padding, where later versions have a field.
    undefined: c_int,
}

impl Config {
    pub(crate) const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21400,
        blocking: 0,
        undefined: c_int::MIN,
    };
}

pub(crate) const IN_PROGRESS: c_int = 7;
pub(crate) const SCALAR_ON_HOST: c_int = 1;

macro_rules! api {
    ($($name:ident($($argument:ty),*) -> $result:ty;)+) => {
        #[expect(non_snake_case, reason = "the fields have NCCL's names")]
        pub(crate) struct Api<V: Vendor> {
            pub(crate) library: SharedLibrary,
            pub(crate) version: Option<i32>,
            $(pub(crate) $name: Option<unsafe extern "C" fn($($argument),*) -> $result>,)+
        }

        const NAMES: &[&str] = &[$(stringify!($name)),+];

        impl<V: Vendor> Api<V> {
            fn resolve(library: SharedLibrary) -> Self {
                // SAFETY: `Vendor` promises these prototypes.
                unsafe {
                    Self { $($name: library.get(&symbol::<V>(stringify!($name))),)+ library, version: None }
                }
            }
        }
    };
}

api! {
    GetVersion(*mut c_int) -> c_int;
    GetErrorString(c_int) -> *const c_char;
    GetLastError(Handle) -> *const c_char;
    GetUniqueId(*mut Id<V::Id>) -> c_int;
    CommInitRank(*mut Handle, c_int, Id<V::Id>, c_int) -> c_int;
    CommInitRankConfig(*mut Handle, c_int, Id<V::Id>, c_int, *mut Config) -> c_int;
    CommDestroy(Handle) -> c_int;
    CommAbort(Handle) -> c_int;
    CommGetAsyncError(Handle, *mut c_int) -> c_int;
    GroupStart() -> c_int;
    GroupEnd() -> c_int;
    RedOpCreatePreMulSum(*mut c_int, Out, c_int, c_int, Handle) -> c_int;
    RedOpDestroy(c_int, Handle) -> c_int;
    AllReduce(In, Out, usize, c_int, c_int, Handle, Handle) -> c_int;
    Reduce(In, Out, usize, c_int, c_int, c_int, Handle, Handle) -> c_int;
    ReduceScatter(In, Out, usize, c_int, c_int, Handle, Handle) -> c_int;
    Broadcast(In, Out, usize, c_int, c_int, Handle, Handle) -> c_int;
    AllGather(In, Out, usize, c_int, Handle, Handle) -> c_int;
    AlltoAll(In, Out, usize, c_int, Handle, Handle) -> c_int;
    Gather(In, Out, usize, c_int, c_int, Handle, Handle) -> c_int;
    Scatter(In, Out, usize, c_int, c_int, Handle, Handle) -> c_int;
    Send(In, usize, c_int, c_int, Handle, Handle) -> c_int;
    Recv(Out, usize, c_int, c_int, Handle, Handle) -> c_int;
}

const REQUIRED: &[&str] =
    &["GetUniqueId", "CommInitRank", "CommDestroy", "AllReduce", "Send", "Recv"];

/// Calls a function of an [`Api`] that returns a result code.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        match $api.$name {
            Some(function) => $api.check(stringify!($name), function($($argument),*)),
            None => Err($api.lacks(stringify!($name))),
        }
    };
}
pub(crate) use call;

pub(crate) fn symbol<V: Vendor>(name: &str) -> String {
    match V::RENAMED.iter().find(|(ours, _)| *ours == name) {
        Some((_, theirs)) => (*theirs).to_owned(),
        None => format!("{}{name}", V::PREFIX),
    }
}

/// NCCL's numbering: 22707 is 2.27.7, and up to 2.8 the minor version had one digit.
pub(crate) fn version_text(code: i32) -> String {
    let major_unit = if code < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100)
}

impl<V: Vendor> Api<V> {
    pub(crate) fn load() -> Result<Self> {
        if let Some((name, _)) = V::RENAMED.iter().find(|(name, _)| !NAMES.contains(name)) {
            return Err(Error::invalid_argument(format!("`RENAMED` lists the unknown {name:?}"))
                .with_help(format!("use one of: {}", NAMES.join(", "))));
        }
        let variable = format!("CCLKIT_{}_LIBRARY", V::NAME.to_uppercase());
        let search = Search::new(V::LIBRARY).variable(&variable).folders(V::folders());
        let mut api = Self::resolve(search.load()?);
        if api.GetVersion.is_some() {
            // SAFETY: it writes one int.
            api.version = Some(out(|version| unsafe { call!(api, GetVersion(version)) })?);
        }
        if let Some(version) = api.version.filter(|&version| version < V::OLDEST_VERSION) {
            let [found, oldest] = [version, V::OLDEST_VERSION].map(version_text);
            let path = api.library.path().display();
            return Err(Error::unavailable(format!("{path} is version {found}, which is too old"))
                .with_help(format!("install {oldest} or later, or set {variable} to one")));
        }
        for name in REQUIRED {
            // SAFETY: any symbol has an address.
            unsafe { api.library.require::<Handle>(&symbol::<V>(name)) }?;
        }
        Ok(api)
    }

    pub(crate) fn non_blocking(&self) -> bool {
        V::NON_BLOCKING && self.CommInitRankConfig.is_some() && self.CommGetAsyncError.is_some()
    }

    /// "In progress" is no error: `Comm` then waits for the outcome.
    #[inline]
    pub(crate) fn check(&self, name: &str, code: c_int) -> Result<()> {
        if code == 0 || V::NON_BLOCKING && code == IN_PROGRESS {
            return Ok(());
        }
        Err(self.error(code).context(symbol::<V>(name)))
    }

    #[cold]
    pub(crate) fn error(&self, code: c_int) -> Error {
        // SAFETY: both return static strings, and the second ignores its communicator.
        let (meaning, detail) = unsafe {
            (
                self.GetErrorString.and_then(|function| text(function(code))),
                self.GetLastError.and_then(|function| text(function(std::ptr::null_mut()))),
            )
        };
        let meaning = meaning.unwrap_or_else(|| "failed".to_owned());
        Error::vendor(code, detail.map_or(meaning.clone(), |detail| format!("{meaning}: {detail}")))
    }

    #[cold]
    pub(crate) fn lacks(&self, name: &str) -> Error {
        let path = self.library.path().display();
        Error::unsupported(format!("{path} has no function `{}`", symbol::<V>(name)))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_read_in_both_of_nccls_numberings() {
        assert_eq!([2708, 21403, 23007].map(super::version_text), ["2.7.8", "2.14.3", "2.30.7"]);
    }
}
