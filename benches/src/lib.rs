//! The sweep behind `cclkit bench`: one collective over a range of sizes, on any adaptor, with the
//! flags, columns and formulas of nccl-tests. `docs/bench.md` describes it.
//!
//! A [`Plan`] is [checked](Sweep::new), then [run](Sweep::run) on one process per rank, which gives
//! a [`Report`]. The ranks are its own children, or a launcher's [`Peers`].
//!
//! It serves the `cclkit` command, and is no part of the stable API.
#![doc(hidden)]

mod baseline;
mod html;
mod layout;
mod measure;
mod peers;
mod plan;
mod rank;
mod region;
mod report;
mod sweep;
mod text;
mod values;
mod words;

pub use baseline::{Baseline, Regression};
pub use peers::Peers;
pub use plan::{Average, Benchmark, MemoryKind, Method, Plan, Step};
pub use rank::run_if_rank;
pub use report::{Report, Row};
pub use sweep::Sweep;
pub use words::{parse_dtypes, parse_ops, parse_roots, parse_size};
