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
fn the_manual_has_the_table() {
    let row =
        |[field, variable, default, doc]: &[&str; 4]| format!("| `{field}` | `{variable}` | {default} |{doc} |\n");
    let table: String = TABLE.iter().map(row).collect();
    assert!(include_str!("../../../../docs/settings.md").contains(&table), "docs/settings.md should hold:\n{table}");
}
