//! What a call costs through cclkit's raw layer and the `nccl` adaptor, beside the same call made
//! straight to NCCL. `scripts/gpu-check` runs it.
//!
//! Each side has a communicator of one rank, and both use one stream and the same buffers. Only
//! the time that the calling thread spends is counted, and not the stream's work.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use cclkit::{
    Adaptor, Call, Collective, Communicator, Config, CopyKind, DType, Error, ErrorKind, Memcpy,
    Memory, Open, Result, Stream, Transfer,
};
use cclkit_nccl as _;
use cclkit_nccl_like::{Search, SharedLibrary, functions, out};
use cudarc::nccl::sys::{ncclDataType_t, ncclRedOp_t, ncclUniqueId};

const INPUT: [f32; 2] = [1.5, -2.0];
const BYTES: usize = size_of_val(&INPUT);
const FLOAT: c_int = ncclDataType_t::ncclFloat32 as c_int;
const SUM: c_int = ncclRedOp_t::ncclSum as c_int;

/// Few enough that a stream's queue never fills, which would make the caller wait for the GPU.
const CALLS: usize = 100;
const ROUNDS: usize = 101;
/// The first calls load kernels and make connections.
const UNTIMED_ROUNDS: usize = 5;

type Handle = *mut c_void;

functions! {
    struct Nccl {
        fn ncclGetUniqueId(id: *mut ncclUniqueId) -> c_int;
        fn ncclCommInitRank(comm: *mut Handle, ranks: c_int, id: ncclUniqueId, rank: c_int) -> c_int;
        fn ncclCommDestroy(comm: Handle) -> c_int;
        fn ncclAllReduce(
            send: *const c_void, recv: *mut c_void, count: usize, dtype: c_int, op: c_int, comm: Handle, stream: Handle
        ) -> c_int;
        fn ncclSend(send: *const c_void, count: usize, dtype: c_int, peer: c_int, comm: Handle, stream: Handle) -> c_int;
        fn ncclRecv(recv: *mut c_void, count: usize, dtype: c_int, peer: c_int, comm: Handle, stream: Handle) -> c_int;
        fn ncclGroupStart() -> c_int;
        fn ncclGroupEnd() -> c_int;
    }
}

functions! {
    struct Driver {
        fn cuDeviceGet(device: *mut c_int, index: c_int) -> c_int;
        fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) -> c_int;
        fn cuCtxSetCurrent(context: Handle) -> c_int;
        fn cuStreamSynchronize(stream: Handle) -> c_int;
    }
}

/// Calls a function of NCCL or of the driver, and checks its result.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {
        match ($library.$name)($($argument),*) {
            0 => Ok(()),
            code => Err(Error::vendor(code, concat!("a direct ", stringify!($name), " failed"))),
        }
    };
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let adaptor = Adaptor::find("nccl")?;
    let library = adaptor.probe()?;
    let device = adaptor.open(&Open::new(0))?;
    let version = library.version.unwrap_or_default();
    println!("NCCL {version} on {}, one rank", device.name()?.unwrap_or_default());
    if library.stand_in {
        println!("This ran on a stand-in, so the figures say nothing of NCCL.");
    }
    if cfg!(debug_assertions) {
        println!("This is a debug build, so cclkit's figures are too high.");
    }

    let (nccl, driver) = load(&library.path.unwrap_or_default())?;
    // NCCL takes the current context's device. A framework's thread has it current too.
    // SAFETY: the adaptor has initialised the driver, and each call writes one value at most.
    let theirs = unsafe {
        let gpu = out(|gpu| call!(driver, cuDeviceGet(gpu, 0)))?;
        let context = out(|context| call!(driver, cuDevicePrimaryCtxRetain(context, gpu)))?;
        call!(driver, cuCtxSetCurrent(context))?;
        let mut id = ncclUniqueId { internal: [0; _] };
        call!(nccl, ncclGetUniqueId(&raw mut id))?;
        out(|comm| call!(nccl, ncclCommInitRank(comm, 1, id, 0)))?
    };
    let ours = Communicator::init_all(std::slice::from_ref(&device), &Config::default())?.remove(0);
    let stream = device.create_stream()?;
    let (handle, send, recv) =
        (stream.native_handle()? as Handle, device.alloc(BYTES)?, device.alloc(BYTES)?);
    let (from, to, count) = (send.as_ptr(), recv.as_ptr(), INPUT.len());
    let rig = Rig { driver, handle, stream, send, recv };

    println!(
        "Nanoseconds a call of {BYTES} bytes: the median (quartiles) of {ROUNDS} interleaved rounds of {CALLS}"
    );
    let all_reduce = Collective::new(Call::AllReduce, from, to, count, DType::F32);
    rig.compare(
        "all_reduce",
        // SAFETY: `rig` holds the buffers and the stream, and waits for the stream's work.
        || unsafe { call!(nccl, ncclAllReduce(from, to, count, FLOAT, SUM, theirs, handle)) },
        // SAFETY: as above.
        || unsafe { ours.raw().collective(&all_reduce, &rig.stream) },
    )?;
    // NCCL makes a one-rank all_reduce a plain copy. A message to the rank itself takes the way of
    // a call among ranks: a kernel, and on a non-blocking communicator a thread to launch it.
    let to_self =
        [Transfer::send(from, count, DType::F32, 0), Transfer::recv(to, count, DType::F32, 0)];
    rig.compare(
        "send to self",
        // SAFETY: as above.
        || unsafe {
            call!(nccl, ncclGroupStart())?;
            call!(nccl, ncclSend(from, count, FLOAT, 0, theirs, handle))?;
            call!(nccl, ncclRecv(to, count, FLOAT, 0, theirs, handle))?;
            call!(nccl, ncclGroupEnd())
        },
        // SAFETY: as above.
        || unsafe { ours.raw().batch(&to_self, &rig.stream) },
    )?;
    // SAFETY: its work has finished.
    unsafe { call!(nccl, ncclCommDestroy(theirs)) }
}

/// The functions of the very files that the adaptor has loaded.
fn load(path: &Path) -> Result<(Nccl, Driver)> {
    let held = |file: String| Search::new(vec![&*file.leak()].leak()).load();
    let nccl: SharedLibrary = held(path.display().to_string())?;
    let driver = if nccl.exports("cuInit") { nccl.clone() } else { held("libcuda.so.1".into())? };
    // SAFETY: the prototypes are those of nccl.h and cuda.h.
    unsafe { Ok((Nccl::load(&nccl)?, Driver::load(&driver)?)) }
}

struct Rig {
    driver: Driver,
    handle: Handle,
    stream: Stream,
    send: Memory,
    recv: Memory,
}

impl Rig {
    fn compare(
        &self,
        name: &str,
        direct: impl Fn() -> Result<()>,
        through: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut rounds = Vec::new();
        for round in 0..UNTIMED_ROUNDS + ROUNDS {
            // Neither side always goes first.
            rounds.push(match round % 2 {
                0 => (self.round(&direct)?, self.round(&through)?),
                _ => self.round(&through).and_then(|ours| Ok((self.round(&direct)?, ours)))?,
            });
        }
        let spread = |digits: usize, figure: fn(&(f64, f64)) -> f64| {
            let mut figures: Vec<f64> = rounds[UNTIMED_ROUNDS..].iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            let [low, median, high] = [1, 2, 3].map(|quarter| figures[(ROUNDS - 1) * quarter / 4]);
            format!("{median:.digits$} ({low:.digits$} to {high:.digits$})")
        };
        println!(
            "{name}: direct {}, cclkit {}, ratio {}",
            spread(0, |(direct, _)| *direct),
            spread(0, |(_, ours)| *ours),
            spread(3, |(direct, ours)| ours / direct)
        );
        Ok(())
    }

    /// Nanoseconds a call, where the calls gave the right result.
    fn round(&self, call: impl Fn() -> Result<()>) -> Result<f64> {
        let mut output = [0.0f32; INPUT.len()];
        self.copy(CopyKind::ToDevice, self.send.as_ptr(), INPUT.as_ptr().cast())?;
        self.copy(CopyKind::ToDevice, self.recv.as_ptr(), output.as_ptr().cast())?;
        let started = Instant::now();
        let outcome = (0..CALLS).try_for_each(|_| call());
        let elapsed = started.elapsed();
        outcome.and(self.copy(CopyKind::ToHost, output.as_mut_ptr().cast(), self.recv.as_ptr()))?;
        if output != INPUT {
            return Err(Error::new(ErrorKind::Internal, format!("{INPUT:?} became {output:?}")));
        }
        Ok(elapsed.as_secs_f64() * 1e9 / CALLS as f64)
    }

    /// It leaves the stream idle.
    fn copy(&self, kind: CopyKind, dst: *mut c_void, src: *const c_void) -> Result<()> {
        // SAFETY: both hold `BYTES`, and the copy has finished when this returns.
        unsafe {
            self.stream.copy(Memcpy::new(kind, dst, src, BYTES))?;
            call!(self.driver, cuStreamSynchronize(self.handle))
        }
    }
}
