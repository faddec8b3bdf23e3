use std::path::Path;
use std::process::Command;

use cclkit::{Adaptor, Communicator, Config, Op, Open};
use tempfile::{TempDir, tempdir};

use crate::processes::start;
use crate::support::assert_says;

/// Builds `plugin.c` with these macros as `libcclkit_<name>.so`, and returns its path.
fn build(folder: &TempDir, name: &str, macros: &[&str]) -> String {
    let (root, plugin) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), folder.path().join(format!("libcclkit_{name}.so")));
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-shared", "-fPIC", "-I"])
        .arg(root.join("../../sdk/adaptor/include"))
        .arg(root.join("tests/host/plugin.c"));
    cc.arg(format!("-DNAME=\"{name}\""))
        .args(macros.iter().map(|text| format!("-D{text}")))
        .arg("-o")
        .arg(&plugin);
    assert!(cc.status().unwrap().success());
    plugin.to_str().unwrap().into()
}

#[test]
fn a_shorter_table_lacks_the_later_slots_and_a_longer_one_loads() {
    let folder = tempdir().unwrap();
    let count =
        |name, size| Adaptor::find(&build(&folder, name, &[size])).unwrap().device_count().unwrap();
    assert_eq!(count("older", "TABLE_SIZE=offsetof(cclkit_adaptor,close)"), None);
    assert_eq!(count("newer", "TABLE_SIZE=sizeof(table)"), Some(42));
}

#[test]
fn a_null_slot_that_is_required_or_declared_is_named() {
    let folder = tempdir().unwrap();
    assert_says(
        &Adaptor::find(&build(&folder, "a", &["NO_RECV"])).unwrap_err(),
        "lacks a required function: recv",
    );
    let boaster =
        Adaptor::find(&build(&folder, "b", &["FEATURES=1<<CCLKIT_FEATURE_ABORT"])).unwrap();
    assert_says(
        &boaster.open(&Open::new(0)).unwrap_err(),
        "a function whose pointer is null: abort",
    );
}

#[test]
fn a_name_after_the_path_must_be_in_the_file() {
    let folder = tempdir().unwrap();
    let path = build(&folder, "acme_npu", &[]);
    assert_eq!(Adaptor::find(&format!(" {path}#Acme-NPU ")).unwrap().version(), "7.7");
    assert_says(
        &Adaptor::find(&format!("{path}#shm")).unwrap_err(),
        "the known ones are: acme_npu",
    );
}

#[test]
fn an_adaptor_is_found_however_it_spells_its_own_name() {
    let folder = tempdir().unwrap();
    build(&folder, "Acme-NPU", &[]);
    let search = format!(" {}\r", folder.path().display());
    let line = result(&[("CCLKIT_PLUGIN_PATH", &search), ("CCLKIT_ADAPTOR", "acme_npu")]);
    assert_eq!(line, "result [1.0]");
}

#[test]
fn a_buffer_stays_with_its_failed_call_when_the_log_panics() {
    let folder = tempdir().unwrap();
    let plugin = build(&folder, "tiny", &["ALL_REDUCE=fail"]);
    let [mut only] = start(&[("CCLKIT_ADAPTOR", &plugin)], ["sum-and-log-panics"]);
    assert_eq!(only.says("result"), "result all_reduce: link down (code 17)");
}

#[test]
fn a_broken_plugin_hides_no_other_and_is_never_replaced_by_a_bundled_one() {
    let folder = tempdir().unwrap();
    build(&folder, "tiny", &[]);
    let attempt = build(&folder, "sim", &[]);
    std::fs::write(folder.path().join("libcclkit_shm.so"), "not a library").unwrap();
    let search = format!(":{0}:{0}/.", folder.path().display());
    for (name, words) in [
        ("tiny", "result [1.0]"),
        ("shm", "libcclkit_shm.so: it is not a shared object"),
        ("sim", &format!("bundled and {attempt}")),
    ] {
        let line = result(&[("CCLKIT_PLUGIN_PATH", &search), ("CCLKIT_ADAPTOR", name)]);
        assert!(line.contains(words), "{line}");
    }
}

#[test]
fn a_vendors_error_in_init_reaches_every_rank_with_its_code_and_rank() {
    let folder = tempdir().unwrap();
    let ranks =
        start(&[("CCLKIT_ADAPTOR", &build(&folder, "tiny", &["FAILING_RANK=1"]))], ["pause"; 3]);
    let lines = ranks.map(|mut rank| rank.says("result"));
    let remote = "result init of \"tiny\": on rank 1: fan failure (code 4711)";
    assert_eq!(lines, [remote, "result init of \"tiny\": fan failure (code 4711)", remote]);
}

#[test]
fn a_rank_stuck_in_the_vendors_library_prints_who_died() {
    let folder = tempdir().unwrap();
    // Elsewhere a first call runs on a thread that the host can leave behind.
    let on_host = build(&folder, "tiny", &["FEATURES=1<<CCLKIT_FEATURE_HOST_MEMORY"]);
    let [mut stuck, mut victim] = start(&[("CCLKIT_ADAPTOR", &on_host)], ["sum", "stay"]);
    stuck.says("step sum");
    victim.says("step stay");
    std::thread::sleep(std::time::Duration::from_millis(500));
    drop(victim);
    assert!(stuck.says("rank 1 died").contains("rank 0 is stuck inside the adaptor"));
}

#[test]
fn a_loaded_plugins_events_reach_the_log() {
    let folder = tempdir().unwrap();
    let [mut in_c] = start(
        &[("CCLKIT_LOG", "info"), ("CCLKIT_ADAPTOR", &build(&folder, "tiny", &[]))],
        ["pause"],
    );
    in_c.says("tiny: hello from C");
    let shm = std::env::current_exe().unwrap().with_file_name("libcclkit_shm.so");
    let [mut in_rust] =
        start(&[("CCLKIT_LOG", "debug"), ("CCLKIT_ADAPTOR", shm.to_str().unwrap())], ["sum"]);
    in_rust.says("cclkit::plugin: cclkit_shm");
}

/// What the only rank of a job says last.
fn result(variables: &[(&str, &str)]) -> String {
    let [mut only] = start(variables, ["pause"]);
    only.says("result")
}

#[test]
fn a_plugin_that_dies_as_it_loads_harms_no_host_that_asked_for_another() {
    for death in ["ON_LOAD=abort()", "ON_LOAD=exit(0)", "ON_LOAD=*(volatile int *)8 = 0"] {
        let folder = tempdir().unwrap();
        build(&folder, "a_killer", &[death]);
        build(&folder, "tiny", &["OPTIONS=\"fans\""]);
        let misnamed = build(&folder, "inner", &[]);
        std::fs::rename(misnamed, folder.path().join("libcclkit_outer.so")).unwrap();
        let search = ("CCLKIT_PLUGIN_PATH", folder.path().to_str().unwrap());
        for (setting, words) in [
            (("CCLKIT_ADAPTOR", "shm"), "result [1.0]"),
            (("CCLKIT_ADAPTOR", "tiny"), "result [1.0]"),
            (("CCLKIT_ADAPTOR", "inner"), "result [1.0]"),
            (("CCLKIT_ADAPTOR", "timy"), "unknown adaptor \"timy\""),
            (("CCLKIT_OPTIONS", "fans=2"), "result [1.0]"),
            (("CCLKIT_OPTIONS", "fnas=2"), "no option \"fnas\""),
        ] {
            let line = result(&[search, setting]);
            assert!(line.contains(words), "{death}, {setting:?}: {line}");
        }
        let [mut only] = start(&[search, ("CCLKIT_ADAPTOR", "inner")], ["pause"]);
        let warning = only.says("cclkit: warning: ");
        assert!(warning.contains("a_killer.so: a constructor"), "{warning}");
    }
}

#[test]
fn a_plugin_that_nobody_asked_for_is_not_even_tried() {
    let folder = tempdir().unwrap();
    let mark = folder.path().join("loaded");
    build(&folder, "other", &[&format!("ON_LOAD=fopen({mark:?}, \"w\")")]);
    let search = ("CCLKIT_PLUGIN_PATH", folder.path().to_str().unwrap());
    assert_eq!(result(&[search]), "result [1.0]");
    assert!(!mark.exists());
    assert_eq!(result(&[search, ("CCLKIT_ADAPTOR", "other")]), "result [1.0]");
    assert!(mark.exists());
}

#[test]
fn the_plugin_of_a_bundled_adaptor_takes_its_place() {
    let folder = tempdir().unwrap();
    let shm = std::env::current_exe().unwrap().with_file_name("libcclkit_shm.so");
    std::os::unix::fs::symlink(shm, folder.path().join("libcclkit_shm.so")).unwrap();
    let search = ("CCLKIT_PLUGIN_PATH", folder.path().to_str().unwrap());
    let [mut first, _second] = start(&[search, ("CCLKIT_LOG", "info")], ["sum"; 2]);
    assert!(first.says("chose the adaptor").contains("libcclkit_shm.so"));
    assert_eq!(first.says("result"), "result [2.0]");
}

#[test]
fn an_adaptor_is_given_only_the_options_that_it_takes() {
    let folder = tempdir().unwrap();
    let plugin = build(&folder, "tiny", &["OPTIONS=\"cards,seed\""]);
    let options = "blocking=1,cards=0,1,seed=1,sim.seed=2,tiny.seed=3";
    let [mut only] = start(&[("CCLKIT_ADAPTOR", &plugin), ("CCLKIT_OPTIONS", options)], ["pause"]);
    for expected in
        ["open got cards=0,1", "open got seed=3", "init got cards=0,1", "init got seed=3"]
    {
        assert_eq!(only.says(" got "), format!("cclkit: warning: tiny: {expected}"));
    }
    assert_eq!(only.says("result"), "result [1.0]");
}

#[test]
fn a_misspelt_variable_is_named_at_the_first_call() {
    assert!(result(&[("CCLKIT_ADAPTER", "sim")]).contains("misspelt CCLKIT_ADAPTOR"));
}

#[test]
fn a_warning_leaves_the_global_subscriber_to_the_program() {
    let folder = tempdir().unwrap();
    let plugin = build(&folder, "tiny", &["ALL_REDUCE=fail", "OPTIONS=\"fans\""]);
    let variables = [("CCLKIT_ADAPTOR", &*plugin), ("CCLKIT_OPTIONS", "fans=2")];
    let [mut only] = start(&variables, ["sum-and-log-panics"]);
    only.says("cclkit: warning: tiny: open got fans=2");
    // The script's own subscriber panics with these words when it gets an event.
    only.says("on purpose");
}

#[test]
fn a_worker_has_the_stack_of_a_main_thread() {
    let folder = tempdir().unwrap();
    let adaptor = Adaptor::find(&build(&folder, "deep", &["ALL_REDUCE=deep"])).unwrap();
    let devices = [0, 1].map(|index| adaptor.open(&Open::new(index)).unwrap());
    let sum = |comm: &Communicator| {
        comm.spawn(|comm, stream| {
            let mut values = stream.upload(&[1.0f32])?;
            comm.all_reduce(&mut values, Op::Sum, stream)?;
            stream.download(&values)
        })
    };
    for comm in &Communicator::init_all(&devices, &Config::default()).unwrap() {
        assert_eq!(sum(comm).unwrap().wait().unwrap(), [1.0]);
    }
}
