//! The host's behaviour, through its public API, on the bundled `shm` and `sim`.

mod arguments;
mod calls;
mod checked_mode;
mod containers;
mod failures;
mod graphs;
mod init;
mod launchers;
mod plugins;
mod processes;
mod secret;
mod shrink;
mod support;
mod time_limits;
