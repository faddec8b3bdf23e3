use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cclkit_adaptor::{Adaptor, Call, DType, ErrorKind, Op, Result, Transfer};

use super::collectives::describe;
use super::{Buffer, Rank, on_ranks};
use crate::memory::View;
use crate::segment::Lane;
use crate::signal::Note;
use crate::transfers::Loan;

impl Rank<'_> {
    fn attempt(&self, call: Call, bytes: usize, op: Op, shared: bool) -> Result<()> {
        let buffer = Buffer::new(&vec![1; bytes], shared);
        let mut call = describe(call, bytes, DType::U8).with_op(op);
        (call.send, call.recv) = (buffer.at(0), buffer.at(0));
        self.run(call)
    }
}

#[test]
fn every_kind_of_wait_ends_on_cancel_and_on_abort() {
    let waits: [fn(&Rank<'_>) -> Result<()>; 6] = [
        |rank| rank.device.barrier(&rank.comm, &rank.stream),
        |rank| rank.attempt(Call::Broadcast, 2 << 20, Op::Sum, false),
        |rank| rank.attempt(Call::Broadcast, 2 << 20, Op::Sum, true),
        |rank| rank.send(1, 0, 2 << 20, false),
        |rank| rank.send(1, 0, 2 << 20, true),
        |rank| rank.expect(1, 0, 1),
    ];
    let stops: [fn(&Rank<'_>); 2] = [
        |rank| rank.cancel.store(1, Ordering::Release),
        |rank| rank.device.abort(&rank.comm).unwrap(),
    ];
    for (wait, stop) in waits.into_iter().flat_map(|wait| stops.map(|stop| (wait, stop))) {
        on_ranks(2, |rank| {
            if rank.rank == 0 {
                std::thread::scope(|scope| {
                    let waiting = scope.spawn(|| wait(rank));
                    std::thread::sleep(Duration::from_millis(30));
                    stop(rank);
                    assert_eq!(waiting.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
                });
                assert!(rank.send(1, 0, 1, false).is_err(), "a later call went through");
            }
        });
    }
}

#[test]
fn memory_that_a_cancelled_rank_took_back_is_not_delivered() {
    let calls: [fn(&Rank<'_>) -> Result<()>; 2] = [
        |rank| rank.attempt(Call::Broadcast, 1 << 20, Op::Sum, true),
        |rank| {
            if rank.rank == 0 { rank.send(1, 0, 1 << 20, true) } else { rank.expect(0, 0, 1 << 20) }
        },
    ];
    for call in calls {
        on_ranks(2, |rank| {
            if rank.rank == 0 {
                std::thread::scope(|scope| {
                    scope.spawn(|| call(rank).unwrap_err());
                    std::thread::sleep(Duration::from_millis(100));
                    rank.cancel.store(1, Ordering::Release);
                });
            }
            rank.barrier.wait();
            if rank.rank == 1 {
                let error = call(rank).unwrap_err();
                assert_eq!(
                    (error.kind(), error.message()),
                    (
                        ErrorKind::Remote,
                        "a call failed on rank 0, so this rank cannot finish its own call"
                    )
                );
            }
        });
    }
}

#[test]
fn nothing_is_written_to_the_buffer_of_a_rank_that_has_given_up() {
    on_ranks(2, |rank| {
        let buffer = Buffer::new(&vec![rank.rank as u8; 1 << 20], true);
        let mut call = describe(Call::Broadcast, 1 << 20, DType::U8).with_root(1);
        (call.send, call.recv) = (buffer.at(0), buffer.at(0));
        if rank.rank == 0 {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_millis(100));
                    rank.cancel.store(1, Ordering::Release);
                });
                rank.run(call).unwrap_err();
            });
        }
        rank.barrier.wait();
        if rank.rank == 1 {
            rank.run(call).unwrap_err();
        }
        rank.barrier.wait();
        assert!(buffer.contents().iter().all(|&byte| usize::from(byte) == rank.rank));
    });
}

/// Rank 1 stands for a peer that was stopped between its look at the failure flag and its write.
#[test]
fn a_peer_that_stalls_in_a_write_misses_the_output_of_a_call_that_has_failed() {
    const BYTES: usize = 4 << 20;
    for is_message in [false, true] {
        let offset = OnceLock::new();
        on_ranks(2, |rank| {
            let (shared, buffer) = (&rank.comm.shared, Buffer::new(&vec![1; BYTES], true));
            let own = shared.heap.offset_of(buffer.at(0).cast(), BYTES).unwrap();
            let meet = || _ = rank.barrier.wait();
            if rank.rank == 1 {
                if is_message {
                    let place = shared.segment.channel(Lane::Transfers, 1, 0).place(1);
                    let loan = Loan { offset: own, bytes: BYTES, is_shared: true };
                    // SAFETY: the cell is free.
                    unsafe { place.payload(size_of::<Loan>()).cast::<Loan>().write(loan) };
                    place.stamp().post(1, Note::of_message(BYTES).lent());
                }
                let write = |_| {
                    meet();
                    meet();
                    let mut view = View::default();
                    let to = view.of(&shared.heaps[0], *offset.wait(), BYTES).unwrap();
                    // SAFETY: it is rank 0's buffer, which lives until the next barrier.
                    unsafe { to.write_bytes(9, BYTES) };
                    meet();
                };
                return drop(shared.write_to_peers(0..1, write).unwrap_err());
            }
            offset.set(own).unwrap();
            meet();
            // It ends the call at its first long wait, when the output has been offered.
            let stop = || {
                let is_offered = || match is_message {
                    true => shared.segment.channel(Lane::Transfers, 1, 0).reply().stamp().read(1),
                    false => shared.segment.swap_slot(1).stamp().read(1),
                };
                while is_offered().is_none() {
                    std::thread::sleep(Duration::from_millis(1));
                }
                rank.cancel.store(1, Ordering::Release);
            };
            let mut call = describe(Call::AllReduce, BYTES, DType::U8);
            (call.send, call.recv) = (buffer.at(0), buffer.at(0));
            let message = Transfer::recv(buffer.at(0), BYTES, DType::U8, 1);
            let outcome = std::thread::scope(|scope| {
                scope.spawn(stop);
                match is_message {
                    // SAFETY: the buffer holds the message.
                    true => unsafe { rank.device.recv(&rank.comm, message, &rank.stream) },
                    false => rank.run(call),
                }
            });
            meet();
            meet();
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
            assert!(buffer.contents().iter().all(|&byte| byte == 1), "a late write arrived");
        });
    }
}

#[test]
fn calls_that_differ_never_have_the_same_note() {
    let sizes = (0..57).map(|bit| 1 << bit).chain([0]);
    let (mut seen, mut count) = (BTreeSet::new(), 0);
    for (bytes, root) in sizes.flat_map(|bytes| [0, 1, 64, 127].map(|root| (bytes, root))) {
        for &call in Call::KNOWN {
            for (op, dtype) in
                Op::KNOWN.iter().flat_map(|op| DType::KNOWN.iter().map(move |t| (op, t)))
            {
                let note = Note::of_call(call, op.code(), dtype.code(), root, bytes);
                assert!(!note.is_lent());
                seen.insert((note.kind, note.size));
                count += 1;
            }
        }
    }
    assert_eq!(seen.len(), count);
}

#[test]
fn ranks_that_disagree_get_an_error_and_no_result() {
    for (bytes, op) in [(9, Op::Sum), (1 << 20, Op::Sum), (8, Op::Max)] {
        on_ranks(2, |rank| {
            let (bytes, op) = if rank.rank == 0 { (8, Op::Sum) } else { (bytes, op) };
            let error = rank.attempt(Call::AllReduce, bytes, op, true).unwrap_err();
            assert!(error.message().contains("disagree"), "{error}");
        });
    }
    // Most of these ranks read only from rank 0.
    for odd in [0, 5] {
        on_ranks(crate::tuning::ALL_PAIRS_UP_TO + 1, |rank| {
            let op = if rank.rank == odd { Op::Max } else { Op::Sum };
            rank.attempt(Call::AllReduce, 8, op, true).unwrap_err();
        });
    }
    on_ranks(2, |rank| match rank.rank {
        0 => rank.send(1, 0, 8, false).unwrap(),
        _ => assert!(
            rank.expect(0, 0, 4).unwrap_err().message().contains("expects 4 bytes from rank 0")
        ),
    });
}
