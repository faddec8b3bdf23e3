//! The machine's promises, with ranks as threads.
#![allow(clippy::undocumented_unsafe_blocks, reason = "host buffers outlive the waits below")]

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use cclkit_adaptor::{
    Call, Cancel, Collective, CopyKind, DType, ErrorKind, Memcpy, Progress, Result, Transfer,
};
use cclkit_sim_machine::{Comm, Delays, Device, Id, Join, Stream, Work};

struct Rank {
    device: Device,
    stream: Stream,
}

impl Rank {
    fn new(index: usize) -> Self {
        let device = Device::new(index);
        Self { stream: device.create_stream(Delays::default()).unwrap(), device }
    }

    fn copy(
        &self,
        kind: CopyKind,
        dst: *mut c_void,
        src: *const c_void,
        bytes: usize,
    ) -> Result<()> {
        self.stream.submit(unsafe { self.device.copy(Memcpy::new(kind, dst, src, bytes)) }?)
    }

    fn upload(&self, values: &[i32]) -> *mut c_void {
        let memory = self.device.alloc(size_of_val(values)).unwrap();
        self.copy(CopyKind::ToDevice, memory, values.as_ptr().cast(), size_of_val(values)).unwrap();
        self.stream.wait().unwrap();
        memory
    }

    fn download(&self, memory: *mut c_void, count: usize) -> Vec<i32> {
        let mut values = vec![0; count];
        self.copy(CopyKind::ToHost, values.as_mut_ptr().cast(), memory, count * 4).unwrap();
        self.stream.wait().unwrap();
        values
    }

    /// Stops the stream until the result is dropped.
    fn stall(&self) -> Sender<()> {
        let (release, released) = channel();
        self.stream.submit(Work::new(move || released.recv().or(Ok(())))).unwrap();
        release
    }
}

fn on_ranks(ranks: usize, cancel: Option<Cancel>, body: impl Fn(&Rank, &Comm) + Sync) {
    let (id, body) = (Id::random().unwrap(), &body);
    std::thread::scope(|scope| {
        for index in 0..ranks {
            scope.spawn(move || {
                let rank = Rank::new(index);
                let join = Join { cancel, ..Join::new(id, index, ranks) };
                body(&rank, &Comm::join(&rank.device, join).unwrap());
            });
        }
    });
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("an error").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn the_host_cannot_read_device_memory() {
    let memory = Rank::new(0).upload(&[1]);
    let (_reader, writer) = std::io::pipe().unwrap();
    // The kernel reports the fault that a read by this thread would die of.
    let bytes = unsafe { std::slice::from_raw_parts(memory.cast::<u8>(), 4) };
    assert_eq!(rustix::io::write(&writer, bytes), Err(rustix::io::Errno::FAULT));
}

#[test]
fn a_wrong_range_is_refused_with_its_cause() {
    let (rank, host) = (Rank::new(0), [0; 4]);
    let memory = rank.upload(&[1, 2]);
    assert_refused(rank.device.span(memory.wrapping_byte_add(4), 5), "out of bounds");
    assert_refused(rank.device.span(host.as_ptr().cast(), 4), "not device memory");
    assert_refused(Device::new(1).span(memory, 4), "memory of device 0");
    assert_refused(Device::new(1).free(memory), "memory of device 0");
    assert_refused(rank.copy(CopyKind::ToHost, memory, memory, 4), "host memory is expected");
    assert_refused(rank.copy(CopyKind::OnDevice, memory, memory, 4), "overlaps");
    assert_refused(rank.device.alloc(usize::MAX), "cannot allocate");
}

#[test]
fn memory_in_flight_is_neither_freed_nor_read_without_an_event() {
    let (first, second) = (Rank::new(0), Rank::new(0));
    let [a, b, c] = [1, 2, 3].map(|value| first.upload(&[value]));
    let release = first.stall();
    first.copy(CopyKind::OnDevice, b, a, 4).unwrap();
    assert_refused(first.device.free(a), "in flight");
    assert_refused(second.copy(CopyKind::OnDevice, c, b, 4), "in flight on another stream");
    second.stream.hold(&first.stream.record());
    second.copy(CopyKind::OnDevice, c, b, 4).unwrap();
    assert_eq!(second.stream.sync(Duration::from_millis(5)).unwrap(), Progress::Pending);
    drop(release);
    assert_eq!(second.download(c, 1), [1]);
    first.device.free(a).unwrap();
}

#[test]
fn a_handle_names_its_stream_until_the_stream_is_dropped() {
    let rank = Rank::new(3);
    let handle = rank.stream.handle();
    assert_eq!(Stream::from_handle(handle).unwrap().device(), 3);
    drop(rank);
    assert_refused(Stream::from_handle(handle), "existing stream");
}

#[test]
fn every_collective_gives_its_result_at_small_and_large_counts() {
    const RANKS: usize = 3;
    const ROOT: usize = 1;
    let input = |rank: usize, index: usize| (index * 7 + rank * rank) as i32;
    let sum = |index| (0..RANKS).map(|rank| input(rank, index)).sum();
    on_ranks(RANKS, None, |rank, comm| {
        let me = comm.rank();
        for count in [1, 300_001] {
            let send = rank.upload(&(0..RANKS * count).map(|i| input(me, i)).collect::<Vec<_>>());
            for &kind in Call::COLLECTIVES {
                let recv = rank.device.alloc(RANKS * count * 4).unwrap();
                let call = Collective::new(kind, send, recv, count, DType::I32).with_root(ROOT);
                rank.stream.submit(comm.collective(call).unwrap()).unwrap();
                let expected = (0..call.recv_blocks(me, RANKS) * count).map(|i| match kind {
                    Call::AllReduce | Call::Reduce => sum(i),
                    Call::ReduceScatter => sum(me * count + i),
                    Call::Broadcast => input(ROOT, i),
                    Call::Scatter => input(ROOT, me * count + i),
                    Call::AllToAll => input(i / count, me * count + i % count),
                    Call::AllGather | Call::Gather => input(i / count, i % count),
                    other => panic!("nothing is expected of {other}"),
                });
                let actual = rank.download(recv, expected.len());
                assert!(expected.eq(actual), "{kind} of {count}");
                rank.device.free(recv).unwrap();
            }
        }
    });
}

#[test]
fn a_ring_of_transfers_in_one_group_progresses() {
    on_ranks(3, None, |rank, comm| {
        let (me, count) = (comm.rank(), 200_000);
        let (next, previous) = ((me + 1) % 3, (me + 2) % 3);
        let [send, recv] = [me as i32, -1].map(|value| rank.upload(&vec![value; count]));
        let ring = [
            Transfer::send(send, count, DType::I32, next),
            Transfer::recv(recv, count, DType::I32, previous),
        ];
        rank.stream.submit(comm.transfers(&ring).unwrap()).unwrap();
        assert!(rank.download(recv, count) == vec![previous as i32; count]);
    });
}

#[test]
fn a_send_waits_for_its_recv_until_an_abort_or_the_cancel_flag() {
    static FLAG: AtomicU32 = AtomicU32::new(0);
    for cancel in [None, Some(Cancel::new(&FLAG))] {
        on_ranks(2, cancel, |rank, comm| {
            let send = Transfer::send(rank.upload(&[1]), 1, DType::I32, 1 - comm.rank());
            rank.stream.submit(comm.transfers(&[send]).unwrap()).unwrap();
            assert_eq!(rank.stream.sync(Duration::from_millis(20)).unwrap(), Progress::Pending);
            // The flag is raised only once the other rank, too, has seen its send wait.
            let met = comm.exchange(&[]);
            assert!(met.is_ok() || FLAG.load(Ordering::Acquire) == 1);
            match cancel {
                Some(_) => FLAG.store(1, Ordering::Release),
                None => comm.abort(),
            }
            assert_eq!(rank.stream.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        });
    }
}

#[test]
fn ranks_that_disagree_on_a_collective_get_an_error() {
    on_ranks(2, None, |rank, comm| {
        let memory = rank.upload(&[1]);
        let dtype = [DType::I32, DType::F32][comm.rank()];
        let call = Collective::new(Call::AllReduce, memory, memory, 1, dtype);
        rank.stream.submit(comm.collective(call).unwrap()).unwrap();
        assert_refused(rank.stream.wait(), "disagree");
        assert_refused(comm.status(), "disagree");
    });
}

#[test]
fn a_join_that_nobody_meets_times_out() {
    let alone = Join::new(Id::random().unwrap(), 1, 2);
    let join = Join { timeout: Some(Duration::from_millis(10)), ..alone };
    assert_refused(Comm::join(&Device::new(0), join), "in time");
}
