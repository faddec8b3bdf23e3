//! Turns Rust functions into NCCL's symbols.

/// Exports one C function as `ncclName`, and as `pncclName` for profilers that wrap the first.
macro_rules! export {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block) => {
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn plain($($argument: $type),*) -> $result $body
            #[unsafe(export_name = concat!("p", stringify!($name)))]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $result $body
        };
    };
}

/// Exports functions whose `Result` becomes an `ncclResult_t`.
macro_rules! exports {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $body:block)+) => {$(
        const _: () = {
            #[inline]
            extern "C" fn answer($($argument: $type),*) -> std::ffi::c_int {
                $crate::results::answer(stringify!($name), || -> $result { $body })
            }
            export!($name($($argument: $type),*) -> std::ffi::c_int { answer($($argument),*) });
        };
    )+};
}
