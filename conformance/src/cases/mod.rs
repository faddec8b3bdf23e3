//! The cases. Each is a pure function of its id and the seed.

/// Declares an enum whose values each have a word in ids.
macro_rules! worded {
    (
        $(#[$meta:meta])*
        $type:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum $type {
            $($(#[$doc])* $variant,)+
        }

        impl $type {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),+];

            pub(crate) fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }

            pub(crate) fn parse(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.word() == word)
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str(self.word())
            }
        }
    };
}

mod doublings;
mod id_glob;
mod level;
mod operation;
mod random;
mod results;
mod scenario;
mod selection;
#[cfg(test)]
mod tests;
mod traffic;
mod workload;

use std::collections::HashSet;
use std::fmt::{self, Display};

use cclkit_adaptor::Call;

pub(crate) use id_glob::IdGlob;
pub use level::Level;
pub(crate) use operation::{
    CALLS, MAX_RANKS, NEED_EVERY_RANK, Offset, Operation, Values, call_name,
};
pub(crate) use scenario::{Kind, Scenario};
pub(crate) use selection::{is_skipped, select};
pub(crate) use traffic::Traffic;
pub(crate) use workload::{TracedCall, Workload};

use crate::fault::{Fault, Symptom};
use crate::rule::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Case {
    /// One call with a sync on either side, which tests its result alone.
    Result(Operation),
    Scenario(Scenario),
}

impl Case {
    /// The level's cases, in the order in which they run: the simplest kinds first.
    pub(crate) fn all(level: Level, world_sizes: &[usize]) -> Vec<Self> {
        let (mut cases, mut world_sizes) = (Vec::new(), world_sizes.to_vec());
        // One rank comes last, since its failures say the least.
        world_sizes.sort_by_key(|&ranks| ranks == 1);
        for &ranks in &world_sizes {
            let operations = CALLS.iter().flat_map(|&call| results::cases(level, call, ranks));
            cases.extend(operations.map(Self::Result));
        }
        for &ranks in &world_sizes {
            cases.extend(doublings::cases(level, ranks).into_iter().map(Self::Result));
            cases.extend(Self::random(level, ranks));
        }
        let mut kinds = Kind::ALL.to_vec();
        kinds.sort_by_key(|kind| kind.stage());
        for kinds in kinds.chunk_by(|a, b| a.stage() == b.stage()) {
            for &ranks in &world_sizes {
                let scenarios = kinds.iter().flat_map(|kind| kind.scenarios(level, ranks));
                cases.extend(scenarios.map(Self::Scenario));
            }
        }
        let mut seen = HashSet::new();
        cases.retain(|&case| seen.insert(case));
        cases
    }

    fn random(level: Level, ranks: usize) -> impl Iterator<Item = Self> {
        CALLS.iter().flat_map(move |&call| random::cases(level, call, ranks)).map(Self::Result)
    }

    /// A cheap part of the standard level's cases on so many ranks, with every call, dtype and op.
    pub(crate) fn sample(ranks: usize) -> HashSet<Self> {
        let results = CALLS.iter().flat_map(|&call| results::sample(call, ranks));
        let results = results.chain(doublings::cases(Level::Standard, ranks)).map(Self::Result);
        let kinds = [Kind::Barrier, Kind::Chain, Kind::SplitUneven];
        let scenarios = kinds.into_iter().flat_map(|kind| kind.scenarios(Level::Standard, ranks));
        let results = results.chain(Self::random(Level::Standard, ranks));
        results.chain(scenarios.map(Self::Scenario)).collect()
    }

    pub(crate) fn parse(id: &str) -> Option<Self> {
        Operation::parse(id).map(Self::Result).or_else(|| Scenario::parse(id).map(Self::Scenario))
    }

    pub(crate) fn ranks(&self) -> usize {
        match self {
            Self::Result(operation) => operation.ranks,
            Self::Scenario(scenario) => scenario.ranks,
        }
    }

    /// The first part of its id.
    pub(crate) fn family(&self) -> &'static str {
        match self {
            Self::Result(operation) => call_name(operation.call),
            Self::Scenario(scenario) => scenario.kind.family(),
        }
    }

    /// The rule that it cites.
    pub(crate) fn rule(&self) -> Rule {
        match self {
            Self::Result(operation) => operation.rule(),
            Self::Scenario(scenario) => scenario.kind.rule(),
        }
    }

    /// Whether it is among the cases of `rule`. Every results case watches some rules in passing.
    pub(crate) fn tests(&self, rule: Rule) -> bool {
        let Self::Result(operation) = self else { return self.rule() == rule };
        match rule {
            Rule::NoOverrun | Rule::InputKept | Rule::Claims | Rule::Finishes => true,
            Rule::SameBits => operation.call == Call::AllReduce && !operation.is_exact(),
            _ => rule == operation.rule() || rule == operation.result_rule(),
        }
    }

    /// The rule that `fault` breaks, if it takes all of this case's conditions to bring it about.
    pub(crate) fn rule_broken_by(&self, fault: &Fault) -> Rule {
        match (self, fault.symptom, fault.rule) {
            (.., Some(rule)) => rule,
            (Self::Scenario(Scenario { kind, .. }), symptom, _) => match (kind, symptom) {
                // An event is later work on its stream.
                (Kind::Events, Symptom::WrongOutput) => Rule::BeforeLaterWork,
                // The diagnosis has seen each call keep its place on the stream.
                (Kind::Reuse, _) => Rule::BackToBack,
                (Kind::KilledPeer | Kind::ShrinkAfterDeath, Symptom::Crash) => Rule::OutlivesPeer,
                _ => self.rule(),
            },
            (_, Symptom::WrongOutput, _) => self.rule(),
            (Self::Result(it), Symptom::Hang, _) if it.call == Call::Batch => Rule::Batch,
            _ if matches!(self.rule(), Rule::InPlace | Rule::Alignment | Rule::Large) => {
                self.rule()
            }
            (Self::Result(it), ..) if (it.call, it.traffic) == (Call::Send, Traffic::Many) => {
                Rule::BackToBack
            }
            // The pattern of messages is what these calls' own rules are about.
            (Self::Result(it), ..) if it.traffic != Traffic::of(it.call)[0] => it.result_rule(),
            _ => Rule::Finishes,
        }
    }
}

impl Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Result(operation) => operation.fmt(formatter),
            Self::Scenario(scenario) => scenario.fmt(formatter),
        }
    }
}
