//! What a shared library's file says of itself. None of its code runs.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use cclkit_adaptor::{Error, Result};
use object::read::elf::{ElfFile64, FileHeader};
use object::{Endianness, FileKind, Object, ObjectSymbol, ReadCache, SymbolKind, elf};

#[derive(Debug)]
pub struct Exports {
    pub functions: BTreeSet<String>,
    /// The names of the libraries that it is linked to.
    pub needed: Vec<String>,
    /// Where it tells the loader to look for them.
    pub folders: Vec<PathBuf>,
}

impl Exports {
    /// An error says why this machine could not load the file.
    pub fn read(path: &Path) -> Result<Self> {
        let unfit = |cause: &str, help: &str| {
            Error::unavailable(format!("{} {cause}", path.display())).with_help(help)
        };
        let not_shared = || unfit("is not a shared library", "give the library's .so file");
        let unreadable = |cause| unfit(&format!("cannot be read: {cause}"), "check the path");
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(not_shared());
        }
        let data = ReadCache::new(File::open(path).map_err(unreadable)?);
        let ours = std::env::consts::ARCH;
        let foreign = |cpu: &str| {
            unfit(
                &format!("is built for {cpu}, and this machine is {ours}"),
                &format!("give the library's build for {ours}, or run cclkit on such a machine"),
            )
        };
        match FileKind::parse(&data) {
            Ok(FileKind::Elf64) => {}
            Ok(FileKind::Elf32) => return Err(foreign("a 32-bit CPU")),
            _ => return Err(not_shared()),
        }
        let damaged = |_| unfit("is truncated or damaged", "copy or install it again");
        let file = ElfFile64::<Endianness, _>::parse(&data).map_err(damaged)?;
        let cpu = format!("{:?}", file.architecture()).to_lowercase();
        if !ours.starts_with(&cpu) {
            return Err(foreign(&cpu));
        } else if file.elf_header().e_type(file.endian()) != elf::ET_DYN {
            return Err(not_shared());
        }

        let functions =
            file.dynamic_symbols().filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined());
        let table = file.elf_dynamic_table().map_err(damaged)?;
        let texts = |tags: &[elf::DynamicTag]| -> Vec<String> {
            let entries = table.iter().filter(|entry| tags.contains(&entry.tag));
            entries
                .filter_map(|it| Some(String::from_utf8_lossy(table.string(it).ok()?).into()))
                .collect()
        };
        let origin = path.parent().unwrap_or(path).to_string_lossy();
        let folders = texts(&[elf::DT_RUNPATH, elf::DT_RPATH]).join(":");
        let folders = folders.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
        Ok(Self {
            functions: functions
                .filter_map(|symbol| Some(symbol.name().ok()?.to_owned()))
                .collect(),
            needed: texts(&[elf::DT_NEEDED]),
            folders: std::env::split_paths(&folders).filter(|it| it.is_absolute()).collect(),
        })
    }
}
