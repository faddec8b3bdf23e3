//! How much memory is left. The kernel grants a file of any size, and kills a process once it is used.

use std::sync::atomic::{AtomicUsize, Ordering};

use cclkit_adaptor::cgroup::Cgroups;

use crate::tuning::HUGE_PAGE;

/// Says why `bytes` more cannot be had.
pub(super) fn check(bytes: usize) -> Result<(), String> {
    /// Asking takes longer than a small allocation, so those are added up first.
    static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
    let system = rustix::system::sysinfo();
    let unit = system.mem_unit as usize;
    let most = (system.totalram + system.totalswap) as usize * unit;
    if bytes > most {
        return Err(format!("this machine has {most} bytes of memory"));
    }
    if UNCHECKED.fetch_add(bytes, Ordering::Relaxed) + bytes < HUGE_PAGE {
        return Ok(());
    }
    match Cgroups::of_this_process().memory(system.freeswap as usize * unit) {
        Some(memory) if bytes.max(HUGE_PAGE) > memory.left => Err(format!(
            "{} bytes are left of the container's limit of {}, which {} sets",
            memory.left,
            memory.limit,
            memory.file.display()
        )),
        _ => {
            UNCHECKED.store(0, Ordering::Relaxed);
            Ok(())
        }
    }
}
