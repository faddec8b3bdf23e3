//! A native call allocates nothing, in the host or in the shims.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cclkit::{Adaptor, Call, Collective, Communicator, Config, DType, Op, Open};
use cclkit_idle as _;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_native_call_allocates_nothing_on_either_layer() {
    // Bundled, so that the shims use this allocator too.
    let adaptor = Adaptor::find("idle").unwrap();
    let devices = [0, 1].map(|index| adaptor.open(&Open::new(index)).unwrap());
    let comms = Communicator::init_all(&devices, &Config::default()).unwrap();
    let (comm, stream) = (&comms[0], devices[0].create_stream().unwrap());
    let (memory, mut buffer) = (devices[0].alloc(8).unwrap(), stream.zeros::<f32>(2).unwrap());
    let call = Collective::new(Call::AllReduce, memory.as_ptr(), memory.as_ptr(), 2, DType::F32);
    let mut both = || {
        // SAFETY: the adaptor touches no memory.
        unsafe { comm.raw().collective(&call, &stream) }.unwrap();
        comm.all_reduce(&mut buffer, Op::Sum, &stream).unwrap();
    };
    // The first call introduces the stream to the communicator.
    both();
    let before = ALLOCATIONS.get();
    (0..100).for_each(|_| both());
    assert!(before > 0);
    assert_eq!(ALLOCATIONS.get(), before);
}
