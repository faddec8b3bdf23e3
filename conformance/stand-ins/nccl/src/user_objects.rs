//! What a graph owns. `cuStreamGetCaptureInfo_v2` is the name in CUDA 11.3 to 12, which later
//! drivers still export.

use std::ffi::{c_uint, c_void};

use stand_in_common::{Handles, exports, require, write};

use crate::capture::status;
use crate::cuda::{context, invalid, stream_on};
use crate::types::*;

static OBJECTS: Handles<UserObject> = Handles::new("user object", CUDA_ERROR_INVALID_VALUE);

struct UserObject {
    data: usize,
    destroy: unsafe extern "C" fn(*mut c_void),
}

impl Drop for UserObject {
    fn drop(&mut self) {
        // SAFETY: its maker gave the two together.
        unsafe { (self.destroy)(self.data as _) }
    }
}

exports! {
    /// A graph that is still being captured has the handle of its stream.
    fn cuStreamGetCaptureInfo_v2(
        stream: CUstream, found: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
        dependencies: *mut c_void, count: *mut usize,
    ) -> CUresult {
        let is_simple = id.is_null() && dependencies.is_null() && count.is_null();
        require(is_simple, CUDA_ERROR_INVALID_VALUE, "the stand-in gives only the status and the graph")?;
        write(found, status(&stream_on(context()?, stream)?)).and(write(graph, stream))
    }

    fn cuUserObjectCreate(
        object: *mut CUuserObject, data: *mut c_void, destroy: unsafe extern "C" fn(*mut c_void),
        references: c_uint, flags: c_uint,
    ) -> CUresult {
        require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE, "the flag is required")?;
        require(references == 1, CUDA_ERROR_INVALID_VALUE, "the stand-in counts one reference")?;
        write(object, OBJECTS.insert(UserObject { data: data as usize, destroy }))
    }

    fn cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, references: c_uint, flags: c_uint) -> CUresult {
        require((references, flags) == (1, 0), CUDA_ERROR_INVALID_VALUE, "the stand-in adds one reference")?;
        let retained = stream_on(context()?, graph)?.retained().map_err(invalid)?;
        retained.lock().push(Box::new(OBJECTS.get(object)?));
        Ok(())
    }

    fn cuUserObjectRelease(object: CUuserObject, references: c_uint) -> CUresult {
        require(references == 1, CUDA_ERROR_INVALID_VALUE, "the stand-in counts one reference")?;
        OBJECTS.remove(object).map(drop)
    }
}
