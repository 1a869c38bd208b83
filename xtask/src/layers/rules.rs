// SPDX-License-Identifier: Apache-2.0
//! The two rules for imports: none goes to a higher layer, and none closes a cycle.

use std::collections::{BTreeMap, VecDeque};

use super::imports::Import;
use super::modules::{Id, Modules, ROOT};

/// How many of the imports between two modules a message shows.
const SHOWN: usize = 5;

/// The imports among the children of one module, by where they are and where they lead.
///
/// A child stands for all the modules within it, and the parent for its own items alone.
type Graph<'a> = BTreeMap<(Id, Id), Vec<&'a Import<'a>>>;

/// The graph of each module whose children have imports.
fn graphs<'a>(modules: &Modules, imports: &'a [Import<'a>]) -> BTreeMap<Id, Graph<'a>> {
    let mut graphs = BTreeMap::<Id, Graph>::new();
    for import in imports {
        let from = modules.ancestry(import.from);
        let to = modules.ancestry(import.to);
        let shared = from.iter().zip(&to).take_while(|(from, to)| from == to).count();
        let parent = from[shared - 1];
        let edge = (*from.get(shared).unwrap_or(&parent), *to.get(shared).unwrap_or(&parent));
        let known = graphs.entry(parent).or_default().entry(edge).or_default();
        if !known.iter().any(|earlier| import.repeats(earlier)) {
            known.push(import);
        }
    }
    graphs
}

/// A message for each pair of layers of which the lower uses the higher, and for each mistake in `layers`.
pub(super) fn upward_imports(modules: &Modules, imports: &[Import], layers: &[String]) -> Vec<String> {
    let top = &modules[ROOT].children;
    let unlisted = top.keys().filter(|name| !layers.contains(name));
    let missing = layers.iter().filter(|name| !top.contains_key(*name));
    let mut problems: Vec<String> =
        unlisted.map(|name| format!("`{name}` is not among `layers` in Cargo.toml")).collect();
    problems.extend(missing.map(|name| format!("the layer `{name}` in Cargo.toml is no module")));

    let height = |id: Id| layers.iter().position(|name| top.get(name) == Some(&id));
    for ((from, to), imports) in graphs(modules, imports).remove(&ROOT).unwrap_or_default() {
        if let (Some(from), Some(to)) = (height(from), height(to))
            && from < to
        {
            problems.push(format!("`{}` uses `{}`, which is above it{}", layers[from], layers[to], list(&imports)));
        }
    }
    problems
}

/// A message for each cycle, shortest first. Removing the import that each shows first leaves no cycle.
pub(super) fn cycles(modules: &Modules, imports: &[Import]) -> Vec<String> {
    let mut problems = Vec::new();
    for (parent, mut graph) in graphs(modules, imports) {
        let name =
            |id: Id| if id == parent { "(its own items)" } else { &modules[id].name[modules[parent].name.len() + 2..] };
        while let Some(cycle) = shortest_cycle(&graph) {
            let names: Vec<&str> = cycle.iter().chain(&cycle[..1]).map(|&(from, _)| name(from)).collect();
            let mut message = format!("a cycle in `{}`: {}", modules[parent].name, names.join(" -> "));
            for edge in &cycle {
                message += &format!("\n  {} -> {}{}", name(edge.0), name(edge.1), list(&graph[edge]));
            }
            problems.push(message);
            graph.remove(&cycle[0]);
        }
    }
    problems
}

/// Its edges, starting at that with the fewest imports, which is the likeliest to be the mistake.
fn shortest_cycle(graph: &Graph) -> Option<Vec<(Id, Id)>> {
    let cycles = graph.keys().filter_map(|&edge| shortest_cycle_from(graph, edge));
    cycles.min_by_key(|cycle| (cycle.len(), graph[&cycle[0]].len()))
}

fn shortest_cycle_from(graph: &Graph, first: (Id, Id)) -> Option<Vec<(Id, Id)>> {
    let mut reached = vec![first.1];
    let mut walks = VecDeque::from([vec![first]]);
    while let Some(walk) = walks.pop_front() {
        let (_, end) = walk[walk.len() - 1];
        if end == first.0 {
            return Some(walk);
        }
        for (&edge, _) in graph.range((end, 0)..(end + 1, 0)) {
            if !reached.contains(&edge.1) {
                reached.push(edge.1);
                walks.push_back([&walk[..], &[edge]].concat());
            }
        }
    }
    None
}

fn list(imports: &[&Import]) -> String {
    let mut lines: String = imports.iter().take(SHOWN).map(|import| format!("\n    {import}")).collect();
    if imports.len() > SHOWN {
        lines += &format!("\n    and {} more", imports.len() - SHOWN);
    }
    lines
}
