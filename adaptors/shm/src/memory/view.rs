//! Reaching into a peer's heap.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use cclkit_adaptor::Result;
use parking_lot::Mutex;

use super::{Mapping, file_id};

/// A mapping may reach past the file's end, and costs only addresses.
const SHORTEST_MAPPING: usize = 256 << 20;

/// One per peer process, however many communicators it is in: they share the descriptor and the
/// page tables.
pub(crate) struct PeerHeap {
    file: OwnedFd,
    longest: Mutex<Weak<Mapping>>,
}

impl PeerHeap {
    pub(crate) fn of(file: OwnedFd) -> Result<Arc<Self>> {
        static KNOWN: Mutex<BTreeMap<(u64, u64), Weak<PeerHeap>>> = Mutex::new(BTreeMap::new());
        let (id, mut known) = (file_id(&file)?, KNOWN.lock());
        if let Some(heap) = known.get(&id).and_then(Weak::upgrade) {
            return Ok(heap);
        }
        let heap = Arc::new(Self { file, longest: Mutex::default() });
        known.retain(|_, heap| heap.strong_count() > 0);
        known.insert(id, Arc::downgrade(&heap));
        Ok(heap)
    }

    #[cold]
    fn mapping_to(&self, end: usize) -> Result<Arc<Mapping>> {
        let mut longest = self.longest.lock();
        if let Some(mapping) = longest.upgrade().filter(|mapping| mapping.bytes() >= end) {
            return Ok(mapping);
        }
        let bytes = end.next_power_of_two().max(SHORTEST_MAPPING);
        let mapping = Arc::new(Mapping::new(self.file.as_fd(), 0, bytes)?.undumped());
        *longest = Arc::downgrade(&mapping);
        Ok(mapping)
    }
}

/// One user's hold on a mapping of a peer's heap.
#[derive(Default)]
pub(crate) struct View(Option<Arc<Mapping>>);

impl View {
    /// The address of a range of `heap`, valid until the next call. A view serves only one heap.
    pub(crate) fn of(&mut self, heap: &PeerHeap, offset: usize, bytes: usize) -> Result<*mut u8> {
        let mapping = match &self.0 {
            Some(mapping) if mapping.bytes() >= offset + bytes => mapping,
            _ => self.0.insert(heap.mapping_to(offset + bytes)?),
        };
        Ok(mapping.start().wrapping_add(offset))
    }
}
