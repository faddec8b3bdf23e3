use std::sync::atomic::Ordering;
use std::time::Duration;

use cclkit_adaptor::{Adaptor, Call, DType, ErrorKind, Op, Result};

use super::collectives::describe;
use super::{Buffer, Rank, on_ranks};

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
            rank.meeting.wait();
            if rank.rank == 1 {
                let error = call(rank).unwrap_err();
                assert_eq!(
                    (error.kind(), error.message()),
                    (ErrorKind::Remote, "a call failed on rank 0")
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
        rank.meeting.wait();
        if rank.rank == 1 {
            rank.run(call).unwrap_err();
        }
        rank.meeting.wait();
        assert!(buffer.contents().iter().all(|&byte| usize::from(byte) == rank.rank));
    });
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
    on_ranks(2, |rank| match rank.rank {
        0 => rank.send(1, 0, 8, false).unwrap(),
        _ => assert!(
            rank.expect(0, 0, 4).unwrap_err().message().contains("expects 4 bytes from rank 0")
        ),
    });
}
