//! Nanoseconds per call: made directly, through the raw layer and through the safe API.

use std::hint::black_box;

use cclkit::{Adaptor, Call, Collective, Communicator, Config, DType, Op, Open};
use cclkit_adaptor::Adaptor as _;
use cclkit_idle::Idle;

use crate::{Outcome, nanos_per_call};

const CALLS: u32 = 200_000;

pub(crate) fn measure(adaptor: &Adaptor) -> Outcome {
    // No call waits for the second rank. It is there so that none can be cut short as trivial.
    let devices = [adaptor.open(&Open::new(0))?, adaptor.open(&Open::new(1))?];
    let comms = Communicator::init_all(&devices, &Config::default())?;
    let (comm, stream) = (&comms[0], devices[0].create_stream()?);
    let (send, recv) = (devices[0].alloc(8)?, devices[0].alloc(8)?);
    let call = Collective::new(Call::AllReduce, send.as_ptr(), recv.as_ptr(), 2, DType::F32);
    let mut buffer = stream.zeros::<f32>(2)?;
    comm.all_reduce(&mut buffer, Op::Sum, &stream)?;

    for _ in 0..15 {
        // SAFETY: the adaptor touches no memory.
        let direct = || unsafe { Idle.all_reduce(&(), *black_box(&call), &()) }.unwrap();
        // SAFETY: as above.
        let raw = || unsafe { comm.raw().collective(black_box(&call), &stream) }.unwrap();
        let safe = || comm.all_reduce(black_box(&mut buffer), Op::Sum, &stream).unwrap();
        // Under strace, any system call of the SDK's shows between the writes of these lines.
        println!("direct {}", nanos_per_call(CALLS, direct));
        println!("raw {}", nanos_per_call(CALLS, raw));
        println!("safe {}", nanos_per_call(CALLS, safe));
    }
    Ok(())
}
