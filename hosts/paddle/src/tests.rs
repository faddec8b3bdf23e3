//! What Paddle itself never does to the plugin. `tests/` has the runs under Paddle.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use crate::dtype::{INT16, INT32};
use crate::entry::{FAILED, SUCCESS};
use crate::layout::Layout;
use crate::plugin::{Params, cclkit_paddle_fill_xccl, init_plugin};
use crate::xccl::RootId;
use crate::{memory, runtime, xccl};

const SIZE_IN_3_3: usize = 1128;

fn interface(size: usize) -> (Vec<usize>, Params) {
    let mut slots = vec![0; size / 8];
    slots[0] = size;
    let interface = slots.as_mut_ptr();
    (slots, Params { size: 96, interface, version: [0; 3], device_type: null() })
}

#[test]
fn every_entry_has_a_slot_and_every_xccl_slot_an_entry() {
    let layout = Layout::of_size(SIZE_IN_3_3).unwrap();
    for (name, _) in [runtime::ENTRIES, memory::ENTRIES, xccl::ENTRIES].concat() {
        assert!(layout.offset(name).unwrap() < SIZE_IN_3_3);
    }
    assert_eq!(include_str!("../layouts/3.3.txt").matches("xccl_").count(), xccl::ENTRIES.len());
}

#[test]
fn the_layouts_of_other_releases_are_refused_untouched() {
    for size in [920, 976, 1032, 1136] {
        let text = Layout::of_size(size).err().unwrap().to_string();
        assert!(text.contains(&format!("{size} bytes")) && text.contains("3.3"), "{text}");
        let (slots, mut params) = interface(size);
        // SAFETY: the interface has the size that it says.
        unsafe {
            init_plugin(Some(&mut params));
            assert!(!cclkit_paddle_fill_xccl(Some(&mut params), null()));
        }
        assert!(params.device_type.is_null() && slots[1..].iter().all(|&slot| slot == 0));
    }
}

#[test]
fn a_vendors_runtime_gets_groups_and_refusals_from_the_xccl_part() {
    extern "C" fn get_device(index: &mut c_int) -> c_int {
        *index = 0;
        SUCCESS
    }
    let (mut slots, mut params) = interface(SIZE_IN_3_3);
    let index = |name| Layout::of_size(SIZE_IN_3_3).unwrap().offset(name).unwrap() / 8;
    slots[index("get_device")] = get_device as *const () as usize;
    params.interface = slots.as_mut_ptr();
    // SAFETY: the interface has the size that it says.
    assert!(unsafe { cclkit_paddle_fill_xccl(Some(&mut params), c"shm".as_ptr()) });
    assert_eq!(slots.iter().filter(|&&slot| slot != 0).count(), 2 + xccl::ENTRIES.len());

    macro_rules! call {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            let slot = slots[index(stringify!($name))];
            // SAFETY: the arguments are those of the entry, and the buffers outlive the test's calls.
            unsafe { std::mem::transmute::<usize, extern "C" fn($($type),*) -> c_int>(slot)($($argument),*) }
        }};
    }
    let (mut bytes, mut comm) = ([0; 128], 0);
    let id = RootId { bytes: 128, data: bytes.as_mut_ptr() };
    let init = |rank, comm| call!(xccl_comm_init_rank(1 => usize, &id => &RootId, rank => usize, comm => *mut usize));
    assert_eq!(init(0, &raw mut comm), FAILED, "a garbled id");
    assert_eq!(call!(xccl_get_unique_id(&id => &RootId)), SUCCESS);
    assert_eq!([init(1, &raw mut comm), init(0, null_mut())], [FAILED; 2]);
    assert_eq!(init(0, &raw mut comm), SUCCESS);

    let (mut input, mut output) = (7, 0);
    let (from, to) = (&raw mut input, &raw mut output);
    let reduce = |send, dtype, op, root, comm| call!(xccl_reduce(send => *mut i32, to => *mut i32, 1 => usize, dtype => c_int, op => c_int, root => usize, comm => usize, 0 => usize));
    for (send, dtype, op, root, comm) in [
        (null_mut(), INT32, 0, 0, comm),
        (from, 16, 0, 0, comm),
        (from, INT16, 0, 0, comm),
        (from, INT32, 5, 0, comm),
        (from, INT32, 0, 1, comm),
        (from, INT32, 0, 0, 0),
    ] {
        assert_eq!(reduce(send, dtype, op, root, comm), FAILED);
    }
    assert_eq!(call!(xccl_group_end()), FAILED);
    assert_eq!([call!(xccl_group_start()), reduce(from, INT32, 0, 0, comm)], [SUCCESS; 2]);
    // SAFETY: it points to `output`.
    let read = || unsafe { *to };
    assert_eq!((read(), call!(xccl_group_end()), read()), (0, SUCCESS, 7));
    assert_eq!([(); 2].map(|()| call!(xccl_destroy_comm(comm => usize))), [SUCCESS, FAILED]);
}
