//! The Python process that has imported PyTorch. A command starts it, and its ranks share it.

use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{OnceLock, mpsc};
use std::{env, io};

use cclkit_adaptor::{Error, Library, Result};

use crate::channel::Channel;

/// Tells a rank the name of the server's socket.
const VARIABLE: &str = "_CCLKIT_TORCH_SERVER";

/// Keeps the sources out of lists of processes, and the working folder from hiding a module.
const MAIN: &str = "import os, sys
sys.path[:] = filter(None, sys.path)
exec(os.environ.pop('_CCLKIT_TORCH_MAIN'))";

/// Each after those that it imports.
const MODULES: [(&str, &str); 4] = [
    ("cclkit_device", include_str!("python/cclkit_device.py")),
    ("cclkit_groups", include_str!("python/cclkit_groups.py")),
    ("cclkit_calls", include_str!("python/cclkit_calls.py")),
    ("cclkit_worker", include_str!("python/cclkit_worker.py")),
];

/// What leads another process to this one's server.
pub(crate) fn variable() -> Result<(String, String)> {
    Ok((VARIABLE.to_owned(), socket_name()?))
}

/// A new connection, and the server's PyTorch.
pub(crate) fn connect() -> Result<(Channel, Library)> {
    let ended = || {
        Error::unavailable("Python ended before it had imported PyTorch")
            .with_help("see why with: python3 -X faulthandler -c 'import torch'")
    };
    let mut channel = Channel::new(dial(&socket_name()?).map_err(|_| ended())?);
    let (path, version): (String, String) = channel.answer().map_err(|_| ended())??;
    let mut library = Library::default();
    (library.path, library.version) = (Some(path.into()), Some(version));
    Ok((channel, library))
}

fn socket_name() -> Result<String> {
    static NAME: OnceLock<Result<String>> = OnceLock::new();
    let inherited = || env::var(VARIABLE).ok().filter(|name| dial(name).is_ok());
    NAME.get_or_init(|| inherited().map_or_else(start, Ok)).clone()
}

fn dial(name: &str) -> io::Result<UnixStream> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    // Any user may take the name of a server that has ended.
    let is_ours = rustix::net::sockopt::socket_peercred(&socket)?.uid == rustix::process::geteuid();
    is_ours.then_some(socket).ok_or_else(|| io::ErrorKind::PermissionDenied.into())
}

/// Returns at once: connections wait until the server has imported PyTorch.
fn start() -> Result<String> {
    let failed = |cause: io::Error| Error::system("starting Python", cause);
    let number =
        getrandom::u64().map_err(|cause| Error::system("generating a random name", cause))?;
    let name = format!("cclkit-torch-{number:016x}");
    let address = SocketAddr::from_abstract_name(&name).map_err(failed)?;
    let listener = UnixListener::bind_addr(&address).map_err(failed)?;

    let python = cclkit_launcher::program::interpreter().unwrap_or("python3".as_ref());
    let mut command = Command::new(python);
    command.args(["-u", "-c", MAIN, &std::process::id().to_string()]).process_group(0);
    command.env("_CCLKIT_TORCH_MAIN", include_str!("python/fork_server.py"));
    command.env("_CCLKIT_TORCH_MODULES", serde_json::json!(MODULES).to_string());
    // As torchrun does, since the ranks share the machine's cores.
    command.env("OMP_NUM_THREADS", env::var_os("OMP_NUM_THREADS").unwrap_or("1".into()));
    command.stdin(OwnedFd::from(listener)).stdout(io::stderr());

    // The server dies with the thread that starts it, so that thread must stay.
    let (sender, outcome) = mpsc::channel();
    let keep = move || {
        let spawned = command.spawn();
        drop(command);
        match spawned {
            Ok(mut server) => drop((sender.send(Ok(())), server.wait())),
            Err(cause) => drop(sender.send(Err(cause))),
        }
    };
    std::thread::Builder::new().name("cclkit-python".into()).spawn(keep).map_err(failed)?;
    outcome.recv().unwrap_or_else(|cause| Err(io::Error::other(cause))).map_err(|cause| {
        Error::unavailable(format!("cannot run {}: {cause}", python.display()))
            .with_help("activate a Python environment with PyTorch, so that its python3 is on PATH")
    })?;
    Ok(name)
}
