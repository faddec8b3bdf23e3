//! One run of the suite, from its settings to its report.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cclkit::{Adaptor, Config, DType, Error, Options, Result};

use crate::cases::{Case, Level, Operation, Scenario, is_skipped, select};
use crate::diagnosis::{Diagnosis, Probes, Recipe};
use crate::external::Refusals;
use crate::fault::Symptom;
use crate::launched::Job;
use crate::protocol::{Evidence, Place, Setup, Verdict};
use crate::reference::Reference;
use crate::report::{
    CaseReport, Provenance, Report, RuleInfo, Status, StoredReport, Subject, Waivers, hash_of_file,
};
use crate::rerun::{self, quoted};
use crate::rule::Rule;
use crate::supervisor::{Ending, Halt, Supervisor, Wrapper};

/// Each hang costs a time-out, so after this many the rest of a family, or of the run, is skipped.
const MOST_HANGS_IN_FAMILY: usize = 2;
const MOST_HANGS: usize = 8;

/// The default time-out with a wrapper, since a person may be at a debugger's prompt.
const A_DAY: Duration = Duration::from_secs(24 * 3600);

/// What to run, and how. The fields are the flags of `cclkit conform`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Options for the adaptor, which win over `CCLKIT_OPTIONS`.
    pub options: Options,
    /// What the results are compared with.
    pub reference: Reference,
    /// How much of the suite runs.
    pub level: Level,
    /// The world sizes; if empty, the level's.
    pub ranks: Vec<usize>,
    /// Globs, ids or rules. If there are any, only the cases that one of them matches run.
    pub filters: Vec<String>,
    /// Globs, ids or rules whose cases are left out.
    pub skips: Vec<String>,
    /// The ids of cases that run first, in this order.
    pub after: Vec<String>,
    /// A report whose failed cases run, in place of the level's. Its seed is then the default.
    pub failed_in: Option<StoredReport>,
    /// The devices that the ranks take in turn; if empty, all.
    pub devices: Vec<usize>,
    /// What one rank runs under. Failures are then not shrunk.
    pub wrapper: Option<Wrapper>,
    /// The seed of every input; by default a recording's own, else zero.
    pub seed: Option<u64>,
    /// How long no rank may move before a case has hung: `CCLKIT_TIMEOUT`, else 30 s, by default.
    pub timeout: Option<Duration>,
    /// How many times each case runs, unless it fails sooner; by default once.
    pub repeat: Option<NonZeroUsize>,
    /// Stop at the first failure.
    pub fail_fast: bool,
    /// Skip the cases that would be emulated through host memory, as `CCLKIT_STRICT` does.
    pub strict: bool,
    /// The failures that are accepted.
    pub waivers: Waivers,
    /// The arguments with which this executable reaches [`serve_if_rank`](crate::serve_if_rank).
    pub rank_arguments: Vec<String>,
    /// The ranks, if a launcher has started them.
    pub job: Option<Job>,
}

/// A run whose settings have been checked.
///
/// Its ranks are this executable, started again: `main` must begin with
/// [`serve_if_rank`](crate::serve_if_rank). [`test!`](crate::test) sees to that in a test.
pub struct Suite {
    adaptor: Adaptor,
    subject: Subject,
    pub(crate) settings: Settings,
    setup: Setup,
    pub(crate) cases: Vec<Case>,
    world_sizes: Vec<usize>,
    /// The run of a live reference.
    pub(crate) live: Option<Box<Self>>,
}

/// Sees each case before it is counted, with what it gave if it is a results case.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(&mut CaseReport, Option<&Evidence>);

impl Suite {
    pub(crate) fn alone(adaptor: &Adaptor, settings: Settings, mut config: Config) -> Result<Self> {
        let (cases, world_sizes) = settings.cases()?;
        settings.check_wrapper(&world_sizes)?;
        config.options.extend(settings.options.iter());
        adaptor.check_options(&config.options)?;
        config.options = adaptor.own_options(&config.options);
        let path = adaptor.path().map(|path| path.display().to_string());
        let subject = Subject {
            name: adaptor.name().to_owned(),
            version: adaptor.version().to_owned(),
            library: adaptor.probe()?.into(),
            device: None,
            path,
        };
        adaptor.device_index(0)?;
        settings.check_devices(adaptor)?;
        let timeout = settings.timeout.or(settings.wrapper.as_ref().map(|_| A_DAY));
        let setup = Setup {
            adaptor: adaptor.choice(),
            options: config.options.iter().map(|(key, value)| (key.into(), value.into())).collect(),
            rank: 0,
            ranks: 0,
            place: Place::default(),
            devices: settings.devices.clone(),
            shifts_device: false,
            spans_hosts: settings.job.as_ref().is_some_and(Job::spans_hosts),
            traces_crashes: true,
            seed: settings.seed.unwrap_or(0),
            strict: settings.strict || config.strict,
            refusals: Refusals::default(),
            hang_timeout: timeout.map_or_else(cclkit::hang_timeout, Ok)?,
        };
        Ok(Self {
            adaptor: adaptor.clone(),
            subject,
            settings,
            setup,
            cases,
            world_sizes,
            live: None,
        })
    }

    /// The ids of the cases in the order in which they will run, those of a live reference first.
    pub fn ids(&self) -> Vec<String> {
        let live = self.live.iter().flat_map(|live| live.ids());
        live.chain(self.cases.iter().map(Case::to_string)).collect()
    }

    pub(crate) fn run_observed(
        &self,
        interrupt: &AtomicBool,
        observer: Observer<'_>,
    ) -> Result<Report> {
        let started = Instant::now();
        let mut run = Run {
            settings: &self.settings,
            supervisor: Supervisor::new(
                &self.adaptor,
                Setup { refusals: self.refusals(interrupt)?, ..self.setup.clone() },
                &self.settings.rank_arguments,
                self.settings.job.as_ref(),
                interrupt,
            ),
            diagnosis: Diagnosis::default(),
            hangs: HashMap::new(),
            report: self.empty_report(),
            known: self.cases.iter().copied().collect(),
            found: Vec::new(),
        };
        run.supervisor.wrapper = self.settings.wrapper.as_ref();
        run.supervisor.expect(&self.cases);
        let mut planned = self.cases.iter().copied();
        loop {
            let found = run.found.pop();
            let Some(case) = found.or_else(|| planned.next()) else { break };
            match run.case(case, found.is_some(), observer) {
                Ok(Status::Failed) if self.settings.fail_fast => break,
                Ok(_) => {}
                Err(Halt::Error(error)) if run.report.cases.is_empty() => return Err(error),
                Err(halt) => {
                    run.report.notes.extend(match halt {
                        Halt::Error(error) => Some(format!("The run could not continue: {error}")),
                        Halt::Lost(cause) => Some(format!("The run could not continue: {cause}.")),
                        // A launcher also sends its signal when a rank has aborted the job.
                        Halt::Interrupted => self
                            .settings
                            .job
                            .as_ref()
                            .map(|_| format!("A signal arrived during {case}.")),
                    });
                    run.report.interrupted = true;
                    break;
                }
            }
        }
        let Run { mut report, mut supervisor, diagnosis, .. } = run;
        if let Some(equipment) = supervisor.equipment.take() {
            report.adaptor.device = equipment.device.name;
            report.adaptor.library = equipment.library;
            report.provenance.features = equipment.features;
            report.provenance.facts = equipment.facts.into_iter().collect();
        }
        report.provenance.devices = supervisor.devices.iter().cloned().collect();
        report.provenance.library_blake3 =
            report.adaptor.library.path.as_deref().and_then(hash_of_file);
        report.notes.append(&mut supervisor.notes);
        report.findings = diagnosis.findings(|case, recipe| self.rerun(case, recipe));
        report.waivers = self.settings.waivers.uses(&report.cases);
        report.seconds = started.elapsed().as_secs_f64();
        Ok(report)
    }

    /// Asks only about the calls that the cases may make.
    fn refusals(&self, interrupt: &AtomicBool) -> Result<Refusals> {
        let of_results = self.cases.iter().filter_map(|case| match case {
            Case::Result(operation) => Some((operation.call, operation.dtype, operation.op)),
            Case::Scenario(_) => None,
        });
        let has_scenarios = || self.cases.iter().any(|case| matches!(case, Case::Scenario(_)));
        let calls = of_results
            .chain(has_scenarios().then(Refusals::every_call).into_iter().flatten())
            .take_while(|_| !interrupt.load(Ordering::Relaxed));
        let options = self.setup.options.iter().map(|(key, value)| (&key[..], &value[..]));
        Refusals::find(&self.adaptor, &options.collect(), calls, self.setup.hang_timeout)
    }

    fn empty_report(&self) -> Report {
        let mut report = Report::new(self.subject.clone(), self.settings.level, self.setup.seed);
        let rule = |rule: &Rule| RuleInfo { id: rule.to_string(), text: rule.text().to_owned() };
        report.ranks.clone_from(&self.world_sizes);
        report.selection = self.settings.selection();
        report.notes.extend(self.settings.families_left_out());
        if let Some(earlier) = &self.settings.failed_in {
            report.selection.push("--rerun-failed".to_owned());
            report.notes.extend(rerun::notes(earlier, &self.setup));
        }
        report.provenance = Provenance {
            options: self.setup.options.iter().cloned().collect(),
            strict: self.setup.strict,
            ..Provenance::begin(self.subject.path.as_deref())
        };
        report.selected = self.cases.len();
        report.notes.extend(self.settings.job.iter().flat_map(|job| job.notes(&self.world_sizes)));
        report.rules = Rule::ALL.iter().map(rule).collect();
        report
    }

    fn rerun(&self, case: &Case, recipe: &Recipe) -> String {
        let command = rerun::command(&self.setup, self.subject.path.as_deref());
        let words = match recipe {
            Recipe::WholeRun if self.settings.failed_in.is_none() => {
                let ranks = self.settings.ranks.iter().map(|ranks| format!("--ranks {ranks}"));
                let level = format!("--level {}", self.settings.level);
                [level].into_iter().chain(ranks).chain(self.settings.selection()).collect()
            }
            Recipe::After(before) => {
                let before = before.iter().map(|earlier| format!("--after '{earlier}'"));
                before.chain([format!("--filter '{case}'")]).collect()
            }
            Recipe::Repeated => {
                let tries = if matches!(case, Case::Result(_)) { 1000 } else { 300 };
                vec![format!("--filter '{case}' --repeat {tries}")]
            }
            Recipe::Alone | Recipe::WholeRun => vec![format!("--filter '{case}'")],
        };
        format!("{command} {} --seed {}", words.join(" "), self.setup.seed)
    }
}

impl Settings {
    /// The flags that choose cases, as typed.
    fn selection(&self) -> Vec<String> {
        let flags =
            [("--after", &self.after), ("--filter", &self.filters), ("--skip", &self.skips)];
        let typed = flags
            .iter()
            .flat_map(|(flag, all)| all.iter().map(move |it| format!("{flag} {}", quoted(it))));
        typed.collect()
    }

    /// A note, if the world sizes that were asked for lose whole families of the level.
    fn families_left_out(&self) -> Option<String> {
        if self.ranks.is_empty() || !self.filters.is_empty() {
            return None;
        }
        let families = |sizes: &[usize]| {
            BTreeSet::from_iter(Case::all(self.level, sizes).iter().map(Case::family))
        };
        let lost = Vec::from_iter(&families(self.level.world_sizes()) - &families(&self.ranks));
        let text = format!(
            "At these world sizes, the level has no case in these families: {}.",
            lost.join(", ")
        );
        (!lost.is_empty()).then_some(text)
    }

    /// The cases to run, and their world sizes.
    fn cases(&self) -> Result<(Vec<Case>, Vec<usize>)> {
        let Self { level, ranks, filters, skips, job, .. } = self;
        let Some(report) = &self.failed_in else {
            let (cases, sizes) =
                select(*level, ranks, job.as_ref().map(Job::ranks), filters, skips)?;
            return Ok(([rerun::earlier_cases(&self.after)?, cases].concat(), sizes));
        };
        let cases = rerun::failed_cases(report)?;
        let world_sizes = BTreeSet::from_iter(cases.iter().map(Case::ranks));
        Ok((cases, Vec::from_iter(world_sizes)))
    }

    fn check_devices(&self, adaptor: &Adaptor) -> Result<()> {
        let count = adaptor.device_count()?.unwrap_or(u32::MAX as usize);
        for (place, index) in self.devices.iter().enumerate() {
            if *index >= count {
                return Err(Error::invalid_argument(format!("there is no device {index}"))
                    .with_help(format!("give --devices numbers below {count}")));
            }
            if self.devices[..place].contains(index) {
                return Err(Error::invalid_argument(format!("device {index} is named twice"))
                    .with_help(
                        "list each device once; if there are more ranks than \
                         devices, ranks share them in turn",
                    ));
            }
        }
        Ok(())
    }

    fn check_wrapper(&self, world_sizes: &[usize]) -> Result<()> {
        let Some(Wrapper { rank, .. }) = &self.wrapper else { return Ok(()) };
        if self.job.is_some() {
            return Err(Error::invalid_argument("--wrap does not work under a launcher")
                .with_help("run the case on one machine, with no launcher"));
        }
        if world_sizes.iter().all(|ranks| ranks <= rank) {
            return Err(Error::invalid_argument(format!("no selected case has a rank {rank}"))
                .with_help("give a lower --wrap-rank; ranks count from 0"));
        }
        Ok(())
    }
}

struct Run<'a> {
    settings: &'a Settings,
    supervisor: Supervisor<'a>,
    diagnosis: Diagnosis,
    /// By family.
    hangs: HashMap<&'static str, usize>,
    report: Report,
    /// Every case that has run, or is to.
    known: HashSet<Case>,
    /// The cases around a threshold that are yet to run, the next one last.
    found: Vec<Case>,
}

impl Run<'_> {
    fn case(
        &mut self,
        case: Case,
        was_found: bool,
        observer: Observer<'_>,
    ) -> Result<Status, Halt> {
        let Ending { verdict, route, evidence, found } = match self.reason_to_give_up(&case) {
            Some(reason) => Verdict::Skipped(reason).into(),
            None => self.run_until_failure(&case)?,
        };
        for case in found.into_iter().rev() {
            if !is_skipped(&case, &self.settings.skips) && self.known.insert(case) {
                self.found.push(case);
                self.report.selected += 1;
            }
        }
        let mut line = CaseReport::new(case.to_string(), case.rule(), Status::Passed);
        (line.route, line.at_threshold) = (route, was_found);
        if let Case::Result(operation) = case {
            (line.call, line.dtype) = (Some(operation.call), Some(operation.dtype));
            line.op = operation.call.reduces().then_some(operation.op);
        }
        line.rounding_error =
            evidence.filter(|evidence| !evidence.exact).map(|evidence| evidence.error);
        let mut halt = None;
        match verdict {
            Verdict::Passed => {}
            Verdict::Skipped(reason) | Verdict::CannotRun(reason) => {
                (line.status, line.message) = (Status::Skipped, reason);
            }
            Verdict::Failed(fault) => {
                let mut probes = Probes::new(&mut self.supervisor, &fault);
                let cause = match self.settings.wrapper {
                    Some(_) => self.diagnosis.accept(case, &fault),
                    None => self.diagnosis.explain(case, &fault, &mut probes),
                };
                // This failure still counts if the run was halted meanwhile.
                halt = probes.halt;
                line.scenario_rule = cause.scenario_rule.map(|rule| rule.to_string());
                if let Case::Scenario(Scenario { call, ranks, .. }) = case {
                    let tested =
                        call.map(|call| Operation::new(call, DType::F32, ranks, 1).to_string());
                    line.failed_in =
                        fault.call.or(tested.filter(|id| Operation::parse(id).is_some()));
                }
                (line.status, line.message) = (Status::Failed, fault.message);
                line.rule = cause.rule.to_string();
                self.settings.waivers.apply(&mut line);
                if line.status == Status::Failed {
                    self.diagnosis.add(cause, case);
                    *self.hangs.entry(case.family()).or_default() +=
                        usize::from(fault.symptom == Symptom::Hang);
                }
            }
        }
        self.report.reference.compared += usize::from(evidence.is_some());
        observer(&mut line, evidence.as_ref());
        let status = line.status;
        self.report.push(line);
        halt.map_or(Ok(status), Err)
    }

    /// Some races show only on new ranks and some only on warm ones, so in the first half, every
    /// other try gets new ranks. With `--after`, the ranks must keep what the earlier cases left.
    fn run_until_failure(&mut self, case: &Case) -> Result<Ending, Halt> {
        let mut ending = self.supervisor.run(case)?;
        let tries = self.settings.repeat.map_or(1, usize::from);
        for tried in 1..tries {
            if !matches!(ending.verdict, Verdict::Passed) {
                break;
            }
            if tried % 2 == 0 && tried < tries / 2 && self.settings.after.is_empty() {
                self.supervisor.restart();
            }
            ending = self.supervisor.run(case)?;
        }
        Ok(ending)
    }

    fn reason_to_give_up(&self, case: &Case) -> Option<String> {
        let family = case.family();
        if self.hangs.values().sum::<usize>() >= MOST_HANGS {
            return Some(format!("not run, since {MOST_HANGS} earlier cases hung"));
        }
        (*self.hangs.get(family)? >= MOST_HANGS_IN_FAMILY)
            .then(|| format!("not run, since {MOST_HANGS_IN_FAMILY} earlier {family} cases hung"))
    }
}
