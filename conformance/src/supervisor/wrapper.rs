//! A program, such as a debugger, that one rank runs under.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cclkit::{Error, Result};

use crate::protocol::RANK_SOCKET_VARIABLE;

/// The words that go before one rank's command.
#[derive(Clone, Debug)]
pub struct Wrapper {
    words: Vec<String>,
    pub(crate) rank: usize,
}

impl Wrapper {
    /// Splits `command` into words as a shell does.
    pub fn new(command: &str, rank: usize) -> Result<Self> {
        let words = shlex::split(command.trim()).filter(|words| !words.is_empty());
        let words = words.ok_or_else(|| {
            Error::invalid_argument(format!(
                "the wrapper {command:?} is empty, or has an unclosed quote"
            ))
            .with_help("give a command as in --wrap 'gdb --args'")
        })?;
        Ok(Self { words, rank })
    }

    /// Starts `rank` under the wrapper, which keeps the terminal. So the rank cannot inherit its
    /// socket as standard input, and connects to one in a private folder.
    pub(super) fn start(
        &self,
        rank: &Command,
        interrupt: &AtomicBool,
    ) -> io::Result<(Child, UnixStream)> {
        let folder = tempfile::Builder::new().permissions(private()).tempdir()?;
        let path = folder.path().join("rank");
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).arg(rank.get_program()).args(rank.get_args());
        for (name, value) in rank.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let failure =
            |what: String| io::Error::other(format!("the wrapper {:?} {what}", self.words[0]));
        let child = command.env(RANK_SOCKET_VARIABLE, &path).spawn();
        let mut child = child.map_err(|cause| failure(format!("cannot be run: {cause}")))?;
        loop {
            if let Ok((socket, _)) = listener.accept() {
                return Ok((child, socket));
            }
            if interrupt.load(Ordering::Relaxed) {
                child.kill()?;
            }
            if let Some(status) = child.try_wait()? {
                return Err(failure(format!("ended ({status}) before it ran the rank")));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
