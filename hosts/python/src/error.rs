//! From the SDK's error to `cclkit.Error`.

use pyo3::prelude::*;

pyo3::import_exception!(cclkit._error, Error);

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for cclkit::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| {
            Error::new_err((error.to_string(), error.kind().name(), error.vendor_code()))
        })
    }
}
