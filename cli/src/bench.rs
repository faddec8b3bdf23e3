//! `cclkit bench`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;

use cclkit::{Adaptor, Config, Error, Launch, Result, parse_timeout};
use cclkit_bench::{
    Baseline, Benchmark, Method, Peers, Plan, Report, Step, Sweep, parse_dtypes, parse_ops,
    parse_roots, parse_size,
};
use cclkit_conformance::report::OutputFile;
use clap::ValueHint::FilePath;

use crate::arguments::{AdaptorArgs, Offer, whole};
use crate::{launched, output};

static COLLECTIVES: LazyLock<String> =
    LazyLock::new(|| Vec::from_iter(Benchmark::all().into_iter().map(Benchmark::name)).join(" "));

/// Time a collective over a range of sizes, with the flags and columns of nccl-tests
#[derive(clap::Args)]
#[command(allow_negative_numbers = true, args_override_self = true)]
#[command(after_help = "\
Examples:
  cclkit bench all_reduce -b 8 -e 128M -f 2
  cclkit bench all_gather --adaptor acme --ranks 8 -d half --json today.json --baseline yesterday.json")]
pub(crate) struct Args {
    /// The collective to time
    #[arg(value_parser = Offer(&COLLECTIVES))]
    collective: String,

    #[command(flatten)]
    adaptor: AdaptorArgs,

    /// How many ranks to start, each a process with one device [default: 2, or a launcher's]
    #[arg(short = 'g', long, alias = "ngpus", value_name = "N", value_parser = whole::<usize>)]
    ranks: Option<usize>,

    /// Where the buffers are: in device memory from the adaptor's alloc, or in host memory
    #[arg(long, value_name = "device|host", default_value = "device")]
    #[arg(value_parser = Offer("device host"), hide_possible_values = true)]
    memory: String,

    /// The smallest size in bytes, such as 8, 64k, 1M, 1MiB [default: 32M, or MAX if that is less]
    #[arg(short = 'b', long, value_name = "MIN")]
    minbytes: Option<String>,

    /// The largest size in bytes [default: 32M, or MIN if that is more]
    #[arg(short = 'e', long, value_name = "MAX")]
    maxbytes: Option<String>,

    /// Increase the size by this many bytes at each step
    #[arg(short = 'i', long, value_name = "SIZE", default_value = "1M")]
    stepbytes: String,

    /// Multiply the size by this factor at each step instead
    #[arg(short = 'f', long, value_name = "FACTOR", value_parser = factor)]
    stepfactor: Option<f64>,

    /// The data type (float, half, bfloat16, int32, f32, ...), a comma-separated list, or all
    #[arg(short = 'd', long, value_name = "DTYPE", default_value = "float")]
    datatype: String,

    /// The op (sum, prod, max, min, avg or mulsum), a comma-separated list, or all
    #[arg(short = 'o', long, value_name = "OP", default_value = "sum")]
    op: String,

    /// The root rank, a comma-separated list, or all
    #[arg(short = 'r', long, value_name = "ROOT", default_value = "0")]
    root: String,

    /// The number of timed calls in each round
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = whole::<u32>)]
    iters: u32,

    /// The number of warmup calls before each round
    #[arg(
        short = 'w',
        long = "warmup_iters",
        alias = "warmup-iters",
        value_name = "N",
        default_value_t = 1,
        value_parser = whole::<u32>
    )]
    warmup_iters: u32,

    /// The number of rounds for each size; their median is shown, and their spread is the noise
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = whole::<u32>)]
    rounds: u32,

    /// 1 checks the results, and 0 does not
    #[arg(short = 'c', long, value_name = "0|1", default_value_t = 1, value_parser = whole::<u32>)]
    check: u32,

    /// 1 runs a stream sync and a barrier after each call
    #[arg(short = 'z', long, value_name = "0|1", default_value = "0", value_parser = switch, action = clap::ArgAction::Set)]
    blocking: bool,

    /// Let every rank run on any core, instead of binding it to its share of the cores
    #[arg(long)]
    no_bind: bool,

    /// Which time is shown: 0 for rank 0, or over all ranks 1 the average, 2 the minimum, 3 the
    /// maximum
    #[arg(short = 'a', long, value_name = "0|1|2|3", default_value = "1")]
    average: String,

    /// How long init or one call may take [default: $CCLKIT_TIMEOUT, else 5 minutes]
    #[arg(short = 'T', long, value_name = "SECONDS")]
    timeout: Option<String>,

    /// Write the results as JSON
    #[arg(short = 'J', long, alias = "output_file", value_name = "FILE", value_hint = FilePath)]
    json: Option<PathBuf>,

    /// Write an HTML page that plots time and bandwidth by size
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    html: Option<PathBuf>,

    /// Fail if slower than the results in this JSON file, by more than the margin and the noise
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    baseline: Option<PathBuf>,

    /// The slowdown against the baseline that is still accepted
    #[arg(long, value_name = "PERCENT", default_value = "10", requires = "baseline")]
    margin: String,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().map_err(|_| "give a number above 1, as in 2 or 1.5")
}

fn switch(text: &str) -> Result<bool, &'static str> {
    whole::<u8>(text).ok().filter(|&value| value <= 1).map(|value| value == 1).ok_or("give 0 or 1")
}

impl Args {
    pub(crate) fn run(self) -> Result<ExitCode> {
        match launched::detect()? {
            Some(launch) => self.run_as_rank(launch),
            None => self.run_alone(),
        }
        .map(ExitCode::from)
    }

    fn run_alone(&self) -> Result<u8> {
        let (plan, outputs) = (self.plan(self.ranks.unwrap_or(2))?, self.outputs()?);
        let (adaptor, config) = self.load()?;
        output::spare(outputs.json.iter().chain(&outputs.html), &adaptor)?;
        crate::doctor::check_profile(&adaptor)?;
        let sweep = Sweep::new(None, adaptor, config, &plan)?;
        let baseline = self.begin(&sweep)?;
        outputs.finish(&sweep.run(|row| output::print(row))?, baseline)
    }

    /// Rank 0 alone reads the baseline, prints and writes.
    fn run_as_rank(&self, launch: Launch) -> Result<u8> {
        let (loaded, leads, ranks) = (self.load(), launch.rank == 0, launch.world_size);
        let (adaptor, config) = loaded.as_ref().ok().map(|(one, other)| (one, other)).unzip();
        let timeout = config.map_or(Config::default().timeout, |config| config.timeout);
        let peers = Peers::join(launch, adaptor, timeout)?;
        let run = || {
            let outputs = leads.then(|| self.outputs()).transpose();
            let inputs = self.plan(ranks).and_then(|plan| Ok((plan, outputs?, loaded?)));
            let (plan, outputs, (adaptor, config)) = peers.agree(inputs)?;
            let files = outputs.iter().flat_map(|it| it.json.iter().chain(&it.html));
            peers.agree(output::spare(files, &adaptor))?;
            let sweep = peers.agree(Sweep::new(Some(&peers), adaptor, config, &plan))?;
            let baseline = peers.agree(if leads { self.begin(&sweep) } else { Ok(None) })?;
            let report = sweep.run(|row| if leads { output::print(row) } else { Ok(()) })?;
            outputs.map_or(Ok(0), |outputs| outputs.finish(&report, baseline))
        };
        match run() {
            result if leads => {
                let status = launched::status_of(result);
                peers.verdict(status).or_else(|lost| if status == 2 { Ok(2) } else { Err(lost) })
            }
            // With a rank lost, rank 0 may not have told why.
            result => peers.verdict(0).or_else(|lost| result.and(Err(lost))),
        }
    }

    fn load(&self) -> Result<(Adaptor, Config)> {
        let ((adaptor, options), mut config) = (self.adaptor.load()?, Config::from_env()?);
        config.options = adaptor.own_options(&options);
        if let Some(text) = &self.timeout {
            config.timeout = parse_timeout(text).map_err(|error| error.context("--timeout"))?;
        }
        Ok((adaptor, config))
    }

    fn outputs(&self) -> Result<Outputs> {
        Ok(Outputs {
            margin: self.margin()?,
            json: self.output(&self.json, &self.html)?,
            html: self.output(&self.html, &self.json)?,
        })
    }

    /// Reads the baseline, and prints the header.
    fn begin(&self, sweep: &Sweep<'_>) -> Result<Option<Baseline>> {
        let baseline =
            self.baseline.as_ref().map(|path| Baseline::read(path, sweep)).transpose()?;
        output::print(sweep.report().header())?;
        Ok(baseline)
    }

    fn plan(&self, ranks: usize) -> Result<Plan> {
        if let Some(asked) = self.ranks.filter(|&asked| asked != ranks) {
            let text = format!("--ranks is {asked}, but the launcher has started {ranks}");
            return Err(Error::invalid_argument(text).with_help("leave out --ranks and -g"));
        }
        const DEFAULT_BYTES: usize = 32 << 20;
        let size = |flag: &str, text: &str| parse_size(text).map_err(|error| error.context(flag));
        let min = self.minbytes.as_deref().map(|text| size("-b", text)).transpose()?;
        let max = self.maxbytes.as_deref().map(|text| size("-e", text)).transpose()?;
        let step_bytes = size("-i", &self.stepbytes)?;
        Ok(Plan {
            method: Method {
                benchmark: self.collective.parse()?,
                ranks,
                memory: self.memory.parse()?,
                warmup: self.warmup_iters,
                iterations: self.iters,
                rounds: self.rounds,
                check: self.check > 0,
                blocking: self.blocking,
                average: self.average.parse()?,
            },
            binds: !self.no_bind,
            min_bytes: min.unwrap_or(DEFAULT_BYTES.min(max.unwrap_or(DEFAULT_BYTES))),
            max_bytes: max.unwrap_or(DEFAULT_BYTES.max(min.unwrap_or(DEFAULT_BYTES))),
            step: self.stepfactor.map_or(Step::Bytes(step_bytes), Step::Factor),
            dtypes: parse_dtypes(&self.datatype)?,
            ops: parse_ops(&self.op)?,
            // A number of ranks that is out of range gets an error of its own.
            roots: parse_roots(&self.root, ranks.clamp(1, cclkit::MAX_WORLD_SIZE))?,
        })
    }

    fn margin(&self) -> Result<f64> {
        let percent = self.margin.trim().trim_end_matches('%').trim().parse().ok();
        percent.filter(|percent: &f64| percent.is_finite() && *percent >= 0.0).ok_or_else(|| {
            Error::invalid_argument(format!("--margin {:?} is not a percentage", self.margin))
                .with_help("give a number from 0 up, as in 10 or 2.5%")
        })
    }

    /// The file at `path`, which may be neither the `other` output nor the baseline.
    fn output(
        &self,
        path: &Option<PathBuf>,
        other: &Option<PathBuf>,
    ) -> Result<Option<OutputFile>> {
        let Some(path) = path else { return Ok(None) };
        let file = OutputFile::new(path)?;
        other.iter().chain(&self.baseline).try_for_each(|other| file.spare(other))?;
        Ok(Some(file))
    }
}

struct Outputs {
    json: Option<OutputFile>,
    html: Option<OutputFile>,
    margin: f64,
}

impl Outputs {
    /// Prints the footer, writes the files, and gives the exit status.
    fn finish(self, report: &Report, baseline: Option<Baseline>) -> Result<u8> {
        let printed = output::print(report.footer());
        let json = self.json.map_or(Ok(()), |file| file.replace(report.json().as_bytes()));
        let html = self.html.map_or(Ok(()), |file| file.replace(report.html().as_bytes()));
        json.and(html).and(printed)?;
        let kept_pace =
            baseline.map_or(Ok(true), |baseline| compare(&baseline, report, self.margin))?;
        Ok(u8::from(!(report.is_right() && kept_pace)))
    }
}

fn compare(baseline: &Baseline, report: &Report, margin: f64) -> Result<bool> {
    let (compared, slower) = baseline.compare(report, margin);
    output::print(format_args!(
        "# Baseline             : {} of {compared} timings are slower by \
         more than {margin}% and the noise",
        slower.len()
    ))?;
    slower.iter().try_for_each(|regression| output::print(format_args!("#   {regression}")))?;
    Ok(slower.is_empty())
}
