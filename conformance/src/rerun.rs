//! Runs of cases that are named one by one, and the commands that ask for them.

use std::path::Path;

use cclkit::{Adaptor, Error, Options, Result};

use crate::cases::Case;
use crate::protocol::Setup;
use crate::report::StoredReport;

/// The cases that `report` lists as failed.
pub(crate) fn failed_cases(report: &StoredReport) -> Result<Vec<Case>> {
    let file = &report.file;
    let ids = report.failures();
    if ids.is_empty() {
        return Err(Error::invalid_argument(format!("{file} lists no failed case"))
            .with_help("leave out --rerun-failed, to run the whole level"));
    }
    let read = |id: &str| {
        Case::parse(id).ok_or_else(|| {
            Error::invalid_argument(format!(
                "{file} lists {id:?}, which is not a case in this version of cclkit"
            ))
            .with_help("use the cclkit that wrote it, or run the whole level")
        })
    };
    ids.into_iter().map(read).collect()
}

/// The cases of `--after`.
pub(crate) fn earlier_cases(ids: &[String]) -> Result<Vec<Case>> {
    let read = |id: &String| {
        Case::parse(&id.trim().to_lowercase()).ok_or_else(|| {
            Error::invalid_argument(format!("{id:?} is not the id of a case"))
                .with_help("give --after a whole id, as in all_reduce/f32/sum/ranks=2/count=8")
        })
    };
    ids.iter().map(read).collect()
}

/// What limits a pass of those cases. The options are not taken over, since they may name code to load.
pub(crate) fn notes(report: &StoredReport, setup: &Setup) -> Vec<String> {
    let theirs = &report.provenance.options;
    let differs =
        !report.provenance.date.is_empty() && *theirs != setup.options.iter().cloned().collect();
    let options = Options::from_iter(theirs.iter().map(|(key, value)| (&key[..], &value[..])));
    let notes = [
        (differs, format!("The earlier run had other options: \"{options}\".")),
        (
            !report.is_complete(),
            "The earlier run stopped early, so more cases may fail.".to_owned(),
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

/// The command for a run like that of `setup`, up to its choice of cases.
pub(crate) fn command(setup: &Setup, plugin: Option<&str>) -> String {
    let adaptor = plugin.filter(|path| Adaptor::find(path).is_ok()).unwrap_or(&setup.adaptor);
    let mut command = format!("cclkit conform --adaptor {}", quoted(&from_working_folder(adaptor)));
    for (key, value) in &setup.options {
        let option = Options::from_iter([(&key[..], &value[..])]);
        command += &format!(" --option {}", quoted(&option.to_string()));
    }
    if !setup.devices.is_empty() {
        let devices: Vec<_> = setup.devices.iter().map(usize::to_string).collect();
        command += &format!(" --devices {}", devices.join(","));
    }
    command + if setup.strict { " --strict" } else { "" }
}

/// Keeps the place of the vendor's checkout out of reports.
fn from_working_folder(path: &str) -> String {
    let here = std::env::current_dir().ok();
    let inside = here.and_then(|here| Path::new(path).strip_prefix(here).ok());
    inside.map_or(path.to_owned(), |inside| format!("./{}", inside.display()))
}

/// `text` as one word of a shell command.
pub(crate) fn quoted(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}
