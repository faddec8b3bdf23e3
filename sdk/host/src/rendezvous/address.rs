//! Which of this host's addresses the other ranks can reach.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

use crate::settings::variable;
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 29600;
const MEND: &str = "set CCLKIT_ADDR to an IP address of rank 0's host that every host can reach";

/// What `CCLKIT_ADDR` says: rank 0's host, and the port of its meeting point.
pub(super) fn of_first_host() -> Result<Option<SocketAddr>> {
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
            .with_help(MEND));
        }
    };
    // Many hosts know their own name as loopback, which the other hosts do not.
    if address.ip().is_loopback() && !text.to_lowercase().starts_with("localhost") {
        let ip = outward()
            .map_err(|error| error.context(format_args!("{text:?} resolves to loopback here")))?;
        return Ok(SocketAddr::new(ip, address.port()));
    }
    Ok(address)
}

/// This host's address on its route to `peer`. Finding it sends nothing.
pub(super) fn facing(peer: IpAddr) -> Result<IpAddr> {
    if peer.is_loopback() {
        return Ok(peer);
    }
    let any: IpAddr = if peer.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() };
    let route = UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect((peer, DEFAULT_PORT)).and_then(|()| socket.local_addr()));
    route.map(|own| own.ip()).map_err(|cause| {
        Error::system(format_args!("finding a route to {peer}"), cause).with_help(MEND)
    })
}

pub(super) fn is_own(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}

/// This host's address in a job that spans hosts: on its route to `MASTER_ADDR`, which PyTorch's
/// launchers set, or else on its only network interface.
pub(super) fn across_hosts() -> Result<IpAddr> {
    let addresses = |name: &str| Ok((name.trim_matches(['[', ']']), 0).to_socket_addrs().ok());
    let known = variable("MASTER_ADDR", addresses)?.flatten().into_iter().flatten();
    let mut others = known.map(|address| address.ip()).filter(|ip| !ip.is_loopback());
    others.find_map(|ip| facing(ip).ok()).map_or_else(outward, Ok)
}

/// This host's address on its only network interface.
fn outward() -> Result<IpAddr> {
    let mut interfaces = if_addrs::get_if_addrs()
        .map_err(|cause| Error::system("listing network interfaces", cause))?;
    interfaces.retain(|interface| {
        interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local()
    });
    interfaces.sort_by_key(if_addrs::Interface::ip);
    match &interfaces[..] {
        [first, rest @ ..] if rest.iter().all(|other| other.name == first.name) => Ok(first.ip()),
        _ => {
            let choices: Vec<String> = interfaces
                .iter()
                .map(|interface| format!("{} on {}", interface.ip(), interface.name))
                .collect();
            Err(Error::invalid_argument(format!(
                "cannot tell which of this host's addresses the others reach: [{}]",
                choices.join(", ")
            ))
            .with_help(MEND))
        }
    }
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
}
