//! Small helps for calling C.

use std::ffi::{CStr, c_char};

use cclkit_adaptor::Result;

/// Declares a struct of C functions, and its `load`, which finds each by its name in a
/// [`SharedLibrary`](crate::SharedLibrary). The [crate's example](crate) has one.
#[macro_export]
macro_rules! functions {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {
            $(fn $function:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)+
        }
    ) => {
        $(#[$meta])*
        #[allow(non_snake_case, reason = "the fields have C's names")]
        #[derive(Clone, Copy)]
        $visibility struct $name {
            $($visibility $function: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)+
        }

        impl $name {
            /// Finds every function, or names the first that `library` lacks.
            ///
            /// # Safety
            /// The library's functions have the declared prototypes.
            $visibility unsafe fn load(library: &$crate::SharedLibrary) -> $crate::__Result<Self> {
                // SAFETY: the caller vouches for the prototypes.
                unsafe { Ok(Self { $($function: library.require(stringify!($function))?,)+ }) }
            }
        }
    };
}

/// What a C function writes through its out-parameter.
pub fn out<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// A copy of a C string, unless it is null or blank.
///
/// # Safety
/// `pointer` is null, or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for it.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(text.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}
