//! A rank's process. Its standard input is a socket: the job comes in, and a line per row goes out.

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use cclkit::{Adaptor, Communicator, Config, Device, Error, Feature, Open, Result, UniqueId};
use cclkit_conformance::external::External;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::Method;
use crate::measure::{Bench, Measured};
use crate::plan::Point;

/// The only argument of an executable that is started as a rank.
pub(crate) const ARGUMENT: &str = "--as-bench-rank";

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) adaptor: String,
    pub(crate) options: String,
    pub(crate) timeout: Duration,
    pub(crate) id: Vec<u8>,
    pub(crate) rank: usize,
    /// Set if ranks share a device. Only a rank, with the adaptor's variables, knows if they may.
    pub(crate) shortage: Option<String>,
    pub(crate) cores: Option<Vec<usize>>,
    pub(crate) method: Method,
    pub(crate) buffer_bytes: usize,
    pub(crate) points: Vec<Point>,
}

/// A row, or the error that ended the rank.
pub(crate) type Answer = std::result::Result<Measured, String>;

/// A [`Sweep`](crate::Sweep) starts the running executable again as its ranks. Call this first in
/// `main`, and return what it gives.
pub fn run_if_rank() -> Option<ExitCode> {
    let is_rank =
        cclkit_launcher::program::arguments().next().is_some_and(|argument| argument == ARGUMENT);
    is_rank.then(|| if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::from(2) })
}

fn serve() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut answer =
        |answer: Answer| socket.write_all((serde_json::to_string(&answer)? + "\n").as_bytes());

    // The error goes out before the communicator is dropped, which the peers would report first.
    let bench = match prepare(&job) {
        Ok(bench) => bench,
        Err(error) => return answer(Err(error.to_string())),
    };
    for &point in &job.points {
        match bench.measure(point) {
            Ok(measured) => answer(Ok(measured))?,
            Err(error) => return answer(Err(error.to_string())),
        }
    }
    Ok(())
}

fn prepare(job: &Job) -> Result<Bench> {
    if let Some(cores) = &job.cores {
        let mut allowed = CpuSet::new();
        cores.iter().for_each(|&core| allowed.set(core));
        sched_setaffinity(None, &allowed).map_err(|cause| {
            Error::system(format!("binding to cores {cores:?}"), cause).with_help("use --no-bind")
        })?;
    }
    let (adaptor, mut config) = (Adaptor::find(&job.adaptor)?, Config::from_env()?);
    External::prepare_rank(&adaptor);
    (config.options, config.timeout) = (job.options.parse()?, job.timeout);
    let device = open(&adaptor, &config, job.rank, job.rank)?;
    if let Some(shortage) = &job.shortage
        && !device.capabilities().has(Feature::SharedDevice)
    {
        return Err(Error::unsupported(shortage).with_help("lower --ranks"));
    }
    let id = UniqueId::from_bytes(&job.id)?;
    let comm = Communicator::init(&device, &id, job.rank, job.method.ranks, &config)?;
    Bench::new(job.method, comm, job.buffer_bytes)
}

pub(crate) fn open(
    adaptor: &Adaptor,
    config: &Config,
    rank: usize,
    local_rank: usize,
) -> Result<Device> {
    let mut request = Open::new(adaptor.device_index(local_rank)?);
    (request.options, request.job_rank) = (config.options.clone(), Some(rank));
    adaptor.open(&request)
}
