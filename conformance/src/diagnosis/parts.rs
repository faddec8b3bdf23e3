//! What a scenario takes for granted, and which simpler scenarios test that.

use crate::cases::Case;
use crate::fault::{Fault, Symptom};
use crate::rule::Rule;

/// A step that any scenario may take, as an error's message names it, and the scenario that
/// repeats only that step.
const STEPS: [(&str, &str); 5] = [
    ("in init: ", "capacity/communicators-in-turn/ranks=2/total=260"),
    ("in split: ", "capacity/communicators-in-turn/ranks=2/total=260"),
    ("creating a stream: ", "leak/streams/ranks=2"),
    ("recording an event: ", "leak/events/ranks=2"),
    ("allocating memory: ", "leak/allocations/ranks=2"),
];

/// The scenarios to try in place of `scenario`, which has failed with `fault`. None of them leads
/// back to it.
pub(super) fn simpler_scenarios(scenario: Case, fault: &Fault) -> Vec<Case> {
    let ranks = scenario.ranks();
    let ids = match (scenario.family(), fault.symptom) {
        ("leak" | "capacity", _) => Vec::new(),
        (_, Symptom::Error) => {
            let failed = STEPS.iter().filter(|(step, _)| fault.message.contains(step));
            failed.map(|(_, id)| (*id).to_owned()).collect()
        }
        (_, Symptom::Breach) if scenario.rule() == Rule::Release => {
            ["leak/streams/ranks=2", "leak/allocations/ranks=2"].map(str::to_owned).into()
        }
        // A call that outlasts its sync reads the next round's inputs.
        (_, Symptom::WrongOutput) if scenario.rule() == Rule::AfterEarlierWork => {
            vec![scenario.to_string().replace("after-earlier-work", "before-later-work")]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_names_a_scenario() {
        STEPS.iter().for_each(|(_, id)| assert!(Case::parse(id).is_some(), "{id}"));
    }
}
