//! The one error type of adaptors and hosts.

use std::fmt::Display;

use crate::named::named_enum;

/// A result whose error is cclkit's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

named_enum! {
    /// What kind of thing went wrong.
    #[non_exhaustive]
    pub enum ErrorKind as "error kind" {
        /// The vendor's library failed.
        Vendor = (CCLKIT_ERROR_VENDOR, "vendor"),
        /// An argument or a setting is wrong.
        InvalidArgument = (CCLKIT_ERROR_INVALID_ARGUMENT, "invalid argument"),
        /// The adaptor cannot do this at all.
        Unsupported = (CCLKIT_ERROR_UNSUPPORTED, "unsupported"),
        /// A plugin, library, driver or device is missing.
        Unavailable = (CCLKIT_ERROR_UNAVAILABLE, "unavailable"),
        /// Memory ran out.
        OutOfMemory = (CCLKIT_ERROR_OUT_OF_MEMORY, "out of memory"),
        /// The operating system refused something.
        System = (CCLKIT_ERROR_SYSTEM, "system"),
        /// The communicator was aborted, or its `cancel` flag was set.
        Cancelled = (CCLKIT_ERROR_CANCELLED, "cancelled"),
        /// A wait exceeded its time limit.
        Timeout = (CCLKIT_ERROR_TIMEOUT, "timeout"),
        /// Another rank died, left early or failed.
        Remote = (CCLKIT_ERROR_REMOTE, "remote"),
        /// A bug, such as a panic or a violation of the ABI.
        Internal = (CCLKIT_ERROR_INTERNAL, "internal"),
    }
}

/// What went wrong, where, and what to do about it.
///
/// ```
/// use cclkit_adaptor::Error;
///
/// let error = Error::vendor(17, "link down").context("acmeSend").with_help("reseat the cable");
/// assert_eq!(error.to_string(), "acmeSend: link down (code 17)\n  help: reseat the cable");
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{message}{}{}",
    .vendor_code.map(|code| format!(" (code {code})")).unwrap_or_default(),
    .help.as_ref().map(|help| format!("\n  help: {help}")).unwrap_or_default()
)]
struct Details {
    kind: ErrorKind,
    message: String,
    vendor_code: Option<i64>,
    help: Option<String>,
}

impl Error {
    /// An error of any kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), vendor_code: None, help: None }))
    }

    /// A failure of the vendor's library. Its code and text reach the user unchanged.
    pub fn vendor(code: impl Into<i64>, text: impl Into<String>) -> Self {
        Self::new(ErrorKind::Vendor, text).with_vendor_code(code)
    }

    /// An [`ErrorKind::InvalidArgument`].
    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An [`ErrorKind::System`]: `cause` came up while `doing` something. If a `ulimit` can be
    /// behind it, the help names that.
    pub fn system(doing: impl Display, cause: impl Display) -> Self {
        let error = Self::new(ErrorKind::System, format!("{doing}: {cause}"));
        crate::limits::ulimit::advice_on(error.message()).into_iter().fold(error, Self::with_help)
    }

    /// Puts where it happened in front of the message.
    #[must_use]
    pub fn context(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Says what the user can do about it.
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Attaches the vendor's own result code. Zero stands for none.
    #[must_use]
    pub fn with_vendor_code(mut self, code: impl Into<i64>) -> Self {
        self.0.vendor_code = Some(code.into()).filter(|&code| code != 0);
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The text, without the code and the help.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The vendor's own result code.
    pub fn vendor_code(&self) -> Option<i64> {
        self.0.vendor_code
    }

    /// What the user can do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}
