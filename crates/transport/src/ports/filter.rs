// SPDX-License-Identifier: Apache-2.0
//! Which of a host's InfiniBand and RoCE ports to use.

use std::fmt;
use std::str::FromStr;

/// A choice of ports, in NCCL's syntax: `mlx5` by prefix, `=mlx5_0,mlx5_1:2` by name and port, `^mlx5_3` for all others.
/// The rail and the plane that NCCL allows after a port are ignored. The default admits all.
#[derive(Clone, Debug, Default)]
pub struct PortFilter {
    text: String,
    excludes: bool,
    is_exact: bool,
    patterns: Vec<(String, Option<u8>)>,
}

impl FromStr for PortFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<PortFilter, String> {
        let text = text.trim();
        let list = text.strip_prefix('^').unwrap_or(text).trim_start();
        let items = list.strip_prefix('=').unwrap_or(list).split(',').map(str::trim).filter(|item| !item.is_empty());
        let pattern = |item: &str| {
            let fields = Vec::from_iter(item.split(':').map(str::trim));
            let (name, port) = match fields[..] {
                [name, port, ref rest @ ..] if rest.len() <= 2 && rest.iter().all(|it| it.parse::<i16>().is_ok()) => {
                    (name, Some(port).filter(|port| !port.is_empty() || rest.is_empty()))
                }
                [name] => (name, None),
                _ => ("", None),
            };
            let port = port.map(|port| port.parse().ok().filter(|&port| port > 0));
            if name.is_empty() || name.contains(|c: char| c.is_whitespace() || "^=/*".contains(c)) || port == Some(None)
            {
                return Err(format!("`{item}` is not a device such as mlx5_0, or a port such as mlx5_0:1"));
            }
            Ok((name.to_ascii_lowercase(), port.flatten()))
        };
        let patterns = items.map(pattern).collect::<Result<Vec<_>, _>>()?;
        if patterns.is_empty() && !text.is_empty() {
            return Err(format!("`{text}` names no device"));
        }
        Ok(PortFilter { text: text.into(), excludes: text.starts_with('^'), is_exact: list.starts_with('='), patterns })
    }
}

impl PortFilter {
    /// Whether `device`'s port with this `number` may be used.
    pub fn admits(&self, device: &str, number: u8) -> bool {
        let device = device.to_ascii_lowercase();
        let is_listed = self.patterns.iter().any(|(name, port)| {
            port.is_none_or(|port| port == number)
                && if self.is_exact { device == *name } else { device.starts_with(name) }
        });
        self.patterns.is_empty() || is_listed != self.excludes
    }
}

impl fmt::Display for PortFilter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_chosen_by_prefix_name_and_number() {
        let ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("irdma0", 1)];
        for (text, expected) in [
            ("", [true; 4]),
            (" MLX5_1 ", [true, true, true, false]),
            ("=mlx5_1", [true, true, false, false]),
            ("mlx5_1 : 2, irdma,", [false, true, false, true]),
            ("=mlx5_1:2:0:1,irdma0::1", [false, true, false, true]),
            ("^ =mlx5_1:1", [false, true, true, true]),
        ] {
            let filter: PortFilter = text.parse().unwrap();
            assert_eq!(ports.map(|(device, number)| filter.admits(device, number)), expected, "{text}");
        }
        for text in ["^", ",", "mlx5:0", "mlx5:x", "mlx5:256", "mlx5:", "mlx5:1:x", ":1", "mlx*", "a b", "a,^b"] {
            assert!(text.parse::<PortFilter>().is_err(), "{text}");
        }
    }
}
