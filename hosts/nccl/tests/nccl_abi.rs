//! C programs on the shared object.

use std::process::Command;

use tempfile::TempDir;

struct Program(TempDir);

impl Program {
    fn build(flags: &[&str]) -> Self {
        Self::build_from("tests/program.c", flags)
    }

    fn build_from(source: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let libraries = [("libnccl_bridge.so", "libnccl.so.2"), ("libc_bridge.so", "libcclkit.so")];
        let libraries = libraries.map(|(built, name)| {
            let built = std::env::current_exe().unwrap().with_file_name(built);
            std::os::unix::fs::symlink(built, folder.path().join(name)).unwrap();
            folder.path().join(name)
        });
        succeeds(
            Command::new("cc")
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .args(["-std=c99", "-O1", "-Wall", "-Werror", "-Wl,--as-needed", source])
                .args(["-Itests", "-I../c/include", "-I../../sdk/adaptor/include"])
                .args(flags.iter().chain(&["-o"]))
                .arg(folder.path().join("program"))
                .args(libraries)
                .arg("-ldl"),
        );
        Self(folder)
    }

    fn command(&self, mode: &str, ranks: u32) -> Command {
        let mut command = Command::new(self.0.path().join("program"));
        command.args([mode, &ranks.to_string()]).env("LD_LIBRARY_PATH", self.0.path());
        command.envs([("CCLKIT_ADAPTOR", "shm"), ("CCLKIT_TIMEOUT", "120")]);
        command
    }
}

fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
}

fn passes_on_sim(modes: &[&str], variables: &[(&str, &str)]) {
    let program = Program::build(&["-DDEVICE_MEMORY"]);
    for mode in modes {
        succeeds(program.command(mode, 2).env("CCLKIT_ADAPTOR", "sim").envs(variables.to_vec()));
    }
}

#[test]
fn calls_on_host_memory_are_over_when_they_return() {
    let program = Program::build(&[]);
    for (mode, ranks) in [("processes", 1), ("processes", 3), ("one-thread", 3)] {
        succeeds(&mut program.command(mode, ranks));
    }
}

#[test]
fn device_memory_is_shared_with_the_c_api() {
    passes_on_sim(&["processes", "one-thread", "refusals"], &[]);
}

#[test]
fn calls_keep_the_order_of_the_programs_stream() {
    let options = ("CCLKIT_OPTIONS", "methods=all,features=never_blocks,delay_one_in=2");
    passes_on_sim(&["processes", "one-thread"], &[options, ("OWN_STREAM", "1")]);
}

#[test]
fn groups_in_opposite_orders_pass_a_device_that_takes_one_blocking_call_at_a_time() {
    passes_on_sim(&["processes"], &[("CCLKIT_OPTIONS", "blocking=true")]);
}

#[test]
fn a_cuda_program_gets_the_devices_that_it_selects_and_captures_an_all_to_all_on_one_buffer() {
    let program = Program::build_from("tests/with_runtime.c", &[]);
    let library = ("CCLKIT_NCCL_LIBRARY", stand_in_common::testing::library("nccl"));
    succeeds(program.command("cuda", 2).env("CCLKIT_ADAPTOR", "nccl").envs([library]));
}

#[test]
fn the_c_api_may_be_loaded_later_and_freeing_waits_for_calls() {
    let program = Program::build_from("tests/with_runtime.c", &[]);
    let options = "methods=all,latency_ms=300";
    succeeds(
        program.command("late", 1).envs([("CCLKIT_ADAPTOR", "sim"), ("CCLKIT_OPTIONS", options)]),
    );
}

#[test]
fn bad_input_gets_nccls_code_and_its_cause() {
    succeeds(&mut Program::build(&[]).command("refusals", 1));
}

#[test]
fn an_abort_ends_an_init_that_does_not_block() {
    succeeds(&mut Program::build(&[]).command("aborted-init", 2));
}

#[test]
fn a_communicator_is_shrunk_and_revoked_as_in_nccl() {
    succeeds(&mut Program::build(&[]).command("recovery", 3));
    passes_on_sim(&["recovery"], &[]);
}

#[test]
fn a_bad_setting_is_printed_with_its_name() {
    let program = Program::build(&[]);
    for name in ["CCLKIT_ADAPTOR", "CCLKIT_DEVICE"] {
        let output = program.command("processes", 1).env(name, "nonesuch").output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(errors.contains(&format!("ncclCommInitRank: {name}")), "{errors}");
    }
}

#[test]
fn the_nccl_adaptor_never_takes_this_library_for_nvidias() {
    let program = Program::build(&[]);
    let mut command = program.command("processes", 1);
    command.env("CCLKIT_NCCL_LIBRARY", program.0.path()).env("CCLKIT_ADAPTOR", "nccl");
    let errors = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(errors.contains("it is cclkit's own"), "{errors}");
}
