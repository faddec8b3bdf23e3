//! The named defects. Each imitates a kind of fault that a collective library has shipped.
//!
//! Where a kind has a blatant form and a subtle one, this is the subtle one.

mod lifecycle;
mod ordering;
mod results;

use std::fmt;
use std::sync::LazyLock;

use cclkit_adaptor::{Collective, Error, Init, Result};

use crate::Draw;
use crate::adaptor::Comm;
use crate::request::Request;
use crate::site::Site;
use crate::stream::Streams;

/// Where and how an adaptor differs from a correct one.
#[derive(Clone, Copy)]
pub(crate) struct Defect {
    name: &'static str,
    calls: Calls,
    pub(crate) streams: Streams,
    pub(crate) init: fn(&mut Joining<'_>) -> Result<()>,
    pub(crate) before_abort: fn(&Comm),
}

#[derive(Clone, Copy)]
enum Calls {
    Any(fn(&Site<'_>) -> Result<()>),
    Collectives(fn(&Site<'_>, Collective) -> Result<()>),
    Drawn(Draw),
}

/// An `init`, before the wrapped adaptor sees it.
pub(crate) struct Joining<'a> {
    pub(crate) init: &'a Init<'a>,
    /// Whether the device has had no communicator yet.
    pub(crate) is_first: bool,
    /// The rank that the wrapped adaptor will be told.
    pub(crate) rank: usize,
}

/// These two must pass the suite, or a failure would prove nothing about the rest.
const CONTROLS: &[Defect] =
    &[Defect::named("none"), Defect::named("none-queued").on(Streams::Queued)];

fn all() -> impl Iterator<Item = &'static Defect> {
    [CONTROLS, results::ALL, ordering::ALL, lifecycle::ALL].into_iter().flatten()
}

impl Defect {
    const fn named(name: &'static str) -> Self {
        Self {
            name,
            calls: Calls::Any(|site| site.run()),
            streams: Streams::Immediate,
            init: |_| Ok(()),
            before_abort: |_| {},
        }
    }

    const fn in_calls(name: &'static str, plant: fn(&Site<'_>) -> Result<()>) -> Self {
        Self { calls: Calls::Any(plant), ..Self::named(name) }
    }

    const fn in_collectives(
        name: &'static str,
        plant: fn(&Site<'_>, Collective) -> Result<()>,
    ) -> Self {
        Self { calls: Calls::Collectives(plant), ..Self::named(name) }
    }

    const fn in_init(name: &'static str, init: fn(&mut Joining<'_>) -> Result<()>) -> Self {
        Self { init, ..Self::named(name) }
    }

    const fn on(self, streams: Streams) -> Self {
        Self { streams, ..self }
    }

    /// The one that `CCLKIT_DEFECT` names.
    pub(crate) fn chosen() -> Result<&'static Self> {
        static CHOSEN: LazyLock<Result<Defect>> = LazyLock::new(|| {
            Defect::find(&std::env::var_os("CCLKIT_DEFECT").unwrap_or_default().to_string_lossy())
        });
        CHOSEN.as_ref().map_err(Clone::clone)
    }

    fn find(typed: &str) -> Result<Self> {
        let name = typed.trim().to_lowercase().replace('_', "-");
        if let Some(Ok(seed)) = name.strip_prefix("generated-").map(str::parse) {
            return Ok(Self { calls: Calls::Drawn(Draw::new(seed)), ..Self::named("generated") });
        }
        all().find(|defect| defect.name == name || name.is_empty()).copied().ok_or_else(|| {
            let names: Vec<_> = all().map(|defect| defect.name).collect();
            Error::invalid_argument(format!("CCLKIT_DEFECT: no defect is named {typed:?}"))
                .with_help(format!("use generated-SEED, or one of: {}", names.join(", ")))
        })
    }

    pub(crate) fn run(&self, site: &Site<'_>) -> Result<()> {
        match (&self.calls, site.request()) {
            (Calls::Any(plant), _) => plant(site),
            (Calls::Collectives(plant), Request::Collective(call)) => plant(site, *call),
            (Calls::Collectives(_), _) => site.run(),
            (Calls::Drawn(draw), _) => draw.plant(site),
        }
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.calls {
            Calls::Drawn(draw) => draw.fmt(out),
            _ => out.write_str(self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_people_type_them() {
        for (typed, name) in
            [("", "none"), (" Avg_Is_Sum\r", "avg-is-sum"), ("generated-7", "generated")]
        {
            assert_eq!(Defect::find(typed).unwrap().name, name);
        }
        let error = Defect::find("avg-is-some").err().unwrap().to_string();
        assert!(error.contains("\"avg-is-some\"") && error.contains("avg-is-sum"), "{error}");
    }

    #[test]
    fn the_scripts_know_every_defect() {
        let rows = include_str!("../../expected.txt").lines().filter(|line| !line.starts_with('#'));
        let listed: Vec<_> = rows.filter_map(|row| row.split_whitespace().next()).collect();
        let planted: Vec<_> = all().skip(CONTROLS.len()).map(|defect| defect.name).collect();
        assert_eq!(listed, planted);
    }
}
