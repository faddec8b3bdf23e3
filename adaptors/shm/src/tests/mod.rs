//! The trait, driven by ranks that are threads. The conformance suite does it with processes.

mod collectives;
mod failures;
mod scaling;
mod transfers;

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Barrier, Mutex, mpsc};
use std::time::Duration;

use cclkit_adaptor::{Adaptor, Bootstrap, Cancel, Open, Result};

use crate::adaptor::Stream;
use crate::comm::Comm;
use crate::{Shm, join, memory};

struct Rank<'a> {
    rank: usize,
    ranks: usize,
    device: Shm,
    comm: Comm,
    stream: Stream,
    cancel: &'static AtomicU32,
    /// A barrier that does not go through the adaptor.
    barrier: &'a Barrier,
}

struct Table<'a>(usize, &'a Mutex<Vec<Vec<u8>>>, &'a Barrier);

impl Bootstrap for Table<'_> {
    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.1.lock().unwrap()[self.0] = bytes.to_vec();
        self.2.wait();
        Ok(self.1.lock().unwrap().clone())
    }

    fn broadcast(&self, _: usize, _: &mut [u8]) -> Result<()> {
        unreachable!("shm only gathers")
    }
}

/// Runs `work` on every rank. One that hangs is cancelled in the end.
fn on_ranks(ranks: usize, work: impl Fn(&Rank<'_>) + Sync) {
    let (infos, barrier) = (&Mutex::new(vec![Vec::new(); ranks]), &Barrier::new(ranks));
    let flags = &*(0..ranks).map(|_| AtomicU32::new(0)).collect::<Vec<_>>().leak();
    let (running, all_ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        for (rank, cancel) in flags.iter().enumerate() {
            let (running, work) = (running.clone(), &work);
            scope.spawn(move || {
                let _running = running;
                let device = Shm::open(&Open::new(rank)).unwrap();
                let table = Table(rank, infos, barrier);
                let comm = join::join(rank, ranks, Cancel::new(cancel), &table).unwrap();
                let stream = device.create_stream().unwrap();
                work(&Rank { rank, ranks, device, comm, stream, cancel, barrier });
            });
        }
        drop(running);
        if all_ended.recv_timeout(Duration::from_secs(240)) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            flags.iter().for_each(|flag| flag.store(1, Ordering::Release));
            panic!("a rank hung");
        }
    });
}

/// Bytes in `alloc` memory or in ordinary memory, between guards.
struct Buffer {
    start: *mut u8,
    bytes: usize,
    ordinary: Option<Vec<u8>>,
}

const GUARD: [u8; 8] = [0xa5; 8];

impl Buffer {
    fn new(contents: &[u8], shared: bool) -> Self {
        let mut all = [&GUARD, contents, &GUARD].concat();
        let bytes = all.len();
        if !shared {
            return Self { start: all.as_mut_ptr(), bytes, ordinary: Some(all) };
        }
        let start = memory::alloc(bytes).unwrap();
        // SAFETY: both hold `bytes`.
        unsafe { start.copy_from_nonoverlapping(all.as_ptr(), bytes) };
        Self { start, bytes, ordinary: None }
    }

    fn at(&self, offset: usize) -> *mut c_void {
        self.start.wrapping_add(GUARD.len() + offset).cast()
    }

    fn contents(&self) -> &[u8] {
        // SAFETY: it is allocated, and no call is running.
        let all = unsafe { std::slice::from_raw_parts(self.start, self.bytes) };
        all.strip_prefix(&GUARD).and_then(|rest| rest.strip_suffix(&GUARD)).expect("whole guards")
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.ordinary.is_none() {
            // SAFETY: `new` allocated it.
            unsafe { memory::free(self.start, self.bytes) }.unwrap();
        }
    }
}

/// Bytes that depend on `seed`, and are finite numbers in every dtype.
fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    let mut state = seed as u64;
    let mut all = Vec::with_capacity(bytes + 8);
    while all.len() < bytes {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        all.extend_from_slice(&((state ^ state >> 32) & 0xbfbf_bfbf_bfbf_bfbf).to_le_bytes());
    }
    all.truncate(bytes);
    all
}

#[test]
fn the_option_methods_narrows_the_capabilities() {
    use cclkit_adaptor::{Call, Feature};
    let open = |options: &str| {
        let mut request = Open::new(0);
        request.options = options.parse().unwrap();
        Shm::open(&request).map(|device| device.capabilities())
    };
    let native = |options| -> Vec<_> {
        let capabilities = open(options).unwrap();
        Call::KNOWN.iter().copied().filter(|&call| capabilities.has_call(call)).collect()
    };
    assert_eq!(native("Methods = Required"), [Call::AllReduce, Call::Send, Call::Recv]);
    assert_eq!(native("").len(), Call::ALL.len() - 1, "all but split");
    assert!(!open("methods=required").unwrap().has(Feature::Abort));
    assert!(open("methods=some").unwrap_err().to_string().contains("methods=required"));
}

#[test]
fn more_memory_than_the_machine_has_is_refused() {
    for bytes in [1 << 50, usize::MAX] {
        assert_eq!(
            memory::alloc(bytes).unwrap_err().kind(),
            cclkit_adaptor::ErrorKind::OutOfMemory
        );
    }
}
