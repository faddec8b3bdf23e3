//! `sim`: an accelerator in software that is as unforgiving as a real one.
//!
//! By default it has only the required methods. Options turn on each optional method, promise and
//! limit, and it refuses every call that it has not declared. `docs/device-adaptors.md` lists them.
//! It may depend on what a vendor can, and on its machine, which the stand-in libraries share.

mod adaptor;
mod connections;
mod rules;
mod settings;
#[cfg(test)]
mod tests;

cclkit_adaptor::register_adaptor!(adaptor::Sim);
