//! Which of this host's addresses the other ranks can reach.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::MetadataExt;

use crate::{Error, Result, variable};

const DEFAULT_PORT: u16 = 29600;
const HELP: &str = "set CCLKIT_ADDR to an IP address of rank 0's host that every host can reach";

/// What `CCLKIT_ADDR` says: rank 0's host, and the port of its root server.
pub(crate) fn of_first_host() -> Result<Option<SocketAddr>> {
    variable("CCLKIT_ADDR", resolve)
}

fn resolve(text: &str) -> Result<SocketAddr> {
    if let Ok(address) = text.parse() {
        return Ok(address);
    }
    if let Ok(ip) = text.trim_matches(['[', ']']).parse() {
        return Ok(SocketAddr::new(ip, DEFAULT_PORT));
    }
    let with_port =
        if text.contains(':') { text.to_owned() } else { format!("{text}:{DEFAULT_PORT}") };
    // The lowest, so that every host picks the same of several.
    let address = match with_port.to_socket_addrs().map(Iterator::min) {
        Ok(Some(address)) => address,
        found => {
            let cause = found.err().map_or("it has no address".into(), |cause| cause.to_string());
            return Err(Error::invalid_argument(format!(
                "{text:?} is not a known HOST or HOST:PORT: {cause}"
            ))
            .with_help(HELP));
        }
    };
    // Many hosts know their own name as loopback, which the other hosts do not.
    if address.ip().is_loopback() && !is_localhost(text) {
        let ip = outward()
            .map_err(|error| error.context(format_args!("{text:?} resolves to loopback here")))?;
        return Ok(SocketAddr::new(ip, address.port()));
    }
    Ok(address)
}

/// This host's address on its route to `peer`. Finding it sends nothing.
pub(crate) fn facing(peer: IpAddr) -> Result<IpAddr> {
    if peer.is_loopback() {
        return Ok(peer);
    }
    let any: IpAddr = if peer.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() };
    let route = UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect((peer, DEFAULT_PORT)).and_then(|()| socket.local_addr()));
    route.map(|own| own.ip()).map_err(|cause| {
        Error::system(format_args!("finding a route to {peer}"), cause).with_help(HELP)
    })
}

fn is_own(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}

/// Tells the calling thread's loopback from any other on the machine.
pub(crate) fn network_namespace() -> Option<u64> {
    std::fs::metadata("/proc/thread-self/ns/net").ok().map(|namespace| namespace.ino())
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Whether `host` is loopback by its very name, and so on every machine.
pub(crate) fn is_localhost(host: &str) -> bool {
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    ip.is_ok_and(|ip| ip.is_loopback()) || host.to_lowercase().starts_with("localhost")
}

/// Those addresses of `host` that mean the same to other machines.
pub(crate) fn all_of(host: &str) -> Vec<IpAddr> {
    let found = (host.trim_matches(['[', ']']), 0).to_socket_addrs().into_iter().flatten();
    let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    let ips = found.map(|address| address.ip().to_canonical());
    ips.filter(|ip| !ip.is_loopback() && !ip.is_unspecified() && !is_link_local(ip)).collect()
}

fn interfaces() -> Result<Vec<if_addrs::Interface>> {
    let mut interfaces = if_addrs::get_if_addrs()
        .map_err(|cause| Error::system("listing network interfaces", cause))?;
    interfaces.retain(|interface| {
        interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local()
    });
    interfaces.sort_by_key(if_addrs::Interface::ip);
    Ok(interfaces)
}

/// This host's addresses, as far as they can be listed.
pub(crate) fn own() -> Vec<IpAddr> {
    interfaces().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect()
}

/// This host's address for a rank on another. That rank has the addresses `peer`, and finds the
/// job's store at `store_there`; here the store's host is known as `store`.
pub(crate) fn towards(
    store_there: &[IpAddr],
    store: Option<&str>,
    peer: &[IpAddr],
) -> Result<IpAddr> {
    if let Some(&reached) = store_there.iter().find(|&&ip| is_own(ip)) {
        return Ok(reached);
    }
    // Container bridges give many hosts the same address.
    let peer: Vec<IpAddr> = peer.iter().copied().filter(|&ip| !is_own(ip)).collect();
    let mut known = store.map(all_of).into_iter().flatten().chain(store_there.iter().copied());
    let found = known.find_map(|ip| facing(ip).ok()).or_else(|| {
        let routes: Vec<IpAddr> = peer.into_iter().filter_map(|ip| facing(ip).ok()).collect();
        outward().ok().filter(|ip| routes.contains(ip)).or(routes.first().copied())
    });
    found.map_or_else(outward, Ok)
}

/// This host's address in a job that spans hosts, some of which are `known`.
pub(crate) fn across_hosts(known: &[String]) -> Result<IpAddr> {
    let mut ips = known.iter().flat_map(|host| all_of(host));
    ips.find_map(|ip| facing(ip).ok()).map_or_else(outward, Ok)
}

/// This host's address when no other host is known: that of its only network interface, or else
/// the one that its name has, or else that of its default route.
fn outward() -> Result<IpAddr> {
    let interfaces = interfaces()?;
    let only = interfaces.first().filter(|first| interfaces.iter().all(|it| it.name == first.name));
    let chosen = only
        .or_else(|| {
            let named = all_of(&host_name());
            interfaces.iter().find(|interface| named.contains(&interface.ip()))
        })
        .or_else(|| {
            let routes = std::fs::read_to_string("/proc/net/route").ok()?;
            let name = default_interface(&routes)?;
            interfaces.iter().find(|interface| interface.name == name)
        });
    chosen.map(if_addrs::Interface::ip).ok_or_else(|| {
        let choices: Vec<String> = interfaces
            .iter()
            .map(|interface| format!("{} on {}", interface.ip(), interface.name))
            .collect();
        Error::invalid_argument(format!(
            "cannot tell which of this host's addresses the other hosts can reach: [{}]",
            choices.join(", ")
        ))
        .with_help(HELP)
    })
}

/// The kernel lists the preferred route first: its interface, and as the eighth field its mask.
fn default_interface(routes: &str) -> Option<&str> {
    let is_default = |line: &&str| line.split_whitespace().nth(7) == Some("00000000");
    routes.lines().find(is_default)?.split_whitespace().next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_with_or_without_its_port() {
        for (text, address) in [
            ("127.0.0.2", "127.0.0.2:29600"),
            ("127.0.0.2:80", "127.0.0.2:80"),
            ("::1", "[::1]:29600"),
            ("[::1]", "[::1]:29600"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(resolve(text).unwrap().to_string(), address);
        }
        assert!(resolve("127.0.0.1:port").unwrap_err().message().contains("HOST:PORT"));
    }

    #[test]
    fn the_default_route_is_the_one_with_no_mask() {
        let routes = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\
                      tun0\t00000000\t0100080A\t0003\t0\t0\t0\t00000080\n\
                      eth1\t00000000\t01004D0A\t0003\t0\t0\t0\t00000000\n";
        assert_eq!(default_interface(routes), Some("eth1"));
    }
}
