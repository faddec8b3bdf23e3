//! What the SDK adds to a call, on an adaptor whose calls do nothing. A bundled adaptor is reached
//! through the same C table as a loaded one.

use std::ffi::c_void;
use std::hint::black_box;
use std::time::Duration;

use cclkit::{Call, Collective, Communicator, Config, DType, Op};
use cclkit_adaptor::{Adaptor, Init, Memcpy, Open, Progress, Result, Transfer};
use criterion::Criterion;

struct Idle;

impl Adaptor for Idle {
    const NAME: &'static str = "idle";
    type Stream = ();
    type Comm = ();

    fn open(_: &Open) -> Result<Self> {
        Ok(Self)
    }

    /// Nothing reads or writes it, but buffers must lie apart.
    fn alloc(&self, bytes: usize) -> Result<*mut c_void> {
        Ok(vec![0u64; bytes.div_ceil(8)].leak().as_mut_ptr().cast())
    }

    unsafe fn free(&self, _: *mut c_void, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: Memcpy, (): &()) -> Result<()> {
        Ok(())
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn stream_sync(&self, (): &(), _: Duration) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn init(&self, _: &Init<'_>) -> Result<()> {
        Ok(())
    }

    #[inline(never)]
    unsafe fn all_reduce(&self, (): &(), call: Collective, (): &()) -> Result<()> {
        black_box(&call);
        Ok(())
    }

    unsafe fn send(&self, (): &(), _: Transfer, (): &()) -> Result<()> {
        Ok(())
    }

    unsafe fn recv(&self, (): &(), _: Transfer, (): &()) -> Result<()> {
        Ok(())
    }
}

cclkit_adaptor::register_adaptor!(Idle);

pub(crate) fn measure(criterion: &mut Criterion) {
    let adaptor = cclkit::Adaptor::find(Idle::NAME).unwrap();
    let devices = [0, 1].map(|index| adaptor.open(&Open::new(index)).unwrap());
    // No call waits for the second rank. It is there so that none can be cut short as trivial.
    let comms = Communicator::init_all(&devices, &Config::default()).unwrap();
    let (comm, stream) = (&comms[0], devices[0].create_stream().unwrap());
    let [send, recv] = [(); 2].map(|()| devices[0].alloc(8).unwrap());
    let call = Collective::new(Call::AllReduce, send.as_ptr(), recv.as_ptr(), 2, DType::F32);
    let mut buffer = stream.zeros::<f32>(2).unwrap();

    let mut group = criterion.benchmark_group("overhead");
    group.bench_function("direct", |bencher| {
        // SAFETY: the adaptor touches no memory.
        bencher.iter(|| unsafe { Idle.all_reduce(&(), *black_box(&call), &()) }.unwrap());
    });
    group.bench_function("raw", |bencher| {
        // SAFETY: as above.
        bencher.iter(|| unsafe { comm.raw().collective(black_box(&call), &stream) }.unwrap());
    });
    group.bench_function("safe", |bencher| {
        bencher.iter(|| comm.all_reduce(black_box(&mut buffer), Op::Sum, &stream).unwrap());
    });
}
