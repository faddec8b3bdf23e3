//! Compares a rank's memory after a call with its image, and says what is wrong.

use std::borrow::Cow;

use super::{Image, Origin, Output, Role, Segment, short_digest};
use crate::cases::Operation;
use crate::fault::{Fault, Symptom};
use crate::oracle::{self, Expect, Sample, element, show};
use crate::rule::Rule;

/// How many wrong elements are kept to recognise a bug by.
const SAMPLES: usize = 24;

/// What a rank's memory showed.
pub(crate) struct Checked {
    /// A digest of the outputs.
    pub(crate) digest: u64,
    /// The largest error, as a share of its bound.
    pub(crate) error: f64,
    pub(crate) fault: Option<Fault>,
}

/// The wrong elements of one segment.
#[derive(Default)]
struct Wrong {
    first: Vec<usize>,
    total: usize,
}

impl Image {
    pub(crate) fn check(&self, memory: &[u8]) -> Checked {
        let (mut hasher, mut error) = (blake3::Hasher::new(), 0.0_f64);
        let (mut wrong_output, mut damage) = (None, None);
        for segment in &self.segments {
            let actual = &memory[segment.start..][..segment.bytes];
            let Role::Output(output) = &segment.role else {
                damage = damage.or_else(|| self.damage(segment, actual));
                continue;
            };
            let wrong = self.compare(output, actual, &mut hasher, &mut error);
            if wrong.total > 0 && wrong_output.is_none() {
                wrong_output = Some(self.describe(segment, output, actual, &wrong));
            }
        }
        Checked { digest: short_digest(&hasher), error, fault: wrong_output.or(damage) }
    }

    /// A tile that repeats the one before it is neither judged nor hashed again. The digest still
    /// stands for every byte, since it holds each other tile with its position.
    fn compare(
        &self,
        output: &Output,
        actual: &[u8],
        hasher: &mut blake3::Hasher,
        largest_error: &mut f64,
    ) -> Wrong {
        let dtype = self.operation.dtype;
        let period = output.after.len() / dtype.size();
        let (mut wrong, mut wrong_in_tile) = (Wrong::default(), Vec::new());
        let mut previous: &[u8] = &[];
        for (number, tile) in actual.chunks(output.after.len()).enumerate() {
            let length = tile.len() / dtype.size();
            if !previous.starts_with(tile) {
                previous = tile;
                hasher.update(&(number as u64).to_le_bytes()).update(&self.with_one_nan(tile));
                wrong_in_tile.clear();
                let is_right = output.answers.is_empty() && output.after.starts_with(tile);
                for index in (0..length).take_while(|_| !is_right) {
                    match self.answer(output, index).judge(dtype, element(dtype, tile, index)) {
                        Some(error) => *largest_error = largest_error.max(error),
                        None => wrong_in_tile.push(index),
                    }
                }
            }
            if !wrong_in_tile.is_empty() {
                let here = &wrong_in_tile[..wrong_in_tile.partition_point(|&index| index < length)];
                let room = SAMPLES - wrong.first.len();
                wrong.first.extend(here.iter().take(room).map(|index| number * period + index));
                wrong.total += here.len();
            }
        }
        wrong
    }

    /// Which NaN a reduction gives is not promised, so all have one digest.
    fn with_one_nan<'a>(&self, tile: &'a [u8]) -> Cow<'a, [u8]> {
        let Operation { dtype, values, .. } = self.operation;
        if !values.may_give_nan() {
            return tile.into();
        }
        let plain = |index| match element(dtype, tile, index) {
            bits if Expect::Nan.judge(dtype, bits).is_some() => u64::MAX,
            bits => bits,
        };
        oracle::pack(dtype, (0..tile.len() / dtype.size()).map(plain)).into()
    }

    fn answer(&self, output: &Output, index: usize) -> Expect {
        let exact = || Expect::Bits(element(self.operation.dtype, &output.after, index));
        output.answers.get(index).copied().unwrap_or_else(exact)
    }

    fn describe(&self, segment: &Segment, output: &Output, actual: &[u8], wrong: &Wrong) -> Fault {
        let dtype = self.operation.dtype;
        let period = output.after.len() / dtype.size();
        let sample = |&index: &usize| Sample {
            column: match (output.origin, &self.inputs) {
                (Origin::Reduced { block }, Some(inputs)) => {
                    inputs.column(block, index % period).collect()
                }
                _ => Vec::new(),
            },
            before: element(dtype, &segment.before, index % period),
            actual: element(dtype, actual, index),
        };
        let samples: Vec<_> = wrong.first.iter().map(sample).collect();
        let (index, first) = (wrong.first[0], &samples[0]);
        let answer = self.answer(output, index % period);
        let (mut expected, mut got) = (answer.show(dtype), show(dtype, first.actual));
        if expected == got {
            (expected, got) =
                (format!("{:#x}", answer.nominal(dtype)), format!("{:#x}", first.actual));
        }
        let list = |elements: &[u64]| {
            elements.iter().map(|&bits| show(dtype, bits)).collect::<Vec<_>>().join(", ")
        };
        let (place, source) = match (output.origin, &self.inputs) {
            (Origin::Moved { from, .. }, _) => (format!(" from rank {from}"), String::new()),
            (_, Some(inputs)) if self.operation.op == cclkit_adaptor::Op::PreMulSum => {
                let (column, factors) = (list(&first.column), list(&inputs.reduction.factors));
                (String::new(), format!("; inputs by rank: {column}; factors: {factors}"))
            }
            _ => (String::new(), format!("; inputs by rank: {}", list(&first.column))),
        };
        let more = and_more(wrong.total);
        let message =
            format!("element {index}{place}{more}: expected {expected}, got {got}{source}");
        let shape = self.recognise(output, actual, wrong, &samples);
        let rule = (shape.as_deref() == Some(oracle::NARROWER)).then_some(Rule::Precision);
        Fault { shape, rule, ..Fault::new(Symptom::WrongOutput, message) }
    }

    fn recognise(
        &self,
        output: &Output,
        actual: &[u8],
        wrong: &Wrong,
        samples: &[Sample],
    ) -> Option<String> {
        let (dtype, ranks) = (self.operation.dtype, self.operation.ranks);
        // A byte or two fit some explanation by chance, though never the poison.
        let is_telling = samples.len() * dtype.size() >= 3;
        let is_unwritten = samples.iter().all(|sample| sample.actual == sample.before);
        if is_unwritten && (is_telling || !self.operation.in_place) {
            return Some("never written".to_owned());
        }
        if !is_telling {
            return None;
        }
        let known = match (output.origin, &self.inputs) {
            (Origin::Moved { from, block }, _) => {
                let count = actual.len() / dtype.size();
                let holds = |&(rank, block): &(usize, usize)| {
                    let tile = self.input_tile(rank, block, count);
                    let at =
                        |index: usize| element(dtype, &tile, index % (tile.len() / dtype.size()));
                    wrong
                        .first
                        .iter()
                        .zip(samples)
                        .all(|(&index, sample)| at(index) == sample.actual)
                };
                let other_ranks = (0..ranks).map(|rank| (rank, block));
                let other_blocks = (0..ranks * ranks.max(5)).map(|block| (from, block));
                other_ranks.chain(other_blocks).find(holds).map(|(rank, _)| {
                    let whose =
                        if rank == from { "another block of that rank" } else { "another rank" };
                    format!("the data of {whose}")
                })
            }
            (_, inputs) => inputs.as_ref().and_then(|inputs| {
                oracle::recognise(&inputs.reduction, self.operation.count, samples)
            }),
        };
        let zeros = samples.iter().all(|sample| sample.actual == 0);
        known.or_else(|| zeros.then(|| "zeros".to_owned()))
    }

    /// What changed in a guard or an input.
    fn damage(&self, segment: &Segment, actual: &[u8]) -> Option<Fault> {
        let tile = &segment.before;
        if actual.chunks(tile.len()).all(|chunk| tile.starts_with(chunk)) {
            return None;
        }
        let size =
            if matches!(segment.role, Role::Input) { self.operation.dtype.size() } else { 1 };
        let pairs = actual.chunks(size).zip(tile.chunks(size).cycle()).enumerate();
        let mut changed = pairs.filter(|(_, (now, before))| now != before);
        let (index, (now, before)) = changed.next()?;
        let more = and_more(1 + changed.count());
        if matches!(segment.role, Role::Guard) {
            let place = self.beside_buffer(segment.start + index);
            let message = format!("the byte {place}{more} was overwritten with {:#04x}", now[0]);
            return Some(Fault::new(Symptom::Overrun, message).under(Rule::NoOverrun));
        }
        let dtype = self.operation.dtype;
        let index = index + (segment.start - self.send.unwrap_or(0).min(segment.start)) / size;
        let [before, now] = [before, now].map(|bytes| show(dtype, element(dtype, bytes, 0)));
        let message = format!("input element {index}{more} changed from {before} to {now}");
        Some(Fault::new(Symptom::InputChanged, message).under(Rule::InputKept))
    }

    /// Where a guard's byte lies, seen from the nearest buffer.
    fn beside_buffer(&self, byte: usize) -> String {
        let seen_from = |segment: &Segment| {
            let name = match segment.role {
                Role::Guard => return None,
                Role::Input => "input",
                Role::Output(_) => "output",
            };
            Some(match byte.checked_sub(segment.start + segment.bytes) {
                Some(gap) => (gap + 1, "past the end of", name),
                None => (segment.start - byte, "before the start of", name),
            })
        };
        match self.segments.iter().filter_map(seen_from).min() {
            Some((distance, side, name)) => format!("{distance} {side} the {name}"),
            None => "next to an empty buffer".to_owned(),
        }
    }
}

fn and_more(total: usize) -> String {
    if total > 1 { format!(" (and {} more)", total - 1) } else { String::new() }
}
