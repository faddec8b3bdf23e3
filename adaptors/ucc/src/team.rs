//! A UCC team, in a context of its own.
//!
//! Only the team gets the bootstrap. A context that has one waits for all ranks when it is
//! destroyed, and makes UCX abort the process when a peer dies.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cclkit_adaptor::{Bootstrap, Error, Init, Result, tracing};
use parking_lot::Mutex;

use crate::library::{Ucc, call};
use crate::log;
use crate::sys::*;

/// Dropping it waits until each peer has taken what was sent to it, or is gone.
pub(crate) struct Team {
    ucc: &'static Ucc,
    context: ucc_context_h,
    /// Null until it is complete.
    team: ucc_team_h,
}

// SAFETY: any thread may use a context, and `&mut` keeps it to one at a time.
unsafe impl Send for Team {}

/// A collective that has been posted.
pub(crate) struct Request(ucc_coll_req_h);

/// What UCC's callbacks reach while a team is made.
struct Exchange<'a> {
    bootstrap: &'a dyn Bootstrap,
    failure: Cell<Option<Error>>,
}

impl Team {
    pub(crate) fn join(ucc: &'static Ucc, init: &Init<'_>) -> Result<Self> {
        let mut joined = Self { ucc, context: create_context(ucc)?, team: null_mut() };
        let exchange = Exchange { bootstrap: init.bootstrap, failure: Cell::new(None) };
        let (functions, mut team) = (&ucc.functions, null_mut());
        // SAFETY: UCC reads only the fields that the mask names, and uses `exchange` only in here.
        let mut create = || unsafe {
            let parameters = ucc_team_params {
                mask: (UCC_TEAM_PARAM_FIELD_OOB | UCC_TEAM_PARAM_FIELD_ID).into(),
                oob: ucc_oob_coll {
                    allgather: Some(all_gather),
                    req_test: Some(is_finished),
                    req_free: Some(is_finished),
                    coll_info: (&raw const exchange).cast_mut().cast(),
                    n_oob_eps: init.world_size as u32,
                    oob_ep: init.rank as u32,
                },
                // It is the context's only team, so the ranks need not agree on a free id.
                id: 1,
                ..std::mem::zeroed()
            };
            call!(functions, ucc_team_create_post(&mut joined.context, 1, &parameters, &mut team))?;
            while !call!(functions, ucc_team_create_test(team))? {
                init.cancel.check()?;
                joined.progress()?;
                std::thread::yield_now();
            }
            Ok(())
        };
        create().map_err(|error: Error| exchange.failure.take().unwrap_or(error))?;
        joined.team = team;
        Ok(joined)
    }

    /// # Safety
    /// All that `arguments` point to stays valid until the request finishes, or the team's last use.
    pub(crate) unsafe fn post(&mut self, mut arguments: ucc_coll_args) -> Result<Request> {
        let (functions, mut request) = (&self.ucc.functions, null_mut());
        // SAFETY: the caller's promise.
        log::checked(|| unsafe {
            call!(functions, ucc_collective_init(&mut arguments, &mut request, self.team))?;
            call!(functions, ucc_collective_post(request)).map(|_| Request(request))
        })
    }

    pub(crate) fn progress(&mut self) -> Result<()> {
        // SAFETY: the context is live.
        log::checked(|| unsafe { call!(self.ucc.functions, ucc_context_progress(self.context)) })
            .map(drop)
    }

    /// Releases `request` if it has finished, and otherwise gives it back.
    ///
    /// # Safety
    /// It is one of this team's.
    pub(crate) unsafe fn finish(&mut self, request: Request) -> Result<Option<Request>> {
        let functions = &self.ucc.functions;
        // SAFETY: the request is live, and only calls on this team change it.
        unsafe {
            if !functions.check("ucc_collective_test", (*request.0).status)? {
                return Ok(Some(request));
            }
            call!(functions, ucc_collective_finalize(request.0)).map(|_| None)
        }
    }

    fn destroy(&mut self) -> Result<()> {
        let functions = &self.ucc.functions;
        // SAFETY: neither handle is used again.
        unsafe {
            while !self.team.is_null() && !call!(functions, ucc_team_destroy(self.team))? {
                self.progress()?;
            }
            call!(functions, ucc_context_destroy(self.context)).map(drop)
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if let Err(error) = self.destroy() {
            tracing::debug!("leaking a UCC team: {error}");
        }
    }
}

fn create_context(ucc: &Ucc) -> Result<ucc_context_h> {
    /// UCC reads its settings into tables that all contexts share.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock();
    let (functions, mut config, mut context) = (&ucc.functions, null_mut(), null_mut());
    // By default, only one in a thousand calls makes progress in an idle context.
    let (name, value) = (c"THROTTLE_PROGRESS".as_ptr(), c"0".as_ptr());
    // SAFETY: the mask of zero names no field, and the config lives until the context is made.
    let created = unsafe {
        call!(functions, ucc_context_config_read(ucc.handle, null(), &mut config))?;
        let parameters = std::mem::zeroed();
        let created = call!(functions, ucc_context_config_modify(config, null(), name, value))
            .and_then(|_| {
                call!(functions, ucc_context_create(ucc.handle, &parameters, config, &mut context))
            });
        (functions.ucc_context_config_release)(config);
        created
    };
    created.map(|_| context).map_err(|error| {
        error.with_help("see UCC's own output, and check UCX_TLS, UCX_NET_DEVICES and `ulimit -n`")
    })
}

unsafe extern "C" fn all_gather(
    own: *mut c_void,
    all: *mut c_void,
    bytes: usize,
    exchange: *mut c_void,
    request: *mut *mut c_void,
) -> ucc_status_t {
    // SAFETY: UCC passes `coll_info` back, with `bytes` to read, and room for as many from each rank.
    unsafe {
        // UCC takes a null request for none.
        *request = exchange;
        let exchange = &*exchange.cast::<Exchange<'_>>();
        let failure =
            match exchange.bootstrap.all_gather(std::slice::from_raw_parts(own.cast(), bytes)) {
                Ok(parts) if parts.iter().all(|part| part.len() == bytes) => {
                    let parts = parts.concat();
                    all.copy_from_nonoverlapping(parts.as_ptr().cast(), parts.len());
                    return UCC_OK;
                }
                Ok(_) => Error::unsupported("the ranks have different versions of UCC")
                    .with_help("install the same version of UCC on every machine"),
                Err(error) => error,
            };
        exchange.failure.set(Some(failure));
        UCC_ERR_NO_MESSAGE
    }
}

/// An all-gather is over when it returns.
extern "C" fn is_finished(_request: *mut c_void) -> ucc_status_t {
    UCC_OK
}
