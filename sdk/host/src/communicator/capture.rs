//! Calls on a stream that is being captured in a graph.

use super::Communicator;
use crate::{Call, DType, Error, Feature, Op, Result, Route, Stream};

impl Communicator {
    /// Why such a call cannot be captured in a graph, if it cannot. `op` counts only where the call
    /// reduces.
    pub fn check_capture(&self, call: Call, dtype: DType, op: Op) -> Result<()> {
        let adaptor = self.device().adaptor().name();
        let cause = if !self.capabilities().has(Feature::Capture) {
            format!(
                "{call} cannot be captured in a graph: adaptor {adaptor:?} does not declare capture on every rank"
            )
        } else if self.route(call, dtype, op)? == Route::Emulated {
            format!(
                "{call} of {dtype} with {op} cannot be captured in a graph: on adaptor {adaptor:?} it is emulated through host memory"
            )
        } else {
            return Ok(());
        };
        Err(Error::unsupported(cause).with_help("make this call outside the capture"))
    }

    /// Refuses the call, or makes the graph keep what the call needs.
    #[cold]
    #[inline(never)]
    pub(super) fn prepare_capture(
        &self,
        (call, dtype, op): (Call, DType, Op),
        stream: &Stream,
    ) -> Result<()> {
        self.check_capture(call, dtype, op)?;
        self.parts().routes.prepare_capture(call, stream).map_err(|error| error.context(call))
    }
}
