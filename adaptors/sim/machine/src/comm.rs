//! One rank's end of a communicator: checks calls, and turns them into work.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cclkit_adaptor::{
    AllToAllV, Call, Cancel, Collective, Direction, Error, ErrorKind, Result, Transfer,
};

use crate::collectives::Exchange;
use crate::device::check_apart;
use crate::links::{Lane, Links, Message};
use crate::tracker::{Claim, UseTracker};
use crate::{Device, Id, Span, Work};

/// The slots between all pairs of more ranks would not fit an address space.
const MOST_RANKS: usize = 1024;

/// What happens to a call while an earlier one on the communicator is unfinished on another stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// It waits for that one, as in NCCL.
    #[default]
    Serialised,
    /// It is refused.
    Exclusive,
    /// It runs beside that one, unless both are collectives or share a peer and direction.
    Independent,
}

/// The arguments of [`Comm::join`].
#[derive(Clone, Copy, Debug)]
pub struct Join {
    /// The same on every rank.
    pub id: Id,
    /// This rank.
    pub rank: usize,
    /// How many ranks there are.
    pub world_size: usize,
    /// Ends every wait, the join's too.
    pub cancel: Option<Cancel>,
    /// How long the join may take.
    pub timeout: Option<Duration>,
    /// How streams share the communicator.
    pub sharing: Sharing,
}

impl Join {
    /// With no cancel flag and no time limit.
    pub fn new(id: Id, rank: usize, world_size: usize) -> Self {
        Self { id, rank, world_size, cancel: None, timeout: None, sharing: Sharing::default() }
    }
}

/// One rank's end of a communicator. Clones are the same end, and work keeps it alive.
///
/// As on a real device, nothing notices a peer that has died or aborted: the wait for it lasts
/// until the cancel flag or [`abort`](Self::abort) ends it.
#[derive(Clone)]
pub struct Comm(Arc<Inner>);

struct Inner {
    device: Device,
    links: Links,
    cancel: Option<Cancel>,
    failure: OnceLock<Error>,
    sharing: Sharing,
    /// Entry 0 stands for the collectives, and two more for each peer's directions.
    tracker: Arc<UseTracker>,
}

impl Comm {
    /// Blocks until all ranks have joined. They may be threads or processes of one user.
    pub fn join(device: &Device, join: Join) -> Result<Self> {
        let Join { id, rank, world_size, cancel, timeout, sharing } = join;
        if rank >= world_size || world_size > MOST_RANKS {
            return Err(Error::invalid_argument(format!(
                "cannot be rank {rank} of {world_size}: a communicator has 1 to {MOST_RANKS} ranks"
            )));
        }
        let started = Instant::now();
        let keep_waiting = || {
            if timeout.is_some_and(|timeout| started.elapsed() > timeout) {
                return Err(Error::new(
                    ErrorKind::Timeout,
                    "not every rank joined the communicator in time",
                )
                .with_help("check that every rank started, or raise the timeout"));
            }
            cancel.map_or(Ok(()), |cancel| cancel.check())
        };
        let links = Links::join(id, rank, world_size, &keep_waiting)?;
        Exchange::new(&links, "join", &keep_waiting).gather_bytes(&[])?;
        let tracker =
            UseTracker::new((sharing != Sharing::Serialised).then_some("the communicator"));
        let (device, failure) = (device.clone(), OnceLock::new());
        Ok(Self(Arc::new(Inner { device, links, cancel, failure, sharing, tracker })))
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.0.links.rank
    }

    /// How many ranks there are.
    pub fn world_size(&self) -> usize {
        self.0.links.ranks
    }

    /// The device that it joined with.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Comes before each call on a device that can capture. Once a call meets a capture, nobody else
    /// can keep the communicator's calls in order, so from then on they wait for each other.
    pub fn serialise_around_graphs(&self) {
        if crate::capture::is_any_open() {
            self.0.tracker.is_serialised.store(true, std::sync::atomic::Ordering::Relaxed);
        }
    }

    /// Every rank's `bytes`, which are equally long. It blocks, and no collective may be in flight.
    pub fn exchange(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        Exchange::new(&self.0.links, "exchange", &|| self.status()).gather_bytes(bytes)
    }

    /// One of [`Call::KNOWN_COLLECTIVES`], for any dtype and op.
    pub fn collective(&self, call: Collective) -> Result<Work> {
        let (rank, ranks) = (self.rank(), self.world_size());
        self.check_rank("root", call.root)?;
        if !Call::KNOWN_COLLECTIVES.contains(&call.call) {
            return Err(Error::invalid_argument(format!("{} is not a collective", call.call)));
        }
        let blocks = |start, blocks: usize| {
            self.device().elements(start, call.count.saturating_mul(blocks), call.dtype)
        };
        let send = blocks(call.send, call.send_blocks(rank, ranks))?;
        let recv = blocks(call.recv, call.recv_blocks(rank, ranks))?;
        if !call.is_in_place(rank) {
            check_apart(&recv, &send)?;
        }
        // As in NCCL, the root of a broadcast in place only reads.
        let only_reads =
            call.call == Call::Broadcast && rank == call.root && call.send == call.recv;
        let claims = [send.claim(false), recv.claim(!only_reads)];
        let elements = if call.call.reduces() { Some((call.dtype, call.op)) } else { None };
        let what = (call.call, call.block_bytes(), call.root, elements);
        let run = move |exchange: Exchange<'_>| exchange.collective(call, &send, &recv);
        Ok(self.collective_work(what, claims.into_iter().flatten(), run))
    }

    /// An all-to-all whose blocks differ in size.
    pub fn all_to_all_v(&self, call: AllToAllV<'_>) -> Result<Work> {
        let spans = |side: &dyn Fn(usize) -> Transfer| -> Result<Vec<Span>> {
            (0..self.world_size()).map(|peer| self.span_of(side(peer))).collect()
        };
        let sends = spans(&|peer| call.send_to(peer))?;
        let recvs = spans(&|peer| call.recv_from(peer))?;
        let reads = sends.iter().filter_map(|span| span.claim(false));
        let claims: Vec<_> =
            reads.chain(recvs.iter().filter_map(|span| span.claim(true))).collect();
        Ok(self.collective_work(Call::AllToAllV, claims, move |exchange| {
            exchange.send_recv(|peer| Some(sends[peer].clone()), |peer| Some(recvs[peer].clone()))
        }))
    }

    /// The same, as a closure that owns the counts and offsets, for a graph.
    pub fn all_to_all_v_maker(
        &self,
        call: AllToAllV<'_>,
    ) -> impl Fn() -> Result<Work> + Send + Sync + use<> {
        let lists = [call.send_counts, call.send_offsets, call.recv_counts, call.recv_offsets];
        let [send_counts, send_offsets, recv_counts, recv_offsets] = lists.map(<[_]>::to_vec);
        let (comm, send, recv) = (self.clone(), call.send as usize, call.recv as usize);
        let dtype = call.dtype;
        move || {
            comm.all_to_all_v(AllToAllV::new(
                (send as _, &send_counts, &send_offsets),
                (recv as _, &recv_counts, &recv_offsets),
                dtype,
            ))
        }
    }

    /// Work that ends once every rank's has begun.
    pub fn barrier(&self) -> Work {
        self.collective_work(Call::Barrier, [], |exchange| exchange.gather_bytes(&[]).map(drop))
    }

    /// Sends and receives that progress together; those with one peer and direction go in order.
    ///
    /// Each matches the peer's next, in any group, and must be as many bytes long, which may be
    /// none. A send ends only once it is received. The peer may be this rank.
    pub fn transfers(&self, transfers: &[Transfer]) -> Result<Work> {
        let (mut messages, mut claims) = (Vec::new(), Vec::new());
        for &transfer @ Transfer { direction, peer, .. } in transfers {
            self.check_rank("peer", peer)?;
            let span = self.span_of(transfer)?;
            claims.extend(span.claim(direction == Direction::Recv));
            messages.push(Message { direction, peer, span });
        }
        let entry = |message: &Message| 1 + 2 * message.peer + message.direction as usize % 2;
        claims.extend(messages.iter().map(|message| self.claim(entry(message))));
        let run =
            move |comm: &Self| comm.0.links.run(Lane::Transfers, &messages, &|| comm.status());
        Ok(self.work(run).claiming(claims))
    }

    /// Makes this rank's running and queued work fail at once, as [`ErrorKind::Cancelled`].
    pub fn abort(&self) {
        self.fail(Error::new(ErrorKind::Cancelled, "the communicator was aborted"));
    }

    /// Makes this rank's running and queued work fail at once with `error`, unless it has failed.
    pub fn fail(&self, error: Error) {
        let _ = self.0.failure.set(error);
        self.0.links.ring(self.rank());
    }

    /// The first failure of its work, its abort or its cancellation. Each is for good.
    pub fn status(&self) -> Result<()> {
        match self.0.failure.get() {
            Some(error) => Err(error.clone()),
            None => self.0.cancel.map_or(Ok(()), |cancel| cancel.check()),
        }
    }

    fn work(&self, run: impl FnOnce(&Self) -> Result<()> + Send + 'static) -> Work {
        let comm = self.clone();
        Work::new(move || run(&comm).inspect_err(|error| comm.fail(error.clone())))
    }

    fn collective_work(
        &self,
        what: impl Hash + Send + 'static,
        memory: impl IntoIterator<Item = Claim>,
        run: impl FnOnce(Exchange<'_>) -> Result<()> + Send + 'static,
    ) -> Work {
        let work = self.work(|comm| run(Exchange::new(&comm.0.links, what, &|| comm.status())));
        work.claiming(memory).claiming([self.claim(0)])
    }

    fn claim(&self, entry: usize) -> Claim {
        let entry = if self.0.sharing == Sharing::Independent { entry } else { 0 };
        Claim { tracker: self.0.tracker.clone(), range: entry..entry + 1, writes: true }
    }

    fn span_of(&self, transfer: Transfer) -> Result<Span> {
        self.device().elements(transfer.buffer, transfer.count, transfer.dtype)
    }

    fn check_rank(&self, role: &str, rank: usize) -> Result<()> {
        match self.world_size() {
            ranks if rank < ranks => Ok(()),
            ranks => {
                Err(Error::invalid_argument(format!("{role} {rank} is not among {ranks} ranks")))
            }
        }
    }
}
