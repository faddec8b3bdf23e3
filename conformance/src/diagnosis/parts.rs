//! What a scenario takes for granted, and which simpler scenarios test that.

use crate::cases::{CALLS, Case, Kind, Operation, Scenario, call_name};
use crate::fault::{Fault, Symptom};
use crate::rule::Rule;

/// A step that any scenario may take, as an error's message names it, and the scenario that
/// repeats only that step.
const STEPS: [(&str, &str); 9] = [
    ("in init: ", "capacity/communicators-in-turn/ranks=2/total=260"),
    ("in split: ", "capacity/communicators-in-turn/ranks=2/total=260"),
    ("in init: ", "capacity/communicators-alive/ranks=2/total=70"),
    ("in split: ", "capacity/communicators-alive/ranks=2/total=70"),
    ("creating a stream: ", "capacity/streams-in-turn/ranks=2/total=1100"),
    ("creating a stream: ", "capacity/streams-alive/ranks=2/total=140"),
    ("allocating memory: ", "memory/copies/ranks=2"),
    ("recording an event: ", "leak/events/ranks=2"),
    ("allocating memory: ", "leak/allocations/ranks=2"),
];

/// The scenarios to try in place of `scenario`, which has failed with `fault`. None of them leads
/// back to it.
pub(super) fn simpler_scenarios(scenario: Case, fault: &Fault) -> Vec<Case> {
    let ranks = scenario.ranks();
    let kind = if let Case::Scenario(scenario) = scenario { Some(scenario.kind) } else { None };
    let like =
        |other: Kind| scenario.to_string().replace(kind.map_or("", Kind::word), other.word());
    let ids = match (scenario.family(), fault.symptom) {
        ("capacity", _) => Vec::new(),
        _ if matches!(scenario.rule(), Rule::Copies) => Vec::new(),
        ("leak", Symptom::Error) if fault.message.contains("creating a stream: ") => {
            vec!["capacity/streams-in-turn/ranks=2/total=1100".to_owned()]
        }
        ("leak", _) => Vec::new(),
        (_, Symptom::Error) => {
            let failed = STEPS.iter().filter(|(step, _)| fault.message.contains(step));
            failed.map(|(_, id)| (*id).to_owned()).collect()
        }
        (_, Symptom::Breach) if scenario.rule() == Rule::Release => {
            let calls = CALLS.iter().map(|&call| format!("calls/{}", call_name(call)));
            let others = ["streams", "allocations", "copies-and-polls"].map(str::to_owned);
            others.into_iter().chain(calls).map(|what| format!("leak/{what}/ranks=2")).collect()
        }
        // A call that outlasts its sync reads the next round's inputs.
        (_, Symptom::WrongOutput) if kind == Some(Kind::AfterEarlierWork) => {
            vec![like(Kind::BeforeLaterWork)]
        }
        (_, Symptom::WrongOutput) if kind == Some(Kind::Reuse) => {
            vec![like(Kind::BeforeLaterWork), like(Kind::AfterEarlierWork)]
        }
        // Among so many calls, a rank is late for some by chance.
        (_, Symptom::WrongOutput) if kind == Some(Kind::ManyCalls) => {
            (0..ranks).map(|late| format!("{}/late={late}", like(Kind::Late))).collect()
        }
        ("split" | "lifecycle" | "fault", Symptom::WrongOutput) => vec![
            format!("order/after-earlier-work/all_reduce/ranks={ranks}"),
            format!("order/before-later-work/all_reduce/ranks={ranks}"),
            format!("order/chain/ranks={ranks}/number=0"),
        ],
        _ => Vec::new(),
    };
    ids.iter().filter_map(|id| Case::parse(id)).collect()
}

/// The scenarios that build up on purpose what other cases build up by chance. They are tried in
/// place of `case` if that passes on new ranks.
pub(super) fn long_runs(case: Case, fault: &Fault) -> Vec<Case> {
    let call = match case {
        Case::Result(operation) => Some(operation.call),
        Case::Scenario(Scenario { kind: Kind::ManyCalls, .. }) => return Vec::new(),
        Case::Scenario(_) => fault.call.as_deref().and_then(Operation::parse).map(|it| it.call),
    };
    let many = call.map(|call| format!("order/many-calls/{}/ranks=2", call_name(call)));
    // On a busy machine any rank may be late, and the world lies idle during some scenarios.
    let waits = ["wait/idle/ranks=2/seconds=12", "wait/late-for-every-call/ranks=2/seconds=32"];
    let waits = waits.into_iter().filter(|_| fault.symptom == Symptom::Error);
    many.as_deref().into_iter().chain(waits).filter_map(Case::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_names_a_scenario() {
        STEPS.iter().for_each(|(_, id)| assert!(Case::parse(id).is_some(), "{id}"));
    }
}
