//! How much memory this machine can still give.

use std::fs::read_to_string;

/// The bytes that are free for use, on the machine and in this process's control group.
pub(super) fn available() -> usize {
    let number = |text: &str| text.split_whitespace().next()?.parse::<usize>().ok();
    let machine = read_to_string("/proc/meminfo").ok().and_then(|text| {
        number(text.split_once("MemAvailable:")?.1).map(|kibibytes| kibibytes << 10)
    });
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let groups = limits.iter().filter_map(|path| number(&read_to_string(path).ok()?));
    groups.chain(machine).min().unwrap_or(usize::MAX)
}
