use cclkit_adaptor::{Adaptor, AllToAllV, Call, Collective, DType, Op, Scalar};

use super::{Buffer, Rank, on_ranks, pattern};
use crate::tuning::{
    ALL_PAIRS_UP_TO, CELLS, MAX_WORLD_SIZE, PIECE, SLOTS, STREAM_FROM, STREAM_SLICES_FROM,
    slice_from, write_to_peers_from,
};

pub(super) fn describe(call: Call, count: usize, dtype: DType) -> Collective {
    Collective::new(call, std::ptr::null(), std::ptr::null_mut(), count, dtype)
}

impl Rank<'_> {
    pub(super) fn run(&self, call: Collective) -> cclkit_adaptor::Result<()> {
        let method = match call.call {
            Call::AllReduce => crate::Shm::all_reduce,
            Call::Reduce => crate::Shm::reduce,
            Call::Broadcast => crate::Shm::broadcast,
            Call::AllGather => crate::Shm::all_gather,
            Call::ReduceScatter => crate::Shm::reduce_scatter,
            Call::AllToAll => crate::Shm::all_to_all,
            Call::Gather => crate::Shm::gather,
            Call::Scatter => crate::Shm::scatter,
            other => panic!("these tests have no method for {other}"),
        };
        // SAFETY: the tests size their buffers by the call.
        unsafe { method(&self.device, &self.comm, call, &self.stream) }
    }

    /// Makes the call and compares its output. `variant` picks the root, and for each rank its
    /// kind of memory and whether it works in place.
    pub(super) fn check(&self, call: Collective, variant: usize) {
        let &Self { rank, ranks, .. } = self;
        let mut call = call.with_root(if call.call.has_root() { variant % ranks } else { 0 });
        let shared = [true, false, rank % 2 == 0][variant % 3];
        let in_place = [false, true, rank % 2 == 1][variant / 3 % 3];
        let (block, sends, recvs) =
            (call.block_bytes(), call.send_blocks(rank, ranks), call.recv_blocks(rank, ranks));
        let block_of =
            |owner: usize, index: usize| pattern((variant * 256 + owner) * 256 + index, block);
        let factor = |rank| Scalar::from_bytes(&pattern(rank, call.dtype.size()));
        let factors: Vec<_> = (0..ranks).map(factor).collect();

        let (ours, sources) =
            (call.call.block_for(rank), call.call.sources(rank, call.root, ranks));
        let mut expected = sources.map(|owner| block_of(owner, ours)).collect::<Vec<_>>().concat();
        if call.call.reduces() && recvs > 0 {
            let all = std::mem::replace(&mut expected, vec![0; block]);
            let inputs: Vec<_> = all.chunks(block).collect();
            cclkit_reduce::reduce(&mut expected, &inputs, call.dtype, call.op, &factors);
        }

        let input = (0..sends).map(|index| block_of(rank, index)).collect::<Vec<_>>().concat();
        let (send, recv) =
            (Buffer::new(&input, shared), Buffer::new(&vec![0xee; recvs * block], shared));
        (call.send, call.recv, call.factor) = (send.at(0), recv.at(0), factors[rank]);
        let in_place = in_place && sends * recvs > 0 && call.call.has_in_place_form();
        if in_place && recvs > sends {
            call.send = recv.at(rank * block);
            // SAFETY: both hold a block there.
            unsafe { recv.at(rank * block).copy_from_nonoverlapping(send.at(0), block) };
        } else if in_place {
            call.recv = send.at(ours * block);
        }
        if sends == 0 {
            call.send = std::ptr::null();
        }
        if recvs == 0 {
            call.recv = std::ptr::null_mut();
        }
        self.run(call).unwrap();

        let case = format!("{call:?}, variant {variant}, rank {rank} of {ranks}");
        if in_place && recvs <= sends {
            assert!(send.contents()[ours * block..][..block] == expected, "wrong output: {case}");
        } else {
            assert!(recv.contents() == &expected[..recvs * block], "wrong output: {case}");
            assert!(send.contents() == input, "changed input: {case}");
        }
    }
}

#[test]
fn every_collective_is_right_on_any_mix_of_memories() {
    for ranks in [1, 2, 3, 5] {
        on_ranks(ranks, |rank| {
            for &call in Call::COLLECTIVES {
                for count in [1, 7, 12, 13, 1025, 8193, PIECE / 4 + 3] {
                    (0..9)
                        .for_each(|variant| rank.check(describe(call, count, DType::F32), variant));
                }
            }
        });
    }
}

#[test]
fn every_dtype_and_op_is_folded_in_rank_order() {
    on_ranks(3, |rank| {
        for (variant, &dtype) in DType::KNOWN.iter().enumerate() {
            for &op in Op::KNOWN {
                for call in [Call::AllReduce, Call::Reduce, Call::ReduceScatter] {
                    for count in [3, slice_from(3) / dtype.size() + 1] {
                        rank.check(describe(call, count, dtype).with_op(op), variant);
                    }
                }
            }
        }
    });
}

#[test]
fn inputs_longer_than_all_slots_go_through() {
    on_ranks(2, |rank| {
        for &call in Call::COLLECTIVES {
            rank.check(describe(call, (SLOTS + 1) * PIECE + 1, DType::U8), 2);
        }
        for variant in [0, 2, 3, 4, 8] {
            rank.check(describe(Call::AllReduce, slice_from(2) + 1, DType::U8), variant);
        }
        rank.check(describe(Call::AllGather, STREAM_FROM / 2 + 5, DType::U8), 2);
    });
}

#[test]
fn ranks_that_write_to_each_other_get_the_same_bits() {
    for ranks in [2, 3] {
        on_ranks(ranks, |rank| {
            let count = write_to_peers_from(ranks) / 2 + 33;
            let reductions = Op::KNOWN
                .iter()
                .map(|&op| describe(Call::AllReduce, count, DType::BF16).with_op(op));
            let rooted =
                [Call::Reduce, Call::Broadcast].map(|call| describe(call, count, DType::BF16));
            for call in reductions.chain(rooted) {
                [0, 2, 3, 6].into_iter().for_each(|variant| rank.check(call, variant));
            }
        });
    }
    on_ranks(2, |rank| {
        for call in [Call::AllReduce, Call::Reduce, Call::Broadcast] {
            rank.check(describe(call, STREAM_SLICES_FROM + 5, DType::U8), 6);
        }
    });
}

#[test]
fn the_largest_world_works() {
    on_ranks(MAX_WORLD_SIZE as usize, |rank| {
        for (variant, &call) in Call::COLLECTIVES.iter().enumerate() {
            rank.check(describe(call, 3, DType::I32), variant);
        }
        // The last ranks' slices are empty.
        rank.check(describe(Call::AllReduce, (16 << 10) + 1, DType::U8), 2);
    });
}

#[test]
fn many_ranks_reduce_fewer_cache_lines_than_there_are_ranks() {
    let ranks = ALL_PAIRS_UP_TO + 1;
    on_ranks(ranks, |rank| {
        for call in [Call::AllReduce, Call::Reduce] {
            for count in [1, 12, 13, 16, 17, 50, 16 * ranks - 16, 16 * ranks, 16 * ranks + 1] {
                for (variant, op) in [(0, Op::Sum), (4, Op::Avg), (16, Op::PreMulSum)] {
                    rank.check(describe(call, count, DType::F32).with_op(op), variant);
                }
            }
        }
    });
}

#[test]
fn a_small_broadcast_or_reduce_does_not_wait_for_its_receiver() {
    on_ranks(2, |rank| {
        for (call, variant) in [(Call::Broadcast, 0), (Call::Reduce, 1)] {
            for (count, ahead) in [(1, CELLS), (200, SLOTS)] {
                let run = |calls| {
                    (0..calls).for_each(|_| rank.check(describe(call, count, DType::I32), variant))
                };
                for turn in 0..2 {
                    if rank.rank == turn {
                        run(ahead);
                    }
                    rank.barrier.wait();
                }
            }
        }
    });
}

#[test]
fn a_root_that_runs_ahead_overwrites_nothing() {
    on_ranks(3, |rank| {
        if rank.rank == 2 {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        for call in 0..3 * CELLS {
            let count = if call < 2 * CELLS { 1 } else { 100 };
            rank.check(describe(Call::Broadcast, count, DType::I64), 3 * call);
        }
    });
}

#[test]
fn two_ranks_go_between_swap_slots_and_mailboxes_while_one_lags() {
    on_ranks(2, |rank| {
        for turn in 0..240 {
            if turn % 7 == rank.rank {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            let call = Call::COLLECTIVES[turn * turn / 3 % Call::COLLECTIVES.len()];
            let count = [1, 300, PIECE / 2 + 1, 20, 5000][turn % 5];
            rank.check(describe(call, count, DType::I32), turn / 2);
        }
    });
}

#[test]
fn no_rank_passes_a_barrier_before_all_have_reached_it() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    for ranks in [4, ALL_PAIRS_UP_TO + 1] {
        let reached = AtomicUsize::new(0);
        on_ranks(ranks, |rank| {
            for round in 1..=100 {
                reached.fetch_add(1, SeqCst);
                rank.device.barrier(&rank.comm, &rank.stream).unwrap();
                assert!(reached.load(SeqCst) >= ranks * round);
            }
        });
    }
}

#[test]
fn all_to_all_v_passes_a_message_that_is_still_unread() {
    on_ranks(3, |rank| {
        let (us, next, previous) = (rank.rank, (rank.rank + 1) % 3, (rank.rank + 2) % 3);
        let count = |from: usize, to: usize| [0, 5, 300_000, 20_000][(from * 2 + to) % 4];
        let block = |from, to| pattern(from * 3 + to, 4 * count(from, to));
        let offsets = |counts: [usize; 3]| [0, counts[0], counts[0] + counts[1]];
        let (out, back) =
            ([0, 1, 2].map(|to| count(us, to)), [0, 1, 2].map(|from| count(from, us)));
        let expected = [0, 1, 2].map(|from| block(from, us)).concat();
        let send = Buffer::new(&[0, 1, 2].map(|to| block(us, to)).concat(), us != 1);
        let recv = Buffer::new(&vec![0; expected.len()], us != 0);

        rank.send(next, 9, 20, false).unwrap();
        let (sent, received) = (offsets(out), offsets(back));
        let call =
            AllToAllV::new((send.at(0), &out, &sent), (recv.at(0), &back, &received), DType::F32);
        // SAFETY: the buffers hold their blocks.
        unsafe { rank.device.all_to_all_v(&rank.comm, call, &rank.stream) }.unwrap();
        assert!(recv.contents() == expected);
        rank.expect(previous, 9, 20).unwrap();
    });
}
