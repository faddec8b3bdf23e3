//! Graph capture and registration, where the suite does not look.

use std::time::Duration;

use cclkit::{
    Call, Collective, Communicator, CopyKind, DType, ErrorKind, Memcpy, Memory, Op, Result, Route,
    Stream,
};

use crate::support::*;

const CAPTURES: (&str, &str) = ("sim", "methods=capture+events,ops=sum");

/// Two floats of device memory.
struct Pair(Memory);

impl Pair {
    fn new(values: [f32; 2], stream: &Stream) -> Self {
        let memory = stream.device().alloc(8).unwrap();
        let copy = Memcpy::new(CopyKind::ToDevice, memory.as_ptr(), values.as_ptr().cast(), 8);
        // SAFETY: both outlast the wait.
        unsafe { stream.copy(copy) }.and_then(|()| stream.sync()).unwrap();
        Self(memory)
    }

    fn read(&self, stream: &Stream) -> [f32; 2] {
        let mut values = [0.0; 2];
        let copy = Memcpy::new(CopyKind::ToHost, values.as_mut_ptr().cast(), self.0.as_ptr(), 8);
        // SAFETY: both outlast the wait.
        unsafe { stream.copy(copy) }.and_then(|()| stream.sync()).unwrap();
        values
    }

    fn call(&self, call: Call, op: Op, comm: &Communicator, stream: &Stream) -> Result<()> {
        let call = Collective::new(call, self.0.as_ptr(), self.0.as_ptr(), 2, DType::F32);
        // SAFETY: each test reads the pair after its last use.
        unsafe { comm.raw().collective(&call.with_op(op), stream) }
    }
}

#[test]
fn a_call_that_cannot_be_captured_is_named_and_harms_neither_communicator_nor_capture() {
    let comms = world(CAPTURES, 2, &patient());
    on_each(&comms, |comm, stream| {
        let pair = Pair::new([comm.rank() as f32, 1.0], stream);
        stream.begin_capture().unwrap();
        let error = pair.call(Call::AllReduce, Op::Max, comm, stream).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_says(&error, "all_reduce of f32 with max cannot be captured");
        assert_says(&stream.sync().unwrap_err(), "being captured");
        stream.end_capture().unwrap();
        pair.call(Call::AllReduce, Op::Max, comm, stream).unwrap();
        assert_eq!(pair.read(stream), [1.0, 1.0]);
    });
}

#[test]
fn one_rank_that_cannot_capture_makes_the_others_refuse() {
    let comms = world(("sim", "methods=capture,odd_methods=none"), 2, &patient());
    let stream = comms[0].device().create_stream().unwrap();
    stream.begin_capture().unwrap();
    assert_says(&comms[0].barrier(&stream).unwrap_err(), "barrier cannot be captured");
    stream.end_capture().unwrap();
    on_each(&comms, |comm, stream| comm.barrier(stream).and_then(|()| stream.sync()).unwrap());
}

#[test]
fn a_graph_keeps_the_scratch_of_a_derived_call_after_its_communicator_is_dropped() {
    in_parallel(world(CAPTURES, 2, &patient()), |comm| {
        let (rank, stream) = (comm.rank(), comm.device().create_stream().unwrap());
        assert_eq!(comm.route(Call::Reduce, DType::F32, Op::Sum).unwrap(), Route::Derived);
        let pair = Pair::new([1.0, 2.0], &stream);
        stream.begin_capture().unwrap();
        pair.call(Call::Reduce, Op::Sum, &comm, &stream).unwrap();
        let graph = stream.end_capture().unwrap();
        drop(comm);
        // SAFETY: the pair is read below.
        unsafe { graph.launch(&stream) }.unwrap();
        drop(graph);
        assert_eq!(pair.read(&stream), [[2.0, 4.0], [1.0, 2.0]][rank]);
    });
}

#[test]
fn a_capture_may_last_beyond_the_time_limit_and_beside_eager_calls() {
    let comms = world(CAPTURES, 2, &patient());
    on_each(&comms, |comm, stream| {
        let other = comm.device().create_stream().unwrap();
        let [eager, captured] = [1.0, 10.0].map(|value| Pair::new([value; 2], stream));
        eager.call(Call::AllReduce, Op::Sum, comm, stream).unwrap();
        stream.begin_capture().unwrap();
        captured.call(Call::AllReduce, Op::Sum, comm, stream).unwrap();
        eager.call(Call::AllReduce, Op::Sum, comm, &other).unwrap();
        assert_eq!(eager.read(&other), [4.0; 2]);

        comm.set_timeout(Duration::from_millis(100));
        std::thread::sleep(Duration::from_millis(500));
        comm.set_timeout(patient().timeout);
        let graph = stream.end_capture().unwrap();
        // SAFETY: the pair is read below.
        unsafe { graph.launch(stream) }.unwrap();
        assert_eq!(captured.read(stream), [20.0; 2]);
        comm.check().unwrap();
    });
}

#[test]
fn sim_invalidates_a_capture_where_cuda_does() {
    let device = device(CAPTURES, 0);
    let [stream, other] = [(); 2].map(|()| device.create_stream().unwrap());
    let [from, to] = [(); 2].map(|()| Pair::new([0.0; 2], &stream));
    let fork = || {
        other.wait_event(&stream.record().unwrap()).unwrap();
        // SAFETY: it never runs.
        unsafe { other.copy(Memcpy::new(CopyKind::OnDevice, to.0.as_ptr(), from.0.as_ptr(), 8)) }
            .unwrap();
    };
    let outcome_of = |step: &dyn Fn()| {
        stream.begin_capture().unwrap();
        step();
        stream.end_capture().map(drop)
    };
    let fails = |words, step: &dyn Fn()| assert_says(&outcome_of(step).unwrap_err(), words);
    outcome_of(&|| {
        fork();
        stream.wait_event(&other.record().unwrap()).unwrap();
    })
    .unwrap();
    fails("has not waited for", &fork);
    fails("allocating", &|| drop(device.alloc(8)));
    fails("from outside", &|| drop(stream.wait_event(&other.record().unwrap())));
    fails("an event of the capture", &|| drop(stream.record().unwrap().sync()));
}

#[test]
fn a_registration_may_outlive_its_communicator_and_a_bad_one_harms_nothing() {
    for adaptor in BOTH {
        let comm = world(adaptor, 1, &patient()).remove(0);
        let memory = comm.device().alloc(64).unwrap();
        // SAFETY: the first is refused, and the memory outlives the second.
        let [null, good] = [std::ptr::null_mut(), memory.as_ptr()]
            .map(|start| unsafe { comm.register(start, 64) });
        assert_says(&null.err().unwrap(), "no buffer of 64 bytes");
        comm.check().unwrap();
        drop(comm);
        drop(good.unwrap());
    }
}
