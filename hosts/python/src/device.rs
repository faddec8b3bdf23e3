//! An open device, which all of a process's groups share.

use std::path::PathBuf;
use std::sync::Arc;

use cclkit::{Adaptor, Config, Feature, Open};
use cclkit_bridge::SharedDevice;
use pyo3::prelude::*;

use crate::error::OrRaise;

#[pyclass(frozen, module = "cclkit._native")]
pub(crate) struct Device {
    pub(crate) shared: Arc<SharedDevice>,
}

/// `CCLKIT_OPTIONS`, changed by `options`.
pub(crate) fn config_with(options: &[(String, String)]) -> cclkit::Result<Config> {
    // Some keys may be for the adaptors of vendors' wheels.
    cclkit::set_packaged_plugins(wheels_plugins);
    let mut config = Config::from_env()?;
    options.iter().for_each(|(key, value)| config.options.set(key, value));
    Ok(config)
}

fn wheels_plugins() -> Vec<PathBuf> {
    Python::attach(|py| {
        let files = || py.import("cclkit._vendors")?.call_method0("plugins")?.extract();
        files().map_err(|error: PyErr| error.write_unraisable(py, None)).unwrap_or_default()
    })
}

#[pymethods]
impl Device {
    /// Opens the device of `index`, or else that of `local_rank`.
    #[new]
    fn open(
        py: Python<'_>,
        adaptor: &str,
        index: Option<usize>,
        local_rank: usize,
        job_rank: usize,
        options: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let open = || {
            let (options, adaptor) = (config_with(&options)?.options, Adaptor::find(adaptor)?);
            let mut request =
                Open::new(index.map_or_else(|| adaptor.device_index(local_rank), Ok)?);
            (request.options, request.job_rank) = (options, Some(job_rank));
            adaptor.open(&request)
        };
        Ok(Self { shared: SharedDevice::new(py.detach(open).or_raise()?) })
    }

    #[getter]
    fn adaptor(&self) -> &str {
        self.shared.device.adaptor().name()
    }

    #[getter]
    fn index(&self) -> usize {
        self.shared.device.index()
    }

    #[getter]
    fn device_type(&self) -> Option<String> {
        self.shared.device.capabilities().device_type()
    }

    #[getter]
    fn adopts_streams(&self) -> bool {
        self.shared.device.capabilities().has(Feature::AdoptStream)
    }

    #[getter]
    fn detects_capture(&self) -> bool {
        self.shared.device.capabilities().detects_capture()
    }

    /// Whether calls only enqueue, at the latest once their connections are made.
    #[getter]
    fn enqueues(&self) -> bool {
        let has = |feature| self.shared.device.capabilities().has(feature);
        has(Feature::NeverBlocks) || has(Feature::BlocksOnlyOnFirstUse)
    }

    /// How many bytes of host memory have been copied to and from the device for calls.
    #[getter]
    fn staged_bytes(&self) -> usize {
        self.shared.staging.bytes_copied()
    }
}
