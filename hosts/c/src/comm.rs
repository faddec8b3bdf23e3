//! Making, asking and ending communicators.

use std::ffi::{c_char, c_void};
use std::ops::RangeInclusive;

use cclkit::{Communicator, Config, Error, Registration, Result, UniqueId, parse_timeout};
use cclkit_adaptor::abi::{cclkit_status, from_c_text};
use cclkit_bridge::{array, given};

use crate::device::{add_options, cclkit_device, find};
use crate::status::{answer, handle, release};

/// The colour of a rank that takes no part in a split.
pub const CCLKIT_NO_COLOUR: i32 = -1;

/// One rank's end of a group of ranks.
pub struct cclkit_comm(pub(crate) Communicator);

/// A buffer that is registered with a communicator.
pub struct cclkit_registered_buffer {
    _registration: Registration,
}

/// Names one future communicator. Whoever holds it can join, so keep it out of logs.
#[repr(C)]
pub struct cclkit_unique_id {
    /// Pass all of them on unchanged.
    pub bytes: [u8; 128],
}

/// How a communicator behaves. A field of zero leaves it to the variable, or the default.
///
/// It grows at its end, so start from zeros. A library refuses a field that is set and newer than it.
#[repr(C)]
pub struct cclkit_config {
    /// sizeof(cclkit_config).
    pub size: usize,
    /// Its name in logs and errors.
    pub name: *const c_char,
    /// "KEY=VALUE,..." for the adaptor, on top of CCLKIT_OPTIONS.
    pub options: *const c_char,
    /// How long init, a blocked call or a wait may last, in seconds. CCLKIT_TIMEOUT.
    pub timeout: f64,
    /// Refuse calls that would be emulated through host memory. CCLKIT_STRICT.
    pub strict: bool,
    /// Compare each call's arguments across ranks before data moves. CCLKIT_CHECK.
    pub check: bool,
}

/// From the first release's size to one that none will reach.
const CONFIG_SIZES: RangeInclusive<usize> = 40..=4096;
const _: () = assert!(
    size_of::<cclkit_config>() == *CONFIG_SIZES.start(),
    "older programs pass a shorter config, so `read` must fill it up with zeros"
);

/// # Safety
/// `given` is null, or has its `size`; its texts are null, or end in a zero byte.
unsafe fn read(given: *const cclkit_config, mut config: Config) -> Result<Config> {
    // SAFETY: the caller's promise.
    let Some(&size) = (unsafe { given.cast::<usize>().as_ref() }) else { return Ok(config) };
    if !CONFIG_SIZES.contains(&size) {
        return Err(Error::invalid_argument(format!(
            "the config's size is {size}, which is not valid for a cclkit_config"
        ))
        .with_help("set it to sizeof(cclkit_config)"));
    }
    // SAFETY: the caller's promise.
    let newer =
        unsafe { array(given.add(1).cast::<u8>(), size - size_of::<cclkit_config>(), "config") }?;
    if newer.iter().any(|&byte| byte != 0) {
        let text = concat!(
            "the config sets a field that is newer than cclkit ",
            env!("CARGO_PKG_VERSION")
        );
        return Err(Error::unsupported(text).with_help("upgrade libcclkit.so"));
    }
    // SAFETY: the caller's promise, and the whole struct is there.
    let given = unsafe {
        config.name = from_c_text((*given).name).unwrap_or(config.name);
        add_options(&mut config.options, (*given).options)?;
        &*given
    };
    if given.timeout != 0.0 {
        config.timeout = parse_timeout(&given.timeout.to_string())
            .map_err(|error| error.context("the config's timeout"))?;
    }
    config.strict |= given.strict;
    config.check |= given.check;
    Ok(config)
}

/// Makes the id for one cclkit_comm_init. This process must live until all ranks have joined.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_unique_id_create(
    id: Option<&mut cclkit_unique_id>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let id = given(id, "id")?;
        id.bytes = UniqueId::new()?.to_bytes();
        Ok(())
    })
}

/// Joins the communicator that `id` names, and waits for the other ranks to. `config` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_init(
    device: Option<&cclkit_device>,
    id: Option<&cclkit_unique_id>,
    rank: u32,
    world_size: u32,
    config: *const cclkit_config,
    comm: Option<&mut *mut cclkit_comm>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (device, comm) = (&given(device, "device")?.device, given(comm, "comm")?);
        let id = UniqueId::from_bytes(&given(id, "id")?.bytes)?;
        // SAFETY: the caller's promise.
        let config = unsafe { read(config, Config::from_env()?) }?;
        let joined = Communicator::init(device, &id, rank as usize, world_size as usize, &config)?;
        *comm = handle(cclkit_comm(joined));
        Ok(())
    })
}

/// Opens the device of this process's local rank, and joins the other processes of its launcher's
/// job. With no launcher it is the only rank. `adaptor` is as in cclkit_device_open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_from_launcher(
    adaptor: *const c_char,
    config: *const cclkit_config,
    device: Option<&mut *mut cclkit_device>,
    comm: Option<&mut *mut cclkit_comm>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (device, comm) = (given(device, "device")?, given(comm, "comm")?);
        // SAFETY: the caller's promise.
        let (adaptor, config) = unsafe { (find(adaptor)?, read(config, Config::from_env()?)?) };
        let joined = Communicator::from_launcher(&adaptor, &config)?;
        *device = handle(cclkit_device::new(joined.device().clone()));
        *comm = handle(cclkit_comm(joined));
        Ok(())
    })
}

/// Makes a communicator over the ranks that pass the same colour, ordered by `key` and then by their
/// rank here. Every rank calls this; with CCLKIT_NO_COLOUR it gets null. `config` goes on top of the
/// parent's, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_split(
    comm: Option<&cclkit_comm>,
    colour: i32,
    key: i64,
    config: *const cclkit_config,
    child: Option<&mut *mut cclkit_comm>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (comm, child) = (&given(comm, "comm")?.0, given(child, "child")?);
        if colour < CCLKIT_NO_COLOUR {
            return Err(Error::invalid_argument(format!(
                "cannot split the communicator: the colour {colour} is negative"
            ))
            .with_help("pass CCLKIT_NO_COLOUR to join no new communicator"));
        }
        // SAFETY: the caller's promise.
        let config = unsafe { read(config, comm.config().clone()) }?;
        let made = comm.split(colour.try_into().ok(), key, &config)?;
        *child = made.map_or(std::ptr::null_mut(), |made| handle(cclkit_comm(made)));
        Ok(())
    })
}

/// Makes a communicator over the ranks that are still there, in their old order, and ends `comm` on
/// all ranks. Every rank that is to go on calls this once, usually after an error. It waits for a
/// silent rank up to the time limit of `comm`, and then needs a majority. A rank that gets an error
/// is out. `config` is as in cclkit_comm_split, and `comm` must still be destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_shrink(
    comm: Option<&cclkit_comm>,
    config: *const cclkit_config,
    child: Option<&mut *mut cclkit_comm>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (comm, child) = (&given(comm, "comm")?.0, given(child, "child")?);
        // SAFETY: the caller's promise.
        let config = unsafe { read(config, comm.config().clone()) }?;
        *child = handle(cclkit_comm(comm.shrink(&config)?));
        Ok(())
    })
}

/// Tells which ranks the shrink that made `comm` left out, by their old numbers. It writes how many
/// there are to `count`, and the first `capacity` of them to `ranks`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_lost_ranks(
    comm: Option<&cclkit_comm>,
    ranks: *mut u32,
    capacity: usize,
    count: Option<&mut usize>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (lost, count) = (given(comm, "comm")?.0.lost_ranks(), given(count, "count")?);
        given((capacity == 0 || !ranks.is_null()).then_some(()), "ranks")?;
        for (index, &rank) in lost.iter().enumerate().take(capacity) {
            // SAFETY: the caller's promise of room for `capacity`.
            unsafe { ranks.add(index).write(rank as u32) };
        }
        *count = lost.len();
        Ok(())
    })
}

/// This rank.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_comm_rank(
    comm: Option<&cclkit_comm>,
    rank: Option<&mut u32>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        *given(rank, "rank")? = given(comm, "comm")?.0.rank() as u32;
        Ok(())
    })
}

/// How many ranks there are.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_comm_world_size(
    comm: Option<&cclkit_comm>,
    world_size: Option<&mut u32>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        *given(world_size, "world_size")? = given(comm, "comm")?.0.world_size() as u32;
        Ok(())
    })
}

/// Tells the adaptor that calls will use this memory, so that it can make them faster.
///
/// It is a hint for this rank alone, and changes no result. On an adaptor that has no use for it, it
/// succeeds and does nothing. Ranges may overlap, and any thread may call this. The memory must stay
/// allocated until cclkit_comm_deregister, or until the communicator is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cclkit_comm_register(
    comm: Option<&cclkit_comm>,
    start: *mut c_void,
    bytes: usize,
    buffer: Option<&mut *mut cclkit_registered_buffer>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || {
        let (comm, buffer) = (given(comm, "comm")?, given(buffer, "buffer")?);
        // SAFETY: the caller's promise.
        let _registration = unsafe { comm.0.register(start, bytes) }?;
        *buffer = handle(cclkit_registered_buffer { _registration });
        Ok(())
    })
}

/// Ends a registration and releases its handle, before or after the communicator is destroyed. The
/// calls and graphs that use the memory must have finished.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_comm_deregister(buffer: Option<Box<cclkit_registered_buffer>>) {
    release(buffer);
}

/// Returns the error that has ended the communicator, if any. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_comm_check(
    comm: Option<&cclkit_comm>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || given(comm, "comm")?.0.check())
}

/// Ends the communicator on every rank, also while another thread is in a call on it. The handle
/// must still be destroyed.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_comm_abort(
    comm: Option<&cclkit_comm>,
    error: Option<&mut *mut c_char>,
) -> cclkit_status {
    answer(error, || given(comm, "comm")?.0.abort())
}

/// Waits for the communicator's work, disconnects from the peers, and releases the handle.
#[unsafe(no_mangle)]
pub extern "C" fn cclkit_comm_destroy(comm: Option<Box<cclkit_comm>>) {
    release(comm);
}
