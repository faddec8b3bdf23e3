//! What the SDK adds to a call, on a loaded plugin whose calls do nothing.

use std::hint::black_box;

use cclkit::{Call, Collective, Communicator, Config, DType, Op, Open};
use cclkit_adaptor::Adaptor as _;
use cclkit_idle::Idle;
use criterion::Criterion;

pub(crate) fn measure(criterion: &mut Criterion) {
    let plugin = std::env::current_exe().unwrap().with_file_name("libcclkit_idle.so");
    let adaptor = cclkit::Adaptor::find(plugin.to_str().unwrap()).unwrap();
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
