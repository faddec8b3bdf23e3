//! A shared object has its own copy of `tracing`; this hands its events to the host's.

use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::abi::{cclkit_host, to_c_text};

/// In the order of `CCLKIT_LOG_ERROR` to `CCLKIT_LOG_TRACE`.
const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

pub(super) fn forward_to(host: &'static cclkit_host) {
    // It fails when an earlier host has loaded this plugin, which then keeps the events.
    let _ = tracing::subscriber::set_global_default(Forwarder(host));
}

struct Forwarder(&'static cclkit_host);

impl Forwarder {
    fn filter(&self) -> LevelFilter {
        LEVELS.iter().take(self.0.log_level as usize).next_back().copied().into()
    }
}

impl Subscriber for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.filter()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.filter())
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?} "),
                name => write!(text, "{name}={value:?} "),
            };
        });
        let metadata = event.metadata();
        let level = LEVELS.iter().filter(|&level| level <= metadata.level()).count() as u32;
        let (target, text) = (to_c_text(metadata.target()), to_c_text(text.trim_end()));
        // SAFETY: the host's function lasts as long as the process, and both texts outlive the call.
        unsafe { (self.0.log)(level, target.as_ptr(), text.as_ptr()) }
    }

    // `enabled` refuses every span, so the rest is never called.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
