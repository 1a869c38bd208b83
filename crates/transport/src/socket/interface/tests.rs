// SPDX-License-Identifier: Apache-2.0
//! The choice of interfaces on a described host.

use super::*;

/// Chooses on a host with two NICs, a dead one, a tunnel, two bridges and loopback, and InfiniBand if asked.
fn choose_on_host(test: &str, filter: &str, infiniband: bool) -> Result<Vec<Interface>> {
    let sysfs = std::env::temp_dir().join(format!("quoit-{test}-{}", std::process::id()));
    for folder in ["eth0/device", "eth1/device", "eth10/device", "ib0/device", "lan/bridge"] {
        fs::create_dir_all(sysfs.join(folder)).unwrap();
    }
    fs::write(sysfs.join("ib0/type"), "32\n").unwrap();
    let found = [
        ("lo", "127.0.0.1", true),
        ("docker0", "172.17.0.1", true),
        ("lan", "192.168.0.1", true),
        ("eth0", "fd00::1", true),
        ("eth0", "fe80::1", true),
        ("eth0", "10.0.0.1", true),
        ("eth1", "10.0.1.1", false),
        ("eth10", "10.0.10.1", true),
        ("ib0", "10.1.0.1", infiniband),
        ("tun0", "10.8.0.1", true),
    ];
    let found = found.map(|(name, ip, running)| Found { name: name.into(), address: ip.parse().unwrap(), running });
    let chosen = choose(found.into(), &filter.parse().unwrap(), &sysfs);
    fs::remove_dir_all(sysfs).unwrap();
    chosen
}

#[test]
fn interfaces_are_ranked_and_filtered() {
    for (filter, infiniband, expected) in [
        ("", false, "eth0* eth10* tun0 docker0 lan lo"),
        (" ", true, "ib0* eth0 eth10 tun0 docker0 lan lo"),
        ("eth1", true, "eth10*"),
        (" ETH , lo,", true, "eth0* eth10* lo"),
        ("=eth0,eth1", true, "eth0*"),
        ("tun,=eth1", true, "tun0*"),
        ("^eth,ib,l", true, "tun0* docker0"),
        ("^ =eth1,tun0,docker0", false, "eth0* eth10* lan lo"),
        ("[FD00::1], 172.17.0.1", true, "eth0* docker0"),
    ] {
        let chosen = choose_on_host("ranked", filter, infiniband).unwrap();
        let names: Vec<_> = chosen.iter().map(|it| it.name.clone() + if it.preferred { "*" } else { "" }).collect();
        assert_eq!(names.join(" "), expected, "`{filter}`");
    }
}

#[test]
fn loopback_is_offered_alone_or_not_at_all() {
    for (filter, one_host, expected) in [
        ("eth,lo,docker", false, "[10.0.0.1, 10.0.10.1, 172.17.0.1, fd00::1]"),
        ("", true, "[127.0.0.1]"),
        ("lo", false, "[127.0.0.1]"),
        ("tun", true, "[10.8.0.1]"),
    ] {
        let offered = addresses_to_offer(&choose_on_host("offered", filter, false).unwrap(), one_host);
        assert_eq!(format!("{offered:?}"), expected);
    }
}

#[test]
fn a_bad_filter_is_explained() {
    let error = choose_on_host("explained", "=eth1", false).unwrap_err().to_string();
    assert!(error.contains("matches `=eth1`") && error.contains("eth1 (10.0.1.1, down), eth10 (10.0.10.1)"), "{error}");
    for filter in ["^", ",", "=", "eth0 eth1", "eth*", "eth,^ib", "10.0.0.0/8"] {
        assert!(filter.parse::<InterfaceFilter>().is_err(), "`{filter}`");
    }
}
