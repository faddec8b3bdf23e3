//! The sections `[dtypes]` and `[ops]`, and the key `unsupported`.

use cclkit_adaptor::{DType, Op, Result};

use crate::document::{Document, Entry, Place};

/// A dtype or an op, and the library's number for it.
#[derive(Clone, Debug)]
pub struct Numbered<T> {
    pub item: T,
    pub number: i32,
    pub place: Place,
}

pub(crate) fn dtypes(document: &Document) -> Result<Vec<Numbered<DType>>> {
    let found = numbered(document, "dtypes", dtype)?;
    if !found.iter().any(|it| [DType::U8, DType::I8].contains(&it.item)) {
        return Err(document.lacks("`u8` or `i8` in [dtypes]").with_help(
            "add one, as in u8 = 1: the dtypes that the library lacks are transferred as bytes",
        ));
    }
    Ok(found)
}

pub(crate) fn ops(document: &Document) -> Result<Vec<Numbered<Op>>> {
    let found = numbered(document, "ops", op)?;
    match found.iter().find(|it| it.item == Op::PreMulSum) {
        Some(scaled) => Err(scaled.place.error("premulsum has no number").with_help(
            "remove it: premulsum is used if the library has RedOpCreatePreMulSum and RedOpDestroy",
        )),
        None if found.is_empty() => Err(document.lacks("op").with_help("add [ops], with sum = 0")),
        None => Ok(found),
    }
}

/// The pairs that the library is not to reduce. Each item names dtypes, ops or both, as in
/// `"f32 f64 min max"`, and stands for all of a kind of which it names none.
pub(crate) fn unsupported(document: &Document) -> Result<Vec<(DType, Op)>> {
    let dtype_names = DType::KNOWN.iter().map(|dtype| dtype.name());
    let names = Vec::from_iter(dtype_names.chain(Op::KNOWN.iter().map(|op| op.name())));
    let mut pairs = Vec::new();
    for item in document.get("library", "unsupported").map(Entry::items).unwrap_or_default() {
        let words = item.text()?.split([' ', '\t', ',', '/']).filter(|word| !word.is_empty());
        let words = words.map(|word| Ok(names[item.choose("dtype or op", word, &names)?]));
        let words = words.collect::<Result<Vec<_>>>()?;
        if words.is_empty() {
            return Err(item
                .place
                .error("an item of `unsupported` is empty")
                .with_help("remove it"));
        }
        let (dtypes, ops) = (named_or_all(&words, DType::KNOWN), named_or_all(&words, Op::KNOWN));
        pairs.extend(dtypes.iter().flat_map(|&dtype| ops.iter().map(move |&op| (dtype, op))));
    }
    Ok(pairs)
}

fn named_or_all<T: Copy + std::str::FromStr>(words: &[&str], all: &[T]) -> Vec<T> {
    let named = Vec::from_iter(words.iter().filter_map(|word| word.parse().ok()));
    if named.is_empty() { all.to_vec() } else { named }
}

fn dtype(entry: &Entry) -> Result<DType> {
    let names = Vec::from_iter(DType::KNOWN.iter().map(|dtype| dtype.name()));
    Ok(DType::KNOWN[entry.choose("dtype", &entry.key, &names)?])
}

fn op(entry: &Entry) -> Result<Op> {
    let names = Vec::from_iter(Op::KNOWN.iter().map(|op| op.name()));
    Ok(Op::KNOWN[entry.choose("op", &entry.key, &names)?])
}

fn numbered<T: std::fmt::Display>(
    document: &Document,
    section: &'static str,
    read: impl Fn(&Entry) -> Result<T>,
) -> Result<Vec<Numbered<T>>> {
    let mut found: Vec<Numbered<T>> = Vec::new();
    for entry in document.section(section) {
        let item = read(entry)?;
        if entry.is_off() {
            continue;
        }
        let number = entry.number()?;
        if let Some(Numbered { item: other, place, .. }) =
            found.iter().find(|it| it.number == number)
        {
            let twice =
                format_args!("{item} = {number}, but {other} has that number too, at {place}");
            return Err(entry.place.error(twice).with_help(format!(
                "give each its own number from the header, or write {other} = false or {item} = false"
            )));
        }
        found.push(Numbered { item, number, place: entry.place.clone() });
    }
    Ok(found)
}
