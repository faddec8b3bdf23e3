//! The one list of the adaptors that the command and the bridges hold: `use cclkit_bundle as _;`.
//!
//! It depends on those adaptors alone.
#![doc(hidden)]

use cclkit_adaptor::__private::inventory;
use cclkit_adaptor::factory::Source;

// The linker drops a crate that nothing names.
use cclkit_hccl as _;
use cclkit_mixed as _;
use cclkit_mpi as _;
use cclkit_nccl as _;
use cclkit_shm as _;
use cclkit_sim as _;
use cclkit_ucc as _;

inventory::submit!(Source::Bundled(|| cclkit_profile::bundled("oneccl")));
inventory::submit!(Source::Bundled(|| cclkit_profile::bundled("rccl")));
