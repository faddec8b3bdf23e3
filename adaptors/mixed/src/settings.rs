//! The options: which adaptor each rank of the job has, and which one joins them.

use std::num::NonZeroUsize;

use cclkit::{Adaptor, Error, Launch, Options, Result};

pub(crate) const NAME: &str = "mixed";
const FORM: &str = "write ADAPTOR:RANKS for each island, joined by `+`, as in islands=shm:2+sim:3";

pub(crate) struct Settings {
    /// Each island's adaptor and ranks. The last may take all ranks that are left.
    islands: Vec<(Adaptor, Option<usize>)>,
    pub(crate) link: Adaptor,
    options: Options,
}

impl Settings {
    pub(crate) fn read(options: &Options) -> Result<Self> {
        let given = |key| options.get(key).filter(|text| !text.is_empty());
        let text = given("islands").unwrap_or("shm");
        let islands =
            read_islands(text).map_err(|error| error.context(format!("option islands={text}")))?;
        let link = match given("link") {
            Some(text) => find(text).map_err(|error| error.context(format!("option link={text}"))),
            None => default_link(),
        }?;
        let settings = Self { islands, link, options: options.clone() };
        settings.check_keys().map(|()| settings)
    }

    /// The place in `islands` of a rank of the job, and its adaptor. A larger job starts over.
    pub(crate) fn island_of(&self, job_rank: usize) -> (usize, &Adaptor) {
        let ends: Vec<usize> = (self.islands.iter())
            .scan(0_usize, |end, (_, ranks)| {
                *end = end.saturating_add(ranks.unwrap_or(usize::MAX));
                Some(*end)
            })
            .collect();
        let entry = ends.partition_point(|&end| end <= job_rank % ends[ends.len() - 1]);
        (entry, &self.islands[entry].0)
    }

    /// Those of the islands and of the link.
    pub(crate) fn adaptors(&self) -> impl Iterator<Item = &Adaptor> {
        self.islands.iter().map(|(adaptor, _)| adaptor).chain([&self.link])
    }

    /// The options that `adaptor` takes. `NAME.KEY` is for it alone, and wins over a plain `KEY`.
    pub(crate) fn options_for(&self, adaptor: &Adaptor) -> Options {
        let plain = self.passed_on().filter(|(key, _)| is_shared_with(adaptor, key));
        let own = self.passed_on().filter_map(|(key, text)| Some((own_key(adaptor, key)?, text)));
        plain.chain(own).collect()
    }

    /// Both options in one spelling, whichever way they were typed.
    pub(crate) fn describe(&self) -> String {
        let entry = |(adaptor, ranks): &(Adaptor, Option<usize>)| match ranks {
            Some(ranks) => format!("{}:{ranks}", adaptor.name()),
            None => adaptor.name().to_owned(),
        };
        let islands: Vec<_> = self.islands.iter().map(entry).collect();
        format!("islands={}, link={}", islands.join("+"), self.link.name())
    }

    fn passed_on(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().filter(|(key, _)| !["islands", "link"].contains(key))
    }

    fn check_keys(&self) -> Result<()> {
        let is_taken = |key| {
            self.adaptors().any(|adaptor| match own_key(adaptor, key) {
                Some(key) => adaptor.takes_option(key),
                None => is_shared_with(adaptor, key),
            })
        };
        let is_for_another = |key, text| Adaptor::is_option_for_another(NAME, key, text);
        match self.passed_on().find(|&(key, text)| !is_taken(key) && !is_for_another(key, text)) {
            None => Ok(()),
            Some((key, _)) => Err(Error::invalid_argument(format!(
                "no adaptor of {} has an option {key:?}",
                self.describe()
            ))
            .with_help("mixed takes islands, link, and its adaptors' options as KEY or NAME.KEY")),
        }
    }
}

fn default_link() -> Result<Adaptor> {
    let Some(launch) = Launch::detect()?.filter(Launch::spans_hosts) else { return find("shm") };
    let installed = |name| find(name).and_then(|adaptor| adaptor.probe().map(|_| adaptor));
    let mpi = launch.serves_mpi().then(|| installed("mpi"));
    if let Some(Ok(mpi)) = mpi {
        return Ok(mpi);
    }
    installed("ucc").map_err(|error| {
        let (needs, otherwise) = match mpi {
            Some(Err(cause)) => (
                format!("MPI or UCC as its link: {}\n  and for UCC", cause.message()),
                "install the launcher's MPI, or set CCLKIT_MPI_LIBRARY to its path",
            ),
            _ => (
                format!("UCC as its link under {}", launch.launcher()),
                "install MPI and start the job with mpirun",
            ),
        };
        let help = format!("{}; or else {otherwise}", error.help().unwrap_or("install UCC"));
        error.context(format!("the job spans hosts, so mixed needs {needs}")).with_help(help)
    })
}

fn is_shared_with(adaptor: &Adaptor, key: &str) -> bool {
    !key.contains('.') && adaptor.takes_option(key)
}

fn own_key<'a>(adaptor: &Adaptor, key: &'a str) -> Option<&'a str> {
    let (name, key) = key.split_once('.')?;
    (name.trim() == adaptor.name()).then(|| key.trim())
}

fn read_islands(text: &str) -> Result<Vec<(Adaptor, Option<usize>)>> {
    let wrong = |cause: String| Error::invalid_argument(cause).with_help(FORM);
    let last = text.matches('+').count();
    let read = |(place, entry): (usize, &str)| {
        let (name, ranks) = match entry.rsplit_once(':') {
            Some((name, ranks)) => (name.trim(), Some(ranks.trim())),
            None => (entry.trim(), None),
        };
        if name.is_empty() {
            return Err(wrong("an island names no adaptor".into()));
        }
        if ranks.is_none() && place < last {
            return Err(wrong(format!(
                "{name:?} needs a number of ranks, since it is not the last island"
            )));
        }
        let number = |ranks: &str| {
            let unreadable = |_| wrong(format!("{ranks:?} is not a number of ranks, 1 or more"));
            ranks.parse().map(NonZeroUsize::get).map_err(unreadable)
        };
        let ranks = ranks.map(number).transpose()?;
        let adaptor = find(name).map_err(|error| match name.contains(',') {
            true => error.with_help("join the items of one value with `+`"),
            false => error,
        })?;
        Ok((adaptor, ranks))
    };
    text.split('+').enumerate().map(read).collect()
}

fn find(choice: &str) -> Result<Adaptor> {
    let adaptor = Adaptor::find(choice)?;
    if adaptor.name() == NAME {
        return Err(Error::invalid_argument("the adaptor mixed cannot be a part of itself")
            .with_help("name the adaptors that it should connect"));
    }
    Ok(adaptor)
}
