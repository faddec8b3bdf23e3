//! Puts what the symbols and the headers say into a profile's sections.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cclkit_adaptor::{Error, Result};
use cclkit_nccl_like::engine::{PROTOTYPES, Prototype, REQUIRED};
use cclkit_profile::{Exports, RUNTIME_PROTOTYPES, RUNTIME_REQUIRED, plain, spell};

use crate::arguments::Arguments;
use crate::constants::{self, COPY_KINDS, Key, NOT_READY, SUCCESS};
use crate::header::{Base, Constants, Header, Type};
use crate::lines::{Draft, quoted};
use crate::symbols::Family;

/// Only keys that a draft does not write make the engine call these.
const UNUSED: [&str; 4] =
    ["CommInitRankConfig", "StreamBeginCapture", "StreamEndCapture", "GraphDestroy"];

/// The profile `name` for the first of `libraries`. Its device's runtime is among them, or is linked
/// to one of them.
pub fn draft(name: &str, libraries: &[PathBuf], headers: &[PathBuf]) -> Result<Draft> {
    let read = |path: &PathBuf| {
        let absolute =
            std::path::absolute(path).map_err(|cause| Error::system("--library", cause))?;
        Exports::read(&absolute).map(|exports| (absolute, exports))
    };
    let given = libraries.iter().map(read).collect::<Result<Vec<_>>>()?;
    let header = Header::read(headers)?;
    let find = |files: &[(PathBuf, Exports)], anchor, prototypes: &[Prototype]| {
        let names =
            Vec::from_iter(prototypes.iter().map(|it| it.name).filter(|it| !UNUSED.contains(it)));
        let found = files
            .iter()
            .filter_map(|(file, exports)| Family::find((file, exports), &header, anchor, &names));
        found.min_by_key(|family| std::cmp::Reverse(family.merit(&header)))
    };

    let library = find(&given, "AllReduce", PROTOTYPES).ok_or_else(|| {
        let file = libraries.first().map_or(Path::new("the library"), |it| it).display();
        Error::invalid_argument(format!("{file} exports no function like ncclAllReduce")).with_help(
            "give the collective library itself; one whose API is not like \
             NCCL's needs --template rust or c",
        )
    })?;
    if !headers.is_empty()
        && !library.symbols.values().any(|it| header.functions.contains_key(&it.declared))
    {
        let all_reduce = &library.symbols["AllReduce"].declared;
        return Err(Error::invalid_argument(format!("the headers do not declare {all_reduce}, nor the library's other calls"))
            .with_help("give the library's own header; if it needs macros, give first a header that defines them"));
    }
    let linked = linked_to(&given);
    let runtime = find(&given, "StreamCreate", RUNTIME_PROTOTYPES)
        .or_else(|| find(&linked, "StreamCreate", RUNTIME_PROTOTYPES));

    let mut writer =
        Writer { out: Draft::default(), header: &header, has_streams: runtime.is_some() };
    writer.top(name);
    writer.library(&library);
    if let Some(runtime) = &runtime {
        let is_apart =
            runtime.file != library.file && given.iter().any(|(file, _)| *file == runtime.file);
        writer.runtime(runtime, is_apart);
    }
    writer.out.section("environment");
    writer.out.comment("Variables that the library needs, as in ACME_RANK = \"{local_rank}\".");
    Ok(writer.out)
}

/// The libraries that `given` are linked to, as far as they are found without the system's loader.
fn linked_to(given: &[(PathBuf, Exports)]) -> Vec<(PathBuf, Exports)> {
    let system =
        format!("/usr/lib/{}-linux-gnu:/usr/lib64:/usr/lib:/usr/local/lib", std::env::consts::ARCH);
    let path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut linked = Vec::new();
    for (file, exports) in given {
        let own = exports.folders.iter().cloned().chain(file.parent().map(Path::to_owned));
        let folders = Vec::from_iter(
            own.chain(std::env::split_paths(&path)).chain(std::env::split_paths(&system)),
        );
        for name in &exports.needed {
            let mut files = folders.iter().map(|folder| folder.join(name));
            linked.extend(
                files.find_map(|file| Exports::read(&file).ok().map(|exports| (file, exports))),
            );
        }
    }
    linked
}

struct Writer<'a> {
    out: Draft,
    header: &'a Header,
    has_streams: bool,
}

impl<'a> Writer<'a> {
    fn top(&mut self, name: &str) {
        self.out.comment(
            "A cclkit profile. A marked line could not be read from the library or its headers:\n\
             confirm or correct it. `cclkit doctor` tries the numbers on the library itself.",
        );
        self.out.set("format", cclkit_profile::FORMAT);
        self.out.set("name", quoted(name));
        if self.has_streams {
            self.out.guess("device_type", false, "PyTorch's name for the device, as in \"cuda\"");
        } else {
            let doubt = "no device runtime was found; if there is one, run again with it as a second --library";
            self.out.guess("memory", quoted("host"), doubt);
        }
        self.out.guess(
            "features",
            "[]",
            "features such as \"spans_hosts\", \"shared_device\" and \"self_send\"",
        );
    }

    fn library(&mut self, family: &Family) {
        let calls = self.calls(family, PROTOTYPES);
        let type_of = |function, role| calls.get(function)?.as_ref().ok()?.type_of(role);
        self.out.section("library");
        self.files(family);
        self.out.set("prefix", quoted(&family.prefix));
        match type_of("GetUniqueId", "id").and_then(|id| Some((id, self.header.size_behind(id)?))) {
            Some((id, bytes)) => {
                self.out.set_from("id_bytes", bytes, &format!("sizeof({})", id.name))
            }
            None => self.out.guess(
                "id_bytes",
                128,
                "the id's size is not in the headers; this is NCCL's",
            ),
        }
        self.out.guess(
            "null_input",
            true,
            "as in NCCL, broadcast's input may be null except on the root",
        );
        self.out.guess(
            "null_output",
            true,
            "as in NCCL, reduce's output may be null except on the root",
        );
        self.out.guess(
            "unsupported",
            "[]",
            "reductions for cclkit to supply, as in [\"avg\", \"bf16 prod\"]",
        );
        self.out.section("library.functions");
        self.functions(family, PROTOTYPES, &calls, &Vec::from_iter(REQUIRED.chunks(1)));
        self.out.section("dtypes");
        self.numbers(
            &constants::dtypes(),
            self.constants(type_of("AllReduce", "dtype"), family),
            "NCCL",
        );
        self.out.section("ops");
        self.numbers(&constants::ops(), self.constants(type_of("AllReduce", "op"), family), "NCCL");
    }

    fn runtime(&mut self, family: &Family, is_apart: bool) {
        let calls = self.calls(family, RUNTIME_PROTOTYPES);
        self.out.section("runtime");
        if is_apart {
            self.files(family);
        }
        self.out.set("prefix", quoted(&family.prefix));
        let query = family
            .symbols
            .get("StreamQuery")
            .and_then(|it| self.header.functions.get(&it.declared));
        if family.symbols.contains_key("StreamQuery") || family.symbols.contains_key("EventQuery") {
            self.numbers(&NOT_READY, self.constants(query.map(|it| &it.result), family), "CUDA");
        } else {
            self.out.set_from(
                "not_ready",
                "[]",
                "no function that queries without waiting was found",
            );
        }
        let kind = ["MemcpyAsync", "Memcpy"]
            .into_iter()
            .find_map(|it| calls.get(it)?.as_ref().ok()?.type_of("kind"));
        self.numbers(&COPY_KINDS, self.constants(kind, family), "CUDA");
        self.out.section("runtime.functions");
        self.functions(family, RUNTIME_PROTOTYPES, &calls, RUNTIME_REQUIRED);
    }

    fn files(&mut self, family: &Family) {
        self.out.set("files", format!("[{}]", quoted(&family.file.to_string_lossy())));
    }

    /// For each function that is both exported and declared, its arguments or why it will not do.
    fn calls(&self, family: &Family, prototypes: &[Prototype]) -> Calls<'a> {
        let call = |prototype: &Prototype| {
            let function =
                self.header.functions.get(&family.symbols.get(prototype.name)?.declared)?;
            let gives_text = ["GetErrorString", "GetLastError"].contains(&prototype.name);
            let Type { base, pointers, .. } = &function.result;
            let codes =
                if let Base::Enum(codes) = base { codes.clone() } else { Constants::default() };
            let success = constants::find(&SUCCESS, &codes)[0].and_then(|(_, value)| *value);
            let arguments = match (gives_text, pointers) {
                _ if !function.is_usable => Err("the header forbids its use".to_owned()),
                (true, 0) => Err("it returns no text".to_owned()),
                (false, _) if *pointers > 0 || *base == Base::Void => {
                    Err("it returns no result code".to_owned())
                }
                _ if success.is_some_and(|code| code != 0) => {
                    Err("its code for success is not 0".to_owned())
                }
                _ => Arguments::of(prototype, function, self.has_streams),
            };
            Some((prototype.name, arguments))
        };
        prototypes.iter().filter_map(call).collect()
    }

    fn functions(
        &mut self,
        family: &Family,
        prototypes: &[Prototype],
        calls: &Calls<'_>,
        required: &[&[&str]],
    ) {
        let is_usable = |name: &str| {
            family.symbols.contains_key(name) && !matches!(calls.get(name), Some(Err(_)))
        };
        for Prototype { name, parameters } in prototypes {
            let group =
                required.iter().copied().find(|group| group.contains(name)).unwrap_or_default();
            if group.iter().take_while(|better| *better != name).any(|better| is_usable(better)) {
                continue;
            }
            let is_needed = group.first() == Some(name) && !group.iter().any(|it| is_usable(it));
            let usual = Vec::from_iter(parameters.iter().map(spell)).join(", ");
            let Some(symbol) = family.symbols.get(name).map(|symbol| &symbol.exported) else {
                if is_needed {
                    let call = quoted(&format!("{}{name}({usual})", family.prefix));
                    self.out.guess(name, call, "this is needed, and no such symbol was found");
                }
                continue;
            };
            let call = |arguments: &str| quoted(&format!("{symbol}({arguments})"));
            match calls.get(name) {
                Some(Ok(Arguments { words, doubts, .. })) if doubts.is_empty() => {
                    self.out.set(name, call(&words.join(", ")))
                }
                Some(Ok(Arguments { words, doubts, .. })) => {
                    self.out.guess(name, call(&words.join(", ")), &doubts.join("; "))
                }
                Some(Err(fault)) if is_needed => {
                    self.out.guess(name, call(&usual), &format!("this is needed, but {fault}"))
                }
                Some(Err(fault)) => {
                    self.out.guess(name, false, &format!("{symbol} is not used: {fault}"))
                }
                None => self.out.guess(
                    name,
                    call(&usual),
                    "not in the headers; this is the usual order",
                ),
            }
        }
    }

    /// Those of an enum; or where the type is a plain number, all that have the family's prefix.
    fn constants(&self, kind: Option<&Type>, family: &Family) -> Constants {
        match kind.map(|kind| &kind.base) {
            Some(Base::Enum(constants)) => constants.clone(),
            _ => {
                let is_theirs = |constant: &&(String, _)| {
                    plain(&constant.0).starts_with(&plain(&family.prefix))
                };
                self.header.constants().iter().filter(is_theirs).cloned().collect()
            }
        }
    }

    /// `usual` names the library whose numbers stand in for those that are not found.
    fn numbers(&mut self, keys: &[Key], constants: Constants, usual: &str) {
        let found = constants::find(keys, &constants);
        // A library may lack some dtypes and ops, but a runtime has every kind of copy.
        let may_lack = usual == "NCCL" && found.iter().any(Option::is_some);
        let (mut given, mut lacking) = (BTreeSet::new(), Vec::new());
        for (key, constant) in keys.iter().zip(found) {
            match constant {
                Some((name, Some(value))) if given.insert(value) || !may_lack => {
                    self.out.set_from(key.name, value, name)
                }
                Some((name, Some(value))) => {
                    self.out.guess(key.name, false, &format!("{name} is {value} too"))
                }
                Some((name, None)) if may_lack => self.out.guess(
                    key.name,
                    false,
                    &format!("the value of {name} could not be determined"),
                ),
                None if may_lack => lacking.push(key.name),
                _ => self.out.guess(
                    key.name,
                    key.usual,
                    &format!("not in the headers; this is {usual}'s"),
                ),
            }
        }
        if !lacking.is_empty() {
            self.out.comment(&format!(
                "The headers have no {}, so cclkit supplies the calls that need them.",
                lacking.join(", ")
            ));
        }
    }
}

type Calls<'a> = BTreeMap<&'static str, Result<Arguments<'a>, String>>;
