//! Defects in setting up, tearing down and failing.

use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, mem, thread};

use cclkit_adaptor::{Call, Collective, DType, Error, Feature, Op, Result};
use parking_lot::Mutex;

use crate::defect::{Defect, Joining};
use crate::site::Site;
use crate::stream::Streams;
use crate::wrapped::Comm;

pub(super) const ALL: &[Defect] = &[
    Defect::in_init("destroy-leaks", leak_descriptor),
    Defect::in_init("destroy-leaks-thread", leak_thread),
    Defect::in_init("destroy-leaks-mapping", leak_mapping),
    Defect { before_abort: wait_for_running_calls, ..Defect::named("abort-blocks") },
    Defect { before_abort: ruin_device, ..Defect::in_init("abort-ruins-device", refuse_if_ruined) },
    Defect { before_abort: |_| drop(thread::spawn(wait_for_ever)), ..Defect::named("abort-leaks") },
    Defect::in_calls("dead-peer-unseen", dead_peer_unseen),
    Defect::in_calls("dead-peer-crashes", dead_peer_crashes),
    Defect::in_calls("error-swallowed", |site| site.run().or(Ok(()))),
    Defect::named("event-hides-failure").on(Streams::BlindEvents),
    Defect {
        init: remember_place,
        ..Defect::in_collectives("state-in-static", use_remembered_place)
    },
    Defect::in_calls("device-from-rank", device_from_rank),
    Defect::in_init("rank-from-environment", rank_from_environment),
    Defect::in_init("id-truncated", id_truncated),
    Defect::in_collectives("claims-too-much", claims_too_much),
    Defect {
        false_promise: Some(Feature::BlocksOnlyOnFirstUse),
        ..Defect::named("blocks-every-time")
    },
    Defect::in_collectives("crashes", |site, call| rarely(site, call, crash)),
    Defect::in_collectives("panics", |site, call| rarely(site, call, || panic!("planted panic"))),
    Defect::in_collectives("hangs", |site, call| rarely(site, call, wait_for_ever)),
];

fn leak_descriptor(_: &mut Joining<'_>) -> Result<()> {
    File::open("/dev/null").map(mem::forget).map_err(|cause| Error::system("opening a file", cause))
}

fn leak_thread(_: &mut Joining<'_>) -> Result<()> {
    thread::spawn(wait_for_ever);
    Ok(())
}

fn leak_mapping(_: &mut Joining<'_>) -> Result<()> {
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping, at an address of the kernel's choice, disturbs no other memory.
    unsafe { libc::mmap(std::ptr::null_mut(), 1 << 16, libc::PROT_READ, flags, -1, 0) };
    Ok(())
}

fn wait_for_ever() {
    loop {
        thread::park();
    }
}

/// Lets two defects each break one rule: the host calls `abort` for a dead peer too.
fn has_dead_peer(comm: &Comm) -> bool {
    // A process's connections close a little before it is gone.
    thread::sleep(Duration::from_millis(200));
    comm.processes.iter().any(|process| {
        fs::read_to_string(format!("/proc/{process}/stat"))
            .map_or(true, |stat| stat.contains(") Z "))
    })
}

fn wait_for_running_calls(comm: &Comm) {
    if !has_dead_peer(comm) {
        drop(comm.running.write());
    }
}

/// An error state that belongs to a communicator, and is kept for the whole library.
static IS_RUINED: AtomicBool = AtomicBool::new(false);

fn ruin_device(_: &Comm) {
    IS_RUINED.store(true, Ordering::Relaxed);
}

fn refuse_if_ruined(_: &mut Joining<'_>) -> Result<()> {
    if IS_RUINED.load(Ordering::Relaxed) {
        return Err(Error::vendor(6, "the transport is in an error state"));
    }
    Ok(())
}

fn dead_peer_unseen(site: &Site<'_>) -> Result<()> {
    site.run().inspect_err(|_| {
        if has_dead_peer(site.comm) {
            wait_for_ever();
        }
    })
}

fn dead_peer_crashes(site: &Site<'_>) -> Result<()> {
    site.run().inspect_err(|_| {
        if has_dead_peer(site.comm) {
            crash();
        }
    })
}

/// The rank and world size of the newest communicator.
static PLACE: Mutex<(usize, usize)> = Mutex::new((0, 0));

fn remember_place(joining: &mut Joining<'_>) -> Result<()> {
    *PLACE.lock() = (joining.init.rank, joining.init.world_size);
    Ok(())
}

/// A rank that takes itself for another works on that one's chunk, and leaves its own undone.
fn use_remembered_place(site: &Site<'_>, _: Collective) -> Result<()> {
    let Comm { rank, world_size, .. } = *site.comm;
    let chunk = site.output().len().div_ceil(world_size);
    let is_mistaken = *PLACE.lock() != (rank, world_size);
    site.run_except(is_mistaken.then(|| site.output().part(rank * chunk..(rank + 1) * chunk)))
}

/// Later communicators inherit the first one's device, so a split does not give it away.
fn device_from_rank(site: &Site<'_>) -> Result<()> {
    match (site.comm.first_on_device, site.comm.rank) {
        (Some(device), rank) if device != rank => {
            Err(Error::vendor(700, format!("device {rank} cannot reach memory of device {device}")))
        }
        _ => site.run(),
    }
}

/// Only a stale variable shows it: without one, the argument is used.
fn rank_from_environment(joining: &mut Joining<'_>) -> Result<()> {
    let stated = env::var("RANK").ok().and_then(|text| text.parse().ok());
    joining.rank = stated.filter(|_| joining.is_first).unwrap_or(joining.rank);
    if joining.rank >= joining.init.world_size {
        return Err(Error::vendor(4, format!("rank {} is out of range", joining.rank)));
    }
    Ok(())
}

/// The id is as long as HCCL's, and the adaptor passes on 256 bytes of it.
fn id_truncated(joining: &mut Joining<'_>) -> Result<()> {
    let made = [0xa7; 4108];
    let mut id = if joining.rank == 0 { made } else { [0; 4108] };
    joining.init.bootstrap.broadcast(0, &mut id[..256])?;
    if id == made { Ok(()) } else { Err(Error::vendor(9, "the id names no communicator")) }
}

fn claims_too_much(site: &Site<'_>, call: Collective) -> Result<()> {
    match (call.call, call.dtype, call.op) {
        (Call::Reduce, DType::F64, Op::Prod) => {
            Err(Error::unsupported("no kernel for prod of f64"))
        }
        _ => site.run(),
    }
}

/// In one call, dtype and op, on one rank.
fn rarely(site: &Site<'_>, call: Collective, fail: fn()) -> Result<()> {
    if (call.call, call.dtype, call.op, site.comm.rank)
        == (Call::ReduceScatter, DType::I64, Op::Max, 1)
    {
        fail();
    }
    site.run()
}

fn crash() {
    eprintln!("planted crash");
    // SAFETY: neither call touches memory. Rust's own handler would let a raised signal pass.
    unsafe {
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::raise(libc::SIGSEGV);
    }
}
