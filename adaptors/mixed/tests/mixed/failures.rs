//! On islands that have no abort. The suite checks those that have.

use std::time::Duration;

use cclkit::{Communicator, Config, Op};

use crate::{join, on_each, open};

const ISLANDS: &str = "islands=shm:2+sim:3";

/// The errors of an all_reduce of several chunks that rank 4, the third of its island, never joins.
fn errors_without_last_rank(
    meanwhile: impl FnOnce(Communicator) -> Option<Communicator> + Send,
) -> Vec<String> {
    let mut ranks = join(ISLANDS, 0..5);
    let last = ranks.pop().unwrap();
    std::thread::scope(|scope| {
        let _kept = scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(100));
            meanwhile(last)
        });
        on_each(&ranks, |comm| {
            let stream = comm.device().create_stream().unwrap();
            let mut values = stream.zeros::<f32>(2 << 20).unwrap();
            let outcome = comm.all_reduce(&mut values, Op::Sum, &stream);
            outcome.and_then(|()| stream.sync()).unwrap_err().to_string()
        })
    })
}

#[test]
fn an_abort_ends_the_call_in_every_island() {
    for error in errors_without_last_rank(|last| last.abort().ok().map(|()| last)) {
        assert!(error.contains("on rank 4: the communicator was aborted"), "{error}");
    }
}

#[test]
fn a_rank_that_leaves_is_named_by_its_rank_in_the_whole() {
    for error in errors_without_last_rank(|_| None) {
        assert!(error.contains("rank 4 has left"), "{error}");
    }
}

#[test]
fn ranks_that_disagree_on_the_link_all_fail_in_init() {
    let devices = [("link=shm", 0), ("link=sim,features=host_memory", 1)]
        .map(|(link, rank)| open(&format!("islands=shm:1+shm:1,{link}"), rank).unwrap());
    let error = Communicator::init_all(&devices, &Config::default()).unwrap_err();
    assert!(error.message().contains("ranks disagree on the adaptor"), "{error}");
}
