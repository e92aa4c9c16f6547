//! Tells the public internet from everything else, so that a stranger cannot aim us at our own network.

use std::net::{IpAddr, Ipv4Addr};

use url::Url;

/// What IANA's registries of special addresses mark as not globally reachable, and the IPv6 ranges
/// that carry an IPv4 address inside them.
const NOT_PUBLIC: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3ffe::/16",
    "3fff::/20",
];

/// The IPv4 address that an IPv6 one stands for, if it does. On a DNS64 network every name with only
/// an IPv4 address also resolves into `64:ff9b::/96`.
pub fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

pub fn is_public(address: IpAddr) -> bool {
    let address = unwrapped(address);
    let is_in =
        |range: &str| range.parse::<ipnet::IpNet>().is_ok_and(|range| range.contains(&address));
    (address.is_ipv4() || is_in("2000::/3")) && !NOT_PUBLIC.into_iter().any(is_in)
}

/// Whether a URL's host has addresses, and none of them is public.
pub async fn is_private(url: &Url) -> bool {
    let url = url.clone();
    crate::blocking::blocking(move || resolves_privately(&url) == Some(true)).await
}

/// The same, or `None` if it has no addresses just now. Blocks.
pub fn resolves_privately(url: &Url) -> Option<bool> {
    let addresses = url.socket_addrs(|| None).ok().filter(|all| !all.is_empty())?;
    Some(addresses.iter().all(|address| !is_public(address.ip())))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_internet_is_public() {
        let is_public = |text: &str| super::is_public(text.parse().unwrap());
        let others = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.31.255.255 192.168.1.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::808:808 2002:a00:1:: fc00::1 fd00:ec2::254 fe80::1 ff02::1";
        others.split(' ').for_each(|address| assert!(!is_public(address), "{address}"));
        let public = "1.1.1.1 100.128.0.1 172.32.0.1 223.255.255.254 ::ffff:8.8.8.8 64:ff9b::808:808 2606:4700::1111 2001:4860::8888";
        public.split(' ').for_each(|address| assert!(is_public(address), "{address}"));
    }
}
