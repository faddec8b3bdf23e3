//! Inits and splits, which a group holds back and then runs together.

use std::collections::BTreeMap;
use std::sync::Arc;

use cclkit::{Device, Error, ErrorKind, Progress, Result, UniqueId};
use cclkit_bridge::{Member, guard};

use crate::comm::{COMMS, Comm};
use crate::config::Settings;
use crate::devices;

/// An init or a split that has yet to run.
pub(crate) struct Task {
    pub(crate) comm: Arc<Comm>,
    pub(crate) device: Device,
    /// The handle of the communicator that it occupies: a split's parent, or else its own.
    pub(crate) queue: usize,
    pub(crate) blocking: bool,
    pub(crate) join: Box<dyn FnOnce() -> Result<Option<Member>> + Send>,
}

impl Task {
    /// The task, and the handle of its communicator.
    pub(crate) fn init(
        device: Device,
        id: UniqueId,
        (rank, world_size): (usize, usize),
        Settings { mut config, blocking }: Settings,
    ) -> (Self, usize) {
        let (comm, own) = (Comm::new(&mut config), device.clone());
        let handle = COMMS.insert(Arc::clone(&comm));
        let join = Box::new(move || Member::init(&own, &id, rank, world_size, &config).map(Some));
        (Self { comm, device, queue: handle, blocking, join }, handle)
    }

    fn run(self) -> Result<()> {
        let _in_init = self.comm.in_init.lock();
        guard(self.join).transpose().map_or(Ok(()), |member| self.comm.end_init(member))
    }

    /// Its group failed, so it never runs.
    pub(crate) fn cancel(self, cause: &Error) {
        let _ = self.comm.end_init(Err(cause.clone()));
    }
}

/// Runs tasks beside each other, since they may be ranks of one communicator.
pub(crate) fn launch(mut tasks: Vec<Task>) -> Result<Progress> {
    tasks.iter().for_each(|task| devices::default_to(&task.device));
    let blocking = tasks.iter().any(|task| task.blocking);
    if blocking && tasks.len() == 1 {
        return tasks.remove(0).run().map(|()| Progress::Done);
    }
    let mut queues = BTreeMap::<usize, Vec<Task>>::new();
    tasks.into_iter().for_each(|task| queues.entry(task.queue).or_default().push(task));
    let start = |queue: Vec<Task>| {
        let run = || queue.into_iter().map(Task::run).reduce(Result::and).unwrap_or(Ok(()));
        let thread = cclkit::thread_builder("cclkit-init").spawn(run);
        thread.map_err(|cause| Error::system("starting a thread", cause))
    };
    let threads = queues.into_values().map(start).collect::<Result<Vec<_>>>()?;
    if !blocking {
        return Ok(Progress::Pending);
    }
    let panicked = |_| {
        Err(Error::new(ErrorKind::Internal, "creating the communicator crashed (a Rust panic)")
            .with_help("this is a bug in cclkit; please report it"))
    };
    let outcomes: Vec<_> =
        threads.into_iter().map(|one| one.join().unwrap_or_else(panicked)).collect();
    outcomes.into_iter().collect::<Result<()>>().map(|()| Progress::Done)
}
