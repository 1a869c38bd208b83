// SPDX-License-Identifier: Apache-2.0
//! Which of quoit's settings each of NCCL's variables makes, and how its value reads there.

use std::collections::BTreeMap;

use super::algorithms::{self, Choice};

/// The text of each variable that is set.
type Variables = BTreeMap<String, String>;
/// The setting's value, or none if the variable asks for the default; or why it is of no use.
type Translation = Result<Option<String>, &'static str>;
type Rule = (&'static str, &'static str, fn(&str) -> Translation);
/// One that also depends on other variables.
type JointRule = (&'static str, &'static str, fn(&str, &Variables) -> Translation);

/// Of two that make one setting, the first wins.
const RULES: [Rule; 24] = [
    ("NCCL_COMM_ID", "QUOIT_ADDRESS", same),
    ("NCCL_SOCKET_IFNAME", "QUOIT_INTERFACE", same),
    ("NCCL_P2P_DISABLE", "QUOIT_PEER_ACCESS", |text| Ok(is_on(text)?.then(|| "off".into()))),
    ("NCCL_P2P_LEVEL", "QUOIT_PEER_ACCESS", peer_access),
    ("NCCL_SHM_DISABLE", "QUOIT_THROUGH_HOST", |text| Ok(is_on(text)?.then(|| "off".into()))),
    ("NCCL_HOSTID", "QUOIT_HOST_ID", same),
    ("NCCL_P2P_DIRECT_DISABLE", "QUOIT_DIRECT", |text| Ok(is_on(text)?.then(|| "off".into()))),
    ("NCCL_MAX_CTAS", "QUOIT_MAX_BLOCKS", blocks),
    ("NCCL_MAX_NCHANNELS", "QUOIT_MAX_BLOCKS", blocks),
    ("NCCL_ALGO", "QUOIT_ALGORITHM", ring),
    ("NCCL_ALGO", "QUOIT_BATCH_INVARIANT", batch_invariant),
    ("NCCL_CROSS_NIC", "QUOIT_ALGORITHM", |text| Ok((!is_on(text)?).then(|| "hierarchical".into()))),
    ("NCCL_CHECK_MODE", "QUOIT_CHECK", check),
    ("NCCL_SYM_GIN_KERNELS_ENABLE", "QUOIT_HYBRID", switch),
    ("NCCL_GRAPH_MIXING_SUPPORT", "QUOIT_ORDER_GRAPHS", switch),
    ("NCCL_IB_DISABLE", "QUOIT_TRANSPORT", |text| Ok(is_on(text)?.then(|| "tcp".into()))),
    ("NCCL_NET", "QUOIT_TRANSPORT", |text| Ok(built_in_network(text).map(String::from))),
    ("NCCL_IB_HCA", "QUOIT_IB_DEVICES", same),
    ("NCCL_IB_GID_INDEX", "QUOIT_IB_GID_INDEX", unless_negative),
    ("NCCL_IB_TC", "QUOIT_IB_TRAFFIC_CLASS", unless_negative),
    ("NCCL_IB_SL", "QUOIT_IB_SERVICE_LEVEL", unless_negative),
    ("NCCL_IB_PKEY", "QUOIT_IB_PKEY_INDEX", unless_negative),
    ("NCCL_IB_QPS_PER_CONNECTION", "QUOIT_IB_QUEUE_PAIRS", |text| Ok(Some(integer(text)?.min(16).to_string()))),
    ("NCCL_IB_RESILIENCY_PORT_FAILOVER", "QUOIT_IB_FAILOVER", switch),
];

const JOINT_RULES: [JointRule; 2] = [
    ("NCCL_IB_TIMEOUT", "QUOIT_IB_OUTAGE_TIMEOUT", |text, others| {
        let retries = others.get("NCCL_IB_RETRY_CNT").and_then(|text| count(text).ok());
        outage_timeout(count(text)?, retries.unwrap_or(MOST_RETRIES))
    }),
    ("NCCL_IB_RETRY_CNT", "QUOIT_IB_OUTAGE_TIMEOUT", |text, others| {
        let (retries, has_timeout) = (count(text)?, others.get("NCCL_IB_TIMEOUT").is_some_and(|it| count(it).is_ok()));
        if has_timeout { Ok(None) } else { outage_timeout(DEFAULT_EXPONENT, retries) }
    }),
];

/// NCCL's default, and all that a NIC has room for.
const MOST_RETRIES: u32 = 7;
const DEFAULT_EXPONENT: u32 = 20;
const PLUGIN_VARIABLE: &str = "NCCL_NET_PLUGIN";

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|rule| rule.0).chain(JOINT_RULES.iter().map(|rule| rule.0)).chain([PLUGIN_VARIABLE])
}

/// For each rule whose variable is set: its name, its text, the setting's variable and the setting's value.
pub(super) fn translate(
    variables: &Variables,
) -> impl Iterator<Item = (&'static str, &str, &'static str, Translation)> {
    let plain = RULES
        .into_iter()
        .filter_map(|(name, setting, rule)| variables.get(name).map(|text| (name, text.as_str(), setting, rule(text))));
    let joint = |(name, setting, rule): JointRule| {
        variables.get(name).map(|text| (name, text.as_str(), setting, rule(text, variables)))
    };
    plain.chain(JOINT_RULES.into_iter().filter_map(joint))
}

/// The name and the text of the variable that asks for a network plugin, if one does.
pub(super) fn wanted_plugin(variables: &Variables) -> Option<(&'static str, &str)> {
    match variables.get("NCCL_NET") {
        Some(text) => built_in_network(text).is_none().then_some(("NCCL_NET", text.as_str())),
        None => Some((PLUGIN_VARIABLE, variables.get(PLUGIN_VARIABLE).filter(|it| !it.eq_ignore_ascii_case("none"))?)),
    }
}

fn built_in_network(text: &str) -> Option<&'static str> {
    [("IB", "ib"), ("Socket", "tcp")]
        .into_iter()
        .find_map(|(name, kind)| text.eq_ignore_ascii_case(name).then_some(kind))
}

/// The time after which NCCL's queue pairs would give up. Each try waits for 4.096 µs times two to the `exponent`, and for ever if
/// a NIC has no such power.
fn outage_timeout(exponent: u32, retries: u32) -> Translation {
    if !(1..32).contains(&exponent) {
        return same("off");
    }
    let nanoseconds = (4096u64 << exponent) * u64::from(1 + retries.min(MOST_RETRIES));
    // Less would leave a path no time to fail over.
    Ok(Some(format!("{} ms", (nanoseconds / 1_000_000).max(2000))))
}

fn count(text: &str) -> Result<u32, &'static str> {
    integer(text)?.try_into().map_err(|_| "it is out of range")
}

/// A negative number asks for the default.
fn unless_negative(text: &str) -> Translation {
    Ok(Some(integer(text)?).filter(|&number| number >= 0).map(|number| number.to_string()))
}

/// Decimal, or hexadecimal after `0x`.
pub fn integer(text: &str) -> Result<i64, &'static str> {
    let parsed = text.to_ascii_lowercase().strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16));
    parsed.map_err(|_| "it is not a whole number")
}

pub(super) fn is_on(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" => Ok(true),
        "false" | "off" | "no" => Ok(false),
        _ => integer(text).map(|number| number != 0),
    }
}

fn same(text: &str) -> Translation {
    Ok(Some(text.into()))
}

fn switch(text: &str) -> Translation {
    Ok(Some(is_on(text)?.to_string()))
}

pub fn blocks(text: &str) -> Translation {
    Ok(Some(integer(text)?.min(128).to_string()))
}

/// One PCIe switch and a tree of them are the same to quoit. The numbers are NCCL's older names for its levels.
fn peer_access(text: &str) -> Translation {
    same(match (text.to_ascii_uppercase().as_str(), integer(text)) {
        ("LOC", _) | (_, Ok(0)) => "off",
        ("NVL" | "NVB", _) => "nvlink",
        ("PIX" | "PXB" | "PXN", _) | (_, Ok(1 | 2)) => "switch",
        ("PHB", _) | (_, Ok(3)) => "socket",
        ("SYS", _) | (_, Ok(4..)) => "any",
        _ => return Err("it is not one of LOC, NVL, PIX, PXB, PHB, SYS"),
    })
}

fn ring(text: &str) -> Translation {
    Ok((algorithms::parse(text)? == Choice::Ring).then(|| "ring".into()))
}

/// What is wrong with the text is for `ring` to say.
fn batch_invariant(text: &str) -> Translation {
    Ok((algorithms::parse(text) == Ok(Choice::BatchInvariant)).then(|| "on".into()))
}

fn check(text: &str) -> Translation {
    match text.to_ascii_uppercase().as_str() {
        "DEFAULT" => Ok(None),
        "DEBUG" | "DEBUG_LOCAL" | "DEBUG_GLOBAL" => same("debug"),
        _ => Err("it is not one of DEFAULT, DEBUG, DEBUG_LOCAL, DEBUG_GLOBAL"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_in_nccl() {
        assert_eq!([is_on("2"), is_on("0"), is_on("0x0"), is_on("True")], [Ok(true), Ok(false), Ok(false), Ok(true)]);
        assert_eq!([blocks("0x10"), blocks("999")], [same("16"), same("128")]);
    }

    #[test]
    fn a_level_of_peer_access_is_a_name_or_a_number() {
        let levels = ["LOC", "0", "nvl", "PXB", "1", "PHB", "3", "SYS", "5"].map(peer_access);
        assert_eq!(levels, ["off", "off", "nvlink", "switch", "switch", "socket", "socket", "any", "any"].map(same));
        assert!(peer_access("-1").is_err() && peer_access("far").is_err());
    }
}
