//! Ranks as real processes, which are killed and stopped.

use rustix::process::Signal;

use crate::processes::start;
use crate::support::{SHM, assert_says, on_each, patient, sum_on_the_rest, world};

#[test]
fn the_rest_go_on_in_order_when_rank_0_dies_and_another_during_the_shrink() {
    for (adaptor, options) in [("shm", ""), ("shm", "methods=required"), ("sim", "")] {
        let variables = [("CCLKIT_ADAPTOR", adaptor), ("CCLKIT_OPTIONS", options)];
        let scripts = ["sum stay", "sum recover", "sum recover", "sum stay", "sum recover"];
        let mut ranks = start(&variables, scripts);
        ranks.iter_mut().for_each(|rank| drop((rank.says("step sum"), rank.says("step"))));
        ranks[0].signal(Signal::KILL);
        [1, 2, 4].into_iter().for_each(|rank| drop(ranks[rank].says("shrinking")));
        // Rank 1 leads, and waits for rank 3.
        ranks[1].signal(Signal::KILL);
        ranks[3].signal(Signal::KILL);
        for (new, old) in [2, 4].into_iter().enumerate() {
            assert_eq!(ranks[old].says("without"), format!("rank {new} without [0, 1, 3]"));
            assert_eq!(ranks[old].says("result"), "result [2.0]");
        }
    }
}

#[test]
fn a_stopped_rank_that_comes_back_after_the_job_is_told_that_it_is_out() {
    // One more sum might still finish on rank 0, from the inputs that the others have left.
    let mut ranks = start(&[], ["sum stop shrink", "sum hurry recover", "sum hurry recover"]);
    for rank in &mut ranks[1..] {
        assert_eq!(rank.says("result"), "result [2.0]");
        rank.wait();
    }
    ranks[0].signal(Signal::CONT);
    let line = ranks[0].says("result");
    assert!(line.contains("shrink: this rank is excluded"), "{line}");
}

#[test]
fn a_list_is_checked_and_leaves_a_healthy_communicator_usable() {
    let comms = world(SHM, 3, &patient());
    let refusal = |list: &[usize]| comms[0].shrink_without(list, &patient()).unwrap_err();
    assert_says(&refusal(&[3]), "the excluded rank 3 is out of range");
    assert_says(&refusal(&[0]), "rank 0 is among the excluded ranks");
    let sums = on_each(&comms, |comm, _| {
        let part = (comm.rank() != 0).then(|| comm.shrink_without(&[0, 0], &patient()).unwrap());
        let of_part = part.map(|part| (part.rank(), sum_on_the_rest(&part).unwrap()[0]));
        (of_part, sum_on_the_rest(comm).unwrap()[0])
    });
    assert_eq!(sums, [(None, 3.0), (Some((0, 2.0)), 3.0), (Some((1, 2.0)), 3.0)]);
    comms.iter().for_each(|comm| comm.check().unwrap());
}
