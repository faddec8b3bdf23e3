//! One adaptor's table of slots, and the calls that need no device.

use ::cclkit_adaptor::abi::{
    CCLKIT_UNKNOWN, Extensible, cclkit_adaptor, cclkit_current_device, from_c_text, read_sized,
};
use ::cclkit_adaptor::factory::Factory;

use super::{call_slot, sinks};
use crate::{Capabilities, Error, Library, RankEnvironment, Result};

pub(crate) struct Table {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) option_keys: Vec<String>,
    pub(super) slots: Slots,
    /// Answers for the slots that take no device, with the type that the other slots take.
    pub(crate) factory: Option<(Box<dyn Factory>, std::any::TypeId)>,
}

#[derive(Clone, Copy)]
pub(super) struct Slots(pub(super) cclkit_adaptor);

// SAFETY: its pointers are to functions, and to texts that never change.
unsafe impl Send for Slots {}
// SAFETY: as above.
unsafe impl Sync for Slots {}

/// The names of those of the listed slots that are null.
macro_rules! null_slots {
    ($slots:expr, $($slot:ident)+) => {
        Vec::from_iter([$($slots.$slot.is_none().then_some(stringify!($slot))),+].into_iter().flatten())
    };
}

impl Table {
    /// Copies a plugin's table, which may be shorter or longer than ours.
    ///
    /// # Safety
    /// `raw` is null, or a table as the ABI describes it.
    pub(crate) unsafe fn read(raw: *const cclkit_adaptor) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::unavailable("a bug in the plugin: an adaptor's table is null")
                .with_help(
                    "give a pointer to a cclkit_adaptor for each adaptor that the plugin lists",
                ));
        }
        // SAFETY: the caller's promise.
        let slots = unsafe { read_sized(raw) };
        // SAFETY: the ABI makes each text null or ended by a zero byte.
        let [name, version, keys] = [slots.name, slots.version, slots.option_keys]
            .map(|text| unsafe { from_c_text(text) }.unwrap_or_default());
        if name.is_empty() {
            return Err(Error::unavailable("an adaptor has no name")
                .with_help("set `name`, and `size` to sizeof(cclkit_adaptor)"));
        }
        let missing = null_slots!(slots, open alloc free copy create_stream stream_sync init all_reduce send recv);
        if !missing.is_empty() {
            return Err(Error::unavailable(format!(
                "adaptor {name:?} lacks a required function: {}",
                missing.join(", ")
            ))
            .with_help("set every function pointer from `open` to `recv`"));
        }
        let option_keys = keys
            .split(',')
            .map(str::trim)
            .filter(|key| !key.is_empty())
            .map(String::from)
            .collect();
        Ok(Self { name, version, option_keys, slots: Slots(slots), factory: None })
    }

    pub(crate) fn of(factory: Box<dyn Factory>) -> Result<Self> {
        let slots = factory.slots();
        // SAFETY: the SDK made the table.
        let table = unsafe { Self::read(&raw const slots.table) }?;
        Ok(Self {
            name: factory.name().to_owned(),
            factory: Some((factory, slots.adaptor)),
            ..table
        })
    }

    /// Refuses capabilities that the table cannot keep.
    pub(crate) fn check(&self, declared: &Capabilities) -> Result<()> {
        let missing = declared.null_slots(&self.slots.0);
        if !missing.is_empty() {
            return Err(null_slot(&missing.join(", ")));
        }
        match declared.alignment() {
            bytes if bytes.is_power_of_two() => Ok(()),
            bytes => Err(Error::invalid_argument(format!(
                "the adaptor's declared alignment, {bytes}, is not a power of two"
            ))),
        }
    }

    pub(crate) fn undeclared_slots(&self, declared: &Capabilities) -> Vec<&'static str> {
        declared.undeclared_slots(&self.slots.0)
    }

    pub(crate) fn probe(&self) -> Result<Library> {
        if let Some((factory, _)) = &self.factory {
            return factory.probe();
        }
        let mut library = Library::default();
        if self.slots.0.probe.is_some() {
            // SAFETY: the sink outlives the call.
            let probe = |facts| unsafe { call_slot!(self.slots.0, probe(facts)) };
            for (key, value) in sinks::facts(probe)? {
                match key.as_str() {
                    "path" => library.path = Some(value.into()),
                    "version" => library.version = Some(value),
                    "stand_in" => library.stand_in = true,
                    _ => library.facts.push((key, value)),
                }
            }
        }
        Ok(library)
    }

    pub(crate) fn device_count(&self) -> Result<Option<usize>> {
        if let Some((factory, _)) = &self.factory {
            return factory.device_count();
        }
        let mut count = CCLKIT_UNKNOWN;
        if self.slots.0.device_count.is_some() {
            // SAFETY: `count` outlives the call.
            unsafe { call_slot!(self.slots.0, device_count(&mut count)) }?;
        }
        Ok((count != CCLKIT_UNKNOWN).then_some(count as usize))
    }

    pub(crate) fn current_device(&self) -> Result<Option<usize>> {
        if let Some((factory, _)) = &self.factory {
            return factory.current_device();
        }
        let mut current = cclkit_current_device { index: CCLKIT_UNKNOWN, ..Extensible::empty() };
        if self.slots.0.current_device.is_some() {
            // SAFETY: the struct outlives the call.
            unsafe { call_slot!(self.slots.0, current_device(&mut current)) }?;
        }
        Ok((current.index != CCLKIT_UNKNOWN).then_some(current.index as usize))
    }

    pub(crate) fn select_device(&self, index: usize) -> Result<()> {
        if let Some((factory, _)) = &self.factory {
            return factory.select_device(index);
        }
        if self.slots.0.select_device.is_none() {
            return Err(Error::unsupported("the adaptor does not implement `select_device`"));
        }
        let index = u32::try_from(index).map_err(|_| {
            Error::invalid_argument("there is no such device: the index is too large")
        })?;
        let mut current = cclkit_current_device { index, ..Extensible::empty() };
        // SAFETY: the struct outlives the call.
        unsafe { call_slot!(self.slots.0, select_device(&mut current)) }
    }

    pub(crate) fn rank_environment(
        &self,
        local_rank: usize,
        local_ranks: usize,
    ) -> Result<RankEnvironment> {
        if let Some((factory, _)) = &self.factory {
            return factory.rank_environment(local_rank, local_ranks);
        }
        let mut environment = RankEnvironment::default();
        if self.slots.0.rank_environment.is_some() {
            let (rank, ranks) = (local_rank as u32, local_ranks as u32);
            // SAFETY: the sink outlives the call.
            for (name, value) in sinks::facts(|facts| unsafe {
                call_slot!(self.slots.0, rank_environment(rank, ranks, facts))
            })? {
                match name.as_str() {
                    "" => environment.note = Some(value),
                    _ => environment.variables.push((name, value)),
                }
            }
        }
        Ok(environment)
    }
}

#[cold]
pub(super) fn null_slot(name: &str) -> Error {
    Error::unsupported(format!(
        "the adaptor's capabilities need a function whose pointer is null: {name}"
    ))
    .with_help("implement it, or remove it from the capabilities")
}
