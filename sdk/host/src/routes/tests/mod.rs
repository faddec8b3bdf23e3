//! Runs every rank's schedule on a model of a strict adaptor, in one thread.

mod costs;
mod model;
mod results;

use crate::{Call, Capabilities, DType, Op};

const PLAIN_OPS: &[Op] = &[Op::Sum, Op::Prod, Op::Max, Op::Min];

fn required() -> Capabilities {
    Capabilities::default()
}

fn batching(capabilities: Capabilities) -> Capabilities {
    capabilities.moves(&[Call::Batch], &[DType::U8])
}

fn folding(capabilities: Capabilities) -> Capabilities {
    capabilities.reduces_locally(&[DType::F32, DType::I32], PLAIN_OPS)
}
