//! A diagnosis for the terminal.

use std::fmt::{self, Display};

use cclkit::DType;

use super::Diagnosis;
use super::routes::{RANKS, Routed};

/// The lines of a table whose columns are as wide as their widest cell.
pub(crate) fn columns(rows: &[Vec<impl AsRef<str>>]) -> Vec<String> {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.as_ref().chars().count()).max().unwrap_or(0)
    };
    let padded = |(column, cell): (usize, &str)| format!("{cell:<0$}  ", width(column));
    let line =
        |row: &Vec<_>| row.iter().map(AsRef::as_ref).enumerate().map(padded).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

impl Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sections = vec![columns(&self.facts())];
        if !self.routes.is_empty() {
            let mut lines = vec![format!(
                "Routes on {RANKS} ranks: N native, D derived on the device, E emulated through host memory, - none"
            )];
            lines.extend(columns(&route_rows(&self.routes)));
            sections.push(lines);
        }
        if !self.undeclared_slots.is_empty() {
            sections.push(vec![
                format!(
                    "Implemented but not declared, so never called: {}",
                    listed(&self.undeclared_slots)
                ),
                "  help: declare each in `capabilities`, if this device has it".to_owned(),
            ]);
        }
        if !self.advice.is_empty() {
            let row = |advice: &super::advice::Advice| {
                vec![format!("  {}", advice.add), advice.cost.to_owned()]
            };
            let mut lines =
                vec!["Missing methods, with the largest effect on speed first:".to_owned()];
            lines.extend(columns(&Vec::from_iter(self.advice.iter().map(row))));
            sections.push(lines);
        }
        for problem in &self.problems {
            let message = problem.message.replace('\n', "\n  ");
            sections.push(vec![format!("problem: {message}\n  help: {}", problem.help)]);
        }
        if self.is_healthy() {
            sections.push(vec!["No problem found. `cclkit conform` checks every call.".to_owned()]);
        }
        let sections: Vec<_> = sections.iter().map(|lines| lines.join("\n")).collect();
        out.write_str(&sections.join("\n\n"))
    }
}

impl Diagnosis {
    fn facts(&self) -> Vec<Vec<String>> {
        let adaptor = &self.adaptor;
        let mut facts = vec![
            ("adaptor", format!("{} {}", adaptor.name, adaptor.version)),
            ("file", adaptor.path.as_deref().unwrap_or("bundled in this program").to_owned()),
            ("ABI", format!("{} (this host: {})", adaptor.abi, self.host_abi)),
            ("library", self.library_text()),
        ];
        if self.library.is_some() {
            let count = self.device_count.map(|count| count.to_string());
            facts.push(("devices", count.unwrap_or("not counted".to_owned())));
        }
        for alike in self.devices.chunk_by(|a, b| a.name == b.name && a.index + 1 == b.index) {
            let (first, last) = (alike[0].index, alike[alike.len() - 1].index);
            let which =
                if first == last { first.to_string() } else { format!("{first} to {last}") };
            facts.push(("", format!("{which}: {}", alike[0].name.as_deref().unwrap_or("opened"))));
        }
        if let Some(declared) = &self.capabilities {
            facts.extend(declared.device_type.clone().map(|name| ("device type", name)));
            facts.push(("features", listed(&declared.features)));
            let limits = declared.limits.iter().filter_map(|limit| limit.text.as_deref());
            facts.push(("limits", listed(&Vec::from_iter(limits))));
        }
        let smoke = self.smoke_test.as_ref().map(ToString::to_string);
        facts.push(("two ranks", smoke.unwrap_or("not run".to_owned())));
        facts.into_iter().map(|(label, value)| vec![label.to_owned(), value]).collect()
    }

    fn library_text(&self) -> String {
        let Some(library) = &self.library else { return "not found".to_owned() };
        let version = library.version.as_ref().map(|version| format!("version {version}"));
        let stand_in = library.stand_in.then(|| "a stand-in".to_owned());
        let parts = Vec::from_iter([library.path.clone(), version, stand_in].into_iter().flatten());
        if parts.is_empty() { "none named".to_owned() } else { parts.join(", ") }
    }
}

fn listed(items: &[&str]) -> String {
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

/// One column per dtype, and one row per call and run of ops that are routed alike.
fn route_rows(routes: &[Routed]) -> Vec<Vec<String>> {
    let letters = |row: &[Routed]| -> Vec<String> {
        row.iter()
            .map(|cell| cell.route.map_or("-".to_owned(), |route| route[..1].to_uppercase()))
            .collect()
    };
    let by_op: Vec<_> = routes.chunk_by(|a, b| (a.call, a.op) == (b.call, b.op)).collect();
    let heading = ["", ""].into_iter().chain(DType::KNOWN.iter().map(|dtype| dtype.name()));
    let mut rows = vec![heading.map(str::to_owned).collect()];
    for alike in by_op.chunk_by(|a, b| a[0].call == b[0].call && letters(a) == letters(b)) {
        let ops: Vec<_> = alike.iter().filter_map(|row| row[0].op).collect();
        let ops = if ops.len() == cclkit::Op::KNOWN.len() {
            "every op".to_owned()
        } else {
            ops.join(" ")
        };
        rows.push([vec![alike[0][0].call.to_owned(), ops], letters(alike[0])].concat());
    }
    rows
}
