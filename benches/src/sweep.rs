//! Checks a plan, starts its ranks, and gathers what they measure.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::mpsc::{self, Sender};

use cclkit::{
    Adaptor, Call, Communicator, Config, DType, Device, Error, ErrorKind, Feature, Op, Result,
    UniqueId,
};
use cclkit_adaptor::limits;
use cclkit_conformance::external::Refusals;
use cclkit_launcher::MAX_RANKS;

use crate::layout::Layout;
use crate::measure::{Bench, Measured};
use crate::plan::Point;
use crate::rank::{ARGUMENT, Answer, Job, open};
use crate::report::Key;
use crate::{MemoryKind, Method, Peers, Plan, Report, Row};

/// A plan that this machine and adaptor can run.
pub struct Sweep<'a> {
    /// Under a launcher this process is a rank, on this device.
    launched: Option<(&'a Peers, Device)>,
    adaptor: Adaptor,
    config: Config,
    method: Method,
    points: Vec<Point>,
    buffer_bytes: usize,
    /// By rank; empty where the ranks are not bound.
    cores: Vec<Vec<usize>>,
    /// With no rows yet.
    report: Report,
}

impl<'a> Sweep<'a> {
    /// Refuses what could not run, before any rank starts. The ranks get the options and the
    /// time-out of `config`. With `peers`, each process of their job calls this with its size.
    pub fn new(
        peers: Option<&'a Peers>,
        adaptor: Adaptor,
        config: Config,
        plan: &Plan,
    ) -> Result<Self> {
        let method = plan.method;
        let Method { benchmark, ranks, .. } = method;
        if peers.is_none() && !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Error::invalid_argument(format!(
                "a benchmark runs on 1 to {MAX_RANKS} ranks, not {ranks}"
            )));
        }
        if method.iterations == 0 || method.rounds == 0 {
            return Err(Error::invalid_argument("at least one iteration and one round are needed")
                .with_help("give -n and --rounds a number from 1 up"));
        }
        let mut points = plan.points()?;
        let skipped = leave_out_refused(&adaptor, &config, method, &mut points)?;
        let bytes = |&point: &Point| Layout::extent(benchmark, point, ranks).0 * point.dtype.size();
        let buffer_bytes = points.iter().map(bytes).max().unwrap_or(0);

        let (rank, local_rank) = peers.map_or((0, 0), |it| (it.launch.rank, it.launch.local_rank));
        let local_ranks = peers.map_or(ranks, Peers::ranks_on_this_host);
        adaptor.rank_environment(0, local_ranks)?;
        let device = open(&adaptor, &config, rank, local_rank)?;
        if !device.capabilities().supports_world_size(ranks) {
            return Err(Error::unsupported(format!(
                "adaptor {:?} does not support {ranks} ranks",
                adaptor.name()
            ))
            .with_help("change --ranks; `cclkit doctor` shows the adaptor's limits"));
        }
        check_memory(&device, method, local_ranks, buffer_bytes)?;
        let binds = plan.binds && peers.is_none();
        let cores = if binds { crate::cores::share_among(ranks) } else { Vec::new() };
        let mut report = Report::new(&device, &config, plan, &cores, peers)?;
        report.skipped = skipped;
        let launched = peers.map(|peers| (peers, device));
        Ok(Self { launched, adaptor, config, method, points, buffer_bytes, cores, report })
    }

    /// The report before any row.
    pub fn report(&self) -> &Report {
        &self.report
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        self.points.iter().map(|&point| Key::new(self.method, point))
    }

    /// Runs it, and shows each row as it comes. No rank outlives the call.
    pub fn run(&self, mut show: impl FnMut(&Row) -> Result<()>) -> Result<Report> {
        let mut report = self.report.clone();
        let mut add = |by_rank: &[Measured]| {
            let row = Row::new(self.method, self.points[report.rows().len()], by_rank);
            show(&row).map(|()| report.push(row))
        };
        let ran = match &self.launched {
            Some((peers, device)) => self.run_as_rank(peers, device, &mut add),
            None => self.run_children(&mut add),
        };
        ran.map_err(|error| limits::explain(error, self.method.ranks))?;
        Ok(report)
    }

    fn run_as_rank(&self, peers: &Peers, device: &Device, add: AddRow<'_>) -> Result<()> {
        let (id, rank, method) = (peers.unique_id()?, peers.launch.rank, self.method);
        // A launcher may show each rank a device of its own, so only a failure is proof.
        let shortage = self.adaptor.device_shortage(peers.ranks_on_this_host())?;
        let shortage = shortage.filter(|_| !device.capabilities().has(Feature::SharedDevice));
        let comm = Communicator::init(device, &id, rank, method.ranks, &self.config)
            .map_err(|error| shortage.into_iter().fold(error, Error::context));
        let bench =
            peers.agree(comm.and_then(|comm| Bench::new(method, comm, self.buffer_bytes)))?;
        for (&point, key) in self.points.iter().zip(self.keys()) {
            let by_rank = peers.gather(bench.measure(point)).map_err(|error| {
                error.context(format_args!("at {} bytes of {}", key.size, key.series()))
            })?;
            peers.agree(add(&by_rank))?;
        }
        Ok(())
    }

    fn run_children(&self, add: AddRow<'_>) -> Result<()> {
        let (id, (sender, events)) = (UniqueId::new()?, mpsc::channel());
        let mut ranks = Ranks(Vec::new());
        for rank in 0..self.method.ranks {
            self.start(rank, &id, sender.clone(), &mut ranks)?;
        }
        drop(sender);

        let mut rows = 0;
        let mut waiting: Vec<_> = ranks.0.iter().map(|_| VecDeque::new()).collect();
        for (rank, answer) in events {
            let failed = |what| Error::new(ErrorKind::Remote, format!("rank {rank}{what}"));
            match answer {
                Some(Ok(measured)) => waiting[rank].push_back(measured),
                Some(Err(error)) => return Err(failed(format!(": {error}"))),
                None => {
                    let status = ranks.0[rank]
                        .wait()
                        .map_err(|cause| Error::system("waiting for a rank", cause))?;
                    if !status.success() || rows + waiting[rank].len() < self.points.len() {
                        return Err(failed(format!(" ended early, with {status}")));
                    }
                }
            }
            if waiting.iter().all(|rows| !rows.is_empty()) {
                let by_rank: Vec<_> = waiting.iter_mut().filter_map(VecDeque::pop_front).collect();
                add(&by_rank)?;
                rows += 1;
            }
        }
        Ok(())
    }

    /// Its answers go to `events`, and then a `None`.
    fn start(
        &self,
        rank: usize,
        id: &UniqueId,
        events: Sender<(usize, Option<Answer>)>,
        ranks: &mut Ranks,
    ) -> Result<()> {
        let job = Job {
            adaptor: self.adaptor.choice(),
            options: self.config.options.to_string(),
            timeout: self.config.timeout,
            id: id.to_bytes().to_vec(),
            rank,
            shortage: self.adaptor.device_shortage(self.method.ranks)?,
            cores: self.cores.get(rank).cloned(),
            method: self.method,
            buffer_bytes: self.buffer_bytes,
            points: self.points.clone(),
        };
        let variables = self.adaptor.rank_environment(rank, self.method.ranks)?.variables;
        let start = || -> io::Result<()> {
            let (mut ours, theirs) = UnixStream::pair()?;
            let mut command = cclkit_launcher::program::rank(rank, variables);
            // What a vendor's library prints must not break up the table.
            ranks.0.push(
                command.arg(ARGUMENT).stdin(OwnedFd::from(theirs)).stdout(io::stderr()).spawn()?,
            );
            drop(command);
            ours.write_all((serde_json::to_string(&job)? + "\n").as_bytes())?;
            let answers = BufReader::new(ours)
                .lines()
                .map_while(|line| serde_json::from_str(&line.ok()?).ok());
            let forward = move || {
                answers.map(Some).chain([None]).all(|answer| events.send((rank, answer)).is_ok())
            };
            std::thread::Builder::new().spawn(forward).map(drop)
        };
        start().map_err(|cause| Error::system(format!("starting rank {rank}"), cause))
    }
}

/// Takes what each rank measured for the next row.
type AddRow<'a> = &'a mut dyn FnMut(&[Measured]) -> Result<()>;

struct Ranks(Vec<Child>);

impl Drop for Ranks {
    fn drop(&mut self) {
        // Both fail only for a rank that is gone already.
        self.0.iter_mut().for_each(|rank| _ = rank.kill());
        self.0.iter_mut().for_each(|rank| _ = rank.wait());
    }
}

/// Returns what it has left out, each with its reason. If that is all, it is an error.
fn leave_out_refused(
    adaptor: &Adaptor,
    config: &Config,
    method: Method,
    points: &mut Vec<Point>,
) -> Result<Vec<String>> {
    let key = |point: &Point| (method.benchmark.0, point.dtype, point.op);
    let barrier = (Call::Barrier, DType::U8, Op::Sum);
    let calls = points.iter().map(key).chain([barrier]);
    let refusals = Refusals::find(adaptor, &config.options, calls, cclkit::hang_timeout()?)?;
    if let Some(reason) = refusals.get(barrier) {
        return Err(Error::unsupported(format!(
            "the benchmark cannot run: every round starts with a barrier, and {reason}"
        )));
    }
    let mut skipped = Vec::new();
    points.retain(|point| {
        let Some(reason) = refusals.get(key(point)) else { return true };
        skipped.push(format!("{}: {reason}", Key::new(method, *point).series()));
        false
    });
    skipped.dedup();
    match skipped.first() {
        Some(first) if points.is_empty() => Err(Error::unsupported(first.as_str())
            .with_help("change -d or -o; `cclkit doctor` shows what the adaptor supports")),
        _ => Ok(skipped),
    }
}

fn check_memory(device: &Device, method: Method, local_ranks: usize, bytes: usize) -> Result<()> {
    let capabilities = device.capabilities();
    if method.memory == MemoryKind::Host && !capabilities.has(Feature::HostMemory) {
        return Err(Error::unsupported(format!(
            "adaptor {:?} does not support host memory",
            device.adaptor().name()
        ))
        .with_help("use --memory device"));
    }
    let too_much = |error: Error| {
        error
            .context(format_args!("two buffers of {bytes} bytes per rank do not fit"))
            .with_help("lower -e")
    };
    if capabilities.has(Feature::HostMemory) {
        let system = rustix::system::sysinfo();
        let total = u128::from(system.totalram) * u128::from(system.mem_unit);
        if 2 * bytes as u128 * local_ranks as u128 > total {
            return Err(too_much(Error::new(
                ErrorKind::OutOfMemory,
                format!("this machine has {total} bytes of memory"),
            )));
        }
    }
    if method.memory == MemoryKind::Device {
        let _both =
            [device.alloc(bytes).map_err(too_much)?, device.alloc(bytes).map_err(too_much)?];
    }
    Ok(())
}
