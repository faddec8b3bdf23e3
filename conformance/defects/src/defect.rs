//! What a defect is made of.

use std::fmt;

use cclkit_adaptor::{Collective, Feature, Init, Result};

use crate::Draw;
use crate::graphs::Graphs;
use crate::request::Request;
use crate::site::Site;
use crate::stream::Streams;
use crate::wrapped::Comm;

/// Where and how an adaptor differs from a correct one.
#[derive(Clone, Copy)]
pub(crate) struct Defect {
    pub(crate) name: &'static str,
    pub(crate) calls: Calls,
    pub(crate) streams: Streams,
    /// A promise that it makes and does not keep.
    pub(crate) false_promise: Option<Feature>,
    pub(crate) init: fn(&mut Joining<'_>) -> Result<()>,
    pub(crate) before_abort: fn(&Comm),
    /// It gets the number of streams that the device holds already.
    pub(crate) create_stream: fn(usize) -> Result<()>,
    pub(crate) record_event: fn() -> Result<()>,
    /// Whether `free` releases an allocation of so many bytes.
    pub(crate) frees: fn(usize) -> bool,
    /// How many bytes `copy` moves, of so many.
    pub(crate) copied: fn(usize) -> usize,
    /// The most communicators and streams that it declares; zero for no limit.
    pub(crate) declared_limit: u32,
    /// How it captures, if it declares that.
    pub(crate) graphs: Option<Graphs>,
    /// Whether it declares registration.
    pub(crate) registers: bool,
    /// Whether a call leaves its own device current on the thread.
    pub(crate) selects_device: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Calls {
    Any(fn(&Site<'_>) -> Result<()>),
    Collectives(fn(&Site<'_>, Collective) -> Result<()>),
    Drawn(Draw),
}

/// An `init`, before the wrapped adaptor sees it.
pub(crate) struct Joining<'a> {
    pub(crate) init: &'a Init<'a>,
    /// Whether the device has had no communicator yet.
    pub(crate) is_first: bool,
    /// How many communicators the device holds already.
    pub(crate) others: usize,
    /// The rank that the wrapped adaptor will be told.
    pub(crate) rank: usize,
}

impl Defect {
    pub(crate) const fn named(name: &'static str) -> Self {
        Self {
            name,
            calls: Calls::Any(|site| site.run()),
            streams: Streams::Immediate,
            false_promise: None,
            init: |_| Ok(()),
            before_abort: |_| {},
            create_stream: |_| Ok(()),
            record_event: || Ok(()),
            frees: |_| true,
            copied: |bytes| bytes,
            declared_limit: 0,
            graphs: None,
            registers: false,
            selects_device: false,
        }
    }

    pub(crate) const fn in_calls(name: &'static str, plant: fn(&Site<'_>) -> Result<()>) -> Self {
        Self { calls: Calls::Any(plant), ..Self::named(name) }
    }

    pub(crate) const fn in_collectives(
        name: &'static str,
        plant: fn(&Site<'_>, Collective) -> Result<()>,
    ) -> Self {
        Self { calls: Calls::Collectives(plant), ..Self::named(name) }
    }

    pub(crate) const fn in_init(
        name: &'static str,
        init: fn(&mut Joining<'_>) -> Result<()>,
    ) -> Self {
        Self { init, ..Self::named(name) }
    }

    pub(crate) const fn on(self, streams: Streams) -> Self {
        Self { streams, ..self }
    }

    pub(crate) const fn drawn(draw: Draw) -> Self {
        Self { calls: Calls::Drawn(draw), ..Self::named("generated") }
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
