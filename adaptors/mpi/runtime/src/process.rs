//! MPI's life in this process: who initialises it, who may call it, and how it ends.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use cclkit_adaptor::{Error, ErrorKind, Result, tracing};
use cclkit_rendezvous::Pmi;
use parking_lot::Mutex;

use crate::library::answer;
use crate::sys::{Constants, Functions, THREAD_MULTIPLE, THREAD_SERIALIZED};
use crate::{Library, progress};

/// How long a process that exits with a failure waits for the others to finalise too.
const FAILED_EXIT_TIME: Duration = Duration::from_secs(5);

static STARTED: OnceLock<Result<Mpi>> = OnceLock::new();
static OWNER: Mutex<Option<Owner>> = Mutex::new(None);

/// An initialised MPI.
pub struct Mpi {
    pub library: &'static Library,
    /// This process's place in `MPI_COMM_WORLD`.
    pub rank: c_int,
    pub size: c_int,
    thread_level: c_int,
    /// Held during each call, below `MPI_THREAD_MULTIPLE`.
    call_lock: Mutex<()>,
    /// How many pieces of work are under way.
    users: AtomicUsize,
    abandoned: AtomicBool,
    exiting: AtomicBool,
}

/// The thread that initialised MPI, and so must be the one to finalise it.
struct Owner {
    finalise: Sender<()>,
    outcomes: Receiver<c_int>,
}

unsafe extern "C" {
    /// As `atexit`, and the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

impl Mpi {
    /// Initialises MPI unless the program has, which waits up to `limit` for every process of the
    /// job to do the same.
    pub fn start(limit: Duration) -> Result<&'static Self> {
        let library = Library::get()?;
        library.check_launcher()?;
        let mut is_first = false;
        let started = STARTED.get_or_init(|| {
            is_first = true;
            Self::join(library, limit)
        });
        let mpi = started.as_ref().map_err(Error::clone)?;
        if is_first && mpi.is_concurrent() {
            progress::start(library, || mpi.check_intact().is_ok())?;
        }
        Ok(mpi)
    }

    fn join(library: &'static Library, limit: Duration) -> Result<Self> {
        if library.is_finalised() {
            return Err(finalised());
        }
        let is_ours = !library.is_initialised();
        let path = library.path.display();
        tracing::info!(initialising = is_ours, "using {} in {path}", library.version());
        if is_ours {
            initialise(library, limit)?;
        }
        let (functions, world) = (&library.functions, library.constants.MPI_COMM_WORLD);
        // SAFETY: MPI is initialised, and each call writes one `int`.
        let (rank, size, thread_level) = unsafe {
            (
                answer(|rank| (functions.MPI_Comm_rank)(world, rank)),
                answer(|size| (functions.MPI_Comm_size)(world, size)),
                answer(|level| (functions.MPI_Query_thread)(level)),
            )
        };
        match Pmi::detect().and_then(|(_, world_size)| world_size) {
            Some(started) if size == 1 && started > 1 => Err(library.not_the_launchers(&format!(
                "it sees 1 process, and the launcher started {started}"
            ))),
            _ => {
                let (call_lock, users, abandoned, exiting) = Default::default();
                Ok(Self { library, rank, size, thread_level, call_lock, users, abandoned, exiting })
            }
        }
    }

    pub fn constants(&self) -> &'static Constants {
        &self.library.constants
    }

    /// Whether threads may be inside MPI at once.
    pub fn is_concurrent(&self) -> bool {
        self.thread_level >= THREAD_MULTIPLE
    }

    pub(crate) fn call(&self, name: &str, call: impl FnOnce(&Functions) -> c_int) -> Result<()> {
        let _call_lock = (!self.is_concurrent()).then(|| self.call_lock.lock());
        self.library.call(name, call)
    }

    /// Counts a user in. It must `leave`, even if this fails.
    pub(crate) fn enter(&self) -> Result<()> {
        self.users.fetch_add(1, SeqCst);
        if self.exiting.load(SeqCst) || self.library.is_finalised() {
            return Err(finalised());
        }
        // SAFETY: MPI is initialised, and any thread may ask this.
        let is_main =
            || answer(|flag| unsafe { (self.library.functions.MPI_Is_thread_main)(flag) });
        if self.thread_level < THREAD_SERIALIZED && is_main() == 0 {
            return Err(Error::invalid_argument(
                "the program initialised MPI for one thread, and this call is on another",
            )
            .with_help("call MPI_Init_thread with MPI_THREAD_MULTIPLE, or leave it to cclkit"));
        }
        self.check_intact()
    }

    pub(crate) fn leave(&self) {
        self.users.fetch_sub(1, SeqCst);
    }

    /// MPI cannot take a collective back, and any later call could move its data.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, SeqCst);
    }

    pub(crate) fn check_intact(&self) -> Result<()> {
        if self.abandoned.load(SeqCst) {
            let text = "this process cannot use MPI any more, since an earlier \
                 call failed before it was complete";
            return Err(Error::new(ErrorKind::Cancelled, text)
                .with_help("that call's error says why; start the job again"));
        }
        Ok(())
    }
}

fn finalised() -> Error {
    Error::invalid_argument("cclkit cannot use MPI, because MPI has been finalised")
        .with_help("call MPI_Finalize after the last use of cclkit")
}

fn initialise(library: &'static Library, limit: Duration) -> Result<()> {
    let ((finalise, asked), (report, outcomes)) = (mpsc::channel(), mpsc::channel());
    let Library { functions, constants, .. } = library;
    // SAFETY: one thread initialises MPI once, and finalises it when no work is under way.
    let own = move || unsafe {
        let code = (functions.MPI_Init_thread)(null_mut(), null_mut(), THREAD_MULTIPLE, &mut 0);
        if code == 0 {
            for comm in [constants.MPI_COMM_WORLD, constants.MPI_COMM_SELF] {
                (functions.MPI_Comm_set_errhandler)(comm, constants.MPI_ERRORS_RETURN);
            }
        }
        if report.send(code).is_ok() && asked.recv().is_ok() {
            let _ = report.send((functions.MPI_Finalize)());
        }
    };
    let thread = cclkit_adaptor::thread_builder("cclkit-mpi");
    thread
        .spawn(own)
        .map_err(|cause| Error::system("starting a thread for MPI_Init_thread", cause))?;
    let code = outcomes.recv_timeout(limit).map_err(|_| {
        Error::new(ErrorKind::Timeout, format!("MPI_Init_thread has not returned after {limit:?}"))
            .with_help("it waits for every process of the job: check that all of them get this far")
    })?;
    library.check("MPI_Init_thread", code)?;
    *OWNER.lock() = Some(Owner { finalise, outcomes });
    // SAFETY: the handler is a plain function, in code that is never unloaded.
    unsafe { on_exit(finalise_at_exit, std::process::id() as usize as *mut c_void) };
    Ok(())
}

/// A process that exits without finalising makes the launcher end the job, which is right when it
/// is in the middle of a call: the others could wait for it for ever.
extern "C" fn finalise_at_exit(status: c_int, process: *mut c_void) {
    let is_forked = process as usize != std::process::id() as usize;
    let Some(Ok(mpi)) = STARTED.get().filter(|_| !is_forked) else { return };
    mpi.exiting.store(true, SeqCst);
    progress::stop();
    if mpi.users.load(SeqCst) > 0 || mpi.check_intact().is_err() || mpi.library.is_finalised() {
        return;
    }
    if let Some(owner) = OWNER.lock().take().filter(|owner| owner.finalise.send(()).is_ok()) {
        let _ =
            owner.outcomes.recv_timeout(if status == 0 { Duration::MAX } else { FAILED_EXIT_TIME });
    }
}
