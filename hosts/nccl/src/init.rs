//! Making communicators: by rank, all at once, and by splitting.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::sync::Arc;

use cclkit::{Config, Device, Error, Progress, Result, UniqueId};
use cclkit_bridge::{array, given};

use crate::comm::{COMMS, Comm, natural};
use crate::config::{RawConfig, Settings};
use crate::task::{Task, launch};
use crate::{devices, group};

const NO_COLOUR: c_int = -1;

#[derive(Clone, Copy)]
#[repr(C)]
struct RawId([u8; UniqueId::BYTES]);

/// Runs the task now, or at the end of the group. `out` holds null if this fails.
pub(crate) fn submit(
    out: Option<&mut usize>,
    prepare: impl FnOnce() -> Result<(Task, usize)>,
) -> Result<Progress> {
    group::noting_failure(|| {
        let out = given(out, "comm")?;
        *out = 0;
        let (task, handle) = prepare()?;
        *out = handle;
        group::add_task(task).inspect_err(|_| drop(COMMS.remove(std::mem::take(out))))
    })
}

/// # Safety
/// `config` is null, or an `ncclConfig_t`.
unsafe fn by_rank(
    world_size: c_int,
    id: &RawId,
    rank: c_int,
    config: *const RawConfig,
) -> Result<(Task, usize)> {
    if !(0..world_size).contains(&rank) {
        let text = format!("rank {rank} is out of range for {world_size} ranks");
        return Err(Error::invalid_argument(text));
    }
    let (id, place) = (UniqueId::from_bytes(&id.0)?, (rank as usize, world_size as usize));
    // SAFETY: the caller's promise.
    let settings = unsafe { Settings::read(config, Config::from_env()?) }?;
    Ok(Task::init(devices::for_rank(place.0)?, id, place, settings))
}

exports!(
    fn ncclGetUniqueId(id: Option<&mut RawId>) -> Result<()> {
        let id = given(id, "uniqueId")?;
        id.0 = UniqueId::new()?.to_bytes();
        Ok(())
    }

    fn ncclCommInitRank(
        comm: Option<&mut usize>,
        world_size: c_int,
        id: RawId,
        rank: c_int,
    ) -> Result<Progress> {
        // SAFETY: there is no config.
        submit(comm, || unsafe { by_rank(world_size, &id, rank, std::ptr::null()) })
    }

    fn ncclCommInitRankConfig(
        comm: Option<&mut usize>,
        world_size: c_int,
        id: RawId,
        rank: c_int,
        config: *const RawConfig,
    ) -> Result<Progress> {
        // SAFETY: the caller's promise.
        submit(comm, || unsafe { by_rank(world_size, &id, rank, config) })
    }

    fn ncclCommInitRankScalable(
        comm: Option<&mut usize>,
        world_size: c_int,
        rank: c_int,
        id_count: c_int,
        ids: Option<&RawId>,
        config: *const RawConfig,
    ) -> Result<Progress> {
        submit(comm, || {
            if id_count < 1 {
                return Err(Error::invalid_argument(format!(
                    "the number of ids, {id_count}, must be at least 1"
                )));
            }
            // SAFETY: the caller's promise. Every rank has all ids, and one serves any number.
            unsafe { by_rank(world_size, given(ids, "commIds")?, rank, config) }
        })
    }

    fn ncclCommInitAll(comms: *mut usize, count: c_int, indices: *const c_int) -> Result<()> {
        given((!comms.is_null()).then_some(()), "comm")?;
        if !(1..=cclkit::MAX_WORLD_SIZE as c_int).contains(&count) {
            return Err(Error::invalid_argument(format!(
                "the number of devices, {count}, is out of range"
            )));
        }
        let devices: Vec<Device> = match indices.is_null() {
            true => (0..count).map(devices::open).collect::<Result<_>>()?,
            false => {
                // SAFETY: the caller's promise.
                let indices = unsafe { array(indices, count as usize, "devlist") }?;
                indices.iter().copied().map(devices::open).collect::<Result<_>>()?
            }
        };
        let (settings, id) = (
            Settings { config: Config::from_env()?, blocking: true },
            UniqueId::at(Ipv4Addr::LOCALHOST.into())?,
        );
        let task =
            |(rank, device)| Task::init(device, id, (rank, count as usize), settings.clone());
        let (tasks, handles): (_, Vec<_>) = devices.into_iter().enumerate().map(task).unzip();
        let outcome = launch(tasks).map(drop);
        outcome.inspect_err(|_| handles.iter().for_each(|&one| drop(COMMS.remove(one))))?;
        // SAFETY: the caller's promise of room for one handle per device.
        unsafe { comms.copy_from(handles.as_ptr(), handles.len()) };
        Ok(())
    }

    fn ncclCommSplit(
        parent: usize,
        colour: c_int,
        key: c_int,
        child: Option<&mut usize>,
        config: *const RawConfig,
    ) -> Result<Progress> {
        submit(child, || {
            let whole = COMMS.get(parent)?;
            let is_revoked = whole.is_revoked();
            let ready = if is_revoked { whole.ready() } else { whole.usable() };
            let member = Arc::clone(&ready?.member);
            let colour = (colour != NO_COLOUR).then(|| natural(colour, "color")).transpose()?;
            // SAFETY: the caller's promise.
            let mut settings = unsafe { Settings::read(config, member.comm().config().clone()) }?;
            let (comm, device) = (Comm::new(&mut settings.config), member.comm().device().clone());
            let handle = colour.map_or(0, |_| COMMS.insert(Arc::clone(&comm)));
            let colour = colour.map(|colour| colour as u32);
            let join = Box::new(move || {
                // A revoked communicator carries nothing more, so its ranks meet in a copy of it.
                let copy =
                    is_revoked.then(|| member.shrink(Some(&[]), &settings.config)).transpose()?;
                copy.as_ref().unwrap_or(&member).split(colour, key.into(), &settings.config)
            });
            // It always blocks, so that the parent's next call cannot overtake it.
            Ok((Task { comm, device, queue: parent, blocking: true, join }, handle))
        })
    }
);
