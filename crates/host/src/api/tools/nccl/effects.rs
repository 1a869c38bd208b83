// SPDX-License-Identifier: Apache-2.0
//! What NCCL's variables do to a [`Config`].

use std::collections::BTreeMap;

use super::{Variables, is_read, rules};
use crate::Config;

/// What has come of one of them.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// It has made the setting with this variable, with this value.
    Sets(&'static str, String),
    /// This other variable has made its setting.
    Yields(String),
    /// It asks for a network plugin, of which quoit loads none.
    WantsPlugin,
    /// quoit has no such setting.
    Unknown,
    /// Its value is of no use, for this reason.
    Refused(String),
}

impl Variables {
    /// Makes the settings that they ask for, unless one of quoit's own variables has. `tell` gets each name, its value and its
    /// effect, if it has one.
    pub fn apply(&self, mut config: Config, mut tell: impl FnMut(&str, &str, Effect)) -> Config {
        for (name, text) in self.values.iter().filter(|(name, _)| name.starts_with("NCCL_") && !is_read(name)) {
            tell(name, text, Effect::Unknown);
        }
        if let Some((name, text)) = rules::wanted_plugin(&self.values) {
            config.wanted_plugin = Some(format!("{name}={text}"));
            tell(name, text, Effect::WantsPlugin);
        }
        let mut makers: BTreeMap<_, _> = self.values.keys().map(|name| (name.as_str(), name.as_str())).collect();
        for (name, text, setting, translation) in rules::translate(&self.values) {
            let apply = |value: String| match config.or_variable(setting, &value) {
                Ok(with_it) => Ok((with_it, value)),
                Err(error) => Err(error.to_string()),
            };
            match translation.map_err(String::from).and_then(|value| value.map(apply).transpose()) {
                Ok(Some(_)) if makers.contains_key(setting) => tell(name, text, Effect::Yields(makers[setting].into())),
                Ok(Some((with_it, value))) => {
                    tell(name, text, Effect::Sets(setting, value));
                    makers.insert(setting, name);
                    config = with_it;
                }
                Ok(None) => {}
                Err(why) => tell(name, text, Effect::Refused(why)),
            }
        }
        config
    }
}

impl Effect {
    /// A sentence about the variable with this `name` and `text`.
    pub fn describe(&self, name: &str, text: &str) -> String {
        match self {
            Effect::Sets(setting, value) => format!("{name}={text} is taken as {setting}={value}"),
            Effect::Yields(other) => format!("{name}={text} yields to {other}"),
            Effect::WantsPlugin => format!("{name}={text} is ignored: quoit loads no network plugin"),
            Effect::Unknown => format!("{name}={text} is ignored: quoit has no such setting"),
            Effect::Refused(why) => format!("{name}={text} is ignored: {why}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::TransportKind;
    use crate::base::config::Settings;

    /// Also the names of the variables that were refused.
    fn settings(text: &str) -> (Settings, Vec<String>) {
        let pairs = text.split(' ').map(|pair| pair.split_once('=').unwrap());
        let values = pairs.map(|(name, value)| (format!("NCCL_{name}"), value.into())).collect();
        let mut refused = Vec::new();
        let config = Variables { values, complaints: Vec::new() }.apply(Config::default(), |name, _, effect| {
            refused.extend(matches!(effect, Effect::Refused(_) | Effect::Unknown).then(|| name.to_string()));
        });
        (config.resolve([]).unwrap(), refused)
    }

    #[test]
    fn the_fabric_s_settings_go_by_nccl_s_names() {
        let (it, refused) = settings("IB_TC=52 IB_SL=5 IB_PKEY=1 IB_QPS_PER_CONNECTION=4 MAX_NCHANNELS=6 NET=socket");
        assert_eq!([it.ib_traffic_class, it.ib_service_level, it.ib_pkey_index, it.ib_queue_pairs], [52, 5, 1, 4]);
        assert_eq!((it.max_blocks, it.transport_kind, it.wanted_plugin), (Some(6), TransportKind::Tcp, None));
        assert_eq!((refused.len(), settings("IB_QPS_PER_CONNECTION=128").0.ib_queue_pairs), (0, 16));
        assert_eq!(
            settings("IB_TC=-1 IB_SL=16 IB_QPS_PER_CONNECTION=0").1,
            ["NCCL_IB_SL", "NCCL_IB_QPS_PER_CONNECTION"]
        );
        #[cfg(feature = "ib")]
        assert_eq!(settings("NET=IB").0.transport_kind, TransportKind::Ib);
    }

    #[test]
    fn a_timeout_and_its_retries_are_the_stall_to_outlast_and_leave_failover_quick() {
        for (text, milliseconds, refusals) in [
            ("IB_TIMEOUT=22", 137_438, 0),
            ("IB_TIMEOUT=22 IB_RETRY_CNT=3", 68_719, 0),
            ("IB_RETRY_CNT=1", 8_589, 0),
            // The field has three bits, and many recipes give more.
            ("IB_TIMEOUT=20 IB_RETRY_CNT=13", 34_359, 0),
            ("IB_TIMEOUT=20 IB_RETRY_CNT=lots", 34_359, 1),
            ("IB_TIMEOUT=-3", 35_000, 1),
            ("IB_TIMEOUT=1", 2_000, 0),
            ("IB_TIMEOUT=0", Duration::MAX.as_millis(), 0),
            ("IB_TIMEOUT=32", Duration::MAX.as_millis(), 0),
        ] {
            let (it, refused) = settings(text);
            assert_eq!((it.ib_outage_timeout.as_millis(), refused.len()), (milliseconds, refusals), "{text}");
            assert_eq!(it.ib_path_timeout(), Settings::QUICK_IB_TIMEOUT);
        }
    }

    #[test]
    fn a_plugin_that_is_asked_for_is_remembered() {
        for (text, expected) in [
            ("NET=gIB", Some("NCCL_NET=gIB")),
            ("NET_PLUGIN=ofi", Some("NCCL_NET_PLUGIN=ofi")),
            ("NET_PLUGIN=none", None),
            ("NET_PLUGIN=ofi NET=Socket", None),
        ] {
            assert_eq!(settings(text).0.wanted_plugin.as_deref(), expected, "{text}");
        }
    }
}
