//! The environment variables, for `cclkit --help` and for the manual's table.

/// Each row has the names, the default and the meaning. A test compares the names with those that
/// the source reads.
pub const VARIABLES: &[(&[&str], &str, &str)] = &[
    (
        &["CCLKIT_ADAPTOR"],
        "`shm`",
        "The command and the framework bridges use the adaptor with this name or path.",
    ),
    (
        &["CCLKIT_PLUGIN_PATH"],
        "",
        "cclkit searches these folders for plugins and profiles. Separate the folders with `:`.",
    ),
    (
        &["CCLKIT_OPTIONS"],
        "",
        "These are the adaptor's options, as `KEY=VALUE` pairs that are separated by commas. A \
         key that no adaptor accepts is an error.",
    ),
    (
        &["CCLKIT_LOG"],
        "Each warning is printed once",
        "This is the level of the log on standard error: `off`, `error`, `warn`, `info` (also \
         `1`), `debug` or `trace`. `info` names the adaptor at init, and `debug` gives each \
         call's route. If a Rust program has its own `tracing` subscriber, that subscriber gets \
         the events instead. When this variable is set, the program must install its subscriber \
         before it uses cclkit.",
    ),
    (
        &["CCLKIT_TIMEOUT"],
        "300",
        "This is the time limit for init, a blocked call or a wait. Give seconds, or a number \
         with a unit, such as `500ms` or `10min`.",
    ),
    (
        &["CCLKIT_STRICT"],
        "`0`",
        "With `1`, cclkit refuses calls that would be emulated through host memory.",
    ),
    (
        &["CCLKIT_CHECK"],
        "`0`",
        "With `1`, cclkit checks that all ranks make the same call before it transfers data. \
         Every collective then waits for all ranks.",
    ),
    (
        &["CCLKIT_ADDR"],
        "",
        "This is the address of rank 0, as `HOST[:PORT]`. The default port is 29600.",
    ),
    (
        &["CCLKIT_SECRET"],
        "",
        "The ranks authenticate each other with this secret when they meet through `CCLKIT_ADDR` \
         or a key-value store. Make it long and random.",
    ),
    (
        &["CCLKIT_NCCL_LIBRARY", "CCLKIT_HCCL_LIBRARY", "CCLKIT_MPI_LIBRARY", "CCLKIT_UCC_LIBRARY"],
        "cclkit searches for the library",
        "This is the path of the vendor's library, or of its folder. A profile, or an adaptor \
         that is built on `cclkit-nccl-like`, reads `CCLKIT_<NAME>_LIBRARY`. A profile also reads \
         `CCLKIT_<NAME>_RUNTIME_LIBRARY`.",
    ),
    (
        &["CCLKIT_DEVICE"],
        "",
        "This chooses a thread's device in programs that are written for NCCL.",
    ),
    (
        &["CCLKIT_RANK", "CCLKIT_LOCAL_RANK", "CCLKIT_WORLD_SIZE", "CCLKIT_JOB"],
        "",
        "These give the rank, the rank on this host, the world size and the job's name. `cclkit \
         run` sets them.",
    ),
    (
        &["CCLKIT_DEFECT"],
        "",
        "This chooses the deliberate bug in the plugin that tests the suite. That plugin is not \
         released, and this variable may change.",
    ),
];

pub(crate) fn help() -> String {
    let mut text = String::from("Environment variables:");
    for (names, default, meaning) in VARIABLES {
        let default =
            if default.is_empty() { String::new() } else { format!(" [default: {default}]") };
        text += &format!("\n  {}{default}\n          {meaning}", names.join(", "));
    }
    text
}
