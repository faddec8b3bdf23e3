//! Tries a plugin's file in a child process before this one loads it, since loading runs the file's
//! code, which may crash or hang.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use cclkit_host::{Error, PluginTrial, Result};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

unsafe extern "C" {
    /// As `atexit`, and the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

inventory::submit!(PluginTrial(|load, limit| {
    attempt(load, limit).map_err(|cause| Error::system("testing it in a separate process", cause))
}));

fn attempt(load: &dyn Fn(), limit: Duration) -> io::Result<Result<()>> {
    // A pipe carries the answer, since a host may ignore or reap its children.
    let (mut answer, mut answering) = io::pipe()?;
    rustix::io::ioctl_fionbio(&answer, true)?;
    // SAFETY: the child only loads the file, for which glibc resets its locks, and never returns.
    // If it meets a lock that another thread held, the time limit ends it.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            leave_the_host_behind();
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(load));
            let _ = answering.write(&[1]);
            exit_at_once(0, std::ptr::null_mut());
            unreachable!("the child has exited")
        }
        child => Pid::from_raw(child).expect("fork gives a positive id"),
    };
    let started = Instant::now();
    let (ending, help) = loop {
        let ending = match process::waitpid(Some(child), WaitOptions::NOHANG) {
            Ok(Some((_, status))) => {
                format!("ended its process ({})", ExitStatus::from_raw(status.as_raw()))
            }
            Err(_) => "ended its process".to_owned(),
            Ok(None) if started.elapsed() < limit => {
                std::thread::sleep(Duration::from_millis(2));
                continue;
            }
            Ok(None) => {
                // It is not waited for: one that is stuck inside a driver cannot be killed.
                process::kill_process(child, Signal::KILL)?;
                let help = "raise CCLKIT_TIMEOUT if it is only slow; otherwise the fault is";
                break (format!("did not return within {limit:?}"), help);
            }
        };
        if answer.read(&mut [0]).is_ok_and(|length| length == 1) {
            return Ok(Ok(()));
        }
        break (ending, "the fault is");
    };
    let error = Error::unavailable(format!(
        "a constructor or cclkit_plugin_entry {ending} while the plugin was being loaded"
    ));
    Ok(Err(error.with_help(format!(
        "{help} in the adaptor or its library; to find it, use a \
         debugger that follows child processes"
    ))))
}

/// However the child ends, it runs none of the host's handlers, and leaves no output or core file.
fn leave_the_host_behind() {
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    if let Ok(nowhere) = std::fs::File::create("/dev/null") {
        let _ = rustix::stdio::dup2_stdout(nowhere);
    }
    // SAFETY: the default action is valid for any signal, and the handler is a plain function.
    unsafe {
        for signal in 1..libc::SIGRTMIN() {
            libc::signal(signal, libc::SIG_DFL);
        }
        on_exit(exit_at_once, std::ptr::null_mut());
    }
}

extern "C" fn exit_at_once(status: c_int, _: *mut c_void) {
    // SAFETY: it ends the process, and touches nothing.
    unsafe { libc::_exit(status) }
}
