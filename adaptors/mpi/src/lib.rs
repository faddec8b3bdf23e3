//! The `mpi` adaptor: collectives on host memory, over the cluster's own MPI and so over its
//! fabric. `docs/network-adaptors.md` describes it. It may depend on `cclkit-adaptor`,
//! `cclkit-reduce` and MPI's loader in `runtime/`, and never on the host.

mod adaptor;
mod arithmetic;
mod comm;
mod movements;
mod parent;
mod reductions;
mod transfers;

cclkit_adaptor::register_adaptor!(adaptor::Cpu);
