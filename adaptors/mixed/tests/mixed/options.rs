use cclkit::{Communicator, Config, Feature};

use crate::open;

fn device_types(options: &str, ranks: usize) -> String {
    let kind = |rank| open(options, rank).unwrap().capabilities().device_type().unwrap();
    (0..ranks).map(kind).collect::<Vec<_>>().join(" ")
}

#[test]
fn letter_case_and_spaces_do_not_matter() {
    let typed = " Islands = SHM : 2 + Sim:1 \r\n LINK = Shm, SIM . Device-Type = npu";
    assert_eq!(device_types(typed, 3), "cpu cpu npu");
    let name = open(typed, 0).unwrap().name().unwrap().unwrap();
    assert!(name.ends_with("islands=shm:2+sim:1, link=shm"), "{name}");
}

#[test]
fn a_larger_job_starts_over_unless_the_last_island_takes_the_rest() {
    assert_eq!(device_types("islands=shm:1+sim:2", 5), "cpu sim sim cpu sim");
    assert_eq!(device_types("islands=shm:1+sim", 5), "cpu sim sim sim sim");
}

#[test]
fn an_option_with_an_adaptors_name_wins_for_that_adaptor_alone() {
    let options = "islands=shm:1+sim,methods=all,sim.methods=none";
    let has_events = |rank| open(options, rank).unwrap().capabilities().has(Feature::Events);
    assert_eq!([has_events(0), has_events(1)], [true, false]);
}

#[test]
fn bad_options_are_refused_on_every_rank_with_their_cause() {
    for (options, cause) in [
        ("islands=shm:2+", "names no adaptor"),
        ("islands=:2", "names no adaptor"),
        ("islands=shm+sim:2", "\"shm\" needs a number of ranks"),
        ("islands=shm:0+sim", "\"0\" is not a number of ranks"),
        ("islands=shm:1+sim:two", "\"two\" is not a number of ranks"),
        ("islands=shm:1+sin:2", "unknown adaptor \"sin\""),
        ("islands=shm:1,sim:2", "the items of one value with `+`"),
        ("islands=mixed", "a part of itself"),
        ("link=mixed", "a part of itself"),
        ("link=wire", "option link=wire: unknown adaptor"),
        ("link=sim", "does not support host memory"),
        ("island=shm", "has an option \"island\""),
        ("islands=shm:1+sim,shm.seed=1", "has an option \"shm.seed\""),
    ] {
        for rank in 0..2 {
            let error = open(options, rank).unwrap_err().to_string();
            assert!(error.contains(cause), "{options}: {error}");
        }
    }
}

#[test]
fn init_cannot_change_the_islands() {
    let mut config = Config::default();
    config.options.set("islands", "sim");
    let error = Communicator::init_all(&[open("", 0).unwrap()], &config).unwrap_err();
    assert!(error.message().contains("opened with islands=shm"), "{error}");
}
