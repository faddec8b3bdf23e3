//! Making communicators. Init succeeds on every rank, or fails on every rank.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::{Communicator, Inner, Lane, Parts, agreement};
use crate::driver::CommHandle;
use crate::routes::{Native, Routes};
use crate::{
    Adaptor, Call, Config, Device, Error, ErrorKind, Launch, Open, Result, UniqueId, deferred,
    interruptible,
};
use cclkit_rendezvous::Session;
use cclkit_rendezvous::health::Summary;

impl Communicator {
    /// Joins the communicator that `id` names, and waits for the other ranks to.
    pub fn init(
        device: &Device,
        id: &UniqueId,
        rank: usize,
        world_size: usize,
        config: &Config,
    ) -> Result<Self> {
        tracing::debug!(rank, world_size, "joining {:?} at {id:?}", config.name);
        Session::join(id, rank, world_size, &config.of_session())
            .and_then(|session| Self::over(session, device, config))
            .map_err(|error| in_init(device.adaptor(), error))
    }

    /// Joins the other processes of a job that a [launcher](Launch) started, on the device of this
    /// one's local rank. With no launcher, this process is the only rank.
    pub fn from_launcher(adaptor: &Adaptor, config: &Config) -> Result<Self> {
        let (id, rank, world_size, local_rank) = match Launch::detect()? {
            Some(launch) => {
                let id =
                    launch.unique_id(config.timeout).map_err(|error| in_init(adaptor, error))?;
                (id, launch.rank, launch.world_size, launch.local_rank)
            }
            None => (UniqueId::at(Ipv4Addr::LOCALHOST.into())?, 0, 1, 0),
        };
        // Joining first lets the other ranks learn why this one has no device.
        let session = Session::join(&id, rank, world_size, &config.of_session())
            .map_err(|error| in_init(adaptor, error))?;
        let open = |index| {
            let mut request = Open::new(index);
            (request.options, request.job_rank) = (config.options.clone(), Some(rank));
            adaptor.open(&request)
        };
        let device = adaptor
            .device_index(local_rank)
            .and_then(open)
            .map_err(|error| agreement::refuse(&session, error))?;
        Self::over(session, &device, config).map_err(|error| in_init(adaptor, error))
    }

    /// One communicator with a rank on each of `devices`, all in this process. One thread drives
    /// them through [`spawn`](Self::spawn).
    pub fn init_all(devices: &[Device], config: &Config) -> Result<Vec<Self>> {
        if devices.is_empty() {
            return Err(Error::invalid_argument("a communicator needs at least one device"));
        }
        let id = &UniqueId::at(Ipv4Addr::LOCALHOST.into())?;
        std::thread::scope(|scope| {
            let start = |(rank, device)| {
                crate::thread_builder("cclkit-init").spawn_scoped(scope, move || {
                    Self::init(device, id, rank, devices.len(), config)
                })
            };
            let ranks = devices.iter().enumerate().map(start).collect::<Result<Vec<_>, _>>();
            let ranks = ranks.map_err(|cause| Error::system("starting a thread", cause))?;
            ranks
                .into_iter()
                .map(|rank| {
                    rank.join().unwrap_or_else(|_| {
                        Err(Error::new(
                            ErrorKind::Internal,
                            "creating the communicator crashed (a Rust panic)",
                        )
                        .with_help("this is a bug in cclkit; please report it"))
                    })
                })
                .collect()
        })
    }

    /// A new communicator over the ranks that pass the same `colour`, ordered by `key` and then by
    /// their rank here. Every rank calls this; one with no colour gets `None`.
    pub fn split(&self, colour: Option<u32>, key: i64, config: &Config) -> Result<Option<Self>> {
        let parts = self.parts();
        let guard = parts.main.enter(&self.0.health)?;
        if self.0.config.check {
            agreement::compare_calls(&parts.session, Summary::bare(Call::Split))?;
        }
        let session = parts.session.split(colour, key, &config.of_session());
        drop(guard);
        let child = session.and_then(|session| {
            session.map(|session| Self::over(session, self.device(), config)).transpose()
        });
        child.map_err(|error| error.context("split"))
    }

    pub(super) fn over(session: Session, device: &Device, config: &Config) -> Result<Self> {
        session.leave_first_at_exit();
        deferred::release_unused();
        let health = Arc::clone(session.health());
        let (rank, world_size, adaptor) =
            (health.record.rank, health.record.world_size, device.adaptor());
        tracing::info!(
            rank,
            world_size,
            adaptor = adaptor.name(),
            version = adaptor.version(),
            path = adaptor.origin(),
            library = ?adaptor.probe().ok().and_then(|library| library.path),
            device = device.index(),
            "init of communicator {:?}",
            config.name
        );
        adaptor
            .check_options(&config.options)
            .map_err(|error| agreement::refuse(&session, error))?;
        let (agreed, mut config) = agreement::agree(&session, device, config)?;
        let options = device.request().options.iter().chain(config.options.iter()).collect();
        config.options = adaptor.own_options(&options);
        tracing::debug!(rank, "all ranks are here and agree; calling the adaptor's init");

        let session = Arc::new(session);
        let handle = health.record.in_turn(|| init_adaptor(&session, device, &config));
        let handle = Arc::new(handle.map_err(|error| health.fail(error))?);
        health.watch(Arc::downgrade(&handle) as _, device.capabilities());
        let native = Native::new(Arc::clone(&handle), device, &health, agreed);
        let routes = Routes::new(native, config.strict).map_err(|error| health.fail(error));
        let routes = routes
            .and_then(|routes| session.share_addresses().map(|()| routes))
            .inspect_err(|_| {
                // Until it is aborted, releasing it may wait for a rank that never got this far.
                let (health, device) = (Arc::clone(&health), device.clone());
                deferred::release_when(Arc::clone(&handle), move |_| {
                    !device.handle().is_inherited() && health.is_aborted()
                });
            })?;
        tracing::debug!(rank, "communicator {:?} is ready", config.name);

        let lanes = if routes.transfers_are_independent() { world_size } else { 0 };
        let parts = Parts {
            main: Lane::default(),
            transfers: (0..lanes).map(|_| Default::default()).collect(),
            routes,
            session,
        };
        let (device, lost_ranks, parts) = (device.clone(), Default::default(), Some(parts));
        let inner = Arc::new(Inner { rank, world_size, device, config, health, lost_ranks, parts });
        let own = Arc::downgrade(&inner);
        inner.health.drain_with(move |deadline| {
            let Some(comm) = own.upgrade().map(Self) else { return true };
            let parts = comm.parts();
            parts
                .transfers
                .iter()
                .flatten()
                .chain([&parts.main])
                .all(|lane| lane.drains_by(deadline))
        });
        Ok(Self(inner))
    }

    /// Another of the adaptor's communicators over the same ranks, during a collective.
    pub(super) fn init_again(&self) -> Result<CommHandle> {
        tracing::debug!(rank = self.0.rank, "calling the adaptor's init for derived collectives");
        init_adaptor(&self.parts().session, self.device(), &self.0.config)
    }
}

fn init_adaptor(session: &Arc<Session>, device: &Device, config: &Config) -> Result<CommHandle> {
    let (health, is_interruptible) =
        (Arc::clone(session.health()), interruptible::is_needed(device));
    let (session, device, config) = (Arc::clone(session), device.clone(), config.clone());
    let (place, cancel) = ((health.record.rank, health.record.world_size), health.cancel);
    let init = move || CommHandle::init(device.handle(), place, &config, cancel, &*session);
    if is_interruptible { interruptible::run(&[health], init) } else { init() }
}

fn in_init(adaptor: &Adaptor, error: Error) -> Error {
    // A rank that runs out of files shows to the others only as a refused connection.
    let error = match error.kind() {
        ErrorKind::System | ErrorKind::Unavailable => cclkit_adaptor::limits::explain(error, 1),
        _ => error,
    };
    error.context(format_args!("init of {:?}", adaptor.name()))
}
