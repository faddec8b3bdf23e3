//! The conformance suite: it holds an adaptor to the rules of `docs/contract.md`.

pub mod report;
