use cclkit::{Call, Collective, DType, ErrorKind, Op, Transfer};

use crate::support::*;

#[test]
fn bad_arguments_are_refused_by_name_and_leave_the_communicator_whole() {
    on_each(&world(SHM, 2, &patient()), |comm, stream| {
        let (input, mut short) = (stream.upload(&[1.0f32; 4]).unwrap(), stream.zeros(3).unwrap());
        let foreign = device(SHM, 0).create_stream().unwrap();
        let memory = comm.device().alloc(64).unwrap();
        let at = |offset| memory.as_ptr().wrapping_byte_add(offset);
        let (rank, peer) = (comm.rank(), 1 - comm.rank());
        // SAFETY: each of these calls is refused before it touches memory.
        let raw = |call, send, recv, count| unsafe {
            comm.raw().collective(&Collective::new(call, send, recv, count, DType::F32), stream)
        };
        // SAFETY: as above.
        let batch = |transfers: &[Transfer]| unsafe { comm.raw().batch(transfers, stream) };
        let refusals = [
            (
                comm.broadcast(&mut short, 2, stream),
                "broadcast: root 2 is out of range for 2 ranks",
            ),
            (
                comm.all_reduce((&input, &mut short), Op::Sum, stream),
                "the recv buffer is too short: it holds 3 elements, and 4 are needed",
            ),
            (comm.all_gather(&mut short, stream), "the in-place buffer is too short"),
            (comm.all_reduce(&input, Op::Sum, stream), "has no recv buffer"),
            (comm.broadcast(&input, peer, stream), "has no recv buffer"),
            (comm.scatter(&input, peer, stream), "has no recv buffer"),
            (comm.all_reduce(&mut short, Op::PreMulSum, stream), "needs a factor"),
            (comm.all_reduce(&mut short, Op::Sum, &foreign), "another device"),
            (
                comm.all_to_all_v((&input, &[4]), (&mut short, &[1, 2]), stream),
                "1 send counts for 2 ranks",
            ),
            (comm.send(&input, 9, stream), "peer 9 is out of range"),
            (comm.send(&input, rank, stream), "only in a batch"),
            (raw(Call::AllReduce, at(0), at(4), 4), "buffers overlap"),
            (raw(Call::AllToAll, at(0), at(0), 4), "buffers overlap"),
            (raw(Call::AllReduce, std::ptr::null(), at(0), 4), "the send buffer is null"),
            (raw(Call::AllReduce, at(0), at(18), 4), "not aligned"),
            (raw(Call::AllGather, at(0), at(0), usize::MAX / 4), "too large for any"),
            (raw(Call::Barrier, at(0), at(0), 4), "a separate method"),
            (
                batch(&[
                    Transfer::send(at(0), 4, DType::F32, peer),
                    Transfer::recv(at(12), 4, DType::F32, peer),
                ]),
                "overlaps another",
            ),
            (batch(&[Transfer::send(at(0), 4, DType::F32, rank)]), "sends itself"),
        ];
        for (result, words) in refusals {
            let error = result.expect_err(words);
            assert_says(&error, words);
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        }
        let mut sums = stream.zeros(4).unwrap();
        comm.all_reduce((&input, &mut sums), Op::Sum, stream).unwrap();
        assert_eq!(stream.download(&sums).unwrap(), [2.0; 4]);
    });
}

#[test]
fn a_buffer_that_no_machine_holds_is_an_error() {
    let stream = device(SHM, 0).create_stream().unwrap();
    let Err(error) = stream.zeros::<u64>(usize::MAX / 2) else { panic!("allocated") };
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
}
