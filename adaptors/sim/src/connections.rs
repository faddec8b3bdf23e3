//! A communicator that knows which of its calls would have to connect, and its registered buffers.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};

use cclkit_adaptor::{Call, Direction, Error, Result};
use cclkit_sim_machine::Span;

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Connection {
    /// For one power of two of a block's bytes.
    Collective(Call, Option<u32>),
    Peer(usize, Direction),
}

pub(crate) struct Comm {
    on_machine: cclkit_sim_machine::Comm,
    made: Mutex<HashSet<Connection>>,
    /// A handle is an index. As pinned pages do, a registration keeps its memory's bytes.
    registered: Mutex<Vec<Option<Span>>>,
}

impl Comm {
    pub(crate) fn new(on_machine: cclkit_sim_machine::Comm) -> Self {
        Self { on_machine, made: Mutex::default(), registered: Mutex::default() }
    }

    pub(crate) fn end(&self) -> cclkit_sim_machine::Comm {
        self.on_machine.clone()
    }

    pub(crate) fn register(&self, span: Span) -> usize {
        let mut registered = self.registered.lock().unwrap_or_else(PoisonError::into_inner);
        registered.push(Some(span));
        registered.len() - 1
    }

    pub(crate) fn deregister(&self, handle: usize) -> Result<()> {
        let mut registered = self.registered.lock().unwrap_or_else(PoisonError::into_inner);
        let span = registered.get_mut(handle).and_then(Option::take);
        span.map(drop).ok_or_else(|| {
            Error::invalid_argument(
                "cannot deregister the buffer: it is not registered with this communicator",
            )
        })
    }

    /// Whether any of `needed` is new. From now on none is.
    pub(crate) fn connect(&self, needed: Vec<Connection>) -> bool {
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        let before = made.len();
        made.extend(needed);
        made.len() > before
    }
}

impl Deref for Comm {
    type Target = cclkit_sim_machine::Comm;

    fn deref(&self) -> &Self::Target {
        &self.on_machine
    }
}
