//! How texts cross the ABI: errors and facts on their way out of a plugin, options on their way in.

use std::ffi::{CString, c_char};

use cclkit_adaptor::abi::{
    CCLKIT_OK, cclkit_error, cclkit_facts, cclkit_options, cclkit_status, from_c_text, to_c_text,
};

use crate::{Error, ErrorKind, Options, Result};

#[repr(C)]
struct ErrorSink {
    raw: cclkit_error,
    reported: Option<Error>,
}

#[inline(always)]
pub(super) fn checked(call: impl FnOnce(*mut cclkit_error) -> cclkit_status) -> Result<()> {
    let mut sink = ErrorSink {
        raw: cclkit_error { size: size_of::<cclkit_error>(), report: Some(report) },
        reported: None,
    };
    match call((&raw mut sink).cast()) {
        CCLKIT_OK => Ok(()),
        status => Err(to_error(status, sink.reported)),
    }
}

#[cold]
fn to_error(status: cclkit_status, reported: Option<Error>) -> Error {
    // A newer plugin may know more kinds, and one in C may return its library's own code.
    let (kind, code) = match ErrorKind::from_code(status) {
        Ok(kind) => (kind, 0),
        Err(_) => (ErrorKind::Vendor, i64::from(status.cast_signed())),
    };
    let Some(reported) = reported else {
        return Error::new(kind, format!("the adaptor failed ({kind}) and gave no error message"))
            .with_vendor_code(code);
    };
    let code = reported.vendor_code().unwrap_or(code);
    let error = Error::new(kind, reported.message()).with_vendor_code(code);
    reported.help().into_iter().fold(error, Error::with_help)
}

unsafe extern "C" fn report(
    sink: *mut cclkit_error,
    vendor_code: i64,
    text: *const c_char,
    help: *const c_char,
) {
    // SAFETY: `checked` gave out this pointer to a whole sink, and the ABI covers the texts.
    unsafe {
        let error = Error::vendor(vendor_code, from_c_text(text).unwrap_or_default());
        let error = from_c_text(help).into_iter().fold(error, Error::with_help);
        (*sink.cast::<ErrorSink>()).reported = Some(error);
    }
}

#[repr(C)]
struct FactSink {
    raw: cclkit_facts,
    facts: Vec<(String, String)>,
}

pub(super) fn facts(
    call: impl FnOnce(*mut cclkit_facts) -> Result<()>,
) -> Result<Vec<(String, String)>> {
    let mut sink = FactSink {
        raw: cclkit_facts { size: size_of::<cclkit_facts>(), put: Some(put) },
        facts: Vec::new(),
    };
    call((&raw mut sink).cast())?;
    Ok(sink.facts)
}

unsafe extern "C" fn put(sink: *mut cclkit_facts, key: *const c_char, value: *const c_char) {
    // SAFETY: `facts` gave out this pointer to a whole sink, and the ABI covers the texts.
    unsafe {
        let fact = [key, value].map(|text| from_c_text(text).unwrap_or_default());
        (*sink.cast::<FactSink>()).facts.push(fact.into());
    }
}

pub(super) fn with_options<T>(options: &Options, call: impl FnOnce(&cclkit_options) -> T) -> T {
    let (keys, values): (Vec<CString>, Vec<CString>) =
        options.iter().map(|(key, value)| (to_c_text(key), to_c_text(value))).unzip();
    let [key_starts, value_starts] =
        [&keys, &values].map(|texts| texts.iter().map(|text| text.as_ptr()).collect::<Vec<_>>());
    call(&cclkit_options {
        size: size_of::<cclkit_options>(),
        count: keys.len(),
        keys: key_starts.as_ptr(),
        values: value_starts.as_ptr(),
    })
}
