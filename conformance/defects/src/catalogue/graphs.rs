//! Defects in graph capture, in registration, and in the thread's current device.

use cclkit_adaptor::{Collective, Result};

use crate::defect::Defect;
use crate::graphs::Graphs;
use crate::site::Site;
use crate::stream::Streams;

pub(super) const ALL: &[Defect] = &[
    capturing("runs-at-capture", Graphs::RunAtCapture),
    capturing("graph-freezes-input", Graphs::FrozenInput),
    capturing("launches-unordered", Graphs::Unordered),
    capturing("graphs-share-arguments", Graphs::SharedArguments),
    capturing("capture-needs-warm-up", Graphs::NeedsWarmUp),
    registering(Defect::in_collectives("registered-offset-lost", registered_offset_lost)),
    registering(Defect::in_collectives("nested-range-unpins", nested_range_unpins)),
    registering(Defect::in_collectives("stale-registration", stale_registration)),
    Defect { selects_device: true, ..Defect::named("leaves-device-current") },
];

/// It captures and registers, and does both right.
pub(super) const CONTROL: Defect = registering(capturing("none-graphs", Graphs::Right));

const fn capturing(name: &'static str, graphs: Graphs) -> Defect {
    Defect { graphs: Some(graphs), ..Defect::named(name).on(Streams::Queued) }
}

const fn registering(defect: Defect) -> Defect {
    Defect { registers: true, ..defect }
}

/// The direct path takes a registered range's start for the output's, which here loses its head.
fn registered_offset_lost(site: &Site<'_>, call: Collective) -> Result<()> {
    let all = site.comm.registrations.lock().clone();
    let output = call.recv.addr();
    let is_inside =
        all.iter().any(|it| it.is_live && it.range.start < output && output < it.range.end);
    site.run_except(is_inside.then(|| site.output().part(0..site.output().len().min(4))))
}

/// Pages are not counted, so the end of one registration unpins those of another that overlaps it.
fn nested_range_unpins(site: &Site<'_>, call: Collective) -> Result<()> {
    let mut all = site.comm.registrations.lock().clone();
    all.retain(|it| it.range.contains(&call.recv.addr()));
    let is_unpinned = all.iter().any(|it| it.is_live) && all.iter().any(|it| !it.is_live);
    site.run_except(is_unpinned.then(|| site.output()))
}

/// A cache by address outlives the memory, so the output goes to pages that have been freed.
fn stale_registration(site: &Site<'_>, call: Collective) -> Result<()> {
    let all = site.comm.registrations.lock().clone();
    let is_stale = all.iter().any(|it| it.range.contains(&call.recv.addr()) && it.is_freed());
    site.run_except(is_stale.then(|| site.output()))
}
