//! A receive that is shorter than its message breaks off inside UCX, as one from a dying peer does.
//! UCC reports it as a success, and the adaptor must not. `scripts/interop ucc` runs it.

use std::time::Duration;

use cclkit::{Adaptor, Communicator, Config, Open, Result};
use cclkit_ucc as _;

fn main() -> Result<()> {
    let device = Adaptor::find("ucc")?.open(&Open::new(0))?;
    let comms = Communicator::init_all(&[device.clone(), device.clone()], &Config::default())?;
    let (sender, receiver) = (&comms[0], &comms[1]);
    let sent = sender.spawn(|comm, stream| {
        std::thread::sleep(Duration::from_millis(200));
        comm.send(&stream.upload(&[1u8; 64])?, 1, stream)
    })?;
    let stream = device.create_stream()?;
    let error = receiver.recv(&mut stream.upload(&[0u8; 8])?, 0, &stream).unwrap_err();
    assert!(error.message().contains("could not complete a transfer"), "{error}");
    // It may have heard of the receiver's failure already.
    let _ = sent.wait();
    Ok(())
}
