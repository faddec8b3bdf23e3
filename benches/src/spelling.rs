//! Values as people type them, and as nccl-tests spells them.

use std::str::FromStr;

use cclkit::{DType, Error, Op, Result};

use crate::{Average, Benchmark, MemoryKind};

pub(crate) fn dtype_name(dtype: DType) -> &'static str {
    // By NCCL's numbers. Later dtypes go by our names.
    let names = "int8 uint8 int32 uint32 int64 uint64 half float double bfloat16";
    names.split(' ').nth(dtype.code() as usize).unwrap_or(dtype.name())
}

pub(crate) fn op_name(op: Op) -> &'static str {
    if op == Op::PreMulSum { "mulsum" } else { op.name() }
}

fn plain(text: &str) -> String {
    text.trim().replace(['-', '_', ' '], "").to_lowercase()
}

fn choose<T: Copy>(noun: &str, text: &str, known: &[T], name: fn(T) -> &'static str) -> Result<T> {
    known.iter().copied().find(|&value| plain(name(value)) == plain(text)).ok_or_else(|| {
        let names: Vec<_> = known.iter().copied().map(name).collect();
        Error::invalid_argument(format!("unknown {noun} {text:?}"))
            .with_help(format!("use one of: {}", names.join(", ")))
    })
}

/// `all`, or comma-separated items.
fn list<T: PartialEq>(text: &str, all: Vec<T>, item: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    if plain(text) == "all" {
        return Ok(all);
    }
    let mut items = Vec::new();
    for value in text.split(',').map(item) {
        items.extend(Some(value?).filter(|value| !items.contains(value)));
    }
    Ok(items)
}

/// Reads `all`, or a list of dtypes under nccl-tests' names (`float`) or cclkit's (`f32`).
pub fn parse_dtypes(text: &str) -> Result<Vec<DType>> {
    list(text, DType::KNOWN.to_vec(), |item| {
        item.parse().or_else(|_| choose("dtype", item, DType::KNOWN, dtype_name))
    })
}

/// Reads `all`, or a list of ops.
pub fn parse_ops(text: &str) -> Result<Vec<Op>> {
    list(text, Op::KNOWN.to_vec(), |item| {
        item.parse().or_else(|_| choose("op", item, Op::KNOWN, op_name))
    })
}

/// Reads `all`, or a list of ranks.
pub fn parse_roots(text: &str, ranks: usize) -> Result<Vec<usize>> {
    list(text, (0..ranks).collect(), |item| {
        item.trim().parse().ok().filter(|&root| root < ranks).ok_or_else(|| {
            Error::invalid_argument(format!("root {item:?} is not one of the {ranks} ranks"))
                .with_help("ranks count from 0; `all` takes each in turn")
        })
    })
}

/// Reads a number of bytes: `8`, `64k`, `1M`, `1MiB`, `1.5 GB`. Every unit is a power of 1024, as
/// in nccl-tests.
pub fn parse_size(text: &str) -> Result<usize> {
    // The parser takes neither a sign nor a bare point first.
    let number = text.trim().strip_prefix('+').unwrap_or(text.trim());
    let zero = if number.starts_with('.') { "0" } else { "" };
    match parse_size::Config::new().with_binary().parse_size(format!("{zero}{number}")) {
        Ok(bytes) if bytes < 1 << 53 => Ok(bytes as usize),
        Ok(_) | Err(parse_size::Error::PosOverflow) => {
            Err(Error::invalid_argument(format!("the size {text:?} is too large")))
        }
        Err(_) => Err(Error::invalid_argument(format!("{text:?} is not a size"))
            .with_help("give bytes, or a unit, as in 8, 64k, 1M or 1.5GiB")),
    }
}

/// The largest unit that leaves a whole number.
pub(crate) fn size_name(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(4) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB", "TiB"][power])
}

/// nccl-tests' program names, such as `alltoall_perf`, are read too.
impl FromStr for Benchmark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose("collective", text.trim().trim_end_matches("_perf"), &Self::all(), Self::name)
    }
}

impl FromStr for MemoryKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose("kind of memory", text, &[Self::Device, Self::Host], Self::name)
    }
}

impl FromStr for Average {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::RankZero, Self::Mean, Self::Min, Self::Max];
        let numbered = text.trim().parse().ok().and_then(|index: usize| known.get(index).copied());
        numbered.map_or_else(|| choose("average", text, &known, Self::name), Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for (text, bytes) in [
            ("8", 8),
            ("8B", 8),
            ("64k", 65536),
            (" 1M\r", 1 << 20),
            ("1MiB", 1 << 20),
            ("1.5 gb", 3 << 29),
            ("+.5Ki", 512),
            ("1e3", 1000),
        ] {
            assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
        }
        for text in ["", "M", "-1", "1,5M", "1X", "1MM", "nan", "inf", "1é", "99999999T"] {
            assert!(parse_size(text).unwrap_err().message().contains(text));
        }
    }

    #[test]
    fn names_read_in_both_spellings() {
        assert_eq!(parse_dtypes("Float, bf16,f32").unwrap(), [DType::F32, DType::BF16]);
        assert_eq!(parse_ops("mulsum,PreMulSum").unwrap(), [Op::PreMulSum]);
        assert_eq!(parse_roots(" ALL", 3).unwrap(), [0, 1, 2]);
        assert_eq!("alltoall_perf".parse::<Benchmark>().unwrap().name(), "all_to_all");
        assert_eq!("3".parse::<Average>().unwrap(), Average::Max);
    }
}
