//! Where sends and receives go. Paddle passes them on one by one, whether they are a program's
//! messages, a batch, or the parts of its gather and scatter; `process_group.py` says which.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::sync::Arc;

use cclkit::{Error, Progress, Result};
use cclkit_bridge::{Group, Member, Operation, Order, given};
use parking_lot::Mutex;

use crate::entry::answer;
use crate::pending;
use crate::runtime::plugin;

/// What a thread's transfers are.
#[derive(Clone, Copy)]
pub(crate) enum Routing {
    Direct,
    /// Held back until [`end_batch`].
    Batched,
    InCollective,
    Ignored,
}

thread_local! {
    pub(crate) static ROUTING: Cell<Routing> = const { Cell::new(Routing::Direct) };
    /// The transfers that are held back.
    static BATCH: RefCell<Group> = RefCell::default();
}

/// One of Paddle's groups.
pub(crate) struct Comm {
    /// Takes the transfers that collectives are made of, so that none matches a program's message.
    second: Mutex<Option<Arc<Member>>>,
    pub(crate) member: Arc<Member>,
}

impl Comm {
    pub(crate) fn new(member: Member) -> Self {
        Self { second: Mutex::new(None), member: Arc::new(member) }
    }

    /// Made at the first collective that needs it, since that is when every rank comes here.
    pub(crate) fn for_collectives(&self) -> Result<Arc<Member>> {
        let mut second = self.second.lock();
        if second.is_none() {
            *second = self.member.split(Some(0), 0, self.member.comm().config())?.map(Arc::new);
        }
        given(second.clone(), "the split's result")
    }
}

pub(crate) fn hold(member: &Arc<Member>, operation: Operation, order: Order) -> Result<()> {
    pending::before(&operation, member.comm())?;
    BATCH.with_borrow_mut(|group| group.add(member, operation, order))
}

pub(crate) extern "C" fn route(code: c_int) -> c_int {
    use Routing::*;
    answer("routing transfers", || {
        let routing = [Direct, Batched, InCollective, Ignored].get(code as usize).copied();
        ROUTING.set(routing.ok_or_else(|| {
            Error::invalid_argument(format!(
                "a bug in cclkit: {code} is not a known way to route Paddle's sends and receives"
            ))
        })?);
        Ok(())
    })
}

/// Starts the transfers that were held back: on their streams, or, if the program `has_tasks` to
/// wait for, perhaps beside them. Only then does it set `handle`.
///
/// # Safety
/// Their buffers and streams are as Paddle promises.
pub(crate) unsafe extern "C" fn end_batch(has_tasks: bool, handle: &mut usize) -> c_int {
    answer("send or recv", || {
        let group = BATCH.take();
        if !has_tasks || group.is_serial() || !plugin()?.owns_the_device() {
            // SAFETY: the caller's promise.
            return unsafe { group.launch() };
        }
        group.sync_streams()?;
        // SAFETY: the streams have passed earlier work, and all later work comes through the plugin.
        *handle = unsafe { pending::start(&group) }?;
        Ok(())
    })
}

/// Says whether what [`end_batch`] started beside the streams is over.
pub(crate) extern "C" fn progress(handle: usize, waits: bool, is_over: &mut bool) -> c_int {
    answer("send or recv", || {
        *is_over = pending::progress(handle, waits)? == Progress::Done;
        Ok(())
    })
}
