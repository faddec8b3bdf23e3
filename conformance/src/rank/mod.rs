//! The process of one rank: it joins the others, then runs the cases that it is told to.

mod crash;
mod fenced;
mod link;
mod memory;
mod rig;
mod scenarios;
mod thread_state;
mod usage;

use std::time::Duration;

use cclkit::{Device, Error, ErrorKind, Feature, Launch};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use self::link::Link;
use self::memory::Arena;
use self::rig::{Rig, Skip};
use crate::cases::{Case, Kind};
use crate::key::Key;
use crate::protocol::{
    Equipment, Order, Outcome, RANK_SOCKET_VARIABLE, RANK_VARIABLE, Reply, Setup, State, Verdict,
};
use crate::report::DeviceInfo;

/// If the suite started this process as a rank, acts as one and exits. Otherwise does nothing.
///
/// A program that runs a [`Suite`](crate::Suite) calls this before anything else.
pub fn serve_if_rank() {
    if [RANK_VARIABLE, RANK_SOCKET_VARIABLE].iter().all(|name| std::env::var_os(name).is_none()) {
        return;
    }
    if let Err(cause) = serve() {
        eprintln!("error: a rank of the suite could not start: {cause}");
        std::process::exit(2);
    }
    std::process::exit(0);
}

fn serve() -> std::io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // An adaptor that crashes may do so in thousands of cases.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    cclkit::keep_calls_on_their_threads();
    let link = Link::open()?;
    loop {
        match link.next_order() {
            Some(Order::FetchId(timeout)) => {
                link.say(&Reply::Id(job_id(timeout).map_err(|error| error.to_string())));
            }
            Some(Order::Join(setup)) => serve_world(link, &setup),
            None if link.has_left() => link.say(&Reply::Left),
            _ => return Ok(()),
        }
    }
}

fn job_id(timeout: Duration) -> cclkit::Result<Vec<u8>> {
    let launch = Launch::detect()?.ok_or_else(|| Error::unavailable("there is no launcher"))?;
    Ok(launch.unique_id(timeout)?.to_bytes().to_vec())
}

fn equipment(device: &Device) -> cclkit::Result<Equipment> {
    let library = device.adaptor().probe()?;
    let of_device = device.facts()?.into_iter().filter(|(key, _)| key != "name");
    let features = Feature::KNOWN.iter().filter(|&&feature| device.capabilities().has(feature));
    Ok(Equipment {
        device: DeviceInfo { index: device.index(), name: device.name()? },
        features: features.map(Feature::to_string).collect(),
        facts: library.facts.iter().cloned().chain(of_device).collect(),
        library: library.into(),
    })
}

/// Runs cases until there are no more for this world.
fn serve_world(link: &'static Link, setup: &Setup) {
    let mut arena = Arena::default();
    link.set_rank(setup.rank);
    if setup.traces_crashes {
        crash::trace(link);
    }
    let mut rig = match Rig::join(link, setup) {
        Ok(rig) => rig,
        Err(error) => {
            let verdict = match error.kind() {
                ErrorKind::Unavailable | ErrorKind::InvalidArgument => Verdict::CannotRun,
                ErrorKind::Unsupported => Verdict::Skipped,
                _ => link.give_up(&error),
            };
            let verdict = verdict(error.to_string());
            return link.finish(Outcome { verdict, state: State::Stopped, ..Outcome::default() });
        }
    };
    let equipment = Some(Box::new(link.must(equipment(rig.world.device()))));
    link.finish(Outcome { equipment, ..Outcome::default() });

    while let Some(Order::Run(id)) = link.next_order() {
        let key = Key::of(setup.seed, &id);
        let result = match Case::parse(&id).expect("the supervisor sends ids of cases") {
            Case::Result(operation) => rig.run(&mut arena, operation, key).map(Some),
            Case::Scenario(scenario) => {
                // These two begin with what no scenario can do to the rig that it borrows.
                if scenario.kind == Kind::FirstIsDropped {
                    scenarios::warm_up(&rig, &mut arena, scenario, key);
                    rig.outlive_world();
                } else if scenario.kind == Kind::StartOver {
                    scenarios::warm_up(&rig, &mut arena, scenario, key);
                    arena = Arena::default();
                    rig = rig.start_over();
                }
                scenarios::run(&rig, &mut arena, scenario, key).map(|()| None)
            }
        };
        link.finish(match result {
            Ok(evidence) => Outcome { evidence, ..Outcome::default() },
            Err(Skip(reason)) => {
                Outcome { verdict: Verdict::Skipped(reason), ..Outcome::default() }
            }
        });
    }
}
