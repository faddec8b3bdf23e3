use std::time::Duration;

use cclkit::{Adaptor, Communicator, Config, Device, Error, Op, Open, Result, Stream};
use {cclkit_shm as _, cclkit_sim as _};

/// Adaptors with their options: one that blocks, and one that is asynchronous.
pub(crate) const BOTH: [(&str, &str); 2] = [SHM, SIM];
pub(crate) const SHM: (&str, &str) = ("shm", "");
pub(crate) const SIM: (&str, &str) = ("sim", "methods=all,moves=all,ops=all,features=self_send");

pub(crate) fn device((adaptor, options): (&str, &str), index: usize) -> Device {
    let mut request = Open::new(index);
    request.options = options.parse().unwrap();
    Adaptor::find(adaptor).unwrap().open(&request).unwrap()
}

pub(crate) fn config(timeout_ms: u64) -> Config {
    let mut config = Config::default();
    config.timeout = Duration::from_millis(timeout_ms);
    config
}

pub(crate) fn patient() -> Config {
    config(120_000)
}

pub(crate) fn world(adaptor: (&str, &str), ranks: usize, config: &Config) -> Vec<Communicator> {
    let devices: Vec<Device> = (0..ranks).map(|index| device(adaptor, index)).collect();
    Communicator::init_all(&devices, config).unwrap()
}

/// Runs `body` on a thread per item, and returns the results in order.
pub(crate) fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    body: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| body(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub(crate) fn on_each<T: Send>(
    comms: &[Communicator],
    body: impl Fn(&Communicator, &Stream) -> T + Sync,
) -> Vec<T> {
    in_parallel(comms, |comm| body(comm, &comm.device().create_stream().unwrap()))
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}

/// Sums a one from each rank, and shrinks until that works.
pub(crate) fn sum_on_the_rest(whole: &Communicator) -> Result<Vec<f32>> {
    let sum = |comm: &Communicator| {
        let stream = comm.device().create_stream()?;
        let mut values = stream.upload(&[1.0f32])?;
        comm.all_reduce(&mut values, Op::Sum, &stream)?;
        stream.download(&values)
    };
    let (mut comm, mut config) = (whole.clone(), whole.config().clone());
    config.timeout = patient().timeout;
    loop {
        match sum(&comm) {
            Ok(values) => return Ok(values),
            Err(_) => eprintln!("shrinking"),
        }
        comm = comm.shrink(&config)?;
        eprintln!("rank {} without {:?}", comm.rank(), comm.lost_ranks());
    }
}
