// SPDX-License-Identifier: Apache-2.0
//! Which of quoit's settings each of NCCL's variables makes, and how its value reads there.

use super::algorithms::{self, Choice};

/// The setting's value, or none if the variable asks for the default; or why it is of no use.
type Translation = Result<Option<String>, &'static str>;
type Rule = (&'static str, &'static str, fn(&str) -> Translation);

/// Of two that make one setting, the first wins.
pub(crate) const RULES: [Rule; 18] = [
    ("NCCL_COMM_ID", "QUOIT_ADDRESS", same),
    ("NCCL_SOCKET_IFNAME", "QUOIT_INTERFACE", same),
    ("NCCL_P2P_DISABLE", "QUOIT_PEER_ACCESS", |text| Ok(is_on(text)?.then(|| "off".into()))),
    ("NCCL_P2P_LEVEL", "QUOIT_PEER_ACCESS", peer_access),
    ("NCCL_SHM_DISABLE", "QUOIT_THROUGH_HOST", |text| Ok(is_on(text)?.then(|| "off".into()))),
    ("NCCL_HOSTID", "QUOIT_HOST_ID", same),
    ("NCCL_P2P_DIRECT_DISABLE", "QUOIT_DIRECT", |text| Ok(is_on(text)?.then(|| "off".into()))),
    ("NCCL_MAX_CTAS", "QUOIT_MAX_BLOCKS", blocks),
    ("NCCL_ALGO", "QUOIT_ALGORITHM", ring),
    ("NCCL_ALGO", "QUOIT_BATCH_INVARIANT", batch_invariant),
    ("NCCL_CROSS_NIC", "QUOIT_ALGORITHM", |text| Ok((!is_on(text)?).then(|| "hierarchical".into()))),
    ("NCCL_CHECK_MODE", "QUOIT_CHECK", check),
    ("NCCL_SYM_GIN_KERNELS_ENABLE", "QUOIT_HYBRID", switch),
    ("NCCL_GRAPH_MIXING_SUPPORT", "QUOIT_ORDER_GRAPHS", switch),
    ("NCCL_IB_DISABLE", "QUOIT_TRANSPORT", |text| Ok(is_on(text)?.then(|| "tcp".into()))),
    ("NCCL_IB_HCA", "QUOIT_IB_DEVICES", same),
    ("NCCL_IB_GID_INDEX", "QUOIT_IB_GID_INDEX", |text| {
        Ok(Some(integer(text)?).filter(|&n| n >= 0).map(|n| n.to_string()))
    }),
    ("NCCL_IB_RESILIENCY_PORT_FAILOVER", "QUOIT_IB_FAILOVER", switch),
];

/// Decimal, or hexadecimal after `0x`.
pub(crate) fn integer(text: &str) -> Result<i64, &'static str> {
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

pub(crate) fn blocks(text: &str) -> Translation {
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
