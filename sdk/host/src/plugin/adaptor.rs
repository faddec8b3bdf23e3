//! A loaded adaptor, before any device is open.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::driver::{DeviceHandle, Table};
use crate::{Error, Feature, Library, Open, RankEnvironment, Result};

/// A vendor's collective library, bundled in this program or loaded from a plugin.
#[derive(Clone)]
pub struct Adaptor {
    table: Arc<Table>,
    path: Option<PathBuf>,
    abi_version: (u32, u32),
}

impl Adaptor {
    pub(super) fn new(table: Table, path: Option<&Path>, abi_version: (u32, u32)) -> Self {
        Self { table: Arc::new(table), path: path.map(Path::to_owned), abi_version }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.table.name
    }

    /// Its own version, which is not its [library's](Self::probe).
    pub fn version(&self) -> &str {
        &self.table.version
    }

    /// The file that it came from, or `None` if it is bundled.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// What [`find`](Self::find) takes to load the same adaptor in another process.
    #[doc(hidden)]
    pub fn choice(&self) -> String {
        match (self.path(), &self.table.factory) {
            (Some(path), _) => format!("{}#{}", path.display(), self.name()),
            (None, Some((factory, _))) => factory.spec(),
            (None, None) => self.name().to_owned(),
        }
    }

    /// Whether it is compiled into this program, and so is in the program's own C table.
    #[doc(hidden)]
    pub fn is_compiled_in(&self) -> bool {
        self.path.is_none() && self.table.factory.is_none()
    }

    /// The major and minor version of the ABI that it was built for.
    pub fn abi_version(&self) -> (u32, u32) {
        self.abi_version
    }

    /// Finds the vendor's library.
    pub fn probe(&self) -> Result<Library> {
        self.table.probe()
    }

    /// How many devices there are, if the adaptor knows.
    pub fn device_count(&self) -> Result<Option<usize>> {
        self.table.device_count()
    }

    /// The device that the calling thread has selected in the vendor's runtime, if it has selected
    /// one and the adaptor can tell.
    pub fn current_device(&self) -> Result<Option<usize>> {
        self.table.current_device()
    }

    /// For the suite: selects the calling thread's device in the vendor's runtime.
    #[doc(hidden)]
    pub fn select_device(&self, index: usize) -> Result<()> {
        self.table.select_device(index)
    }

    /// The device of a process with this rank on its machine. Ranks beyond the devices start over.
    pub fn device_index(&self, local_rank: usize) -> Result<usize> {
        match self.device_count()? {
            Some(0) => Err(Error::unavailable(format!("adaptor {:?} sees no device", self.name()))
                .with_help("`cclkit doctor` shows what each adaptor finds")),
            Some(count) => Ok(local_rank % count),
            None => Ok(local_rank),
        }
    }

    /// Why `local_ranks` cannot run on this machine, should its devices not declare `shared_device`.
    #[doc(hidden)]
    pub fn device_shortage(&self, local_ranks: usize) -> Result<Option<String>> {
        Ok(self.device_count()?.filter(|&count| count < local_ranks).map(|count| {
            let plural = if count == 1 { "" } else { "s" };
            format!(
                "{local_ranks} ranks would share {count} device{plural}, and {:?} does not declare {}",
                self.name(),
                Feature::SharedDevice
            )
        }))
    }

    /// The variables that the process of `local_rank` needs, when `local_ranks` start on this
    /// machine.
    pub fn rank_environment(
        &self,
        local_rank: usize,
        local_ranks: usize,
    ) -> Result<RankEnvironment> {
        self.table.rank_environment(local_rank, local_ranks)
    }

    /// The slots of its table that are filled, and that a device which declares so much never uses.
    #[doc(hidden)]
    pub fn undeclared_slots(&self, declared: &crate::Capabilities) -> Vec<&'static str> {
        self.table.undeclared_slots(declared)
    }

    /// A device as the plugin has it, with nothing of the host's around it.
    #[doc(hidden)]
    pub fn open_unchecked(&self, request: &Open) -> Result<Arc<DeviceHandle>> {
        DeviceHandle::open(&self.table, request)
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    pub(crate) fn origin(&self) -> String {
        self.path().map_or("bundled".into(), |path| path.display().to_string())
    }
}

impl fmt::Debug for Adaptor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {} ({})", self.name(), self.version(), self.origin())
    }
}
