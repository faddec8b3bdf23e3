//! Runs cases on ranks that are processes of their own, and outlives their crashes and hangs.
//!
//! The ranks stay up from case to case, until the world size changes or one of them is lost. They
//! are its own children, or those of a launcher's [`Job`].

mod child;
mod overlap;
mod process;
mod rank_group;
mod wrapper;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cclkit::{Adaptor, Call, Error, ErrorKind, Feature};
use cclkit_adaptor::{cgroup, limits};

pub(crate) use self::child::Child;
pub use self::child::echoes_ranks;
use self::overlap::Overlap;
pub(crate) use self::process::{Process, Tail};
use self::rank_group::{Interrupted, RankGroup};
pub use self::wrapper::Wrapper;
use crate::cases::{Case, Kind};
use crate::fault::{Fault, Symptom};
use crate::image::short_digest;
use crate::launched::{Job, ProxiedRank};
use crate::protocol::{Equipment, Evidence, Order, Outcome, Place, Setup, Verdict};
use crate::report::{DeviceInfo, Route};
use crate::rule::Rule;

/// What launchers tell a process: its rank, local rank, world size and local world size.
const LAUNCHER_VARIABLES: [[&str; 4]; 4] = [
    ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"],
    [
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ],
    ["PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE", "MPI_LOCALNRANKS"],
    ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"],
];

/// An adaptor may crash in thousands of cases, and a diagnosis asks for backtraces anew.
const MOST_BACKTRACES: usize = 10;

/// How a case ended on all ranks together.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub(crate) verdict: Verdict,
    pub(crate) route: Option<Route>,
    pub(crate) evidence: Option<Evidence>,
    /// Further cases that the ranks found worth running.
    pub(crate) found: Vec<Case>,
}

impl From<Verdict> for Ending {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, route: None, evidence: None, found: Vec::new() }
    }
}

/// Why the run cannot go on.
pub(crate) enum Halt {
    Interrupted,
    Error(Error),
    /// A launcher's ranks are gone for good.
    Lost(String),
}

impl From<Interrupted> for Halt {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}

/// The ranks that a case needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct World {
    ranks: usize,
    variables: Variables,
    shifts_device: bool,
    /// Whether all take one device.
    shares_device: bool,
}

/// Which of a launcher's variables the ranks see.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Variables {
    None,
    /// Each rank has those of another rank of some earlier job.
    Stale,
    /// All have those of one launched process, as if it had started them.
    Inherited,
}

pub(crate) struct Supervisor<'a> {
    adaptor: &'a Adaptor,
    setup: Setup,
    /// The arguments with which this executable reaches `serve_if_rank`.
    arguments: &'a [String],
    job: Option<&'a Job>,
    interrupt: &'a AtomicBool,
    group: Option<(World, RankGroup)>,
    /// The worlds that cannot be had, and why.
    refused: BTreeMap<World, String>,
    has_started: bool,
    overlap: Overlap<Ending>,
    /// Since the last [`restart`](Self::restart).
    crashes: usize,
    /// The cases that the latest ranks were given.
    pub(crate) history: Vec<Case>,
    /// In place of the setup's, for a run that only has to show whether a case still hangs.
    pub(crate) brief_timeout: Option<Duration>,
    pub(crate) wrapper: Option<&'a Wrapper>,
    /// That of the first rank that joined.
    pub(crate) equipment: Option<Equipment>,
    pub(crate) devices: BTreeSet<DeviceInfo>,
    pub(crate) notes: Vec<String>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(
        adaptor: &'a Adaptor,
        setup: Setup,
        arguments: &'a [String],
        job: Option<&'a Job>,
        interrupt: &'a AtomicBool,
    ) -> Self {
        let (group, refused, has_started, wrapper, equipment, devices, notes) = Default::default();
        Self {
            adaptor,
            setup,
            arguments,
            job,
            interrupt,
            group,
            refused,
            has_started,
            overlap: Overlap::new(),
            crashes: 0,
            history: Vec::new(),
            brief_timeout: None,
            wrapper,
            equipment,
            devices,
            notes,
        }
    }

    /// Lets those of `cases` that mostly sleep run ahead of their turn.
    pub(crate) fn expect(&mut self, cases: &[Case]) {
        let sleeps = |case: &&Case| matches!(case, Case::Scenario(it) if it.kind.mostly_sleeps());
        self.overlap.waiting = cases.iter().filter(sleeps).copied().collect();
    }

    /// Only for devices that take several processes at once.
    fn start_overlapping(&mut self) {
        for case in std::mem::take(&mut self.overlap.waiting) {
            let (adaptor, setup) = (self.adaptor.clone(), self.setup.clone());
            let arguments = self.arguments.to_vec();
            self.overlap.start(case, move |stop| {
                let ending = Supervisor::new(&adaptor, setup, &arguments, None, stop).run(&case);
                // A device that has no room for more ranks says so as they start.
                ending.ok().filter(|ending| match &ending.verdict {
                    Verdict::Passed => true,
                    Verdict::Failed(fault) => fault.rule != Some(Rule::Init),
                    Verdict::Skipped(_) | Verdict::CannotRun(_) => false,
                })
            });
        }
    }

    /// A failure that a `ulimit` may have caused is no verdict on the adaptor, and ends the run.
    pub(crate) fn run(&mut self, case: &Case) -> Result<Ending, Halt> {
        if let Some(ending) = self.overlap.take(case, self.interrupt)? {
            return Ok(ending);
        }
        let ranks = self.most_on_a_host(case.ranks());
        let ending = self.attempt(case).map_err(|halt| match halt {
            Halt::Error(error) => Halt::Error(limits::explain(error, ranks)),
            halt => halt,
        })?;
        if let Verdict::Failed(Fault { symptom, message, .. }) = &ending.verdict
            && matches!(symptom, Symptom::Crash | Symptom::Error | Symptom::Echo | Symptom::Hang)
            && let Some(advice) = limits::suspects(message, ranks)
        {
            let seen = message.lines().filter(|line| !line.contains("`ulimit -"));
            let seen = Vec::from_iter(seen).join("\n");
            let text = format!(
                "{case} neither passed nor failed, since a ulimit may be the cause: {seen}"
            );
            return Err(Halt::Error(Error::new(ErrorKind::System, text).with_help(advice)));
        }
        Ok(ending)
    }

    /// Gives the next case new ranks.
    pub(crate) fn restart(&mut self) {
        (self.group, self.crashes) = (None, 0);
    }

    pub(crate) fn can_replace_ranks(&self) -> bool {
        self.job.is_none_or(Job::restarts_ranks)
    }

    fn most_on_a_host(&self, ranks: usize) -> usize {
        self.job.map_or(ranks, |job| job.most_on_a_host(ranks))
    }

    fn attempt(&mut self, case: &Case) -> Result<Ending, Halt> {
        let (footprint, kind) = match case {
            Case::Result(operation) => (operation.footprint(), None),
            Case::Scenario(it) if it.kind == Kind::FarOffsets => (2 << 30, Some(it.kind)),
            Case::Scenario(scenario) => (0, Some(scenario.kind)),
        };
        let world = World {
            ranks: case.ranks(),
            variables: match kind {
                Some(Kind::StaleEnvironment) => Variables::Stale,
                Some(Kind::InheritedEnvironment) => Variables::Inherited,
                _ => Variables::None,
            },
            shifts_device: kind == Some(Kind::OtherDevice),
            shares_device: kind == Some(Kind::SharedDevice),
        };
        if let Some(job) = self.job {
            if let Some(verdict) = self.start_whole(job)? {
                return Ok(verdict.into());
            }
            if let Some(reason) = job.refusal(kind, world.ranks) {
                return Ok(Verdict::Skipped(reason).into());
            }
        }
        // Each rank holds its buffers on the device, which may be this memory, and on the host.
        let needed = 2 * footprint * self.most_on_a_host(world.ranks);
        let is_huge = needed > 2 << 30;
        if is_huge || needed > 256 << 20 && needed > cgroup::available_memory() {
            self.group = None;
            if needed > cgroup::available_memory() {
                let reason = format!("needs {} GiB of free memory", needed.div_ceil(1 << 30));
                return Ok(Verdict::Skipped(reason).into());
            }
        }
        // The variables are to blame only if the ranks can start without them.
        if world.variables != Variables::None
            && !self.has_started
            && let Err(verdict) = self.start(World { variables: Variables::None, ..world })?
        {
            return Ok(verdict.into());
        }
        if matches!(case, Case::Scenario(it) if it.needs_new_ranks()) && self.can_replace_ranks() {
            self.group = None;
        }
        let mut group = match self.group.take().filter(|(current, _)| *current == world) {
            Some((_, group)) => group,
            None => match self.start(world)? {
                Ok(group) => group,
                Err(verdict) => return Ok(verdict.into()),
            },
        };
        self.history.push(*case);
        if self.job.is_none() && self.wrapper.is_none() && !group.needs_own_devices {
            self.start_overlapping();
        }
        let order = Order::Run(case.to_string());
        if let Some(job) = self.job {
            job.note_case(format!("{case} on {}", self.adaptor.name()));
        }
        for process in &mut group.processes {
            process.forget_output();
            process.tell(&order);
        }
        let hang_timeout = self.brief_timeout.unwrap_or(self.setup.hang_timeout);
        let hang_timeout = hang_timeout * (1 + (needed >> 31) as u32);
        let ending = combine(case, &group.await_outcomes(hang_timeout, self.interrupt)?);
        let has_crashed =
            matches!(&ending.verdict, Verdict::Failed(it) if it.symptom == Symptom::Crash);
        self.crashes += usize::from(has_crashed);
        // A broken order may leave work in flight, which would spoil the next case.
        let is_unsettled =
            matches!((case, &ending.verdict), (Case::Scenario(_), Verdict::Failed(_)));
        if group.is_ready && !is_unsettled && !is_huge {
            self.group = Some((world, group));
        }
        Ok(ending)
    }

    /// A launcher's job first starts whole. MPI needs that, and an adaptor that cannot span the job
    /// must not pass on its smallest worlds. Gives the verdict on a start that failed.
    fn start_whole(&mut self, job: &Job) -> Result<Option<Verdict>, Halt> {
        if self.has_started {
            return Ok(None);
        }
        let world = World {
            ranks: job.ranks(),
            variables: Variables::None,
            shifts_device: false,
            shares_device: false,
        };
        match self.start(world)? {
            Ok(group) => self.group = Some((world, group)),
            Err(Verdict::Skipped(reason)) => return Err(Halt::Error(Error::unsupported(reason))),
            Err(verdict) => return Ok(Some(verdict)),
        }
        Ok(None)
    }

    /// Starts the ranks, or gives the verdict on the case that needed them.
    fn start(&mut self, world: World) -> Result<Result<RankGroup, Verdict>, Halt> {
        if let Some(cause) = self.job.and_then(Job::lost) {
            return Err(Halt::Lost(cause));
        }
        if let Some(reason) = self.refused.get(&world) {
            return Ok(Err(Verdict::Skipped(reason.clone())));
        }
        let shortage = self.device_shortage(world).map_err(Halt::Error)?;
        // A launcher may show each rank a device of its own, so there only a failure is proof.
        let mut group = RankGroup::new(shortage.is_some() && self.job.is_none());
        let mut setup =
            Setup { traces_crashes: self.crashes < MOST_BACKTRACES, ..self.setup.clone() };
        if world.shares_device {
            setup.devices = vec![setup.devices.first().copied().unwrap_or(0)];
        }
        self.history.clear();
        for rank in 0..world.ranks {
            let (mut process, place) = match self.process(world, rank) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return Ok(Err(self.refuse(world, error.message())));
                }
                started => started.map_err(Halt::Error)?,
            };
            let World { ranks, shifts_device, .. } = world;
            let setup = Setup { rank, ranks, place, shifts_device, ..setup.clone() };
            process.tell(&Order::Join(setup));
            group.processes.push(process);
        }
        let hang_timeout = (2 * self.setup.hang_timeout).max(Duration::from_secs(15));
        let outcomes = group.await_outcomes(hang_timeout, self.interrupt)?;
        for theirs in outcomes.iter().flatten().filter_map(|outcome| outcome.equipment.as_deref()) {
            self.devices.insert(theirs.device.clone());
            let first = self.equipment.get_or_insert_with(|| theirs.clone());
            first.library.stand_in |= theirs.library.stand_in;
        }
        let verdict = match (worst(&outcomes), shortage.filter(|_| group.needs_own_devices)) {
            (_, Some(shortage)) if self.job.is_none() => Verdict::Skipped(shortage),
            (Verdict::Failed(fault), Some(shortage)) => {
                return Ok(Err(self.refuse(world, &format!("{shortage}: {}", fault.message))));
            }
            (verdict, _) => verdict,
        };
        // Ranks that were refused can still leave, which those that cannot be restarted must.
        group.is_ready |= matches!(verdict, Verdict::Skipped(_) | Verdict::CannotRun(_))
            && self.job.is_some_and(|job| !job.restarts_ranks());
        Ok(Err(match verdict {
            Verdict::Passed => {
                self.has_started = true;
                return Ok(Ok(group));
            }
            Verdict::CannotRun(reason) if !self.has_started => {
                return Err(Halt::Error(Error::unavailable(reason)));
            }
            Verdict::CannotRun(reason) if limits::suspects(&reason, world.ranks).is_some() => {
                return Err(Halt::Error(Error::unavailable(reason)));
            }
            Verdict::CannotRun(reason)
                if world.variables != Variables::None
                    && !self
                        .refused
                        .contains_key(&World { variables: Variables::None, ..world }) =>
            {
                Verdict::Failed(Fault::new(Symptom::Error, reason).at("at start").under(Rule::Init))
            }
            // It runs, but not on so many ranks.
            Verdict::Skipped(reason) | Verdict::CannotRun(reason) => self.refuse(world, &reason),
            Verdict::Failed(fault) => {
                let rule = if world.shares_device { Rule::Claims } else { Rule::Init };
                self.refuse(world, "the ranks failed to start for an earlier case");
                Verdict::Failed(fault.at("at start").under(rule))
            }
        }))
    }

    /// Why the world cannot run, should its devices not declare `shared_device`.
    fn device_shortage(&self, world: World) -> cclkit::Result<Option<String>> {
        let (ranks, chosen) = (self.most_on_a_host(world.ranks), self.setup.devices.len());
        if world.shares_device {
            return Ok(Some(format!("the adaptor does not declare {}", Feature::SharedDevice)));
        }
        if chosen == 0 {
            return self.adaptor.device_shortage(ranks);
        }
        let feature = Feature::SharedDevice;
        let text =
            format!("--devices names only {chosen}, and the adaptor does not declare {feature}");
        Ok((chosen < ranks).then_some(text))
    }

    fn refuse(&mut self, world: World, cause: &str) -> Verdict {
        let reason = match world.shifts_device {
            true => format!("cannot give the ranks other devices: {cause}"),
            false if world.shares_device => cause.to_owned(),
            false => format!("cannot run {} ranks: {cause}", world.ranks),
        };
        self.refused.insert(world, reason.clone());
        Verdict::Skipped(reason)
    }

    fn process(&mut self, world: World, rank: usize) -> cclkit::Result<(Box<dyn Process>, Place)> {
        if let Some(job) = self.job {
            if !job.spans_hosts() {
                self.rank_variables(0, job.ranks())?;
            }
            return Ok(ProxiedRank::start(job, rank, world.ranks));
        }
        let mut command =
            cclkit_launcher::program::rank(rank, self.rank_variables(rank, world.ranks)?);
        command.args(self.arguments);
        // The earlier job was larger, or for one rank, smaller.
        let other = if world.variables == Variables::Stale { (rank + 1) % world.ranks } else { 0 };
        let size = if other == 0 { 1 } else { world.ranks + 1 };
        let stale = [other, other, size, size];
        for (name, value) in LAUNCHER_VARIABLES.iter().flat_map(|names| names.iter().zip(stale)) {
            match world.variables {
                Variables::None => command.env_remove(name),
                _ => command.env(name, value.to_string()),
            };
        }
        let child = match self.wrapper.filter(|wrapper| wrapper.rank == rank) {
            Some(wrapper) => wrapper.start(&command, self.interrupt).map(Child::of_wrapper),
            None => Child::start(command),
        };
        let child = child.map_err(|cause| Error::system(format!("starting rank {rank}"), cause))?;
        let job_rank = (rank + usize::from(world.shifts_device)) % world.ranks;
        let place = Place { job_rank, local_rank: rank, job_size: world.ranks, first_host: None };
        Ok((Box::new(child), place))
    }

    /// What the adaptor asks for. Its note on them goes into the report.
    fn rank_variables(
        &mut self,
        rank: usize,
        ranks: usize,
    ) -> cclkit::Result<Vec<(String, String)>> {
        let environment = self.adaptor.rank_environment(rank, ranks)?;
        let note = environment.note.filter(|note| !self.notes.contains(note));
        self.notes.extend(note);
        Ok(environment.variables)
    }
}

/// The verdict that explains the others; of equals, the lowest rank's.
fn worst(outcomes: &[Option<Outcome>]) -> Verdict {
    let gravity = |verdict: &&Verdict| match verdict {
        Verdict::CannotRun(_) => (0, None),
        Verdict::Failed(fault) if fault.symptom != Symptom::Echo => (1, Some(fault.symptom)),
        Verdict::Skipped(_) => (2, None),
        Verdict::Failed(_) => (3, None),
        Verdict::Passed => (4, None),
    };
    let verdicts = outcomes.iter().flatten().map(|outcome| &outcome.verdict);
    verdicts.min_by_key(gravity).cloned().unwrap_or_default()
}

fn combine(case: &Case, outcomes: &[Option<Outcome>]) -> Ending {
    let route = outcomes.iter().flatten().find_map(|outcome| outcome.route);
    let found = outcomes[0].iter().flat_map(|outcome| &outcome.found);
    let found = found.filter_map(|id| Case::parse(id)).collect();
    let mut ending = Ending { verdict: worst(outcomes), route, evidence: None, found };
    let each: Option<Vec<Evidence>> =
        outcomes.iter().map(|outcome| outcome.as_ref()?.evidence).collect();
    let (Case::Result(operation), Some(each)) = (case, each) else { return ending };

    let digest = |part: fn(&Evidence) -> u64| {
        let bytes: Vec<_> = each.iter().flat_map(|evidence| part(evidence).to_le_bytes()).collect();
        short_digest(blake3::Hasher::new().update(&bytes))
    };
    ending.evidence = Some(Evidence {
        inputs: digest(|evidence| evidence.inputs),
        outputs: digest(|evidence| evidence.outputs),
        error: each.iter().map(|evidence| evidence.error).fold(0.0, f64::max),
        exact: operation.is_exact(),
    });
    if operation.call == Call::AllReduce
        && matches!(ending.verdict, Verdict::Passed)
        && let Some(rank) = each.iter().position(|evidence| evidence.outputs != each[0].outputs)
    {
        let message = format!(
            "ranks 0 and {rank} have different bits, though each result is within the allowed error"
        );
        let shape = Some("each rank reduces the inputs in a different order".to_owned());
        let fault = Fault { shape, ..Fault::new(Symptom::RanksDisagree, message) };
        ending.verdict = Verdict::Failed(fault.under(Rule::SameBits));
    }
    ending
}
