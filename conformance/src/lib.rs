//! The conformance suite: it holds an adaptor to the rules of `docs/contract.md`.
//!
//! A vendor's crate runs it with [`test!`], and a program with a [`Suite`].
//!
//! The `suite` picks `cases` and hands them to the `supervisor`, which keeps one process per
//! `rank`, or has them `launched`. A rank lays out each call as an `image`, whose right answers come from the `oracle`.
//! `diagnosis` shrinks and groups what fails, for the [`report`], which also says how the results
//! compare with a `reference`.

mod cases;
mod diagnosis;
mod fault;
mod image;
mod key;
mod launched;
mod oracle;
mod protocol;
mod rank;
mod reference;
pub mod report;
mod rule;
mod suite;
mod supervisor;
mod testing;

pub use cases::{Level, MAX_RANKS};
#[doc(hidden)]
pub use launched::{Job, Member};
pub use rank::serve_if_rank;
#[doc(hidden)]
pub use reference::check_recording_bytes;
pub use reference::{Recorder, Recording, Reference};
pub use suite::{Settings, Suite, default_timeout};
#[doc(hidden)]
pub use testing::run_as_test;
