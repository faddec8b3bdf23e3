//! The checks on a call's arguments. They run once, here, so that nothing below needs any.

use std::ffi::c_void;
use std::ops::Range;

use crate::{AllToAllV, Collective, DType, Direction, Error, Op, Result, Scalar, Transfer};

/// Keeps the formatting out of the path that succeeds.
#[inline(always)]
fn refuse<T>(text: impl FnOnce() -> String) -> Result<T> {
    #[cold]
    #[inline(never)]
    fn error(text: impl FnOnce() -> String) -> Error {
        Error::invalid_argument(text())
    }
    Err(error(text))
}

#[inline(always)]
pub(super) fn rank_in_range(role: &str, rank: usize, world_size: usize) -> Result<()> {
    if rank >= world_size {
        return refuse(move || format!("{role} {rank} is out of range for {world_size} ranks"));
    }
    Ok(())
}

/// The addresses of `blocks` × `count` elements.
#[inline(always)]
fn span(
    role: &str,
    start: *const c_void,
    blocks: usize,
    count: usize,
    dtype: DType,
) -> Result<Range<usize>> {
    let (elements, start) = (blocks.saturating_mul(count), start.addr());
    if elements == 0 {
        return Ok(0..0);
    }
    // No address space comes near this, and below it the product cannot overflow.
    let end = start.wrapping_add(elements.wrapping_mul(dtype.size()));
    if elements >= 1 << 60 || end < start {
        return refuse(move || format!("a count of {count} is too large for any {role} buffer"));
    }
    if start == 0 {
        return refuse(move || format!("the {role} buffer is null"));
    }
    if start & (dtype.size() - 1) != 0 {
        return refuse(move || {
            format!("the {role} buffer, at {start:#x}, is not aligned to its {dtype} elements")
        });
    }
    Ok(start..end)
}

#[inline]
fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

#[cold]
fn no_collective() -> Error {
    Error::invalid_argument(
        "Raw::collective does not make this kind of call, which has a separate method",
    )
}

#[inline(always)]
fn without_unused_fields(call: &Collective) -> Collective {
    let mut clean = *call;
    if !call.call.reduces() {
        clean.op = Op::Sum;
    }
    if clean.op != Op::PreMulSum {
        clean.factor = Scalar::default();
    }
    if !call.call.has_root() {
        clean.root = 0;
    }
    clean
}

/// What [`collective`] gives for a valid call that is neither empty nor huge, in far fewer
/// instructions, since nothing can overflow and no cause is needed.
#[inline(always)]
pub(super) fn ordinary(call: &Collective, rank: usize, world_size: usize) -> Option<Collective> {
    let (mut clean, size) = (without_unused_fields(call), call.dtype.size());
    if !(1..1 << 28).contains(&call.count) || call.call.has_root() && call.root >= world_size {
        return None;
    }
    let (sends, recvs) = (clean.send_blocks(rank, world_size), clean.recv_blocks(rank, world_size));
    if sends == 0 {
        clean.send = std::ptr::null();
    }
    if recvs == 0 {
        clean.recv = std::ptr::null_mut();
    }
    let (send, recv, block) = (clean.send.addr(), clean.recv.addr(), call.count * size);
    let is_valid = (sends == 0 || send.cast_signed() > 0)
        && (recvs == 0 || recv.cast_signed() > 0)
        && (send | recv) & (size - 1) == 0
        && (send >= recv + recvs * block
            || recv >= send + sends * block
            || clean.is_in_place(rank));
    is_valid.then_some(clean)
}

/// The call as an adaptor may see it: with its unused fields cleared.
pub fn collective(call: &Collective, rank: usize, world_size: usize) -> Result<Collective> {
    if call.call.shape().is_none() {
        return Err(no_collective());
    }
    let mut clean = without_unused_fields(call);
    rank_in_range("root", clean.root, world_size)?;
    let send =
        span("send", call.send, clean.send_blocks(rank, world_size), call.count, call.dtype)?;
    let recv =
        span("recv", call.recv, clean.recv_blocks(rank, world_size), call.count, call.dtype)?;
    if overlap(&send, &recv) && !clean.is_in_place(rank) {
        return refuse(|| {
            "the send and recv buffers overlap, but not as this call's in-place form requires"
                .into()
        });
    }
    if send.is_empty() {
        clean.send = std::ptr::null();
    }
    if recv.is_empty() {
        clean.recv = std::ptr::null_mut();
    }
    Ok(clean)
}

pub(super) fn all_to_all_v(call: &AllToAllV<'_>, rank: usize, world_size: usize) -> Result<()> {
    let lists = [
        ("send counts", call.send_counts),
        ("send offsets", call.send_offsets),
        ("recv counts", call.recv_counts),
        ("recv offsets", call.recv_offsets),
    ];
    if let Some((name, list)) = lists.iter().find(|(_, list)| list.len() != world_size) {
        return refuse(|| format!("there are {} {name} for {world_size} ranks", list.len()));
    }
    for (role, start, counts, offsets) in [
        ("send", call.send, call.send_counts, call.send_offsets),
        ("recv", call.recv.cast_const(), call.recv_counts, call.recv_offsets),
    ] {
        span(role, start, 1, extent(counts, offsets), call.dtype)?;
        if let Some(offset) =
            offsets.iter().find(|offset| offset.checked_mul(call.dtype.size()).is_none())
        {
            return refuse(|| format!("a {role} offset of {offset} is too large for any buffer"));
        }
    }
    let blocks: Vec<Transfer> =
        (0..world_size).flat_map(|peer| [call.send_to(peer), call.recv_from(peer)]).collect();
    disjoint(&blocks)?;
    batch(&blocks, rank, world_size)
}

/// How many elements a buffer with these blocks must hold.
pub(super) fn extent(counts: &[usize], offsets: &[usize]) -> usize {
    let blocks = counts.iter().zip(offsets).filter(|&(&count, _)| count > 0);
    blocks.map(|(&count, offset)| offset.saturating_add(count)).max().unwrap_or(0)
}

#[inline]
fn transfer_span(transfer: &Transfer) -> Result<Range<usize>> {
    span(transfer.direction.name(), transfer.buffer, 1, transfer.count, transfer.dtype)
}

#[inline]
pub fn transfer(transfer: &Transfer, rank: usize, world_size: usize) -> Result<()> {
    rank_in_range("peer", transfer.peer, world_size)?;
    if transfer.peer == rank {
        return refuse(|| {
            format!(
                "rank {rank} is its own peer, which works only in a batch that \
                 contains both the send and the recv"
            )
        });
    }
    transfer_span(transfer).map(drop)
}

pub fn batch(transfers: &[Transfer], rank: usize, world_size: usize) -> Result<()> {
    transfers.iter().try_for_each(|transfer| rank_in_range("peer", transfer.peer, world_size))?;
    let own = |direction| {
        let to_self = transfers.iter().filter(|transfer| {
            transfer.peer == rank && transfer.direction == direction && transfer.count > 0
        });
        to_self.map(|transfer| (transfer.count, transfer.dtype.name())).collect::<Vec<_>>()
    };
    let (sends, recvs) = (own(Direction::Send), own(Direction::Recv));
    if sends != recvs {
        return refuse(|| {
            format!("rank {rank} sends itself {sends:?}, but receives {recvs:?} from itself")
        });
    }
    disjoint(&without_idle(transfers, rank))
}

/// Leaves out what moves nothing: empty messages, and those from a buffer to itself.
pub(super) fn without_idle(transfers: &[Transfer], rank: usize) -> Vec<Transfer> {
    let own = |direction| {
        transfers.iter().enumerate().filter(move |(_, transfer)| {
            transfer.peer == rank && transfer.direction == direction && transfer.count > 0
        })
    };
    let pairs = own(Direction::Send)
        .zip(own(Direction::Recv))
        .filter(|((_, send), (_, recv))| send.buffer == recv.buffer);
    let idle: Vec<usize> = pairs.flat_map(|((send, _), (recv, _))| [send, recv]).collect();
    let kept = transfers
        .iter()
        .enumerate()
        .filter(|(index, transfer)| transfer.count > 0 && !idle.contains(index));
    kept.map(|(_, transfer)| *transfer).collect()
}

/// Sends may share memory; a receive shares it with nothing.
fn disjoint(transfers: &[Transfer]) -> Result<()> {
    let spans = transfers.iter().map(|transfer| Ok((transfer_span(transfer)?, transfer)));
    let mut spans = spans.collect::<Result<Vec<_>>>()?;
    spans.sort_by_key(|(span, _)| span.start);
    let (mut touched_to, mut written_to) = (0, 0);
    for (span, transfer) in spans.into_iter().filter(|(span, _)| !span.is_empty()) {
        let writes = transfer.direction == Direction::Recv;
        if span.start < if writes { touched_to } else { written_to } {
            return refuse(|| {
                format!(
                    "the {} buffer for rank {} overlaps another, and one of them is written",
                    transfer.direction, transfer.peer
                )
            });
        }
        touched_to = touched_to.max(span.end);
        if writes {
            written_to = span.end;
        }
    }
    Ok(())
}

#[test]
fn the_short_checks_of_a_collective_agree_with_the_full_ones() {
    let addresses = [0, 2, 64, 68, 72, 80, 88, 4096, usize::MAX - 7];
    for (&kind, rank, root, count) in crate::Call::KNOWN_COLLECTIVES
        .iter()
        .flat_map(|kind| [(kind, 0, 0, 2), (kind, 1, 0, 1), (kind, 2, 2, 2), (kind, 1, 3, 2)])
    {
        for (send, recv) in addresses.iter().flat_map(|&send| addresses.map(|recv| (send, recv))) {
            let call = Collective::new(kind, send as _, recv as _, count, DType::F32)
                .with_factor(Scalar::from_bits(1))
                .with_op(Op::Max)
                .with_root(root);
            let [short, full] = [ordinary(&call, rank, 3), collective(&call, rank, 3).ok()]
                .map(|clean| clean.map(|clean| format!("{clean:?}")));
            let is_far = send.max(recv).cast_signed() < 0;
            assert!(short == full || short.is_none() && is_far, "{call:?} on rank {rank}");
        }
    }
}
