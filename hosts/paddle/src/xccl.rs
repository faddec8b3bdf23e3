//! The `xccl_*` entries.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use cclkit::{Call, Collective, Config, Error, Result, Transfer, UniqueId};
use cclkit_bridge::{Group, Handles, Member, Operation, array, given, report};

use crate::dtype::{as_data, reduction};
use crate::pending;
use crate::runtime::plugin;
use crate::transfers::{Comm, ROUTING, Routing, hold};

/// `C_CCLRootId`.
#[repr(C)]
pub(crate) struct RootId {
    pub(crate) bytes: usize,
    pub(crate) data: *mut u8,
}

static COMMS: Handles<Comm> = Handles::new("communicator");

thread_local! {
    /// How many groups are open, and what they hold.
    static GROUP: RefCell<(usize, Group)> = RefCell::default();
}

/// Makes calls together: now, or at the end of the open group.
///
/// # Safety
/// The buffers and the stream are as Paddle promises.
unsafe fn launch(operations: &[Operation], member: &Arc<Member>, stream: usize) -> Result<()> {
    operations.iter().try_for_each(|operation| pending::before(operation, member.comm()))?;
    // SAFETY: the caller's promise.
    let order = unsafe { plugin()?.order(member.comm().device(), stream) }?;
    let add = |group: &mut Group| {
        operations
            .iter()
            .try_for_each(|operation| group.add(member, operation.clone(), order.clone()))
    };
    if let Some(added) = GROUP.with_borrow_mut(|(depth, group)| (*depth > 0).then(|| add(group))) {
        return added;
    }
    if let [operation] = operations {
        // SAFETY: the caller's promise.
        return unsafe { member.call(operation, &order) };
    }
    let mut group = Group::default();
    add(&mut group)?;
    // SAFETY: the caller's promise.
    unsafe { group.launch() }
}

/// # Safety
/// As for [`launch`].
unsafe fn transfer(operation: Operation, comm: usize, stream: usize) -> Result<()> {
    let comm = COMMS.get(comm)?;
    // SAFETY: the caller's promise.
    unsafe {
        match ROUTING.get() {
            Routing::Direct => launch(&[operation], &comm.member, stream),
            Routing::InCollective => launch(&[operation], &comm.for_collectives()?, stream),
            Routing::Batched => {
                let order = plugin()?.order(comm.member.comm().device(), stream)?;
                hold(&comm.member, operation, order)
            }
            Routing::Ignored => Ok(()),
        }
    }
}

/// # Safety
/// As for [`launch`].
unsafe fn collective(
    call: Call,
    (send, recv, count, code): (*const c_void, *mut c_void, usize, c_int),
    op: Option<c_int>,
    root: usize,
    comm: usize,
    stream: usize,
) -> Result<()> {
    let (dtype, count) = as_data(code, count)?;
    let call = Collective::new(call, send, recv, count, dtype).with_root(root);
    let op = op.map(|op| reduction(op, code)).transpose()?;
    let operation = Operation::Collective(op.map_or(call, |op| call.with_op(op)));
    // SAFETY: the caller's promise.
    unsafe { launch(&[operation], &COMMS.get(comm)?.member, stream) }
}

fn send(buffer: *const c_void, count: usize, code: c_int, peer: usize) -> Result<Operation> {
    let (dtype, count) = as_data(code, count)?;
    Ok(Operation::Transfer(Transfer::send(buffer, count, dtype, peer)))
}

fn recv(buffer: *mut c_void, count: usize, code: c_int, peer: usize) -> Result<Operation> {
    let (dtype, count) = as_data(code, count)?;
    Ok(Operation::Transfer(Transfer::recv(buffer, count, dtype, peer)))
}

/// As `entries!`, after a table of the collectives that take the usual arguments, and an op or a
/// root where they list one.
macro_rules! xccl_entries {
    ([$($name:ident = $call:ident $(with $op:ident)? $(at $root:ident)?;)+] $($others:tt)+) => {
        entries!($(
            fn $name(
                send: *const c_void,
                recv: *mut c_void,
                count: usize,
                dtype: c_int,
                $($op: c_int,)?
                $($root: usize,)?
                comm: usize,
                stream: usize,
            ) -> Result<()> {
                // The one given, or else the default.
                let (op, root) = ([$(Some($op),)? None][0], [$($root,)? 0][0]);
                // SAFETY: the caller's promise.
                unsafe { collective(Call::$call, (send, recv, count, dtype), op, root, comm, stream) }
            }
        )+ $($others)+);
    };
}

xccl_entries!(
    [
        xccl_all_reduce = AllReduce with op;
        xccl_reduce = Reduce with op at root;
        xccl_all_gather = AllGather;
        xccl_reduce_scatter = ReduceScatter with op;
    ]

    fn xccl_get_unique_id_size(bytes: Option<&mut usize>) -> Result<()> {
        *given(bytes, "size")? = UniqueId::BYTES;
        Ok(())
    }

    fn xccl_get_unique_id(id: Option<&RootId>) -> Result<()> {
        let id = given(id, "unique_id")?;
        if id.bytes != UniqueId::BYTES || id.data.is_null() {
            return Err(Error::invalid_argument("the unique id's buffer is null, or not of 128 bytes"));
        }
        // SAFETY: the caller's promise of that much room.
        unsafe { id.data.copy_from(UniqueId::new()?.to_bytes().as_ptr(), id.bytes) };
        Ok(())
    }

    fn xccl_comm_init_rank(
        world_size: usize,
        id: Option<&RootId>,
        rank: usize,
        comm: Option<&mut usize>,
    ) -> Result<()> {
        let (id, comm) = (given(id, "unique_id")?, given(comm, "comm")?);
        // SAFETY: the caller's promise.
        let id = UniqueId::from_bytes(unsafe { array(id.data, id.bytes, "the id's data") }?)?;
        let mut config = Config::from_env()?;
        config.name = format!("Paddle's group of {world_size}");
        let member = Member::init(&plugin()?.current_device()?, &id, rank, world_size, &config)?;
        *comm = COMMS.insert(Comm::new(member));
        Ok(())
    }

    fn xccl_destroy_comm(comm: usize) -> Result<()> {
        // Paddle is in a destructor here, where an error would end the process.
        pending::wait_for_all().unwrap_or_else(|error| report(&error));
        COMMS.remove(comm).map(drop)
    }

    fn xccl_get_comm_name(comm: usize, name: *mut c_char) -> Result<()> {
        COMMS.get(comm)?;
        given((!name.is_null()).then_some(()), "comm_name")?;
        let text = format!("cclkit-{comm:x}\0");
        // SAFETY: it has at most 24 bytes, and Paddle's buffer 128.
        unsafe { name.copy_from(text.as_ptr().cast(), text.len()) };
        Ok(())
    }

    fn xccl_group_start() -> Result<()> {
        GROUP.with_borrow_mut(|(depth, _)| *depth += 1);
        Ok(())
    }

    fn xccl_group_end() -> Result<()> {
        let outermost = GROUP.with_borrow_mut(|(depth, group)| {
            *depth = depth.checked_sub(1)?;
            Some((*depth == 0).then(|| std::mem::take(group)))
        });
        let unstarted = || Error::invalid_argument("cannot end a group of calls: no group was started on this thread");
        // SAFETY: the promise of each call's caller.
        outermost.ok_or_else(unstarted)?.map_or(Ok(()), |group| unsafe { group.launch() })
    }

    fn xccl_broadcast(
        buffer: *mut c_void,
        count: usize,
        dtype: c_int,
        root: usize,
        comm: usize,
        stream: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            collective(Call::Broadcast, (buffer, buffer, count, dtype), None, root, comm, stream)
        }
    }

    fn xccl_send(
        buffer: *const c_void,
        count: usize,
        dtype: c_int,
        peer: usize,
        comm: usize,
        stream: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { transfer(send(buffer, count, dtype, peer)?, comm, stream) }
    }

    fn xccl_recv(
        buffer: *mut c_void,
        count: usize,
        dtype: c_int,
        peer: usize,
        comm: usize,
        stream: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { transfer(recv(buffer, count, dtype, peer)?, comm, stream) }
    }

    fn xccl_all_to_all(
        inputs: *const *const c_void,
        input_counts: *const usize,
        input_dtypes: *const c_int,
        outputs: *const *mut c_void,
        output_counts: *const usize,
        output_dtypes: *const c_int,
        _rank: usize,
        ranks: usize,
        comm: usize,
        stream: usize,
    ) -> Result<()> {
        let comm = COMMS.get(comm)?;
        let world_size = comm.member.comm().world_size();
        if ranks != world_size {
            return Err(Error::invalid_argument(format!("the call has {ranks} blocks of data, one for each rank, but there are {world_size} ranks")));
        }
        // SAFETY: the caller's promise, of one item per rank in each list too.
        unsafe {
            let (inputs, outputs) =
                (array(inputs, ranks, "send_buf")?, array(outputs, ranks, "recv_buf")?);
            let counts = [
                array(input_counts, ranks, "send_count")?,
                array(output_counts, ranks, "recv_count")?,
            ];
            let dtypes = [
                array(input_dtypes, ranks, "send_dtype")?,
                array(output_dtypes, ranks, "recv_dtype")?,
            ];
            let blocks = (0..ranks).flat_map(|peer| {
                [
                    send(inputs[peer], counts[0][peer], dtypes[0][peer], peer),
                    recv(outputs[peer], counts[1][peer], dtypes[1][peer], peer),
                ]
            });
            launch(&blocks.collect::<Result<Vec<_>>>()?, &comm.for_collectives()?, stream)
        }
    }
);
