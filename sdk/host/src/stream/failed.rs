//! Finding out that failed work has ended, so that what it used can be released.

use std::time::{Duration, Instant};

use super::Stream;
use super::ended::{ends_by, is_unused};
use crate::{Progress, deferred};

impl Stream {
    /// For the bridges: drops `held` once the failed work on this stream has ended, and the
    /// communicators that failed have been released.
    ///
    /// # Safety
    /// If the stream is adopted, its owner never destroys it.
    #[doc(hidden)]
    #[cold]
    pub unsafe fn release_after_work(&self, held: impl Send + 'static) {
        deferred::release_when((held, self.clone()), |(_, stream)| stream.is_unused());
    }

    /// For an adaptor that is built from communicators: once a wait has given an error, whether the
    /// work has ended by now.
    #[doc(hidden)]
    pub fn progress_after_failure(&self) -> Option<Progress> {
        self.check().err()?;
        Some(if self.ends_by(Instant::now()) { Progress::Done } else { Progress::Pending })
    }

    /// For the suite: whether the adaptor itself says that work is still running, and gives no error.
    #[doc(hidden)]
    pub fn adaptor_reports_pending(&self) -> bool {
        matches!(self.handle().sync(Duration::ZERO), Ok(Progress::Pending))
    }

    /// Whether nothing on it can touch memory any more.
    pub(crate) fn is_unused(&self) -> bool {
        is_unused(self.device(), self.handle(), &self.users().unsettled())
    }

    /// Whether the adaptor finds it empty by `deadline`, whatever errors it reports before that.
    pub(crate) fn ends_by(&self, deadline: Instant) -> bool {
        ends_by(self.device(), self.handle(), deadline)
    }
}
