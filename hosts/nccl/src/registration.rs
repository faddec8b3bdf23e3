//! Registered buffers and windows.

use std::ffi::{c_int, c_void};

use cclkit::{Error, Result};
use cclkit_bridge::given;

use crate::comm::COMMS;

exports!(
    fn ncclCommRegister(
        comm: usize,
        buffer: *mut c_void,
        bytes: usize,
        handle: Option<&mut usize>,
    ) -> Result<()> {
        let (comm, handle) = (COMMS.get(comm)?, given(handle, "handle")?);
        // SAFETY: the caller's promise.
        let registration = unsafe { comm.ready()?.member.comm().register(buffer, bytes) }?;
        *handle = comm.registrations.insert(registration);
        Ok(())
    }

    fn ncclCommDeregister(comm: usize, handle: usize) -> Result<()> {
        let comm = COMMS.get(comm)?;
        if handle == 0 { Ok(()) } else { comm.registrations.remove(handle).map(drop) }
    }

    // NCCL too gives a null window where it has no symmetric memory.
    fn ncclCommWindowRegister(
        comm: usize,
        _buffer: *mut c_void,
        _bytes: usize,
        window: Option<&mut usize>,
        _flags: c_int,
    ) -> Result<()> {
        *given(window, "win")? = 0;
        COMMS.get(comm)?.ready().map(drop)
    }

    fn ncclCommWindowDeregister(comm: usize, window: usize) -> Result<()> {
        COMMS.get(comm)?;
        if window != 0 {
            return Err(Error::invalid_argument(format!(
                "the window {window:#x} was never registered"
            ))
            .with_help("pass a window that ncclCommWindowRegister returned"));
        }
        Ok(())
    }
);
