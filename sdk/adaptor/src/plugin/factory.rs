//! Adaptors that are made at run time, from a file or from a spec such as `torch:gloo`.
//!
//! [`Adaptor`]'s functions that take no device cannot tell one such adaptor from another, so a
//! [`Factory`] answers in their place. Factories are linked into the host, and cross no C ABI.

use std::ffi::c_void;
use std::path::Path;

use super::shims;
use crate::abi::cclkit_adaptor;
use crate::{Adaptor, Error, Library, Open, RankEnvironment, Result};

/// A way to make adaptors. Register it with `cclkit_adaptor::__private::inventory::submit!`.
pub enum Source {
    /// For a path that ends in `.EXTENSION`, and for `cclkit_NAME.EXTENSION` on
    /// `CCLKIT_PLUGIN_PATH`. `load` must run no code of the file's, since it is not screened.
    File {
        /// In lower case, with no dot.
        extension: &'static str,
        /// Takes the file's canonical path.
        load: fn(&Path) -> Result<Box<dyn Factory>>,
    },
    /// For `SCHEME:REST`.
    Scheme {
        /// In lower case, with no colon.
        scheme: &'static str,
        /// Takes `REST`, trimmed.
        load: fn(&str) -> Result<Box<dyn Factory>>,
    },
    /// One adaptor that is chosen by its name. Every search makes it, so that must be quick.
    Bundled(fn() -> Box<dyn Factory>),
}

inventory::collect!(Source);

/// Each method stands for the item of the same name in [`Adaptor`].
#[expect(missing_docs, reason = "the trait's docs state it once")]
pub trait Factory: Send + Sync {
    fn name(&self) -> &str;

    /// The table of the adaptor that `open` returns: [`Slots::of`] it.
    fn slots(&self) -> Slots;

    fn open(&self, request: &Open) -> Result<Opened>;

    fn probe(&self) -> Result<Library>;

    fn device_count(&self) -> Result<Option<usize>>;

    fn rank_environment(&self, local_rank: usize, local_ranks: usize) -> Result<RankEnvironment>;

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    fn select_device(&self, _index: usize) -> Result<()> {
        Err(Error::unsupported("the adaptor does not implement `select_device`"))
    }

    /// What finds it again in another process, unless it came from a file.
    fn spec(&self) -> String {
        self.name().to_owned()
    }
}

/// The C table of an [`Adaptor`], and which type that is.
pub struct Slots {
    /// Its name and its slots that take no device are not used.
    pub table: cclkit_adaptor,
    /// What [`Opened::adaptor`] must be.
    pub adaptor: std::any::TypeId,
}

impl Slots {
    /// The table of `A`, with this version and `A`'s options.
    pub fn of<A: Adaptor>(version: &str) -> Self {
        Self { table: shims::table::<A>(version), adaptor: std::any::TypeId::of::<A>() }
    }
}

/// An open device, as the slots of its adaptor take it.
pub struct Opened(Box<dyn std::any::Any>);

impl Opened {
    /// Hands `device` over to the host.
    pub fn new(device: impl Adaptor) -> Self {
        Self(Box::new(device))
    }

    /// The device's type.
    pub fn adaptor(&self) -> std::any::TypeId {
        (*self.0).type_id()
    }

    /// The handle, which the slot `close` releases.
    pub fn into_raw(self) -> *mut c_void {
        Box::into_raw(self.0).cast()
    }
}
