// SPDX-License-Identifier: Apache-2.0
use super::*;

fn resolve(config: Config, variables: &[(&str, &str)]) -> Result<Settings> {
    config.resolve(variables.iter().map(|&(name, text)| (name.into(), text.into())))
}

fn with(name: &str, text: &str) -> Settings {
    resolve(Config::default(), &[(name, text)]).unwrap()
}

#[test]
fn values_are_read_as_people_type_them() {
    for text in ["4M", "4 MiB", "4m", " 4MB ", "4096k", "4194304"] {
        assert_eq!(with("QUOIT_SCRATCH", text).scratch, 4 << 20, "{text}");
    }
    for text in ["90", "90s", "1.5 min", "1M 30S", " 90000 ms", "90 Seconds"] {
        assert_eq!(with("QUOIT_TIMEOUT", text).timeout, Duration::from_secs(90), "{text}");
    }
    for text in ["1", "on", "True", " YES\r"] {
        assert!(with("QUOIT_RANK_ORDER", text).rank_order, "{text}");
    }
    for text in ["ring-ll", "RING_LL", "Ring LL", "RingLl"] {
        assert_eq!(with("QUOIT_ALGORITHM", text).algorithm, Algorithm::RingLl, "{text}");
    }
    assert_eq!(with("QUOIT_TIMEOUT", "Off").timeout, Duration::MAX);
    assert_eq!(with("QUOIT_MAX_BLOCKS", " ").max_blocks, None);
    for (text, device) in [(" CPU", Device::cpu()), ("cuda:1", Device::cuda(1)), ("GPU 2", Device::cuda(2))] {
        assert_eq!(with("QUOIT_DEVICE", text).device, Some(device));
    }
    let addresses = [
        (" node1 ", "node1", None),
        ("10.0.0.1: 80", "10.0.0.1", Some(80)),
        ("fd00::1", "fd00::1", None),
        ("[fd00::1]", "fd00::1", None),
        ("[::1]:80", "::1", Some(80)),
    ];
    for (text, host, port) in addresses {
        assert_eq!(with("QUOIT_ADDRESS", text).address(), Ok(Some((host.into(), port))));
    }
}

#[test]
fn start_up_has_a_deadline_even_if_calls_have_none() {
    assert_eq!(with("QUOIT_TIMEOUT", "5").join_timeout(), Duration::from_secs(5));
    assert_eq!(with("QUOIT_TIMEOUT", "off").join_timeout(), Duration::from_secs(600));
}

#[test]
fn a_path_fails_quickly_only_if_another_can_take_over_and_a_stall_of_30_s_is_outlasted() {
    let [with_failover, without] = ["on", "off"].map(|value| with("QUOIT_IB_FAILOVER", value));
    assert_eq!(with_failover.ib_path_timeout(), Duration::from_millis(500));
    assert!(with_failover.ib_outage_timeout.min(without.ib_path_timeout()) > Duration::from_secs(30));
    assert_eq!(["106", " 0x6A"].map(|text| with("QUOIT_IB_TRAFFIC_CLASS", text).ib_traffic_class), [106; 2]);
}

#[test]
fn the_secret_is_not_shown() {
    assert!(!format!("{:?}", Config::default().secret("swordfish")).contains("swordfish"));
}

#[test]
fn a_bad_value_names_its_variable() {
    let bad = [
        ("QUOIT_TIMEOUT", "soon"),
        ("QUOIT_TIMEOUT", "-1"),
        ("QUOIT_TIMEOUT", "0"),
        ("QUOIT_TIMEOUT", "nan"),
        ("QUOIT_DIRECT", "-1"),
        ("QUOIT_MAX_BLOCKS", "0"),
        ("QUOIT_MAX_BLOCKS", "129"),
        ("QUOIT_SCRATCH", "2G"),
        ("QUOIT_SCRATCH", "99999999999999999999999"),
        ("QUOIT_ALGORITHM", "tree"),
        ("QUOIT_KNOBS", "blocks=0"),
        ("QUOIT_JOIN_TIMEOUT", "0"),
        ("QUOIT_DEVICE", "cuda:-1"),
        ("QUOIT_DEVICE", "tpu"),
        ("QUOIT_ADDRESS", "node:65536"),
        ("QUOIT_ADDRESS", ":80"),
        ("QUOIT_TRANSPORT", "udp"),
        ("QUOIT_TCP_CONNECTIONS", "0"),
        ("QUOIT_TCP_CONNECTIONS", "33"),
        ("QUOIT_IB_TIMEOUT", "off"),
        ("QUOIT_IB_OUTAGE_TIMEOUT", "0"),
        ("QUOIT_IB_TRAFFIC_CLASS", "0x100"),
        ("QUOIT_IB_SERVICE_LEVEL", "16"),
        ("QUOIT_IB_PKEY_INDEX", "0x8001"),
        ("QUOIT_IB_QUEUE_PAIRS", "0"),
        ("QUOIT_IB_QUEUE_PAIRS", "17"),
        ("QUOIT_CHECK", "off"),
        ("QUOIT_SECRET", "off"),
        ("QUOIT_SECRET", "1"),
        ("QUOIT_IB_GID_INDEX", "256"),
        ("QUOIT_IB_DEVICES", "mlx5_0:first"),
        #[cfg(not(feature = "ib"))]
        ("QUOIT_TRANSPORT", "ib"),
    ];
    for (name, text) in bad {
        let error = resolve(Config::default(), &[(name, text)]).unwrap_err();
        assert!(matches!(error, Error::InvalidSetting { variable, .. } if variable == name), "{text}: {error}");
    }
    assert!(resolve(Config::default().rank_order(true), &[("QUOIT_ALGORITHM", "ring")]).is_err());
}

#[test]
fn a_field_overrides_its_variable() {
    let settings = resolve(Config::default().max_blocks(3), &[("QUOIT_MAX_BLOCKS", "5"), ("QUOIT_TYPO", "1")]);
    assert_eq!(settings.unwrap().max_blocks, Some(3));
}

#[test]
fn a_default_from_elsewhere_yields_to_a_field_and_is_checked_at_once() {
    let blocks = |config: Config, text| config.or_variable("QUOIT_MAX_BLOCKS", text).map(|config| config.max_blocks);
    assert_eq!(blocks(Config::default(), " 5"), Ok(Some(5)));
    assert_eq!(blocks(Config::default().max_blocks(3), "5"), Ok(Some(3)));
    assert!(blocks(Config::default(), "129").is_err());
    assert!(Config::default().or_variable("QUOIT_TYPO", "1").is_err());
}

#[test]
fn a_setting_made_from_text_wins_as_a_method_does() {
    let config = Config::default().max_blocks(3).variable("QUOIT_MAX_BLOCKS", " 5").unwrap();
    assert_eq!(resolve(config, &[("QUOIT_MAX_BLOCKS", "7")]).unwrap().max_blocks, Some(5));
    let refusal = |name, text| Config::default().variable(name, text).unwrap_err().to_string();
    assert!(refusal("QUOIT_TIMEOUT", "soon").starts_with("invalid QUOIT_TIMEOUT"));
    assert!(refusal("QUOIT_TYPO", "1").contains("QUOIT_TYPO is not one"));
}

#[test]
fn the_manual_has_the_table() {
    let row =
        |[field, variable, default, doc]: &[&str; 4]| format!("| `{field}` | `{variable}` | {default} |{doc} |\n");
    let table: String = TABLE.iter().map(row).collect();
    assert!(
        include_str!("../../../../../../docs/settings.md").contains(&table),
        "docs/settings.md should hold:\n{table}"
    );
}
