//! The plugin's graphs, and the ways in which they can be wrong.

use cclkit_adaptor::{Graph, Result};

use crate::stream::{Node, Stream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Graphs {
    Right,
    /// A call is recorded, and also runs at once.
    RunAtCapture,
    /// A collective's input is copied into the graph, as its other arguments are.
    FrozenInput,
    /// A launch does not wait for the communicator's work on other streams.
    Unordered,
    /// The arguments lie in one place per communicator, which each capture overwrites.
    SharedArguments,
    /// Connections are made by the first call that runs, so a captured one that comes first is lost.
    NeedsWarmUp,
}

pub(crate) struct Captured(pub(crate) Vec<Node>);

impl Graph<Stream> for Captured {
    unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        self.0.iter().try_for_each(|node| node(stream))
    }
}
