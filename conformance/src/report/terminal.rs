//! The summary that ends a run on the terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Formatter, Result};

use cclkit_adaptor::{DType, Op};

use super::tables::{self, Matrix, Row, Tally};
use super::text::{block, counted, line, listed, number};
use super::{Finding, Report, Route, Status, wording};
use crate::cases::call_name;

/// The other forms hold every item; a screen holds only so many.
const MOST_FINDINGS: usize = 12;
const MOST_LINES: usize = 6;

/// The whole summary, without a last line end. It holds no control character but line ends.
impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        writeln!(out, "{}", wording::title(&self.adaptor))?;
        for (label, text) in wording::facts(self) {
            writeln!(out, "  {label:<12} {text}")?;
        }
        let matrix = Matrix::of(self);
        write_matrix(out, &matrix)?;
        write_others(out, &matrix)?;
        write_skips(out, self)?;
        write_reference(out, self)?;
        write_waivers(out, self)?;
        for finding in self.findings.iter().take(MOST_FINDINGS) {
            write!(out, "\n{finding}\n")?;
        }
        write_rest(out, self.findings.len(), MOST_FINDINGS, "more finding")?;
        writeln!(out)?;
        for caveat in wording::caveats(self) {
            writeln!(out, "note: {caveat}")?;
        }
        let verdict = wording::verdict(self).to_uppercase();
        write!(out, "{verdict}: {} in {:.1} s", wording::counts(&self.summary), self.seconds)
    }
}

/// Several lines, without a last line end.
impl Display for Finding {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let [example, rule, text] = [&self.example, &self.rule, &self.rule_text].map(|t| line(t));
        writeln!(out, "FAIL {example}   rule {rule}: {text}")?;
        writeln!(out, "{}", block(&self.message, "  "))?;
        if !self.after.is_empty() {
            writeln!(out, "  only after: {}", line(&listed(&self.after)))?;
        }
        if let Some(shape) = &self.shape {
            writeln!(out, "  this looks like: {}", line(shape))?;
        }
        if self.cases.len() > 1 {
            let colon = if self.shared.is_empty() { "" } else { ": " };
            let cases = number(self.cases.len());
            writeln!(out, "  {cases} cases fail in the same way{colon}{}", line(&self.shared))?;
        }
        write!(out, "  rerun: {}", line(&self.rerun))
    }
}

fn write_matrix(out: &mut Formatter<'_>, matrix: &Matrix<'_>) -> Result {
    if matrix.calls.is_empty() {
        return Ok(());
    }
    let mut write_row = |label: &str, cell: &dyn Fn(DType) -> &'static str, last: &str| {
        write!(out, "\n{label:<14}")?;
        for &dtype in &matrix.dtypes {
            write!(out, " {:>width$}", cell(dtype), width = dtype.name().len().max(4))?;
        }
        write!(out, "  {last}")
    };
    write_row("", &DType::name, "route")?;
    let mut marks = BTreeSet::new();
    for (call, ops) in &matrix.calls {
        write_row(call_name(*call), &|dtype| mark(ops, dtype), &routes(ops))?;
        marks.extend(matrix.dtypes.iter().map(|&dtype| mark(ops, dtype)));
    }
    writeln!(out)?;
    let legend = [("part", "some ops were skipped"), ("waiv", "waived"), ("-", "no case")];
    let legend: Vec<_> = legend.iter().filter(|(mark, _)| marks.contains(mark)).collect();
    if legend.is_empty() {
        return Ok(());
    }
    writeln!(out, "({})", listed(legend.iter().map(|(mark, means)| format!("{mark}: {means}"))))
}

fn mark(ops: &BTreeMap<Option<Op>, Row>, dtype: DType) -> &'static str {
    let statuses: Vec<_> =
        ops.values().filter_map(|row| row.get(&dtype)).map(Tally::status).collect();
    let any = |status| statuses.contains(&status);
    if any(Status::Failed) {
        return "FAIL";
    }
    match (any(Status::Waived), any(Status::Passed), any(Status::Skipped)) {
        (true, ..) => "waiv",
        (_, true, true) => "part",
        (_, true, false) => "ok",
        (_, false, true) => "skip",
        (_, false, false) => "-",
    }
}

fn routes(ops: &BTreeMap<Option<Op>, Row>) -> String {
    let cells = ops.values().flat_map(Row::values);
    let routes: BTreeSet<&Route> = cells.flat_map(|cell| &cell.routes).collect();
    if routes.is_empty() { "none".to_owned() } else { listed(routes) }
}

fn write_others(out: &mut Formatter<'_>, matrix: &Matrix<'_>) -> Result {
    if !matrix.others.is_empty() {
        writeln!(out)?;
    }
    for (family, tally) in &matrix.others {
        writeln!(out, "{:<14} {}", line(family), wording::counts(&tally.counts))?;
    }
    Ok(())
}

fn write_skips(out: &mut Formatter<'_>, report: &Report) -> Result {
    let skips = tables::skips(report);
    if !skips.is_empty() {
        writeln!(out, "\nSkipped:")?;
    }
    for &(reason, count) in skips.iter().take(MOST_LINES) {
        writeln!(out, "{:>8}  {}", number(count), line(reason))?;
    }
    write_rest(out, skips.len(), MOST_LINES, "more reason")
}

fn write_reference(out: &mut Formatter<'_>, report: &Report) -> Result {
    let Some(comparison) = wording::comparison(report) else { return Ok(()) };
    writeln!(out, "\n{comparison}")?;
    let rounding = tables::rounding(report);
    if !rounding.is_empty() {
        writeln!(out, "Largest rounding error, as a percentage of the allowed error:")?;
        writeln!(out, "  {:<8}{:>10}{:>11}", "", "adaptor", "reference")?;
    }
    for (dtype, worst) in rounding {
        let [ours, theirs] = [worst.adaptor, worst.reference].map(wording::share);
        writeln!(out, "  {dtype:<8}{ours:>10}{theirs:>11}")?;
    }
    let Some(blame) = wording::blame(report) else { return Ok(()) };
    writeln!(out, "{blame}")?;
    for case in report.reference.wrong.iter().take(MOST_LINES) {
        writeln!(out, "  {}\n{}", line(&case.id), block(&case.message, "    "))?;
    }
    write_rest(out, report.reference.wrong.len(), MOST_LINES, "more case")
}

fn write_waivers(out: &mut Formatter<'_>, report: &Report) -> Result {
    if !report.waivers.is_empty() {
        writeln!(out, "\nWaivers:")?;
    }
    for waiver in &report.waivers {
        let (pattern, effect) = (line(&waiver.pattern), wording::waiver_effect(waiver));
        writeln!(out, "  line {}, {pattern}: {effect}", waiver.line)?;
        writeln!(out, "{}", block(&waiver.reason, "    "))?;
    }
    Ok(())
}

fn write_rest(out: &mut Formatter<'_>, all: usize, shown: usize, noun: &str) -> Result {
    if all <= shown {
        return Ok(());
    }
    writeln!(out, "  and {}; --json lists all", counted(all - shown, noun))
}
