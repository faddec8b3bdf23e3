//! A process that makes `all_reduce` calls with whichever numbers its parent sends.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use cclkit::{Call, Collective, CopyKind, DType, Error, Memcpy, Progress, Result};
use cclkit_adaptor::{Adaptor, Cancel};
use cclkit_profile::Profile;
use rustix::process::{self, Resource, Rlimit, Signal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::meaning::{BYTES, COUNT, UNTOUCHED, input};

/// Marks such a process, whose standard input is a socket to its parent.
pub(super) const VARIABLE: &str = "_CCLKIT_TRY_NUMBERS";

/// The parent's first message: the profile, the rank and its device.
pub(super) type Start = (PathBuf, usize, usize);

/// Every message to the parent: an id or an output, or an error's text.
pub(super) type Answer = Result<Vec<u8>, String>;

/// One line of JSON per message.
pub(super) struct Link(pub(super) UnixStream);

impl Link {
    pub(super) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        writeln!(&self.0, "{}", serde_json::to_string(message)?)
    }

    /// Each side sends only in answer to the other, so no second message is ever waiting.
    pub(super) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut line = String::new();
        BufReader::new(&self.0).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

/// If this process was started as such a rank, serves its parent and exits.
pub(crate) fn serve_if_asked() {
    if std::env::var_os(VARIABLE).is_none() {
        return;
    }
    // A wrong number may well crash the library.
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    if let Ok(link) = io::stdin().as_fd().try_clone_to_owned().map(|socket| Link(socket.into()))
        && let Err(error) = serve(&link)
    {
        let _ = link.send(&Answer::Err(error.to_string()));
    }
    std::process::exit(0);
}

fn serve(link: &Link) -> Result<()> {
    static NEVER_RAISED: AtomicU32 = AtomicU32::new(0);
    let lost = |cause| Error::system("talking to the parent process, `cclkit doctor`", cause);
    let (profile, rank, index): Start = link.receive().map_err(lost)?;
    let device = Profile::read(&profile)?.open(index)?;
    let share = |id: &mut [u8]| {
        link.send(&Answer::Ok(id.to_vec())).map_err(lost)?;
        id.copy_from_slice(&link.receive::<Vec<u8>>().map_err(lost)?);
        Ok(())
    };
    let comm = device.join(rank, 2, Cancel::new(&NEVER_RAISED), &share)?;
    let (stream, send, recv) =
        (device.create_stream()?, device.alloc(BYTES)?, device.alloc(BYTES)?);
    let (input, untouched, mut output) = (input(rank), [UNTOUCHED; BYTES], vec![0_u8; BYTES]);
    let mut answer = Answer::Ok(Vec::new());
    loop {
        link.send(&answer).map_err(lost)?;
        let numbers = link.receive().map_err(lost)?;
        let call = Collective::new(Call::AllReduce, send, recv, COUNT, DType::U8);
        // SAFETY: every buffer has `BYTES`, and lives as long as the process serves.
        let mut reduce = || unsafe {
            let copy = |kind, dst, src: *const u8| {
                device.copy(Memcpy::new(kind, dst, src.cast(), BYTES), &stream)
            };
            copy(CopyKind::ToDevice, send, input.as_ptr())?;
            copy(CopyKind::ToDevice, recv, untouched.as_ptr())?;
            comm.all_reduce_by_numbers(call, numbers, &stream)?;
            copy(CopyKind::ToHost, output.as_mut_ptr().cast(), recv.cast())?;
            while device.stream_sync(&stream, Duration::MAX)? == Progress::Pending {}
            Ok(output.clone())
        };
        answer = reduce().map_err(|error: Error| error.to_string());
    }
}
