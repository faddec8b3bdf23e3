//! What a session's callers, its monitor and the exit handler share.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::health::{Health, Summary};
use crate::message::{Message, Placement};
use crate::poller::Waker;
use crate::root_server::HostedInit;
use crate::{Gathered, Result};

/// How long an error is held back for a monitor that is slow to pass it on.
const SPREAD_TIME: Duration = Duration::from_secs(2);

static SESSIONS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
/// The last process to start a session. Any other has only inherited them.
static SESSION_OWNER: AtomicU32 = AtomicU32::new(0);

thread_local!(pub(crate) static IS_MONITOR: Cell<bool> = const { Cell::new(false) });

/// From the caller to the monitor.
pub(crate) enum Command {
    Placement(Placement),
    /// Where every rank listens.
    Addresses(Vec<SocketAddr>),
    Exchange(Vec<u8>),
    Spread(Message),
    /// The sender is dropped once the failure, if any, has been written to every neighbour.
    Flush(Sender<Infallible>),
    Leave,
}

pub(crate) struct Shared {
    pub(crate) health: Arc<Health>,
    pub(crate) waker: Waker,
    commands: Sender<Command>,
    pub(crate) monitor: Mutex<Option<JoinHandle<()>>>,
    inbox: Mutex<Inbox>,
    inbox_changed: Condvar,
    spread: OnceLock<()>,
    /// The init that this rank joins, if this process hosts it.
    init: Option<HostedInit>,
    process: u32,
}

/// By rank: how many sends it is known to have made to this one, and whether it has left.
pub type Senders = BTreeMap<usize, (u64, bool)>;

/// From the monitor to the caller.
#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) placed: bool,
    pub(crate) gathered: Option<Gathered>,
    /// By sender.
    pub(crate) announced: BTreeMap<usize, VecDeque<Summary>>,
    pub(crate) senders: Senders,
}

impl Shared {
    pub(crate) fn new(
        health: Arc<Health>,
        commands: Sender<Command>,
        init: Option<HostedInit>,
    ) -> Result<Arc<Self>> {
        let shared = Arc::new(Self {
            health,
            waker: Waker::new()?,
            commands,
            monitor: Mutex::default(),
            inbox: Mutex::default(),
            inbox_changed: Condvar::new(),
            spread: OnceLock::new(),
            init,
            process: std::process::id(),
        });
        let weak = Arc::downgrade(&shared);
        shared.health.spread_with(move || weak.upgrade().iter().for_each(|it| it.spread_failure()));
        let mut sessions = SESSIONS.lock();
        if SESSION_OWNER.swap(shared.process, SeqCst) == 0 {
            install_exit_handler();
        }
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(&shared));
        Ok(shared)
    }

    pub(crate) fn post(&self, write: impl FnOnce(&mut Inbox)) {
        write(&mut self.inbox.lock());
        self.inbox_changed.notify_all();
    }

    pub(crate) fn senders(&self) -> Senders {
        self.inbox.lock().senders.clone()
    }

    /// Waits for a message, a failure, or the end of `limit`.
    fn take<T>(&self, limit: Duration, mut read: impl FnMut(&mut Inbox) -> Option<T>) -> Option<T> {
        let (mut inbox, deadline) = (self.inbox.lock(), Instant::now() + limit);
        loop {
            let found = read(&mut inbox);
            if found.is_some() || self.health.failure().is_some() || Instant::now() >= deadline {
                return found;
            }
            self.inbox_changed.wait_until(&mut inbox, deadline);
        }
    }

    /// The watchdog times this wait, and its failure ends it.
    pub(crate) fn wait_for<T>(&self, mut read: impl FnMut(&mut Inbox) -> Option<T>) -> Result<T> {
        let _timed = self.health.record.begin_wait(Instant::now());
        let mut found = None;
        while found.is_none() {
            found = self.take(Duration::from_secs(1), &mut read);
            if self.health.failure().is_some() {
                break;
            }
        }
        found.ok_or_else(|| self.health.check().expect_err("a wait ends on a message or a failure"))
    }

    pub(crate) fn is_placed_or_failed(&self) -> bool {
        self.inbox.lock().placed || self.health.failure().is_some()
    }

    /// Whether this rank has its place within `limit`.
    pub(crate) fn wait_for_place(&self, limit: Duration) -> Result<bool> {
        match self.take(limit, |inbox| inbox.placed.then_some(())) {
            Some(()) => Ok(true),
            None => self.health.check().map(|()| false),
        }
    }

    pub(crate) fn command(&self, command: Command) {
        // The monitor is gone only when the process is exiting.
        let _ = self.commands.send(command);
        self.waker.wake();
    }

    /// Returns once the other ranks would learn of the failure even if this process ended. Its
    /// other communicators pass the cause on too, for their ranks to give if it does.
    fn spread_failure(&self) {
        let Some(failure) = self.health.failure() else { return };
        if IS_MONITOR.get() || self.spread.get().is_some() {
            return;
        }
        self.spread.get_or_init(|| {
            if self.process != std::process::id() {
                return;
            }
            let (done, all_done) = mpsc::channel();
            let text = format!("{:?} failed: {}", self.health.name, failure.to_error().message());
            for other in sessions().iter().filter(|other| other.spread.get().is_none()) {
                other.command(Command::Spread(Message::FailedElsewhere(text.clone())));
                other.command(Command::Flush(done.clone()));
            }
            self.command(Command::Flush(done));
            let _: Result<Infallible, _> = all_done.recv_timeout(SPREAD_TIME);
            self.wait_for_replies();
        });
    }

    /// Returns once a root server in this process has told the ranks what it has to.
    pub(crate) fn wait_for_replies(&self) {
        let started = Instant::now();
        while self.init.as_ref().is_some_and(HostedInit::has_replies)
            && started.elapsed() < SPREAD_TIME
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub(crate) fn leave(&self) {
        if let Some(monitor) = self.monitor.lock().take() {
            self.command(Command::Leave);
            let _ = monitor.join();
        }
    }
}

/// This process's sessions, without those of the parent that forked it.
fn sessions() -> Vec<Arc<Shared>> {
    let (sessions, process) = (SESSIONS.lock(), std::process::id());
    sessions.iter().filter_map(Weak::upgrade).filter(|it| it.process == process).collect()
}

/// Without it an `exit` would look like a death. Handlers run last to first, and this one does
/// nothing the second time.
pub(crate) fn install_exit_handler() {
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(leave_at_exit) };
}

extern "C" fn leave_at_exit() {
    if SESSION_OWNER.load(SeqCst) == std::process::id() {
        let own = sessions();
        SESSIONS.lock().clear();
        for session in own {
            session.health.fail_if_unfinished();
            session.leave();
        }
    }
}
