//! What a sweep found. As JSON, it has nccl-tests' keys, and more.

use cclkit::{Config, Device, Result};
use cclkit_conformance::report::LibraryInfo;
use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::measure::{Measured, Rounds};
use crate::plan::Point;
use crate::spelling::{dtype_name, op_name};
use crate::{Method, Peers, Plan};

/// Raised when a key changes its meaning.
pub(crate) const FORMAT: u32 = 1;

/// A sweep's settings and rows.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    format: u32,
    pub(crate) adaptor: Subject,
    pub(crate) config: Settings,
    results: Vec<Row>,
    /// The series that the library refuses, each with its reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) skipped: Vec<String>,
    pub(crate) out_of_bounds: OutOfBounds,
    pub(crate) average_bus_bandwidth: AverageBandwidth,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Subject {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) path: Option<String>,
    pub(crate) device: Option<String>,
    pub(crate) options: String,
    pub(crate) library: LibraryInfo,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Settings {
    pub(crate) collective: &'static str,
    pub(crate) ranks: usize,
    pub(crate) memory: &'static str,
    /// The first of each rank.
    cores: Vec<usize>,
    pub(crate) cores_by_rank: Vec<Vec<usize>>,
    pub(crate) launcher: Option<&'static str>,
    pub(crate) hosts: usize,
    pub(crate) warmup_iters: u32,
    pub(crate) iterations: u32,
    pub(crate) rounds: u32,
    pub(crate) validation: bool,
    pub(crate) blocking: bool,
    pub(crate) average: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct OutOfBounds {
    pub(crate) count: u64,
    okay: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct AverageBandwidth {
    pub(crate) bandwidth: f64,
    #[serde(skip)]
    timings: u32,
}

/// One size of one dtype, op and root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub(crate) key: Key,
    #[serde(default)]
    pub(crate) route: String,
    pub(crate) out_of_place: Timing,
    pub(crate) in_place: Option<Timing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) size: usize,
    pub(crate) count: usize,
    #[serde(rename = "type")]
    pub(crate) dtype: String,
    pub(crate) redop: String,
    /// Padded text, as nccl-tests writes it.
    pub(crate) root: String,
}

/// Times are microseconds per call, and bandwidths 10⁹ bytes per second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(crate) time: f64,
    pub(crate) alg_bw: f64,
    pub(crate) bus_bw: f64,
    #[serde(skip_deserializing)]
    pub(crate) nwrong: Option<u64>,
    /// The fastest and the slowest round. nccl-tests has neither.
    pub(crate) time_min: Option<f64>,
    pub(crate) time_max: Option<f64>,
}

impl Report {
    pub(crate) fn new(
        device: &Device,
        config: &Config,
        plan: &Plan,
        cores: &[Vec<usize>],
        peers: Option<&Peers>,
    ) -> Result<Self> {
        let (adaptor, method) = (device.adaptor(), plan.method);
        Ok(Self {
            format: FORMAT,
            adaptor: Subject {
                name: adaptor.name().into(),
                version: adaptor.version().into(),
                path: adaptor.path().map(|path| path.display().to_string()),
                device: device.name()?,
                options: config.options.to_string(),
                library: adaptor.probe()?.into(),
            },
            config: Settings {
                collective: method.benchmark.name(),
                ranks: method.ranks,
                memory: method.memory.name(),
                cores: cores.iter().map(|share| share[0]).collect(),
                cores_by_rank: cores.to_vec(),
                launcher: peers.map(|peers| peers.launch.launcher()),
                hosts: peers.map_or(1, Peers::hosts),
                warmup_iters: method.warmup,
                iterations: method.iterations,
                rounds: method.rounds,
                validation: method.check,
                blocking: method.blocking,
                average: method.average.name(),
            },
            results: Vec::new(),
            skipped: Vec::new(),
            out_of_bounds: OutOfBounds { count: 0, okay: true },
            average_bus_bandwidth: AverageBandwidth { bandwidth: 0.0, timings: 0 },
        })
    }

    pub(crate) fn push(&mut self, row: Row) {
        for (_, timing) in row.timings() {
            self.out_of_bounds.count += timing.nwrong.unwrap_or(0);
            let average = &mut self.average_bus_bandwidth;
            average.timings += 1;
            average.bandwidth += (timing.bus_bw - average.bandwidth) / f64::from(average.timings);
        }
        self.out_of_bounds.okay = self.out_of_bounds.count == 0;
        self.results.push(row);
    }

    pub(crate) fn rows(&self) -> &[Row] {
        &self.results
    }

    /// Whether no element was found wrong.
    pub fn is_right(&self) -> bool {
        self.out_of_bounds.okay
    }

    /// The report as JSON.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report is plain data") + "\n"
    }
}

impl Key {
    pub(crate) fn new(method: Method, point: Point) -> Self {
        let call = method.benchmark.0;
        Self {
            size: Layout::extent(method.benchmark, point, method.ranks).1 * point.dtype.size(),
            count: point.count,
            dtype: dtype_name(point.dtype).into(),
            redop: if call.reduces() { op_name(point.op) } else { "none" }.into(),
            root: format!("{:6}", if call.has_root() { point.root as i64 } else { -1 }),
        }
    }

    /// What the rows of one sweep over sizes have in common.
    pub(crate) fn series(&self) -> String {
        let op = if self.redop == "none" { String::new() } else { format!(" {}", self.redop) };
        match self.root.trim() {
            "-1" => format!("{}{op}", self.dtype),
            root => format!("{}{op}, root {root}", self.dtype),
        }
    }
}

impl Row {
    pub(crate) fn new(method: Method, point: Point, by_rank: &[Measured]) -> Self {
        let key = Key::new(method, point);
        let in_place: Option<Vec<_>> = by_rank.iter().map(|rank| rank.in_place.as_ref()).collect();
        let out_of_place: Vec<_> = by_rank.iter().map(|rank| &rank.out_of_place).collect();
        Self {
            route: by_rank[0].route.clone(),
            out_of_place: Timing::new(method, key.size, &out_of_place),
            in_place: in_place.map(|by_rank| Timing::new(method, key.size, &by_rank)),
            key,
        }
    }

    pub(crate) fn timings(&self) -> impl Iterator<Item = (&'static str, &Timing)> {
        let in_place = self.in_place.iter().map(|timing| ("in place", timing));
        [("out of place", &self.out_of_place)].into_iter().chain(in_place)
    }
}

impl Timing {
    fn new(method: Method, size: usize, by_rank: &[&Rounds]) -> Self {
        let round = |index| {
            method.average.of(&by_rank.iter().map(|rank| rank.micros[index]).collect::<Vec<_>>())
        };
        let mut times: Vec<_> = (0..method.rounds as usize).map(round).collect();
        times.sort_by(f64::total_cmp);
        let time = times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]);
        let alg_bw = if size == 0 { 0.0 } else { size as f64 / time / 1e3 };
        Self {
            time,
            alg_bw,
            bus_bw: alg_bw * method.benchmark.bus_factor(method.ranks),
            nwrong: method.check.then(|| by_rank.iter().map(|rank| rank.wrong).sum()),
            time_min: times.first().copied(),
            time_max: times.last().copied(),
        }
    }
}
