//! The report as one page that needs no script and no other file.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::tables::{self, Matrix, Tally};
use super::text::{block, counted, line, listed, number};
use super::{Finding, Report, Route, Status, wording};
use crate::cases::call_name;

/// The most case ids in one list. The JSON has them all.
const MOST_IDS: usize = 100;

pub(super) fn render(report: &Report) -> String {
    let title = wording::title(&report.adaptor);
    let matrix = Matrix::of(report);
    let body = html! {
        (overview(report, &title))
        (findings(report))
        (support(&matrix))
        (behaviour(&matrix))
        (reference(report))
        (waivers(report))
        (skips(report))
        (rules(report))
        footer {
            "Made by cclkit " (line(&report.cclkit))
            (format!(" in {:.1} s. ", report.seconds))
            "Every input is generated from a case’s id and the seed, so the run can be repeated."
        }
    };
    page(&format!("{title}: conformance report"), &body)
}

pub(super) fn page(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main { (body) } }
        }
    };
    page.into_string()
}

fn overview(report: &Report, title: &str) -> Markup {
    let verdict = wording::verdict(report);
    let summary = &report.summary;
    let tiles = [
        ("passed", summary.passed),
        ("failed", summary.failed),
        ("waived", summary.waived),
        ("skipped", summary.skipped),
    ];
    let part = if report.selection.is_empty() { "" } else { "part of the " };
    html! {
        header {
            div {
                p.kicker { "Collective communication · conformance report" }
                h1 { (title) }
            }
            p #verdict.(verdict.to_lowercase()) {
                strong { (verdict) }
                span { (part) (line(&report.level)) " level" }
            }
        }
        ul.tiles {
            @for (status, count) in tiles {
                li.(status).none[count == 0] { strong { (number(count)) } " " (status) }
            }
        }
        dl.facts { @for (label, text) in wording::facts(report) { dt { (label) } dd { (text) } } }
        @for caveat in wording::caveats(report) { p.caveat { (caveat) } }
    }
}

fn findings(report: &Report) -> Markup {
    html! {
        @if !report.findings.is_empty() {
            section #findings {
                h2 { "Failures" }
                p.lead {
                    (counted(report.summary.failed, "failed case")) ", grouped by what they have in common into "
                    (counted(report.findings.len(), "finding")) "."
                }
                @for each in &report.findings { (finding(each)) }
            }
        }
    }
}

fn finding(finding: &Finding) -> Markup {
    html! {
        article.finding {
            h3 { span.rule { (line(&finding.rule)) } " " (line(&finding.rule_text)) }
            dl {
                @if let Some(shape) = &finding.shape { dt { "looks like" } dd { (line(shape)) } }
                @if !finding.shared.is_empty() { dt { "in common" } dd { (line(&finding.shared)) } }
                dt { "example" }
                dd { code { (line(&finding.example)) } pre { (block(&finding.message, "")) } }
                @if !finding.after.is_empty() { dt { "only after" } dd { code { (line(&listed(&finding.after))) } } }
                dt { "rerun" } dd { pre.command { (line(&finding.rerun)) } }
            }
            details {
                summary { (counted(finding.cases.len(), "case")) }
                ul.ids {
                    @for id in finding.cases.iter().take(MOST_IDS) { li { (line(id)) } }
                    (rest(finding.cases.len()))
                }
            }
        }
    }
}

fn rest(all: usize) -> Markup {
    html! { @if all > MOST_IDS { li { "and " (number(all - MOST_IDS)) " more" } } }
}

fn support(matrix: &Matrix<'_>) -> Markup {
    const LEGEND: [(&str, &str, &str); 6] = [
        ("native", "N", "native: the adaptor’s own call"),
        ("derived", "D", "derived: built from its other calls, on the device"),
        ("emulated", "E", "emulated: through host memory"),
        ("failed", "✕", "failed"),
        ("waived", "W", "failed, and waived"),
        ("skipped", "–", "skipped"),
    ];
    let cell = |tally: &Tally| {
        let class = match (tally.status(), tally.routes.last()) {
            (Status::Passed, Some(Route::Derived)) => "derived",
            (Status::Passed, Some(Route::Emulated)) => "emulated",
            (Status::Passed, _) => "native",
            (status, _) => status_class(status),
        };
        let sign = LEGEND.iter().find(|entry| entry.0 == class).map_or("", |entry| entry.1);
        let routes = listed(&tally.routes);
        let detail = format!("{}\n{routes}", wording::counts(&tally.counts));
        html! { td.mark.(class) title=(detail.trim_end()) { (sign) } }
    };
    html! {
        @if !matrix.calls.is_empty() {
            section #support {
                h2 { "Support matrix" }
                p.lead {
                    "A cell stands for all the cases of one call, op and data type, across world "
                    "sizes, lengths and buffer layouts. N, D and E mean that all that ran passed, "
                    "and show the slowest route that any of them used. A \
                     blank cell had no case in this run."
                }
                div.scroll { table.matrix {
                    thead { tr {
                        th scope="col" { "call" } th scope="col" { "op" }
                        @for dtype in &matrix.dtypes { th.dtype scope="col" { (dtype) } }
                    } }
                    @for (call, ops) in &matrix.calls {
                        tbody { @for (index, (op, row)) in ops.iter().enumerate() { tr {
                            @if index == 0 { th scope="rowgroup" rowspan=(ops.len()) { (call_name(*call)) } }
                            th.op scope="row" { @if let Some(op) = op { (op) } }
                            @for dtype in &matrix.dtypes {
                                @if let Some(tally) = row.get(dtype) { (cell(tally)) } @else { td {} }
                            }
                        } } }
                    }
                } }
                ul.legend { @for (class, sign, means) in LEGEND { li { span.mark.(class) { (sign) } (means) } } }
            }
        }
    }
}

fn status_class(status: Status) -> &'static str {
    match status {
        Status::Passed => "passed",
        Status::Failed => "failed",
        Status::Skipped => "skipped",
        Status::Waived => "waived",
    }
}

fn badge(tally: &Tally) -> Markup {
    html! { span.badge.(status_class(tally.status())) { (wording::counts(&tally.counts)) } }
}

fn behaviour(matrix: &Matrix<'_>) -> Markup {
    html! {
        @if !matrix.others.is_empty() {
            section #behaviour {
                h2 { "Scenarios" }
                p.lead { "These cases test the order of calls, setup and cleanup, and failures." }
                ul.families { @for (family, tally) in &matrix.others { li { (line(family)) " " (badge(tally)) } } }
            }
        }
    }
}

fn reference(report: &Report) -> Markup {
    let rounding = tables::rounding(report);
    let wrong = &report.reference.wrong;
    html! {
        @if let Some(comparison) = wording::comparison(report) {
            section #reference {
                h2 { "Comparison with " (line(&report.reference.name)) }
                p.lead { (comparison) }
                @if !rounding.is_empty() {
                    table.list {
                        caption { "Largest rounding error, as a percentage of the \
                             error that the contract allows" }
                        tr { th { "data type" } th.figure { "cases" } th.figure { "adaptor" } th.figure { "reference" } }
                        @for (dtype, worst) in &rounding { tr {
                            td { code { (dtype) } }
                            td.figure { (number(worst.cases)) }
                            td.figure { (wording::share(worst.adaptor)) }
                            td.figure { (wording::share(worst.reference)) }
                        } }
                    }
                }
                @if let Some(blame) = wording::blame(report) {
                    p.caveat { (blame) }
                    details {
                        summary { (counted(wrong.len(), "case")) }
                        ul.ids {
                            @for case in wrong.iter().take(MOST_IDS) {
                                li { (line(&case.id)) pre { (block(&case.message, "")) } }
                            }
                            (rest(wrong.len()))
                        }
                    }
                }
            }
        }
    }
}

fn waivers(report: &Report) -> Markup {
    html! {
        @if !report.waivers.is_empty() {
            section #waivers {
                h2 { "Waivers" }
                table.list {
                    tr { th { "cases" } th { "reason" } th { "effect" } }
                    @for waiver in &report.waivers { tr {
                        td {
                            code { (line(&waiver.pattern)) }
                            @if let Some(rule) = &waiver.rule { ", rule " (line(rule)) }
                        }
                        td { (block(&waiver.reason, "")) }
                        td { (wording::waiver_effect(waiver)) }
                    } }
                }
            }
        }
    }
}

fn skips(report: &Report) -> Markup {
    let skips = tables::skips(report);
    html! {
        @if !skips.is_empty() {
            section #skips {
                h2 { "Not tested" }
                table.list {
                    tr { th { "reason" } th.figure { "cases" } }
                    @for (reason, count) in skips { tr { td { (block(reason, "")) } td.figure { (number(count)) } } }
                }
            }
        }
    }
}

fn rules(report: &Report) -> Markup {
    let tallies = tables::by_rule(report);
    let cited = report.rules.iter().filter_map(|rule| Some((rule, tallies.get(rule.id.as_str())?)));
    html! {
        @if cited.clone().next().is_some() {
            section #rules {
                h2 { "Rules" }
                p.lead {
                    "A case checks several rules. It is counted under the one that it broke, or else "
                    "under the one that it mainly tests."
                }
                table.list { @for (rule, tally) in cited { tr {
                    th scope="row" { (line(&rule.id)) } td { (line(&rule.text)) } td.figure { (badge(tally)) }
                } } }
            }
        }
    }
}
