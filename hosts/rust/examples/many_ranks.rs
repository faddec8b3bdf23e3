//! Exercises the rendezvous alone, on an adaptor that does nothing.
//!
//! `many_ranks FEW MANY` times init for both numbers of processes on this machine, kills a rank of
//! each job, and checks that all the others name it and shrink. `many_ranks ADAPTOR [shrink]` is one
//! rank under a launcher, which sums until that fails, and then may shrink.

use std::error::Error;
use std::ffi::c_void;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use cclkit::{Adaptor, Communicator, Config, Op, Open, UniqueId};
use cclkit_adaptor::{Cancel, Collective, Init, Memcpy, Progress, Transfer};
use rustix::time::{ClockId, clock_gettime};

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

const ROUNDS: usize = 5;
/// It has a parent and children.
const VICTIM: usize = 3;

/// Its calls wait until the communicator fails.
struct Idle;

cclkit_adaptor::register_adaptor!(Idle);

fn wait(cancel: &Cancel) -> cclkit::Result<()> {
    loop {
        cancel.check()?;
        std::thread::sleep(Duration::from_millis(300));
    }
}

impl cclkit_adaptor::Adaptor for Idle {
    const NAME: &'static str = "idle";
    type Stream = ();
    type Comm = Cancel;

    fn open(_: &Open) -> cclkit::Result<Self> {
        Ok(Self)
    }

    fn alloc(&self, bytes: usize) -> cclkit::Result<*mut c_void> {
        Ok(vec![0u64; bytes.div_ceil(8)].leak().as_mut_ptr().cast())
    }

    unsafe fn free(&self, _: *mut c_void, _: usize) -> cclkit::Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: Memcpy, _: &()) -> cclkit::Result<()> {
        Ok(())
    }

    fn create_stream(&self) -> cclkit::Result<()> {
        Ok(())
    }

    fn stream_sync(&self, _: &(), _: Duration) -> cclkit::Result<Progress> {
        Ok(Progress::Done)
    }

    fn init(&self, init: &Init<'_>) -> cclkit::Result<Cancel> {
        // As a vendor's id would travel.
        init.bootstrap.broadcast(0, &mut [0; 128]).map(|()| init.cancel)
    }

    unsafe fn all_reduce(&self, cancel: &Cancel, _: Collective, _: &()) -> cclkit::Result<()> {
        wait(cancel)
    }

    unsafe fn send(&self, cancel: &Cancel, _: Transfer, _: &()) -> cclkit::Result<()> {
        wait(cancel)
    }

    unsafe fn recv(&self, cancel: &Cancel, _: Transfer, _: &()) -> cclkit::Result<()> {
        wait(cancel)
    }
}

fn sum_until_failure(comm: &Communicator) -> Result<()> {
    let stream = comm.device().create_stream()?;
    let mut values = stream.upload(&[0f32; 1024])?;
    loop {
        if let Err(error) = comm.all_reduce(&mut values, Op::Sum, &stream) {
            println!("failed: {}", error.message());
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn shrink(comm: &Communicator) -> Result<Communicator> {
    let shrunk = comm.shrink(comm.config())?;
    println!("shrunk to {} ranks, without {:?}", shrunk.world_size(), shrunk.lost_ranks());
    Ok(shrunk)
}

fn under_launcher(adaptor: &str) -> Result<Communicator> {
    let comm = Communicator::from_launcher(&Adaptor::find(adaptor)?, &Config::from_env()?)?;
    println!("joined: rank {} is process {}", comm.rank(), std::process::id());
    sum_until_failure(&comm).map(|()| comm)
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// Rank 0 makes the id, as in a real job, and so also holds the root server.
fn rank(rank: usize, ranks: usize) -> Result<()> {
    let (device, config) = (Adaptor::find("idle")?.open(&Open::new(0))?, Config::from_env()?);
    let mut id = if rank == 0 { UniqueId::new()?.to_bytes() } else { [0; UniqueId::BYTES] };
    std::io::stdout().write_all(&id)?;
    std::io::stdout().flush()?;
    std::io::stdin().read_exact(&mut id)?;
    let before = cpu_seconds();
    let comm = Communicator::init(&device, &UniqueId::from_bytes(&id)?, rank, ranks, &config)?;
    println!("{}", cpu_seconds() - before);
    std::io::stdin().read_exact(&mut [0])?;
    sum_until_failure(&comm)?;
    std::io::stdin().read_exact(&mut [0])?;
    sum_until_failure(&shrink(&comm)?)
}

struct Rank(Child);

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Rank {
    fn tell(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.stdin.as_mut().ok_or("no input")?.write_all(bytes)?)
    }

    fn id(&mut self) -> Result<[u8; UniqueId::BYTES]> {
        let mut id = [0; UniqueId::BYTES];
        self.0.stdout.as_mut().ok_or("no output")?.read_exact(&mut id)?;
        Ok(id)
    }

    /// It says one at a time.
    fn line(&mut self) -> Result<String> {
        let output = BufReader::new(self.0.stdout.as_mut().ok_or("no output")?);
        Ok(output.lines().next().ok_or("a rank ended early")??)
    }

    fn descriptors(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count())
    }
}

/// Seconds from the id's release to the last rank's return, and the CPU seconds of all ranks.
fn job(size: usize, kills: bool) -> Result<[f64; 2]> {
    let start = |rank: usize| {
        // This process needs two descriptors a rank. The ranks get the usual limit.
        let mut command = Command::new("prlimit");
        command.arg("--nofile=1024").arg(std::env::current_exe()?);
        command.args(["rank", &rank.to_string(), &size.to_string()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map(Rank)
    };
    let mut ranks = (0..size).map(start).collect::<Result<Vec<_>, _>>()?;
    let ids = ranks.iter_mut().map(Rank::id).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    ranks.iter_mut().try_for_each(|rank| rank.tell(&ids[0]))?;
    let cpu = ranks.iter_mut().map(|rank| Ok(rank.line()?.parse::<f64>()?)).sum::<Result<f64>>()?;
    let seconds = started.elapsed().as_secs_f64();
    if kills {
        let descriptors = ranks.iter().map(Rank::descriptors).collect::<Result<Vec<_>>>()?;
        ranks.iter_mut().try_for_each(|rank| rank.tell(&[0]))?;
        drop(ranks.remove(VICTIM));
        for rank in &mut ranks {
            let line = rank.line()?;
            if !line.contains(&format!("rank {VICTIM} died")) {
                return Err(format!("after rank {VICTIM} was killed, another said: {line}").into());
            }
        }
        let started = Instant::now();
        ranks.iter_mut().try_for_each(|rank| rank.tell(&[0]))?;
        for rank in &mut ranks {
            let line = rank.line()?;
            if line != format!("shrunk to {} ranks, without [{VICTIM}]", size - 1) {
                return Err(format!("after its shrink, a rank said: {line}").into());
            }
        }
        let shrinking = started.elapsed();
        let most = descriptors.into_iter().max().unwrap_or_default();
        eprintln!(
            "{size} ranks: at most {most} descriptors each; all name the rank that was killed, and shrink in {shrinking:.2?}"
        );
    }
    Ok([seconds, cpu])
}

/// Prints each size with the medians of its rounds, which take turns.
fn compare(sizes: [usize; 2]) -> Result<()> {
    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        rounds.push([job(sizes[0], round == 0)?, job(sizes[1], round == 0)?]);
    }
    for (index, size) in sizes.iter().enumerate() {
        let [seconds, cpu] = [0, 1].map(|figure| {
            let mut figures: Vec<f64> = rounds.iter().map(|round| round[index][figure]).collect();
            *figures.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
        });
        println!("{size} ranks: {seconds:.4} s, and {cpu:.4} s of CPU");
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [_, own, ranks] => rank(own.parse()?, ranks.parse()?),
        [adaptor, word] if word == "shrink" => {
            let _shrunk = shrink(&under_launcher(adaptor)?)?;
            // Long enough for a rank that was cut off to come back.
            std::thread::sleep(Duration::from_secs(5));
            Ok(())
        }
        [few, many] => compare([few.parse()?, many.parse()?]),
        [adaptor] => under_launcher(adaptor).map(drop),
        _ => Err("usage: many_ranks FEW MANY, or many_ranks ADAPTOR [shrink]".into()),
    }
}
