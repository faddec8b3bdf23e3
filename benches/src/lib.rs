//! The sweep behind `cclkit bench`: one collective over a range of sizes, on any adaptor, with the
//! flags, columns and formulas of nccl-tests. `docs/bench.md` describes it.
//!
//! A [`Plan`] is [checked](Sweep::new), then [run](Sweep::run) on one process per rank, which gives
//! a [`Report`]. The ranks are its own children, or a launcher's [`Peers`].
//!
//! It serves the `cclkit` command, and is no part of the stable API. It may depend on the SDK,
//! and on the suite for the parts that their reports share. It names no adaptor.
#![doc(hidden)]

mod baseline;
mod cores;
mod html;
mod layout;
mod measure;
mod peers;
mod plan;
mod rank;
mod region;
mod report;
mod spelling;
mod sweep;
mod text;
mod values;

pub use baseline::Baseline;
pub use peers::Peers;
pub use plan::{Average, Benchmark, MemoryKind, Method, Plan, Step};
pub use rank::run_if_rank;
pub use report::{Report, Row};
pub use spelling::{parse_dtypes, parse_ops, parse_roots, parse_size};
pub use sweep::Sweep;
