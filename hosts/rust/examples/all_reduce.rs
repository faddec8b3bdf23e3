//! Loads a plugin, and sums a vector across the ranks: `cclkit run --ranks 4 -- all_reduce PLUGIN`

use std::process::ExitCode;

use cclkit::{Adaptor, Communicator, Config, Op, Result};

fn sum_across_ranks(plugin: &str) -> Result<()> {
    let adaptor = Adaptor::find(plugin)?;
    let comm = Communicator::from_launcher(&adaptor, &Config::from_env()?)?;
    let stream = comm.device().create_stream()?;

    let own = comm.rank() as f32 + 1.0;
    let mut values = stream.upload(&[own, 10.0 * own, 100.0 * own])?;
    comm.all_reduce(&mut values, Op::Sum, &stream)?;

    println!("rank {} of {}: {:?}", comm.rank(), comm.world_size(), stream.download(&values)?);
    Ok(())
}

fn main() -> ExitCode {
    let Some(plugin) = std::env::args().nth(1) else {
        eprintln!("usage: all_reduce PLUGIN");
        return ExitCode::from(2);
    };
    if let Err(error) = sum_across_ranks(&plugin) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
