//! A listener and its links under one `poll`, which no outside connection can stall.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use socket2::SockRef;

use super::codec::Secret;
use super::fork::NotInherited;
use super::link::Link;
use super::loss::End;
use super::message::Message;
use crate::{Error, Result};

/// Connections that have not shown the secret: how many the process keeps, and how many a listener
/// may keep even so. Beyond that the oldest goes.
pub(crate) const MAX_ANONYMOUS: usize = 128;
const ANONYMOUS_PER_LISTENER: usize = 16;
/// With this many that have sent no valid message, more callers wait in the kernel's queue.
const MAX_UNPROVEN: usize = 2 * MAX_ANONYMOUS;
const PROOF_TIME: Duration = Duration::from_secs(60);
const ACCEPTS_PER_POLL: usize = 16;

pub(crate) struct Listener {
    socket: NotInherited<TcpListener>,
    pub(crate) address: SocketAddr,
}

impl Listener {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        let bind = || {
            let socket = NotInherited::new(TcpListener::bind(address)?);
            // Every rank may connect at once.
            SockRef::from(&*socket).listen(libc::SOMAXCONN)?;
            socket.set_nonblocking(true)?;
            io::Result::Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().map_err(|cause| {
            Error::system(format_args!("listening on {address} for the other ranks"), cause)
        })
    }
}

/// Ends a [`Poller::poll`] from another thread.
pub(crate) struct Waker(OwnedFd);

impl Waker {
    pub(crate) fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(Self)
            .map_err(|cause| Error::system("making an eventfd", cause))
    }

    pub(crate) fn wake(&self) {
        // It fails only when the counter is full, which wakes the reader as well.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

static ANONYMOUS: AtomicUsize = AtomicUsize::new(0);

/// Counts in [`ANONYMOUS`] while it lives.
struct Anonymous(());

impl Anonymous {
    fn new() -> Self {
        ANONYMOUS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Anonymous {
    fn drop(&mut self) {
        ANONYMOUS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) type LinkId = u64;

pub(crate) struct Poller {
    /// Callers may come with any of these. It is never empty.
    secrets: Vec<Secret>,
    listener: Option<Listener>,
    links: BTreeMap<LinkId, Link>,
    unproven: BTreeMap<LinkId, Instant>,
    anonymous: BTreeMap<LinkId, Anonymous>,
    next_id: LinkId,
    is_quiet: bool,
    has_seen_other_secret: bool,
}

impl Poller {
    pub(crate) fn new(secret: Secret, listener: Option<Listener>) -> Self {
        let (links, unproven, anonymous, next_id, is_quiet, has_seen_other_secret) =
            Default::default();
        let secrets = vec![secret];
        Self {
            secrets,
            listener,
            links,
            unproven,
            anonymous,
            next_id,
            is_quiet,
            has_seen_other_secret,
        }
    }

    /// Closes the links.
    pub(crate) fn into_listener(self) -> Option<Listener> {
        self.listener
    }

    /// Whether the last poll found nothing to accept, read or write.
    pub(crate) fn is_quiet(&self) -> bool {
        self.is_quiet
    }

    /// Whether a caller has opened with one of the admitted secrets that is not the first.
    pub(crate) fn has_seen_other_secret(&self) -> bool {
        self.has_seen_other_secret
    }

    /// From now on callers need one of `secrets`, of which there is at least one.
    pub(crate) fn admit(&mut self, secrets: impl Iterator<Item = Secret>) {
        self.secrets.splice(.., secrets);
    }

    /// The secret of a link that is still open.
    pub(crate) fn secret_of(&self, id: LinkId) -> Option<Secret> {
        self.links.get(&id).map(Link::secret)
    }

    fn add(&mut self, link: Link) -> LinkId {
        self.next_id += 1;
        self.links.insert(self.next_id, link);
        self.next_id
    }

    /// It does not wait, so most failures come later, as the link's end.
    pub(crate) fn dial(&mut self, address: SocketAddr, first: &Message) -> io::Result<LinkId> {
        self.dial_with(self.secrets[0], address, first)
    }

    pub(crate) fn dial_with(
        &mut self,
        secret: Secret,
        address: SocketAddr,
        first: &Message,
    ) -> io::Result<LinkId> {
        let mut link = Link::start_connecting(address, secret)?;
        link.send(first);
        Ok(self.add(link))
    }

    pub(crate) fn send(&mut self, id: LinkId, message: &Message) {
        if let Some(link) = self.links.get_mut(&id) {
            link.send(message);
        }
    }

    /// Ends the link if the other host stays silent for `limit`.
    pub(crate) fn watch_host(&self, id: LinkId, limit: Duration) {
        if let Some(Err(error)) = self.links.get(&id).map(|link| link.watch_host(limit)) {
            cclkit_adaptor::tracing::warn!("turning on TCP keep-alive: {error}");
        }
    }

    pub(crate) fn close(&mut self, id: LinkId) {
        self.links.remove(&id);
        self.unproven.remove(&id);
        self.anonymous.remove(&id);
    }

    /// Hands a link over to the caller.
    pub(crate) fn release(&mut self, id: LinkId) -> Option<Link> {
        self.unproven.remove(&id);
        self.anonymous.remove(&id);
        self.links.remove(&id)
    }

    /// Closes everything, after the links in `keep` have delivered what was sent on them.
    pub(crate) fn close_all(mut self, keep: impl Fn(LinkId) -> bool, limit: Duration) {
        self.listener = None;
        self.links.retain(|&id, _| keep(id));
        let started = Instant::now();
        while let Some(left) =
            limit.checked_sub(started.elapsed()).filter(|_| !self.links.is_empty())
        {
            self.links.values().for_each(Link::finish);
            self.poll(left, None);
        }
    }

    /// Waits up to `limit`, and returns what arrived on each link. A link that ended is closed.
    pub(crate) fn poll(
        &mut self,
        limit: Duration,
        waker: Option<&Waker>,
    ) -> Vec<(LinkId, Result<Message, End>)> {
        let mut fds: Vec<PollFd<'_>> = self.links.values().map(Link::poll_fd).collect();
        let listener = self.listener.as_ref().filter(|_| self.unproven.len() < MAX_UNPROVEN);
        fds.extend(listener.map(|listener| PollFd::new(&*listener.socket, PollFlags::IN)));
        let is_listening = listener.is_some();
        fds.extend(waker.map(|waker| PollFd::new(&waker.0, PollFlags::IN)));
        // An interrupted poll returns nothing.
        self.is_quiet = poll(&mut fds, Timespec::try_from(limit).ok().as_ref()) == Ok(0);
        let mut ready =
            fds.iter().map(|fd| !fd.revents().is_empty()).collect::<Vec<_>>().into_iter();

        let mut arrivals = Vec::new();
        for (&id, link) in self.links.iter_mut().filter(|_| ready.next() == Some(true)) {
            if let Err(end) = link.pump(&self.secrets, |message| arrivals.push((id, Ok(message)))) {
                arrivals.push((id, Err(end)));
            }
            if link.is_opened() {
                self.anonymous.remove(&id);
                self.has_seen_other_secret |= link.secret() != self.secrets[0];
            }
        }
        for (id, arrival) in &arrivals {
            match arrival {
                Ok(_) => drop(self.unproven.remove(id)),
                Err(_) => self.close(*id),
            }
        }
        if is_listening && ready.next() == Some(true) {
            self.accept();
        }
        if let Some(waker) = waker.filter(|_| ready.next() == Some(true)) {
            let _ = rustix::io::read(&waker.0, &mut [0; 8]);
        }
        while let Some((&oldest, since)) = self.unproven.first_key_value()
            && since.elapsed() > PROOF_TIME
        {
            self.close(oldest);
        }
        while let Some((&oldest, _)) = self.anonymous.first_key_value()
            && self.anonymous.len() > ANONYMOUS_PER_LISTENER
            && ANONYMOUS.load(Ordering::Relaxed) > MAX_ANONYMOUS
        {
            self.close(oldest);
        }
        arrivals
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_POLL {
            let Some(listener) = &self.listener else { return };
            match listener
                .socket
                .accept()
                .and_then(|(socket, _)| Link::new(socket, self.secrets[0], false))
            {
                Ok(link) => {
                    let id = self.add(link);
                    self.unproven.insert(id, Instant::now());
                    self.anonymous.insert(id, Anonymous::new());
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let error = Error::system("accepting a connection from another rank", error);
                    cclkit_adaptor::tracing::warn!("{error}");
                    // With no descriptor left the listener stays ready, and the loop would spin.
                    return std::thread::sleep(Duration::from_millis(50));
                }
            }
        }
    }
}
