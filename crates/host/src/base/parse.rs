// SPDX-License-Identifier: Apache-2.0
//! Values as people type them. An error is the reason, for the caller to put in context.

use std::path::PathBuf;
use std::time::Duration;

use crate::Device;
use crate::{Error, Result};
use std::str::FromStr;

/// Finds the choice that has `text` among its names, whatever its case, spaces, dashes and underscores.
pub(crate) fn parse_choice<T: Copy>(text: &str, choices: &[(T, &[&str])]) -> Result<T, String> {
    let plain = |text: &str| text.to_lowercase().replace(|c: char| c.is_whitespace() || c == '-' || c == '_', "");
    let wanted = plain(text);
    let found = choices.iter().find(|(_, names)| names.iter().any(|name| plain(name) == wanted));
    found.map(|&(choice, _)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(_, names)| names[0]).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

pub(crate) fn on_off(text: &str) -> Result<bool, String> {
    // A dash would be ignored, and turn -1 into 1.
    if text.contains('-') {
        return Err(format!("{text:?} is not one of on, off"));
    }
    parse_choice(text, &[(true, &["on", "1", "true", "yes", "y"]), (false, &["off", "0", "false", "no", "n"])])
}

/// Decimal, or hexadecimal after `0x`.
pub(crate) fn byte(text: &str) -> Result<u8, String> {
    let hexadecimal = text.trim().to_lowercase().strip_prefix("0x").and_then(|it| usize::from_str_radix(it, 16).ok());
    hexadecimal.map_or_else(|| number(text), Ok)?.try_into().map_err(|_| format!("`{}` is over 255", text.trim()))
}

pub(crate) fn number(text: &str) -> Result<usize, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a whole number"))
}

/// Every prefix is a power of 1024.
pub(crate) fn parse_size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim()).ok();
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| format!("{text:?} is not a size such as 4M or 4 MiB"))
}

/// A bare number is in seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let plain = text.trim().to_lowercase();
    let duration = match (plain.as_str(), plain.parse()) {
        ("off" | "none" | "never" | "inf", _) => Some(Duration::MAX),
        (_, Ok(seconds)) => Duration::try_from_secs_f64(seconds).ok(),
        _ => humantime::parse_duration(&plain).ok(),
    };
    duration.ok_or_else(|| format!("{text:?} is not a time such as 30, 500 ms or 10 min"))
}

pub(crate) fn text<T: From<String>>(text: &str) -> Result<T, String> {
    Ok(text.trim().to_string().into())
}

/// Somebody who writes `off` or `1` does not mean that for the secret, and anybody could guess it.
pub(crate) fn secret<T: From<String>>(value: &str) -> Result<T, String> {
    if on_off(value).is_ok() || text_or_none(value)?.is_empty() {
        return Err("it is no switch: give a long random value, or unset it to use the key file".into());
    }
    text(value)
}

/// It is empty for a word such as `off`.
pub(crate) fn text_or_none(text: &str) -> Result<String, String> {
    let is_none = on_off(text) == Ok(false) || text.trim().eq_ignore_ascii_case("none");
    Ok(if is_none { "" } else { text.trim() }.into())
}

/// Likewise. Nobody means a word such as `on` for a name.
pub(crate) fn parse_file(text: &str) -> Result<PathBuf, String> {
    if on_off(text) == Ok(true) {
        return Err(format!("it takes a file's name or `off`; for a file called {0}, write ./{0}", text.trim()));
    }
    text_or_none(text).map(PathBuf::from)
}

pub(crate) fn parse_device(text: &str) -> Result<Device, String> {
    let plain = text.to_lowercase().replace(char::is_whitespace, "");
    let ordinal = plain.strip_prefix("cuda").or(plain.strip_prefix("gpu")).map(|rest| rest.trim_start_matches(':'));
    let gpu = ordinal.and_then(|ordinal| ordinal.parse().ok()).map(Device::cuda);
    gpu.or((plain == "cpu").then_some(Device::cpu()))
        .ok_or_else(|| format!("{text:?} is not cpu, or a GPU such as cuda:1"))
}

/// `HOST` or `HOST:PORT`, where an IPv6 address needs brackets only before a port.
pub(crate) fn address(text: &str) -> Result<(String, Option<u16>), String> {
    let text = text.trim();
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            let port = port.trim().parse().ok().filter(|&port| port != 0);
            (host, Some(port.ok_or_else(|| format!("the port in {text:?} is not from 1 to 65535"))?))
        }
        _ => (text, None),
    };
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    if host.is_empty() { Err(format!("{text:?} names no host")) } else { Ok((host.to_string(), port)) }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Device> {
        parse_device(text).map_err(Error::invalid)
    }
}
