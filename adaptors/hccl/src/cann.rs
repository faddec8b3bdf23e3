//! Loads CANN's two libraries, and reads their result codes.

use std::{env, path::PathBuf};

use cclkit_adaptor::{Error, ErrorKind, Result};
use cclkit_nccl_like::{Search, SharedLibrary, text};

use crate::sys::{
    ACL_ERROR_REPEAT_INITIALIZE, ACL_ERROR_RT_MEMORY_ALLOCATION, Acl, Capture, HCCL_E_TIMEOUT, Hccl,
};

pub(crate) struct Cann {
    pub(crate) acl: Acl,
    pub(crate) capture: Option<Capture>,
    pub(crate) hccl: Hccl,
    pub(crate) file: SharedLibrary,
}

impl Cann {
    pub(crate) fn load() -> Result<Self> {
        let named = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"].iter().filter_map(env::var_os);
        let roots = [PathBuf::from("/usr/local")].into_iter().chain(env::home_dir());
        let usual = ["Ascend/cann", "Ascend/ascend-toolkit/latest"];
        let usual = roots.flat_map(|root| usual.map(|folder| root.join(folder)));
        let folders = named.map(PathBuf::from).chain(usual).map(|home| home.join("lib64"));
        let search = Search::new(&["libhccl.so"]).variable("CCLKIT_HCCL_LIBRARY").folders(folders);
        let help = "install CANN and source its set_env.sh, or set CCLKIT_HCCL_LIBRARY correctly";
        let file = search.load().map_err(|error| error.with_help(help))?;
        // SAFETY: the library has these prototypes.
        let hccl = unsafe { Hccl::load(&file) }?;
        let beside = Search::new(&["libascendcl.so"]).folders(file.path().parent());
        let acl = if file.exports("aclInit") { file.clone() } else { beside.load()? };
        // SAFETY: as above.
        let (acl, capture) = unsafe { (Acl::load(&acl)?, Capture::load(&acl).ok()) };
        Ok(Self { hccl, acl, capture, file })
    }

    pub(crate) fn start(&self) -> Result<()> {
        self.device_count()?;
        // SAFETY: it takes a null configuration.
        let code = unsafe { (self.acl.aclInit)(std::ptr::null()) };
        self.check("aclInit", if code == ACL_ERROR_REPEAT_INITIALIZE { 0 } else { code })
    }

    pub(crate) fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: it writes one number.
        let code = unsafe { (self.acl.aclrtGetDeviceCount)(&mut count) };
        let none = format!("{} finds no NPU", self.file.path().display());
        let error = Error::unavailable(none).with_vendor_code(code).with_help("see `npu-smi info`");
        if code == 0 && count > 0 { Ok(count as usize) } else { Err(error) }
    }

    pub(crate) fn check(&self, name: &str, code: i32) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: each returns null, or a string that lasts until this thread's next call.
        let parts = unsafe {
            let meaning = name.starts_with("Hccl").then(|| (self.hccl.HcclGetErrorString)(code));
            [
                Some(name.into()),
                meaning.and_then(|c| text(c)),
                text((self.acl.aclGetRecentErrMsg)()),
            ]
        };
        let message = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
        let exhausted = code == ACL_ERROR_RT_MEMORY_ALLOCATION;
        let kind = if exhausted { ErrorKind::OutOfMemory } else { ErrorKind::Vendor };
        let error = Error::new(kind, message).with_vendor_code(code);
        let late =
            "a peer did not arrive within HCCL_CONNECT_TIMEOUT; set it to 7200 on every rank";
        Err(if code == HCCL_E_TIMEOUT { error.with_help(late) } else { error })
    }
}
