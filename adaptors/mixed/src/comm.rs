//! One rank's end of a communicator, which is made of up to four others.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cclkit::{Communicator, Config, Device, Error, ErrorKind, Options, Result, UniqueId};
use cclkit_adaptor::{Cancel, Init, tracing};

use crate::layout::{self, Layout};
use crate::pipeline::Pipeline;

/// The host times the whole call, so its parts have no limit of their own.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long the host gets to hear of another rank's failure.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Comm {
    pub(crate) island: Communicator,
    /// Absent where all ranks are in one island.
    pub(crate) links: Option<Links>,
    cancel: Cancel,
}

/// What joins an island to the others.
pub(crate) struct Links {
    pub(crate) layout: Layout,
    /// Over all ranks, for messages between two of them.
    pub(crate) link: Communicator,
    /// As `link`, for the blocks of an all-to-all. The first one makes it.
    all_to_all_link: OnceLock<Communicator>,
    /// Over each island's first rank, for collectives. Only those ranks have it.
    pub(crate) leaders: Option<Communicator>,
    pub(crate) pipeline: Pipeline,
}

/// A device, and the options of its communicators.
pub(crate) type Side<'a> = (&'a Device, Options);

impl Comm {
    pub(crate) fn join(
        init: &Init<'_>,
        entry: usize,
        (device, options): Side<'_>,
        link: Side<'_>,
    ) -> Result<Self> {
        let (adaptor, can) = (device.adaptor().name(), device.capabilities());
        let kinds = init.bootstrap.all_gather(&layout::kind(entry, adaptor, can))?;
        let leader = layout::leader_of(init.rank, &kinds, can);

        // Each rank names its leader, and a leader adds its island's id.
        let mut offer = leader.to_le_bytes().to_vec();
        if leader == init.rank {
            offer.extend(UniqueId::new()?.to_bytes());
        }
        let offers = init.bootstrap.all_gather(&offer)?;
        let offers =
            offers.iter().map(|offer| offer.split_first_chunk()).collect::<Option<Vec<_>>>();
        let offers = offers.ok_or_else(|| {
            Error::unsupported("the ranks run different versions of the adaptor `mixed`")
                .with_help("give every rank the same build of cclkit")
        })?;
        let layout = Layout::new(offers.iter().map(|(leader, _)| usize::from_le_bytes(**leader)));
        let id = UniqueId::from_bytes(offers[leader].1)?;

        let (place, islands) = (layout.places[init.rank], layout.islands.len());
        let size = layout.islands[place.island].len();
        let name = format!("{adaptor} island {} of {islands}", place.island + 1);
        tracing::info!(
            rank = init.rank,
            leader,
            ranks = size,
            link = (islands > 1).then(|| link.0.adaptor().name()),
            "in {name} of communicator {:?}",
            init.name
        );
        let links = (islands > 1).then(|| Links::join(init, layout, device, link)).transpose()?;
        let config = part(init, &name, options);
        let island = Communicator::init(device, &id, place.member, size, &config)
            .map_err(|error| await_cancel(init.cancel, error.context(name)))?;
        let comm = Self { island, links, cancel: init.cancel };
        comm.parts().for_each(|part| part.set_timeout(NO_LIMIT));
        Ok(comm)
    }

    fn parts(&self) -> impl Iterator<Item = &Communicator> {
        let links = self.links.iter().flat_map(|links| {
            [Some(&links.link), links.all_to_all_link.get(), links.leaders.as_ref()]
        });
        std::iter::once(&self.island).chain(links.flatten())
    }

    /// Says in which part a call failed.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let failed = self.parts().find(|part| part.check().is_err());
        let named =
            failed.into_iter().fold(error, |error, part| error.context(&part.config().name));
        await_cancel(self.cancel, named)
    }

    /// Ends every part, even if one of them fails to.
    pub(crate) fn abort(&self) -> Result<()> {
        self.parts().map(Communicator::abort).fold(Ok(()), Result::and)
    }

    /// Only this rank's own failures: the host hears of the others' by itself.
    pub(crate) fn async_error(&self) -> Result<()> {
        match self.island.check() {
            Err(error) if error.kind() == ErrorKind::Remote => self.cancel.check(),
            outcome => outcome,
        }
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        if self.parts().any(|part| part.check().is_err()) {
            // Unfinished work may still touch the scratch.
            let parts: Vec<Communicator> = self.parts().cloned().collect();
            let pipeline = Arc::new(self.links.take().map(|links| links.pipeline));
            parts.iter().for_each(|part| part.release_after_work(Arc::clone(&pipeline)));
        }
    }
}

impl Links {
    fn join(
        init: &Init<'_>,
        layout: Layout,
        island: &Device,
        (device, options): Side<'_>,
    ) -> Result<Self> {
        let pipeline = Pipeline::new(&layout, island, device)?;
        let mut id = if init.rank == 0 { UniqueId::new()?.to_bytes() } else { [0; _] };
        init.bootstrap.broadcast(0, &mut id)?;

        let name = format!("{} link", device.adaptor().name());
        let failed = |error: Error| await_cancel(init.cancel, error.context(&name));
        let (id, config) = (UniqueId::from_bytes(&id)?, part(init, &name, options));
        let link =
            Communicator::init(device, &id, init.rank, init.world_size, &config).map_err(failed)?;
        let colour = (layout.places[init.rank].member == 0).then_some(0);
        let config = part(init, &format!("{name} of the leaders"), config.options);
        let leaders = link.split(colour, 0, &config).map_err(failed)?;
        Ok(Self { layout, link, all_to_all_link: OnceLock::new(), leaders, pipeline })
    }

    /// Every rank asks for it in the same call.
    pub(crate) fn all_to_all_link(&self) -> Result<&Communicator> {
        if let Some(link) = self.all_to_all_link.get() {
            return Ok(link);
        }
        let link = self.link.split(Some(0), 0, self.link.config())?.expect("it has a colour");
        link.set_timeout(NO_LIMIT);
        Ok(self.all_to_all_link.get_or_init(|| link))
    }
}

fn part(init: &Init<'_>, name: &str, options: Options) -> Config {
    let mut config = Config::default();
    (config.name, config.options) = (name.to_owned(), options);
    (config.timeout, config.ends_with) = (init.timeout, Some(init.cancel));
    config
}

/// A part numbers its ranks in its own way. The host is about to hear of the same failure under
/// the numbers that the user knows, and keeps whichever comes first.
fn await_cancel(cancel: Cancel, error: Error) -> Error {
    let started = Instant::now();
    while error.kind() == ErrorKind::Remote && !cancel.is_raised() && started.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(1));
    }
    error
}

/// As [`await_cancel`], for a wait, which knows no communicator.
pub(crate) fn after_a_pause(error: Error) -> Error {
    if error.kind() == ErrorKind::Remote {
        std::thread::sleep(GRACE / 5);
    }
    error
}
