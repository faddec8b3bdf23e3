//! The cases on order, lifecycle and faults: their ids, and which of them each level holds.

use std::fmt::{self, Display};

use cclkit_adaptor::{Call, Feature};

use super::{CALLS, Level, MAX_RANKS, NEED_EVERY_RANK, Workload, call_name};
use crate::rule::Rule;

worded! {
    /// What a scenario does. They run in this order.
    Kind {
        Copies = "memory/copies",
        FarOffsets = "memory/far-offsets",
        BeforeLaterWork = "order/before-later-work",
        AfterEarlierWork = "order/after-earlier-work",
        SmallCopies = "order/small-copies",
        Barrier = "order/barrier",
        Polling = "order/polling",
        Events = "claim/events",
        EventChains = "order/event-chains",
        Chain = "order/chain",
        EveryPair = "order/every-pair",
        OtherDevice = "lifecycle/other-device",
        StaleEnvironment = "lifecycle/stale-environment",
        InheritedEnvironment = "lifecycle/inherited-environment",
        ComeAndGo = "order/communicators-come-and-go",
        Late = "order/late",
        Reuse = "order/reuse",
        DeepQueue = "order/deep-queue",
        BatchMeetsPlain = "order/batch-meets-plain",
        TwoStreams = "order/two-streams",
        TwoCommunicators = "order/two-communicators",
        BarrierBehindWork = "order/barrier-behind-work",
        ThreadsInTurn = "order/threads-in-turn",
        BesideWaitingCall = "order/beside-a-waiting-call",
        ThreadsAtOnce = "order/threads-at-once",
        MemoryFromThreads = "memory/from-threads",
        Independent = "order/independent-transfers",
        PendingMessages = "order/pending-messages",
        SameBuffers = "memory/same-buffers",
        Reallocated = "memory/reallocated",
        LeavesFirst = "lifecycle/leaves-first",
        Reopen = "lifecycle/reopen",
        FirstIsDropped = "lifecycle/first-is-dropped",
        StartOver = "lifecycle/start-over",
        ManyDescriptors = "lifecycle/many-descriptors",
        Release = "lifecycle/release",
        ReleaseDevice = "lifecycle/release-device",
        SplitSame = "split/same",
        SplitReversed = "split/reversed",
        SplitUneven = "split/uneven",
        SplitTies = "split/tied-keys",
        SplitWide = "split/extreme-keys",
        SplitLeftOut = "split/one-left-out",
        SplitAlone = "split/each-alone",
        SplitTwice = "split/twice",
        Deterministic = "claim/deterministic",
        HostMemory = "claim/host-memory",
        AdoptStream = "claim/adopt-stream",
        NeverBlocks = "claim/never-blocks",
        FirstUse = "claim/first-use",
        SpansHosts = "claim/spans-hosts",
        NoSuchMemory = "fault/no-such-memory",
        NoSuchDevice = "fault/no-such-device",
        SharedDevice = "claim/shared-device",
        OutlivesPeer = "fault/outlives-peer",
        Abort = "fault/abort",
        KilledPeer = "fault/killed-peer",
        AbortBeside = "fault/abort-beside-another",
        AbortStopped = "fault/abort-with-stopped-peer",
        CutShort = "fault/cut-short",
        FailedEvent = "fault/event-behind-failure",
        AbortQueued = "fault/abort-before-start",
        CrossedMessage = "fault/crossed-message",
        ShrinkAfterDeath = "fault/shrink-after-death",
        StartAfterAbort = "fault/start-after-abort",
        FailedRelease = "fault/release-after-failure",
        ReleaseAfterDeath = "fault/release-after-death",
        Program = "program/random",
        Dependent = "order/dependent-calls",
        ManyCalls = "order/many-calls",
        ManyBytes = "order/many-bytes",
        StrayReads = "side-effect/reads",
        Neighbours = "side-effect/neighbours",
        FloatMode = "side-effect/float-mode",
        Signals = "side-effect/signals",
        CurrentDevice = "side-effect/current-device",
        NothingRuns = "capture/nothing-runs",
        Replay = "capture/replay",
        LaunchOrder = "capture/order",
        TwoGraphs = "capture/two-graphs",
        FirstCaptured = "capture/first-call",
        Registered = "registration/results",
        SameAddress = "registration/same-address",
        Interrupted = "side-effect/interrupted",
        LeakPerCall = "leak/calls",
        LeakPerShape = "leak/sizes-and-addresses",
        LeakPerStream = "leak/streams",
        LeakPerEvent = "leak/events",
        LeakPerAllocation = "leak/allocations",
        LeakPerCopy = "leak/copies-and-polls",
        CommunicatorsInTurn = "capacity/communicators-in-turn",
        CommunicatorsAlive = "capacity/communicators-alive",
        CommunicatorsFromThreads = "capacity/communicators-from-threads",
        StreamsAlive = "capacity/streams-alive",
        StreamsInTurn = "capacity/streams-in-turn",
        Thresholds = "size/thresholds",
        Ddp = "workload/ddp",
        Fsdp = "workload/fsdp",
        Megatron = "workload/megatron",
        Experts = "workload/experts",
        Inference = "workload/inference",
        SecondsLate = "wait/late",
        SecondsLateAtFirst = "wait/late-for-first-call",
        SecondsLateForAll = "wait/late-for-every-call",
        SecondsIdle = "wait/idle",
    }
}

impl Kind {
    pub(crate) fn family(self) -> &'static str {
        self.word().split('/').next().unwrap_or_default()
    }

    /// Every world size runs the kinds of one stage before any runs the next.
    pub(super) fn stage(self) -> usize {
        match self {
            _ if self.mostly_sleeps() => 3,
            _ if self.ends_ranks() => 2,
            _ => usize::from(self as usize >= Self::Program as usize),
        }
    }

    /// Whether its number is a wait in seconds, during which other cases may run.
    pub(crate) fn mostly_sleeps(self) -> bool {
        self.rule() == Rule::Waits
    }

    pub(crate) fn rule(self) -> Rule {
        use Kind::*;
        match self {
            AfterEarlierWork | SmallCopies | Dependent => Rule::AfterEarlierWork,
            Copies => Rule::Copies,
            FarOffsets => Rule::Large,
            Neighbours => Rule::NoOverrun,
            BeforeLaterWork | Reuse | Polling | LeavesFirst | EventChains => Rule::BeforeLaterWork,
            Barrier | BarrierBehindWork => Rule::Barrier,
            SameBuffers | Reallocated => Rule::Workloads,
            Interrupted => Rule::Interrupted,
            Chain | EveryPair | Late | DeepQueue | Program => Rule::BackToBack,
            BatchMeetsPlain => Rule::Batch,
            TwoStreams => Rule::Streams,
            TwoCommunicators | ComeAndGo | BesideWaitingCall | FirstIsDropped => {
                Rule::Communicators
            }
            ThreadsInTurn | ThreadsAtOnce | MemoryFromThreads => Rule::Threads,
            Independent => Rule::IndependentTransfers,
            PendingMessages | CrossedMessage => Rule::OwnMessages,
            ManyCalls | ManyBytes => Rule::ManyCalls,
            Reopen | StartOver | OtherDevice | ManyDescriptors => Rule::Init,
            StaleEnvironment | InheritedEnvironment => Rule::Init,
            Release | ReleaseDevice => Rule::Release,
            SplitSame | SplitReversed | SplitUneven | SplitTies | SplitWide | SplitLeftOut
            | SplitAlone | SplitTwice => Rule::Split,
            Deterministic => Rule::Deterministic,
            HostMemory | Events | AdoptStream | NeverBlocks => Rule::Claims,
            FirstUse => Rule::FirstUse,
            NoSuchMemory | NoSuchDevice | CutShort | FailedEvent | AbortQueued => {
                Rule::ErrorsSurface
            }
            SharedDevice | SpansHosts => Rule::Claims,
            OutlivesPeer => Rule::OutlivesPeer,
            KilledPeer => Rule::DeadPeer,
            ShrinkAfterDeath => Rule::Recovery,
            FailedRelease | ReleaseAfterDeath => Rule::FailedRelease,
            Abort | AbortBeside | AbortStopped | StartAfterAbort => Rule::Abort,
            StrayReads => Rule::NoStrayReads,
            FloatMode => Rule::FloatMode,
            Signals => Rule::Signals,
            CurrentDevice => Rule::CurrentDevice,
            NothingRuns => Rule::NothingRuns,
            Replay => Rule::Replay,
            LaunchOrder => Rule::LaunchOrder,
            TwoGraphs => Rule::SeparateGraphs,
            FirstCaptured => Rule::FirstCaptured,
            Registered => Rule::Registration,
            SameAddress => Rule::Deregistration,
            LeakPerCall | LeakPerShape | LeakPerStream | LeakPerEvent | LeakPerAllocation => {
                Rule::NoLeaks
            }
            CommunicatorsInTurn | CommunicatorsAlive | CommunicatorsFromThreads | StreamsAlive => {
                Rule::Capacity
            }
            LeakPerCopy => Rule::NoLeaks,
            StreamsInTurn => Rule::Capacity,
            Thresholds => Rule::Thresholds,
            Ddp | Fsdp | Megatron | Experts | Inference => Rule::Workloads,
            SecondsLate | SecondsLateAtFirst | SecondsLateForAll | SecondsIdle => Rule::Waits,
        }
    }

    /// The promise that every rank must have made for it to run.
    pub(crate) fn needs(self) -> Option<Feature> {
        Some(match self {
            Self::ThreadsAtOnce | Self::CommunicatorsFromThreads => Feature::Threads,
            Self::BesideWaitingCall | Self::MemoryFromThreads => Feature::Threads,
            Self::SecondsLateForAll => Feature::Threads,
            Self::Independent | Self::PendingMessages => Feature::IndependentTransfers,
            Self::Deterministic => Feature::Deterministic,
            Self::HostMemory => Feature::HostMemory,
            Self::Events | Self::EventChains | Self::LeakPerEvent => Feature::Events,
            Self::SpansHosts => Feature::SpansHosts,
            Self::AdoptStream => Feature::AdoptStream,
            Self::NeverBlocks => Feature::NeverBlocks,
            Self::FirstUse => Feature::BlocksOnlyOnFirstUse,
            Self::CutShort | Self::KilledPeer | Self::Abort | Self::AbortBeside => Feature::Abort,
            Self::ShrinkAfterDeath | Self::FailedRelease | Self::AbortStopped => Feature::Abort,
            Self::AbortQueued | Self::ReleaseAfterDeath => Feature::Abort,
            _ if self.family() == "capture" => Feature::Capture,
            Self::FailedEvent | Self::CrossedMessage | Self::StartAfterAbort => Feature::Abort,
            _ => return None,
        })
    }

    /// Whether its ranks take no more orders afterwards.
    pub(crate) fn ends_ranks(self) -> bool {
        self.needs() == Some(Feature::Abort) || self == Self::OutlivesPeer
    }

    /// What its number is called in ids.
    fn label(self) -> Option<&'static str> {
        match self {
            Self::Barrier | Self::Late => Some("late"),
            Self::CutShort | Self::KilledPeer | Self::Abort | Self::AbortBeside => Some("absent"),
            Self::FailedEvent | Self::AbortQueued | Self::OutlivesPeer => Some("absent"),
            Self::ShrinkAfterDeath | Self::ReleaseAfterDeath => Some("absent"),
            Self::Chain | Self::Program | Self::TwoCommunicators => Some("number"),
            Self::Thresholds => Some("mib"),
            _ if self.rule() == Rule::Capacity => Some("total"),
            _ if self.mostly_sleeps() => Some("seconds"),
            _ => None,
        }
    }

    /// Its scenarios on `ranks` ranks. Most of the variety goes to two and three ranks, which are
    /// the cheapest.
    pub(super) fn scenarios(self, level: Level, ranks: usize) -> Vec<Scenario> {
        use Kind::*;
        let one = |call, number| Scenario { kind: self, call, ranks, number };
        let by_level = |counts: [usize; 3]| counts[level as usize];
        let is_thorough = level == Level::Full || level == Level::Standard && ranks <= 3;
        let calls = if is_thorough { CALLS } else { &CALLS[..2] };
        let for_each = |calls: &[Call]| calls.iter().map(|&call| one(Some(call), 0)).collect();
        let numbered = |count: usize| (0..count).map(|number| one(None, number)).collect();
        let collectives = || -> Vec<Call> {
            let all =
                CALLS.iter().copied().filter(|call| !matches!(call, Call::Send | Call::Batch));
            all.filter(|&call| is_thorough || ranks == 4 || call == Call::Gather).collect()
        };
        // Two ranks run these as well, for an adaptor or a machine that cannot have three.
        let needs_three = self == Deterministic || self.family() == "split";
        let scenarios: Vec<_> = match self {
            _ if level == Level::Quick && ranks != 2 && !(needs_three && ranks == 3) => Vec::new(),
            _ if self as usize > ManyCalls as usize => self.scenarios_of_long_jobs(level, ranks),
            AfterEarlierWork | BeforeLaterWork if ranks == 4 => for_each(CALLS),
            AfterEarlierWork | BeforeLaterWork | Reuse => for_each(calls),
            NoSuchMemory | NoSuchDevice => numbered(usize::from(ranks <= 2)),
            Copies | EventChains | MemoryFromThreads | FirstIsDropped | StartOver
            | StartAfterAbort | InheritedEnvironment => numbered(usize::from(ranks == 2)),
            FarOffsets => numbered(usize::from(ranks == 2 && level == Level::Full)),
            Dependent => numbered(usize::from(matches!(ranks, 2 | 3))),
            BesideWaitingCall if ranks == 2 => for_each(calls),
            BesideWaitingCall => Vec::new(),
            EveryPair | ComeAndGo if ranks > 4 && level < Level::Full => Vec::new(),
            SameBuffers if ranks <= 3 => for_each(calls),
            SplitSame | Release if ranks == 1 => numbered(1),
            _ if ranks == 1 => Vec::new(),
            Barrier => numbered(ranks),
            Late => (0..ranks)
                .flat_map(|late| calls.iter().map(move |&call| one(Some(call), late)))
                .filter(|scenario| is_thorough || scenario.call == Some(Call::AllReduce))
                .collect(),
            Chain => numbered(by_level([2, 6, 40])),
            TwoCommunicators => numbered(4 + usize::from(is_thorough)),
            DeepQueue if ranks == 2 || ranks == 3 && level == Level::Full => for_each(calls),
            DeepQueue if ranks == 3 => for_each(&[Call::AllReduce, Call::Broadcast, Call::Reduce]),
            Reallocated | LeavesFirst if ranks == 2 => for_each(calls),
            SmallCopies | Polling | ManyDescriptors | ReleaseDevice => {
                numbered(usize::from(ranks == 2))
            }
            BarrierBehindWork => numbered(usize::from(ranks == 3)),
            SameBuffers | DeepQueue | Reallocated | LeavesFirst => Vec::new(),
            Program => numbered(by_level([2, 8, 200])),
            Deterministic => for_each(&[Call::AllReduce, Call::Reduce, Call::ReduceScatter]),
            NeverBlocks | FirstUse if ranks == 2 => for_each(calls),
            CutShort if ranks == 2 => {
                for_each(if is_thorough { NEED_EVERY_RANK } else { &NEED_EVERY_RANK[..1] })
            }
            KilledPeer | Abort => {
                let is_chosen = |(index, call): &(usize, Call)| match (level, ranks) {
                    (Level::Full, _) | (Level::Standard, 2) => true,
                    (Level::Standard, 3) => {
                        *index < 3 || self == KilledPeer && NEED_EVERY_RANK.contains(call)
                    }
                    (_, 2 | 5) => *index == 0,
                    _ => false,
                };
                // The root is rank 0, and the call must need the rank that is absent.
                let absent = |index: usize, call| match call {
                    Call::Gather => 1,
                    Call::Scatter => 0,
                    _ => (index + 1) % ranks,
                };
                let calls = CALLS.iter().copied().chain([Call::Barrier]).enumerate();
                calls
                    .filter(is_chosen)
                    .map(|(index, it)| one(Some(it), absent(index, it)))
                    .collect()
            }
            AbortBeside | FailedEvent | AbortQueued if ranks == 2 => {
                vec![one(Some(Call::AllReduce), 1)]
            }
            OutlivesPeer if ranks == 2 && level == Level::Quick => vec![one(Some(CALLS[0]), 1)],
            OutlivesPeer if ranks == 2 => vec![one(Some(CALLS[0]), 1), one(Some(CALLS[1]), 0)],
            OutlivesPeer => Vec::new(),
            ShrinkAfterDeath if level == Level::Full => numbered(ranks),
            ShrinkAfterDeath if ranks == 3 => numbered(ranks),
            ShrinkAfterDeath => numbered(usize::from(ranks <= 4)),
            FailedRelease | ReleaseAfterDeath | AbortStopped => {
                numbered(usize::from(ranks == 2 && level > Level::Quick))
            }
            SharedDevice | SpansHosts => numbered(usize::from(ranks == 2)),
            PendingMessages => for_each(&[collectives(), vec![Call::Barrier]].concat()),
            CrossedMessage if ranks == 2 => for_each(&collectives()),
            ManyCalls if level > Level::Quick && ranks <= 1 + level as usize => {
                for_each(&[CALLS, &[Call::Barrier]].concat())
            }
            Release if ranks == 4 => numbered(1),
            Reopen | Release | OtherDevice | StaleEnvironment if ranks > 3 => Vec::new(),
            NeverBlocks | CutShort | AbortBeside | ManyCalls => Vec::new(),
            FirstUse | FailedEvent | AbortQueued | CrossedMessage => Vec::new(),
            _ => numbered(1),
        };
        scenarios
            .into_iter()
            .filter(|scenario| ranks > 1 || scenario.call != Some(Call::Send))
            .collect()
    }

    /// Those on side effects, resources, thresholds, workloads and waits.
    fn scenarios_of_long_jobs(self, level: Level, ranks: usize) -> Vec<Scenario> {
        use Call::{AllGather, AllReduce, ReduceScatter, Send};
        use Kind::*;
        if let Some(workload) = Workload::of(self.word()) {
            let scenario = Scenario { kind: self, call: None, ranks, number: 0 };
            return Vec::from_iter((ranks == workload.ranks()).then_some(scenario));
        }
        let calls = if level == Level::Quick { &CALLS[..2] } else { CALLS };
        let with_one_count =
            Vec::from_iter(CALLS.iter().copied().filter(|&it| it != Call::AllToAllV));
        let searched: &[Call] = match (level, ranks) {
            (Level::Full, 2..=8) => CALLS,
            (_, 2) => &[AllReduce, AllGather, Send],
            // Among two ranks, the order of a sum cannot show in its rounding.
            (_, 3) => &[AllReduce, ReduceScatter],
            _ => &[],
        };
        // The calls, and the number that each level adds.
        let (calls, numbers): (Option<&[Call]>, [Option<usize>; 3]) = match self {
            Thresholds => (Some(searched), [None, Some(4), Some(64)]),
            StrayReads if ranks <= 3 || level == Level::Full => {
                (Some(calls), [Some(0), None, None])
            }
            StrayReads if ranks == 4 => (Some(calls), [None, Some(0), None]),
            LeakPerCall if ranks == 4 => (Some(&CALLS[3..7]), [None, Some(0), None]),
            LeakPerCall if ranks == 3 => (Some(calls), [None, Some(0), None]),
            LaunchOrder if ranks == 1 => return Vec::new(),
            _ if self.family() == "capture" && (ranks <= 4 || level == Level::Full) => {
                let is_thorough = ranks == 2 || ranks == 3 || level == Level::Full;
                (Some(if is_thorough { calls } else { &CALLS[..3] }), [Some(0), None, None])
            }
            Registered if ranks == 2 => (Some(calls), [Some(0), None, None]),
            _ if ranks != 2 && (ranks != 3 || level < Level::Full) => return Vec::new(),
            LeakPerShape => (Some(&with_one_count), [None, Some(0), None]),
            ManyBytes => (Some(&CALLS[..2]), [None, Some(0), None]),
            LeakPerCall | Interrupted | Neighbours => (Some(calls), [Some(0), None, None]),
            // Each number is past a round one, at which a table or a counter might end.
            CommunicatorsInTurn => (None, [None, Some(260), Some(1030)]),
            CommunicatorsAlive => (None, [None, Some(70), None]),
            CommunicatorsFromThreads => (None, [None, Some(100), Some(400)]),
            StreamsAlive => (None, [Some(70), Some(140), None]),
            StreamsInTurn => (None, [None, Some(1100), None]),
            // Libraries' own time limits tend to be 10, 30 or 60 seconds.
            SecondsLate => (Some(&CALLS[..2]), [None, Some(32), Some(65)]),
            SecondsLateAtFirst => (Some(&CALLS[..2]), [None, Some(12), Some(65)]),
            SecondsLateForAll => (None, [None, Some(32), Some(65)]),
            SecondsIdle => (None, [None, Some(12), Some(65)]),
            _ => (None, [Some(0), None, None]),
        };
        let calls = calls.map_or(vec![None], |calls| calls.iter().copied().map(Some).collect());
        let with_number = |&number: &usize| {
            calls.iter().map(move |&call| Scenario { kind: self, call, ranks, number })
        };
        numbers[..=level as usize].iter().flatten().flat_map(with_number).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scenario {
    pub(crate) kind: Kind,
    /// The call under test, for the kinds that have one.
    pub(crate) call: Option<Call>,
    pub(crate) ranks: usize,
    /// The rank that is late or absent, or which of several it is.
    pub(crate) number: usize,
}

impl Scenario {
    /// A library may load each kernel when a process first needs it, and wait while it does.
    pub(crate) fn needs_new_ranks(self) -> bool {
        matches!(self.kind, Kind::NeverBlocks | Kind::FirstUse)
            && self.call == Some(Call::AllReduce)
    }

    /// Finds `id` among the scenarios of the full level. A wait may last up to a day.
    pub(crate) fn parse(id: &str) -> Option<Self> {
        let (second_slash, _) = id.match_indices('/').nth(1)?;
        let kind = Kind::parse(&id[..second_slash])?;
        let ranks = id.split('/').find_map(|part| part.strip_prefix("ranks="))?.parse().ok()?;
        let known = (1..=MAX_RANKS).contains(&ranks).then(|| kind.scenarios(Level::Full, ranks))?;
        let seconds = id.split_once("/seconds=").and_then(|(_, seconds)| seconds.parse().ok());
        let seconds = seconds.filter(|&seconds| seconds <= 86_400);
        let as_typed = |known: Self| Self { number: seconds.unwrap_or(known.number), ..known };
        known.into_iter().map(as_typed).find(|scenario| scenario.to_string() == id)
    }
}

impl Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.kind)?;
        if let Some(call) = self.call {
            write!(out, "/{}", call_name(call))?;
        }
        write!(out, "/ranks={}", self.ranks)?;
        self.kind.label().map_or(Ok(()), |label| write!(out, "/{label}={}", self.number))
    }
}
