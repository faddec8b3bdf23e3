//! A profile's keys and values, each with its line, over those of the profile that it extends.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use cclkit_adaptor::{Error, Result};
use toml::de::{DeTable, DeValue};

use crate::spelling::{self, plain, suggest};

/// The profiles that `extends` knows by name.
pub(crate) const BUNDLED: &[(&str, &str)] = &[
    ("nccl", include_str!("../bundled/nccl.toml")),
    ("oneccl", include_str!("../bundled/oneccl.toml")),
    ("rccl", include_str!("../bundled/rccl.toml")),
];

const SECTIONS: &[&str] =
    &["library", "library.functions", "dtypes", "ops", "runtime", "runtime.functions", ENVIRONMENT];

/// The one section whose keys are not ours, and so are kept as they were typed.
pub(crate) const ENVIRONMENT: &str = "environment";

/// The version of the file format. Keys are only ever added to it.
pub const FORMAT: i32 = 1;

const LARGEST_FILE: u64 = 1 << 20;
const DEEPEST_EXTENSION: usize = 8;

/// A line of a profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// For a bundled profile, its name.
    file: PathBuf,
    line: usize,
}

impl Place {
    pub(crate) fn error(&self, message: impl Display) -> Error {
        Error::invalid_argument(format!("{self}: {message}"))
    }

    pub fn is_bundled(&self) -> bool {
        !self.file.is_absolute()
    }

    /// `path` as it is meant on this line: from the profile's own folder.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.file.with_file_name("").join(path)
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.file.file_name().unwrap_or_default().display();
        match self.is_bundled() {
            true => write!(out, "line {} of the bundled profile {name}", self.line),
            false => write!(out, "{name}:{}", self.line),
        }
    }
}

#[derive(Clone, Debug)]
enum Value {
    Text(String),
    Number(i64),
    Flag(bool),
    List(Vec<Value>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// Empty at the top of the file.
    pub(crate) section: &'static str,
    pub(crate) key: String,
    value: Value,
    pub(crate) place: Place,
    pub(crate) is_inherited: bool,
}

impl Entry {
    fn wrong(&self, wanted: &str) -> Error {
        self.place.error(format_args!("`{}` must be {wanted}", self.key))
    }

    /// Whether it is `false`, which takes back what the extended profile says.
    pub(crate) fn is_off(&self) -> bool {
        matches!(self.value, Value::Flag(false))
    }

    pub(crate) fn flag(&self) -> Result<bool> {
        match self.value {
            Value::Flag(flag) => Ok(flag),
            _ => Err(self.wrong("true or false")),
        }
    }

    pub(crate) fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text.trim()),
            _ => Err(self.wrong("a text in quotes")),
        }
    }

    /// A text with its spaces, or a number in decimal.
    pub(crate) fn verbatim(&self) -> Result<String> {
        match &self.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(self.wrong("a text in quotes, or a whole number")),
        }
    }

    /// A C `int` or `unsigned`.
    pub(crate) fn number(&self) -> Result<i32> {
        let number = match &self.value {
            Value::Number(number) => Some(*number),
            Value::Text(text) => spelling::number(text),
            _ => None,
        };
        let fits = |number: &i64| (i64::from(i32::MIN)..=i64::from(u32::MAX)).contains(number);
        let number = number.filter(fits).map(|number| number as i32);
        number.ok_or_else(|| self.wrong("a whole number of 32 bits, as in 7 or 0x07"))
    }

    pub(crate) fn number_up_to(&self, most: usize) -> Result<usize> {
        let number = usize::try_from(self.number()?).ok().filter(|it| (1..=most).contains(it));
        number.ok_or_else(|| self.wrong(&format!("from 1 to {most}")))
    }

    /// The items of a list, or the one value that stands in its place.
    pub(crate) fn items(&self) -> Vec<Self> {
        match &self.value {
            Value::List(items) => {
                items.iter().map(|value| Self { value: value.clone(), ..self.clone() }).collect()
            }
            Value::Flag(false) => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    /// The one of `names` that `typed` stands for. `noun` says what such a name is.
    pub(crate) fn choose(&self, noun: &str, typed: &str, names: &[&str]) -> Result<usize> {
        names.iter().position(|name| plain(name) == plain(typed)).ok_or_else(|| {
            self.place
                .error(format_args!("unknown {noun} `{typed}`"))
                .with_help(suggest(typed, names))
        })
    }

    fn has_key_of(&self, other: &Self) -> bool {
        let is_same = self.key == other.key
            || self.section != ENVIRONMENT && plain(&self.key) == plain(&other.key);
        self.section == other.section && is_same
    }
}

/// The inherited entries come first, and then the file's own, in its order.
#[derive(Debug)]
pub(crate) struct Document {
    file: PathBuf,
    pub(crate) entries: Vec<Entry>,
}

impl Document {
    /// `file` is absolute, or the name of a bundled profile.
    pub(crate) fn read(file: &Path) -> Result<Self> {
        Self::read_at_depth(file, 0)
    }

    fn read_at_depth(file: &Path, depth: usize) -> Result<Self> {
        let text = match BUNDLED.iter().find(|(name, _)| file == Path::new(name)) {
            Some((_, text)) => (*text).to_owned(),
            None => read_text(file)?,
        };
        let mut document = Self::parse(file, &text)?;
        let Some(extends) = document.get("", "extends") else { return Ok(document) };
        let base = match extends.text()? {
            _ if depth == DEEPEST_EXTENSION => {
                return Err(extends.place.error("the profiles extend each other in a cycle"));
            }
            path if path.contains(['/', '.']) => extends.place.resolve(path),
            name => {
                let names = Vec::from_iter(BUNDLED.iter().map(|(name, _)| *name));
                names[extends.choose("bundled profile", name, &names)?].into()
            }
        };
        if base.is_absolute() && !base.exists() {
            let missing = format_args!("there is no file {}", base.display());
            return Err(extends
                .place
                .error(missing)
                .with_help("give its path relative to this profile's folder"));
        }
        let mut inherited = Self::read_at_depth(&base, depth + 1)?.entries;
        inherited.retain(|old| {
            let is_name = old.section.is_empty() && plain(&old.key) == "name";
            !is_name && !document.entries.iter().any(|new| new.has_key_of(old))
        });
        inherited.iter_mut().for_each(|entry| entry.is_inherited = true);
        document.entries.splice(..0, inherited);
        Ok(document)
    }

    fn parse(file: &Path, text: &str) -> Result<Self> {
        let place = |offset: usize| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
            Place { file: file.to_owned(), line }
        };
        let table = DeTable::parse(text).map_err(|error| {
            let place = place(error.span().map_or(0, |span| span.start));
            let line = text.lines().nth(place.line - 1).unwrap_or_default().trim();
            place.error(format_args!("{}, in {line:?}", error.message().trim())).with_help(
                r#"write each key once, as in prefix = "accl", f32 = 7, sum = 0x0 or null_input = false"#,
            )
        })?;
        // Before the keys, which a newer format may have changed.
        if let Some(format) = table.get_ref().get("format")
            && !matches!(convert(format.get_ref()), Some(Value::Number(it)) if it == FORMAT.into())
        {
            let unknown = format_args!("this cclkit reads only format = {FORMAT}");
            return Err(place(format.span().start).error(unknown).with_help("install a newer one"));
        }
        let mut document = Self { file: file.to_owned(), entries: Vec::new() };
        document.add("", table.get_ref(), &place)?;
        document.entries.sort_by_key(|entry| entry.place.line);
        Ok(document)
    }

    fn add(
        &mut self,
        section: &'static str,
        table: &DeTable<'_>,
        place: &dyn Fn(usize) -> Place,
    ) -> Result<()> {
        for (key, value) in table {
            let (place_of_key, key) = (place(key.span().start), key.get_ref().trim().to_owned());
            let mut entry = Entry {
                section,
                key,
                value: Value::Flag(false),
                place: place_of_key,
                is_inherited: false,
            };
            if let DeValue::Table(inner) = value.get_ref() {
                let path = format!("{section}.{}", entry.key);
                let chosen = entry.choose("section", path.trim_start_matches('.'), SECTIONS)?;
                self.add(SECTIONS[chosen], inner, place)?;
                continue;
            }
            entry.value = convert(value.get_ref())
                .ok_or_else(|| entry.wrong("a text, a whole number, true, false or a list"))?;
            if let Some(twin) = self.entries.iter().find(|other| other.has_key_of(&entry)) {
                let twice =
                    format_args!("`{}` is given twice, here and at {}", entry.key, twin.place);
                return Err(entry.place.error(twice).with_help("remove one of them"));
            }
            self.entries.push(entry);
        }
        Ok(())
    }

    pub(crate) fn section(&self, section: &'static str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.section == section)
    }

    pub(crate) fn get(&self, section: &'static str, key: &str) -> Option<&Entry> {
        self.section(section).find(|entry| plain(&entry.key) == plain(key))
    }

    /// `example` is a value that the key could have.
    pub(crate) fn require(
        &self,
        section: &'static str,
        key: &str,
        example: &str,
    ) -> Result<&Entry> {
        self.get(section, key).ok_or_else(|| {
            self.lacks(&format!("`{key}` in [{section}]"))
                .with_help(format!("add it, as in {key} = {example}"))
        })
    }

    pub(crate) fn lacks(&self, what: &str) -> Error {
        let name = self.file.file_name().unwrap_or_default().display();
        Error::invalid_argument(format!("{name} has no {what}"))
    }
}

fn convert(value: &DeValue<'_>) -> Option<Value> {
    Some(match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(it) => Value::Number(i64::from_str_radix(it.as_str(), it.radix()).ok()?),
        DeValue::Boolean(flag) => Value::Flag(*flag),
        DeValue::Array(items) => {
            Value::List(items.iter().map(|item| convert(item.get_ref())).collect::<Option<_>>()?)
        }
        DeValue::Float(_) | DeValue::Datetime(_) | DeValue::Table(_) => return None,
    })
}

fn read_text(file: &Path) -> Result<String> {
    let unreadable = |cause| Error::unavailable(format!("{}: {cause}", file.display()));
    let metadata = file.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > LARGEST_FILE {
        return Err(Error::invalid_argument(format!("{} is not a profile", file.display()))
            .with_help("give a TOML file, as `cclkit new --template profile` writes"));
    }
    let bytes = std::fs::read(file).map_err(unreadable)?;
    let text =
        String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
            Error::invalid_argument(format!("{} is not text in UTF-8", file.display()))
                .with_help("save it as UTF-8")
        })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
