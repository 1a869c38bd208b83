// SPDX-License-Identifier: Apache-2.0
//! An item of the list of collectives, such as `reduce_scatter:bf16:avg`. It lets unlike calls share one start-up.

use std::str::FromStr;

use quoit::DataType;
use quoit::tools::parse_size;

use super::collective::Collective;
use super::operator::Operator;

/// What it names takes the place of the flags' lists, for this item alone.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub(super) collective: Collective,
    pub(super) data_type: Option<DataType>,
    pub(super) operator: Option<Operator>,
    pub(super) bytes: Option<usize>,
}

impl From<Collective> for Choice {
    fn from(collective: Collective) -> Choice {
        Choice { collective, data_type: None, operator: None, bytes: None }
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Choice, String> {
        let mut words = text.split(':');
        let mut choice = Choice::from(words.next().unwrap_or_default().parse::<Collective>()?);
        let name = choice.collective.name();
        let has_data = choice.collective.has_data();
        for word in words {
            let (kind, is_taken, is_repeated) = if let Ok(data_type) = word.parse() {
                ("type", has_data, choice.data_type.replace(data_type).is_some())
            } else if let Ok(operator) = word.parse() {
                ("operator", choice.collective.reduces(), choice.operator.replace(operator).is_some())
            } else if let Ok(bytes) = parse_size(word) {
                ("size", has_data, choice.bytes.replace(bytes).is_some())
            } else {
                return Err(format!("{word:?} is not a type, an operator or a size"));
            };
            if !is_taken || is_repeated {
                return Err(format!("{name} takes {} {kind}", if is_taken { "only one" } else { "no" }));
            }
        }
        Ok(choice)
    }
}
