//! From a profile to its open devices.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use cclkit_adaptor::factory::{Factory, Opened, Slots, Source};
use cclkit_adaptor::{Error, Library, Open, RankEnvironment, Result};
use cclkit_nccl_like::engine::REQUIRED;
use cclkit_nccl_like::{NcclLike, SharedLibrary, out};

use crate::device::Device;
use crate::library::check_functions;
use crate::profile::{EXTENSION, Profile};
use crate::runtime::{Name, Runtime};

/// An open device of any profile.
pub type ProfileAdaptor = NcclLike<Device>;

cclkit_adaptor::__private::inventory::submit!(Source::File {
    extension: EXTENSION,
    load: |path| {
        let profile = Profile::read(path)?;
        Ok(Box::new(Named { name: profile.name.clone(), profile: Ok(profile).into() }))
    },
});

/// The bundled profile `name`, for a [`Source::Bundled`].
pub fn bundled(name: &str) -> Box<dyn Factory> {
    Box::new(Named { name: name.to_owned(), profile: OnceLock::new() })
}

struct Named {
    name: String,
    /// A bundled one is read when it is first used.
    profile: OnceLock<Result<Profile>>,
}

impl Named {
    fn profile(&self) -> Result<&Profile> {
        let read = || Profile::read(Path::new(&self.name));
        self.profile.get_or_init(read).as_ref().map_err(Error::clone)
    }
}

impl Factory for Named {
    fn name(&self) -> &str {
        &self.name
    }

    fn slots(&self) -> Slots {
        Slots::of::<ProfileAdaptor>(env!("CARGO_PKG_VERSION"))
    }

    fn open(&self, request: &Open) -> Result<Opened> {
        self.profile()?.open(request.index).map(Opened::new)
    }

    fn probe(&self) -> Result<Library> {
        let profile = self.profile()?;
        // SAFETY: whoever loads a profile vouches for it, as for a plugin.
        unsafe { ProfileAdaptor::describe(profile.load()?, profile.description.clone()) }
    }

    fn device_count(&self) -> Result<Option<usize>> {
        let profile = self.profile()?;
        profile.runtime(&profile.load()?, 0)?.as_ref().map(count_devices).transpose()
    }

    fn current_device(&self) -> Result<Option<usize>> {
        let profile = self.profile()?;
        Ok(profile.runtime(&profile.load()?, 0)?.as_ref().and_then(Runtime::current_device))
    }

    fn select_device(&self, index: usize) -> Result<()> {
        let profile = self.profile()?;
        let runtime =
            profile.runtime(&profile.load()?, index)?.filter(|it| it.has(Name::GetDevice));
        let runtime = runtime.ok_or_else(|| {
            Error::unsupported(
                "the adaptor has no current device, because the profile has no `GetDevice`",
            )
        })?;
        count_devices(&runtime)?;
        // SAFETY: it takes an index.
        unsafe { runtime.call(Name::SetDevice, &[index]) }
    }

    fn rank_environment(&self, local_rank: usize, local_ranks: usize) -> Result<RankEnvironment> {
        let mut environment = RankEnvironment::default();
        environment.variables = self.profile()?.environment.of_rank(local_rank, local_ranks);
        Ok(environment)
    }
}

impl Profile {
    pub fn open(&self, index: usize) -> Result<ProfileAdaptor> {
        self.environment.set_own()?;
        let library = self.load()?;
        let runtime = self.runtime(&library, index)?;
        if let Some(count) =
            runtime.as_ref().map(count_devices).transpose()?.filter(|&it| index >= it)
        {
            let message = format!("there is no device {index}: this process sees {count}");
            return Err(Error::invalid_argument(message));
        }
        let device = Device { runtime, index, declared: self.declared.clone() };
        let mut description = self.description.clone();
        description.events = device.has_events();
        // SAFETY: whoever loads a profile vouches for it, as for a plugin.
        unsafe { ProfileAdaptor::described(library, description, (index, device)) }
    }

    fn load(&self) -> Result<SharedLibrary> {
        self.environment.set_shared();
        let library = self.location.load()?;
        let required = Vec::from_iter(REQUIRED.chunks(1));
        check_functions(&library, &self.functions, &required, "library.functions")?;
        Ok(library)
    }

    fn runtime(&self, library: &SharedLibrary, device: usize) -> Result<Option<Runtime>> {
        let load = |profile: &Arc<_>| Runtime::load(profile, library, device);
        self.runtime.as_ref().map(load).transpose()
    }
}

fn count_devices(runtime: &Runtime) -> Result<usize> {
    // SAFETY: it writes one count, of either width.
    match out(|count: *mut usize| unsafe { runtime.call(Name::GetDeviceCount, &[count as usize]) })?
    {
        0 => Err(Error::unavailable("the device runtime that the profile names finds no device")
            .with_help(
                "check the device's driver, and any variable that hides devices from this process",
            )),
        count => Ok(count),
    }
}
