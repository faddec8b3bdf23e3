//! What a library makes of the numbers that it is given for a dtype and an op.

use std::collections::BTreeMap;
use std::path::Path;

use cclkit::{Adaptor, DType, Op, Result};

use super::meaning::meanings;
use super::pair::Pair;

/// A dtype's number and an op's.
pub(super) type Numbers = (i32, i32);

/// The dtypes and ops that fit the result, of which there is at least one; or what went wrong.
type Outcome = Result<Vec<(DType, Op)>, String>;

/// Each hang costs the time limit, so the search for better numbers ends after these.
const MOST_HANGS: usize = 2;

pub(super) struct Survey<'a> {
    adaptor: &'a Adaptor,
    profile: &'a Path,
    pair: Option<Pair>,
    hangs: usize,
    pub(super) outcomes: BTreeMap<Numbers, Outcome>,
}

/// A dtype or an op, as one half of a call's [`Numbers`].
pub(super) trait Half: Copy + PartialEq + std::fmt::Display {
    fn number(numbers: Numbers) -> i32;
    fn of(meaning: (DType, Op)) -> Self;
}

impl Half for DType {
    fn number((dtype, _): Numbers) -> i32 {
        dtype
    }

    fn of((dtype, _): (DType, Op)) -> Self {
        dtype
    }
}

impl Half for Op {
    fn number((_, op): Numbers) -> i32 {
        op
    }

    fn of((_, op): (DType, Op)) -> Self {
        op
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(adaptor: &'a Adaptor, profile: &'a Path) -> Self {
        Self { adaptor, profile, pair: None, hangs: 0, outcomes: BTreeMap::new() }
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.hangs >= MOST_HANGS
    }

    /// Whether a call with these numbers gives some reduction's result.
    pub(super) fn works(&mut self, numbers: Numbers) -> Result<bool> {
        if !self.outcomes.contains_key(&numbers) && !self.has_given_up() {
            let mut pair =
                self.pair.take().map_or_else(|| Pair::start(self.adaptor, self.profile), Ok)?;
            let outcome = call(&mut pair, numbers);
            // An error may have broken the communicator, which would make good numbers look bad.
            let known = self.working().next();
            let is_sound =
                outcome.is_ok() || known.is_some_and(|known| call(&mut pair, known).is_ok());
            self.hangs += usize::from(pair.has_hung);
            self.pair = is_sound.then_some(pair);
            self.outcomes.insert(numbers, outcome);
        }
        Ok(matches!(self.outcomes.get(&numbers), Some(Ok(_))))
    }

    pub(super) fn working(&self) -> impl Iterator<Item = Numbers> {
        self.outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).map(|(&numbers, _)| numbers)
    }

    fn outcomes_of<T: Half>(&self, number: i32) -> impl Iterator<Item = &Outcome> {
        self.outcomes
            .iter()
            .filter(move |(numbers, _)| T::number(**numbers) == number)
            .map(|(_, it)| it)
    }

    /// What fits every result of the calls with this number.
    pub(super) fn meaning<T: Half>(&self, number: i32) -> Vec<T> {
        let each = self.outcomes_of::<T>(number).flatten();
        let each = each.map(|meanings| Vec::from_iter(meanings.iter().copied().map(T::of)));
        each.reduce(|all, one| all.into_iter().filter(|it| one.contains(it)).collect())
            .unwrap_or_default()
    }

    /// What went wrong in a call with this number, if possible one whose other number is good.
    pub(super) fn failure<T: Half>(&self, number: i32) -> Option<&str> {
        let calls = self.outcomes.iter().filter(|(numbers, _)| T::number(**numbers) == number);
        let failures =
            calls.filter_map(|(numbers, outcome)| Some((numbers, outcome.as_ref().err()?)));
        let is_lone = |numbers: &Numbers| {
            !self.working().any(|good| good.0 == numbers.0 || good.1 == numbers.1)
        };
        failures.min_by_key(|(numbers, _)| is_lone(numbers)).map(|(_, failure)| failure.as_str())
    }

    /// The number that stands for `item`.
    pub(super) fn number_of<T: Half>(&self, item: T) -> Option<i32> {
        let fitting =
            self.working().map(T::number).filter(|&it| self.meaning::<T>(it).contains(&item));
        fitting.min_by_key(|&number| self.meaning::<T>(number).len())
    }
}

fn call(pair: &mut Pair, numbers: Numbers) -> Outcome {
    let meanings = meanings(&pair.all_reduce(numbers)?);
    Some(meanings).filter(|it| !it.is_empty()).ok_or("its result matches no dtype and op".into())
}
