// SPDX-License-Identifier: Apache-2.0
//! `NCCL_ALGO`, which says which of NCCL's algorithms each kind of call may use.
//!
//! It is lists with `;` between them. Each is for one kind of call, as in `allreduce:tree`, or else for all. A list names
//! the algorithms to use, or after `^` those not to, and replaces what earlier lists said of its calls.

const CALLS: [&str; 5] = ["AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce"];
const ALGORITHMS: [&str; 7] = ["Tree", "Ring", "CollnetDirect", "CollnetChain", "NVLS", "NVLSTree", "PAT"];
const TREE: u8 = 1;
const RING: u8 = 2;
const ALL: u8 = (1 << ALGORITHMS.len()) - 1;

/// What it comes to in quoit.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// Only algorithms that quoit does not choose are ruled out, as by the `^NVLS` of PyTorch's deterministic mode.
    Any,
    Ring,
    /// NCCL's tree adds every element in the same order, which is why inference servers ask for it.
    BatchInvariant,
}

fn place(names: &[&str], name: &str) -> Option<usize> {
    names.iter().position(|known| known.eq_ignore_ascii_case(name.trim()))
}

pub(super) fn parse(text: &str) -> Result<Choice, &'static str> {
    let mut allowed = [ALL; CALLS.len()];
    for list in text.split(';').filter(|list| !list.trim().is_empty()) {
        let (calls, names) = match list.split_once(':') {
            Some((call, names)) => {
                let call = place(&CALLS, call).ok_or("it names a kind of call that NCCL does not have")?;
                (call..call + 1, names.trim())
            }
            None => (0..CALLS.len(), list.trim()),
        };
        let (flipped, names) = names.strip_prefix('^').map_or((0, names), |names| (ALL, names));
        let add = |set: u8, name| Some(set | 1 << place(&ALGORITHMS, name)?);
        let named = names.split(',').filter(|name| !name.trim().is_empty()).try_fold(0, add);
        allowed[calls].fill(named.ok_or("it names an algorithm that NCCL does not have")? ^ flipped);
    }
    match allowed {
        [TREE, ..] => Ok(Choice::BatchInvariant),
        _ if allowed == [RING; CALLS.len()] => Ok(Choice::Ring),
        _ if allowed.iter().all(|set| set & (TREE | RING) == TREE | RING) => Ok(Choice::Any),
        _ => Err("of NCCL's choices quoit has only Ring for all calls, and Tree for all-reduces"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_for_all_calls_is_a_ring_and_a_tree_for_all_reduces_is_invariant() {
        for text in ["Ring", "RING", "ring,", "Ring;", "tree;ring"] {
            assert_eq!(parse(text), Ok(Choice::Ring), "{text}");
        }
        let all_but_tree = "^ring,collnetdirect,collnetchain,nvls,nvlstree,pat";
        for text in ["allreduce:tree", "ring,tree;allreduce:tree", "Ring; AllReduce : Tree", "Tree", all_but_tree] {
            assert_eq!(parse(text), Ok(Choice::BatchInvariant), "{text}");
        }
        for text in ["Ring,Tree", "allreduce:tree,ring", "^NVLS", "allreduce:^nvls,nvlstree"] {
            assert_eq!(parse(text), Ok(Choice::Any), "{text}");
        }
        for text in ["^Ring", "allreduce:ring", "broadcast:tree", "rnig", "a:", ","] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
