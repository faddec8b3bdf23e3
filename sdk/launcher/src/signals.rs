//! The signals that a launcher gets, and the one that its children get when it dies.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{io, mem, ptr, thread};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use rustix::process::{Pid, Signal, getpid, getppid, set_parent_process_death_signal};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

pub(crate) enum Event {
    /// This child has ended or stopped. Others may have since.
    Child(Option<Pid>),
    /// Someone wants the job to end. The terminal tells every rank itself.
    Stop { signal: Signal, from_terminal: bool },
}

pub(crate) fn listen() -> io::Result<Receiver<Event>> {
    // Under `nohup`, the job outlives its terminal.
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    let wanted = [SIGCHLD, SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hangup);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        signals.forever().try_for_each(|info| {
            sender.send(match info.si_signo {
                // SAFETY: SIGCHLD fills this field.
                SIGCHLD => Event::Child(Pid::from_raw(unsafe { info.si_pid() })),
                number => Event::Stop {
                    signal: Signal::from_named_raw(number).unwrap_or(Signal::TERM),
                    from_terminal: info.si_code == libc::SI_KERNEL && number != SIGHUP,
                },
            })
        })
    })?;
    Ok(receiver)
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Has the kernel send `signal` to the command's process when the thread that starts it dies.
pub(crate) fn on_our_death(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(signal))?;
        // The parent may have died before that.
        if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(arrange) };
}
