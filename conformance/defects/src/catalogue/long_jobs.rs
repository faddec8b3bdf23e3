//! Defects that show only over time, in great numbers, or in the program around the calls.

use std::hint::black_box;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cclkit_adaptor::{Call, Collective, DType, Error, Op, Result};
use parking_lot::Mutex;

use crate::defect::{Defect, Joining};
use crate::site::Site;

pub(super) const ALL: &[Defect] = &[
    Defect::in_collectives("call-leaks", call_leaks),
    Defect { create_stream: |_| leak(48), ..Defect::named("stream-leaks") },
    Defect { record_event: || leak(16), ..Defect::named("event-leaks") },
    Defect { record_event: use_up_events, ..Defect::named("event-pool-runs-out") },
    Defect { frees: |bytes| bytes < 1 << 20, ..Defect::named("free-keeps-large") },
    Defect::in_init("ids-run-out", ids_run_out),
    Defect::in_init("communicator-table", communicator_table),
    Defect::in_init("init-not-reentrant", init_not_reentrant),
    Defect { create_stream: stream_table, ..Defect::named("stream-table") },
    Defect::in_collectives("own-time-limit", |site, _| own_time_limit(site, |calls| calls > 0)),
    Defect::in_collectives("connect-time-limit", |site, _| {
        own_time_limit(site, |calls| calls == 0)
    }),
    Defect::in_calls("idle-link-drops", idle_link_drops),
    Defect::in_collectives("reads-past-end", |site, call| stray_read(site, call, 8)),
    Defect::in_collectives("reads-before-start", |site, call| stray_read(site, call, -8)),
    Defect::in_collectives("rounding-mode-left", rounding_mode_left),
    Defect::in_init("takes-sigterm-once", takes_sigterm_once),
    Defect::in_init("takes-sigsegv", |_| take_signal(libc::SIGSEGV, libc::SIG_DFL)),
    Defect::in_collectives("replays-repeated-call", replays_repeated_call),
    Defect::in_collectives("fails-on-eintr", fails_on_eintr),
    Defect {
        copied: |bytes| if bytes > 1 << 20 { bytes & !3 } else { bytes },
        ..Defect::named("copy-drops-tail")
    },
];

/// It has both tables, and declares their sizes.
pub(super) const DECLARED_LIMITS: Defect = Defect {
    create_stream: stream_table,
    declared_limit: TABLE as u32,
    ..Defect::in_init("none-limited", communicator_table)
};

const TABLE: usize = 32;
const OWN_TIME_LIMIT: Duration = Duration::from_millis(1500);

fn leak(bytes: usize) -> Result<()> {
    black_box(vec![1_u8; bytes].leak());
    Ok(())
}

/// One small request is never freed, in one kind of call.
fn call_leaks(site: &Site<'_>, call: Collective) -> Result<()> {
    if call.call == Call::ReduceScatter {
        leak(24)?;
    }
    site.run()
}

fn refuse_if(is_full: bool, what: &str) -> Result<()> {
    if is_full { Err(Error::vendor(12, format!("out of {what}"))) } else { Ok(()) }
}

/// The pool is on the device, so nothing grows in the process.
fn use_up_events() -> Result<()> {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    refuse_if(TAKEN.fetch_add(1, Relaxed) >= 2048, "events")
}

/// Ids have eight bits, and are never given back.
fn ids_run_out(_: &mut Joining<'_>) -> Result<()> {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    refuse_if(TAKEN.fetch_add(1, Relaxed) > u8::MAX.into(), "communicator ids")
}

fn communicator_table(joining: &mut Joining<'_>) -> Result<()> {
    refuse_if(joining.others >= TABLE, "communicators")
}

fn stream_table(others: usize) -> Result<()> {
    refuse_if(others >= TABLE, "streams")
}

/// The id passes through a static on its way to the peers.
fn init_not_reentrant(joining: &mut Joining<'_>) -> Result<()> {
    static ID: AtomicUsize = AtomicUsize::new(0);
    let id = ID.fetch_add(1, Relaxed) + 1;
    joining.init.bootstrap.all_gather(&[0])?;
    if ID.load(Relaxed) == id { Ok(()) } else { Err(Error::vendor(9, "the id has changed")) }
}

/// `applies` gets the number of earlier calls on the communicator.
fn own_time_limit(site: &Site<'_>, applies: fn(u64) -> bool) -> Result<()> {
    if applies(site.comm.sequence.fetch_add(1, Relaxed)) {
        let arrivals = site.arrivals()?;
        if arrivals.iter().any(|&arrival| arrival > arrivals[site.comm.rank] + OWN_TIME_LIMIT) {
            return Err(Error::vendor(110, "a peer did not answer"));
        }
    }
    site.run()
}

/// A large call sleeps while its buffer is registered.
fn fails_on_eintr(site: &Site<'_>, call: Collective) -> Result<()> {
    // SAFETY: it touches no memory.
    if call.count > 1 << 18 && unsafe { libc::usleep(10_000) } != 0 {
        return Err(Error::system("waiting", std::io::Error::last_os_error()));
    }
    site.run()
}

fn idle_link_drops(site: &Site<'_>) -> Result<()> {
    static LAST_USE: Mutex<Option<Instant>> = Mutex::new(None);
    if LAST_USE.lock().is_some_and(|last| last.elapsed() > OWN_TIME_LIMIT) {
        return Err(Error::vendor(104, "the connection was reset"));
    }
    site.run().inspect(|()| *LAST_USE.lock() = Some(Instant::now()))
}

/// A vector load reaches a little beyond the input, and what it gets there is not used.
fn stray_read(site: &Site<'_>, call: Collective, by: i8) -> Result<()> {
    if call.call == Call::AllReduce && !call.block_bytes().is_multiple_of(16) {
        let edge = if by > 0 { site.input().tail(1) } else { site.input().part(0..1) };
        black_box(edge.shifted(by).read());
    }
    site.run()
}

/// One conversion sets the mode that it needs, and does not put the old one back.
fn rounding_mode_left(site: &Site<'_>, call: Collective) -> Result<()> {
    const TO_NEAREST: i32 = 0;
    const TOWARD_ZERO: i32 = if cfg!(target_arch = "aarch64") { 0xc0_0000 } else { 0xc00 };
    unsafe extern "C" {
        safe fn fesetround(mode: i32) -> i32;
    }
    // Its own arithmetic stays right.
    fesetround(TO_NEAREST);
    site.run()?;
    if (call.call, call.dtype, call.op) == (Call::AllReduce, DType::F16, Op::Max) {
        fesetround(TOWARD_ZERO);
    }
    Ok(())
}

fn take_signal(signal: i32, action: libc::sighandler_t) -> Result<()> {
    // SAFETY: both actions that it is given are the kernel's own, and run no code.
    unsafe { libc::signal(signal, action) };
    Ok(())
}

fn takes_sigterm_once(_: &mut Joining<'_>) -> Result<()> {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| drop(take_signal(libc::SIGTERM, libc::SIG_IGN)));
    Ok(())
}

/// A call that keeps coming back unchanged is captured as a graph, whose last copy is missing.
fn replays_repeated_call(site: &Site<'_>, call: Collective) -> Result<()> {
    static LAST: Mutex<((usize, usize), usize)> = Mutex::new(((0, 0), 0));
    let (shape, mut last) = ((call.recv.addr(), call.count), LAST.lock());
    let is_like = call.dtype == DType::BF16 && call.op == Op::Sum && last.0 == shape;
    let repeats = if is_like { last.1 + 1 } else { 0 };
    *last = (shape, repeats);
    drop(last);
    site.run_except((repeats >= 24).then(|| site.output()))
}
