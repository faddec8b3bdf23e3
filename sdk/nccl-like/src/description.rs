//! A collective library as data, which is all that the engine knows of it. It comes from a
//! [`Vendor`]'s constants, or from a profile.
#![allow(missing_docs, reason = "hidden, and serves profiles alone")]

use std::collections::BTreeMap;

use cclkit_adaptor::{DType, Error, Op, Result};

use crate::Vendor;
use crate::function::{Binding, MOST_ID_BYTES, Passing, Prototype};

/// Without a comment, a field is the constant of that name in [`Vendor`].
#[derive(Clone, Debug)]
pub struct Description {
    /// By the name of each one's prototype. Those that the library lacks are not used.
    pub functions: BTreeMap<&'static str, Binding>,
    pub dtypes: Vec<(DType, i32)>,
    pub ops: Vec<(Op, i32)>,
    pub id_bytes: usize,
    /// The first version whose non-blocking communicators are used, if any.
    pub non_blocking_from: Option<i32>,
    pub connects_on_first_use: bool,
    pub self_send: bool,
    pub events: bool,
    /// Whether a rank that does not use its input, or its output, may pass a null pointer for it.
    /// If not, it passes its other buffer twice.
    pub null_input: bool,
    pub null_output: bool,
    /// For a library whose start fails if a signal interrupts it.
    pub block_signals_in_init: bool,
}

impl Description {
    pub(crate) fn of<V: Vendor>(prototypes: &[Prototype]) -> Result<Self> {
        let names = Vec::from_iter(prototypes.iter().map(|prototype| prototype.name));
        if let Some((name, _)) = V::RENAMED.iter().find(|(name, _)| !names.contains(name)) {
            return Err(Error::invalid_argument(format!(
                "the adaptor's `RENAMED` lists the unknown {name:?}"
            ))
            .with_help(format!("use one of: {}", names.join(", "))));
        }
        let id_bytes = size_of::<V::Id>();
        if id_bytes > MOST_ID_BYTES && !V::ID_BY_POINTER {
            let message =
                format!("a unique id of over {MOST_ID_BYTES} bytes cannot be passed by value");
            return Err(Error::unsupported(message));
        }
        let bind = |prototype: &Prototype| {
            let symbol = match V::RENAMED.iter().find(|(ours, _)| *ours == prototype.name) {
                Some((_, theirs)) => (*theirs).to_owned(),
                None => format!("{}{}", V::PREFIX, prototype.name),
            };
            let by_pointer = V::ID_BY_POINTER && prototype.name == "CommInitRank";
            let id = if by_pointer { Passing::Itself } else { Passing::Struct(id_bytes) };
            (prototype.name, prototype.bind(symbol, id))
        };
        Ok(Self {
            functions: prototypes.iter().map(bind).collect(),
            dtypes: V::DTYPES.into(),
            ops: V::OPS.into(),
            id_bytes,
            non_blocking_from: V::NON_BLOCKING.then_some(0),
            connects_on_first_use: V::CONNECTS_ON_FIRST_USE,
            self_send: V::SELF_SEND,
            events: V::EVENTS,
            null_input: true,
            null_output: true,
            block_signals_in_init: false,
        })
    }
}
