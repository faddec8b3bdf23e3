//! Tries a profile's numbers for dtypes and ops on the library itself, and finds the right ones.

mod meaning;
mod pair;
mod rank;
mod survey;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use cclkit::{Adaptor, DType, Op, Result};
use cclkit_profile::{Numbered, Profile};

pub(super) use self::rank::serve_if_asked;
use self::survey::{Half, Survey};
use super::problem::Problem;

/// Where a better number is looked for.
const DTYPE_NUMBERS: Range<i32> = 0..32;
const OP_NUMBERS: Range<i32> = 0..16;

/// Where a first pair that works is looked for, if none of the profile's does.
const FIRST_NUMBERS: Range<i32> = 0..4;

pub(super) fn check(adaptor: &Adaptor, file: &Path) -> Result<Vec<Problem>> {
    let (profile, mut survey) = (Profile::read(file)?, Survey::new(adaptor, file));
    let pairs =
        profile.dtypes.iter().flat_map(|dtype| profile.ops.iter().map(move |op| (dtype, op)));
    let pairs = Vec::from_iter(pairs.filter(|(dtype, op)| profile.reduces(dtype.item, op.item)));
    for (dtype, op) in &pairs {
        survey.works((dtype.number, op.number))?;
    }
    for numbers in FIRST_NUMBERS.flat_map(|dtype| FIRST_NUMBERS.map(move |op| (dtype, op))) {
        if survey.working().next().is_none() {
            survey.works(numbers)?;
        }
    }
    if let (None, Some((dtype, op))) = (survey.working().next(), pairs.first()) {
        let failure = survey.failure::<DType>(dtype.number).unwrap_or_default();
        return Ok(vec![Problem {
            message: format!(
                "no dtype and op numbers gave a correct all_reduce; with {} and {}, {failure}",
                dtype.item, op.item
            ),
            help: "compare the profile's AllReduce, and its kinds of copy, with the headers".into(),
        }]);
    }
    // One that is only moved has no call that would tell.
    let dtypes = profile.dtypes.iter().filter(|it| pairs.iter().any(|pair| pair.0.item == it.item));
    let ops = profile.ops.iter().filter(|it| pairs.iter().any(|pair| pair.1.item == it.item));
    if ops.clone().any(|op| !is_right(&survey, op)) {
        search_ops(&mut survey)?;
    }
    if dtypes.clone().any(|dtype| !is_right(&survey, dtype)) {
        search_dtypes(&mut survey)?;
    }

    let mut problems =
        Vec::from_iter(dtypes.filter_map(|dtype| wrong_number(&survey, dtype, DTYPE_NUMBERS)));
    problems.extend(ops.clone().filter_map(|op| wrong_number(&survey, op, OP_NUMBERS)));
    for op in ops.filter(|op| is_right(&survey, op)) {
        let dtypes = pairs.iter().filter(|pair| pair.1.item == op.item).map(|pair| pair.0);
        problems.extend(unsupported(&survey, op, dtypes.filter(|dtype| is_right(&survey, dtype))));
    }
    if survey.has_given_up() {
        problems.push(Problem {
            message: "the library hung, so not every number was tried".into(),
            help: "correct the lines above and run this again; raise CCLKIT_TIMEOUT if it is only slow".into(),
        });
    }
    Ok(problems)
}

fn is_right<T: Half>(survey: &Survey<'_>, line: &Numbered<T>) -> bool {
    survey.meaning::<T>(line.number).contains(&line.item)
}

/// On f32 if that is known, since a library that has an op at all has it there.
fn search_ops(survey: &mut Survey<'_>) -> Result<()> {
    let dtype = survey.number_of(DType::F32).or(survey.working().next().map(DType::number));
    OP_NUMBERS
        .filter_map(|op| Some((dtype?, op)))
        .try_for_each(|numbers| survey.works(numbers).map(drop))
}

/// With sum, which tells the encoding, and then with the other ops, of which max tells the sign.
fn search_dtypes(survey: &mut Survey<'_>) -> Result<()> {
    let ops = BTreeSet::from_iter(survey.working().map(Op::number));
    let Some(first) = survey.number_of(Op::Sum).or(ops.first().copied()) else { return Ok(()) };
    for dtype in DTYPE_NUMBERS {
        if survey.works((dtype, first))? {
            ops.iter().try_for_each(|&op| survey.works((dtype, op)).map(drop))?;
        }
    }
    Ok(())
}

fn wrong_number<T: Half>(
    survey: &Survey<'_>,
    line: &Numbered<T>,
    tried: Range<i32>,
) -> Option<Problem> {
    let Numbered { item, number, place } = Some(line).filter(|line| !is_right(survey, line))?;
    let meaning = Vec::from_iter(survey.meaning::<T>(*number).iter().map(T::to_string));
    let seen = match survey.failure::<T>(*number) {
        _ if !meaning.is_empty() => {
            format!("the library treats {number} as {}", meaning.join(" or "))
        }
        Some(failure) => format!("all_reduce fails with it: {failure}"),
        None if survey.has_given_up() => return None,
        None => "its results match no single dtype or op".to_owned(),
    };
    let help = match survey.number_of(*item) {
        Some(fitting) => {
            format!("write {item} = {fitting}, with which the library gave the result of {item}")
        }
        None => format!(
            "write {item} = false, and cclkit supplies it: no number below {} gave the result of {item}",
            tried.end
        ),
    };
    Some(Problem { message: format!("{place}: {item} = {number}, but {seen}"), help })
}

/// The `dtypes` on which `op` fails, though both numbers are right.
fn unsupported<'a>(
    survey: &Survey<'_>,
    op: &Numbered<Op>,
    dtypes: impl Iterator<Item = &'a Numbered<DType>>,
) -> Option<Problem> {
    let failure =
        |dtype: &Numbered<DType>| survey.outcomes.get(&(dtype.number, op.number))?.clone().err();
    let (names, failures): (Vec<_>, Vec<_>) =
        dtypes.filter_map(|it| Some((it.item.name(), failure(it)?))).unzip();
    let (Numbered { item, place, .. }, first) = (op, failures.first()?);
    Some(Problem {
        message: format!("{place}: {item} fails on {}: {first}", names.join(", ")),
        help: format!(
            "add \"{} {item}\" to the list `unsupported`, and cclkit supplies those",
            names.join(" ")
        ),
    })
}
