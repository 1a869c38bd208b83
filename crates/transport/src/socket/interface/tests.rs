// SPDX-License-Identifier: Apache-2.0
//! The choice of interfaces on a described host.

use super::*;

const WORKING: i32 = libc::IFF_UP | libc::IFF_RUNNING;

fn found(name: &str, addresses: &str, flags: i32) -> Found {
    let addresses = addresses.split_whitespace().map(|address| address.parse().unwrap()).collect();
    Found { name: name.into(), addresses, flags, is_in_use: false }
}

/// Chooses on a host with two NICs, four that are of no use, a tunnel, two bridges and loopback, and InfiniBand if asked.
fn choose_on_host(test: &str, filter: &str, infiniband: bool) -> Result<Vec<Interface>> {
    let sysfs = std::env::temp_dir().join(format!("quoit-{test}-{}", std::process::id()));
    for folder in ["eth0/device", "eth1/device", "eth10/device", "ib0/device", "lan/bridge"] {
        fs::create_dir_all(sysfs.join(folder)).unwrap();
    }
    fs::write(sysfs.join("ib0/type"), "32\n").unwrap();
    let all = [
        found("docker0", "172.17.0.1", WORKING),
        found("eth0", "10.0.0.1 fd00::1 fe80::1", WORKING),
        found("eth1", "10.0.1.1", 0),
        found("eth10", "10.0.10.1", WORKING),
        found("eth2", "10.0.2.1", libc::IFF_UP),
        found("eth3", "", WORKING),
        found("eth4", "fe80::4", WORKING),
        found("ib0", "10.1.0.1", if infiniband { WORKING } else { 0 }),
        found("lan", "192.168.0.1", WORKING),
        found("lo", "127.0.0.1", WORKING),
        found("tun0", "10.8.0.1", WORKING | libc::IFF_NOARP | libc::IFF_POINTOPOINT),
    ];
    let chosen = choose(&all, &filter.parse().unwrap(), &sysfs);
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
fn an_interface_that_leads_somewhere_comes_before_any_number_that_do_not() {
    for (flags_of_the_dead, is_in_use) in [(WORKING | libc::IFF_NOARP, false), (WORKING, true)] {
        let dead = (0..100).map(|index| found(&format!("a{index}"), &format!("10.1.{index}.1"), flags_of_the_dead));
        let all = Vec::from_iter(dead.chain([Found { is_in_use, ..found("z", "10.0.0.1", WORKING) }]));
        let chosen = choose(&all, &InterfaceFilter::default(), Path::new("/nonexistent")).unwrap();
        assert_eq!(addresses_to_offer(&chosen, false)[0].to_string(), "10.0.0.1");
    }
}

#[test]
fn a_bad_filter_is_explained() {
    for (filter, why) in [
        ("=eth1", "eth1 is down"),
        ("10.0.1.1", "eth1 is down"),
        ("eth2,eth3", "eth2 has no carrier, eth3 has no address"),
        ("eth4", "eth4 has no IPv4 address, and only a link-local one of IPv6"),
        ("eth5", "there is no such interface"),
    ] {
        let error = choose_on_host("explained", filter, false).unwrap_err().to_string();
        let others = "this host has docker0 (172.17.0.1), eth0 (10.0.0.1), eth10";
        assert!(
            error.starts_with(&format!("no working network interface matches `{filter}`: {why}; {others}")),
            "{error}"
        );
    }
    for filter in ["^", ",", "=", "eth0 eth1", "eth*", "eth,^ib", "10.0.0.0/8"] {
        assert!(filter.parse::<InterfaceFilter>().is_err(), "`{filter}`");
    }
}
