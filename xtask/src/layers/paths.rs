// SPDX-License-Identifier: Apache-2.0
//! Finds the paths in an item's syntax, those among a macro's tokens included, and leaves out code for tests.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Meta, Token, UseTree};

/// A path as it is written.
#[derive(Clone)]
pub(super) struct Written {
    pub(super) segments: Vec<String>,
    pub(super) line: usize,
}

impl Written {
    fn new<'a>(idents: impl IntoIterator<Item = &'a Ident>) -> Self {
        let idents: Vec<&Ident> = idents.into_iter().collect();
        let line = idents.last().map_or(0, |last| last.span().start().line);
        Self { segments: idents.iter().map(ToString::to_string).collect(), line }
    }
}

/// One leaf of a `use` tree.
pub(super) struct Use {
    pub(super) path: Written,
    /// The name that it binds, or `None` for a glob.
    pub(super) name: Option<String>,
    pub(super) is_re_export: bool,
}

/// The paths of one item.
#[derive(Default)]
pub(super) struct Paths {
    pub(super) uses: Vec<Use>,
    pub(super) in_code: Vec<Written>,
    /// Variables and type parameters, which hide the module's items of the same names.
    locals: HashSet<String>,
}

impl Paths {
    pub(super) fn of(item: &syn::Item) -> Self {
        let mut paths = Self::default();
        paths.visit_item(item);
        paths.in_code.retain(|path| !matches!(&path.segments[..], [name] if paths.locals.contains(name)));
        paths
    }

    fn add_uses(&mut self, prefix: &[&Ident], tree: &UseTree, is_re_export: bool) {
        let (path, name) = match tree {
            UseTree::Path(path) => return self.add_uses(&[prefix, &[&path.ident]].concat(), &path.tree, is_re_export),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_uses(prefix, tree, is_re_export);
                }
                return;
            }
            UseTree::Glob(_) => (prefix.to_vec(), None),
            UseTree::Name(leaf) if leaf.ident == "self" => (prefix.to_vec(), prefix.last().copied()),
            UseTree::Name(leaf) => ([prefix, &[&leaf.ident]].concat(), Some(&leaf.ident)),
            UseTree::Rename(leaf) => ([prefix, &[&leaf.ident]].concat(), Some(&leaf.rename)),
        };
        self.uses.push(Use { path: Written::new(path), name: name.map(ToString::to_string), is_re_export });
    }

    /// A macro's tokens need not be Rust, so this takes whatever looks like a `use` line or a path.
    fn scan(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let is = |at: usize, text: &str| tokens.get(at).is_some_and(|token| is_text(token, text));
        let mut at = 0;
        while at < tokens.len() {
            match &tokens[at] {
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(keyword) if keyword == "use" => {
                    let tree = tokens[at + 1..].iter().take_while(|token| !is_text(token, ";"));
                    if let Ok(tree) = syn::parse2(tree.filter(|token| !is_text(token, "$")).cloned().collect()) {
                        self.add_uses(&[], &tree, false);
                    }
                }
                TokenTree::Ident(first) => {
                    let follows = |text| at > 0 && is(at - 1, text);
                    let is_member = follows(".") && !(at > 1 && is(at - 2, "."));
                    let is_declared = follows("fn") || follows("let") || (is(at + 1, ":") && !is(at + 2, ":"));
                    let is_metavariable = follows("$") && first != "crate";
                    let mut idents = vec![first];
                    while let Some(TokenTree::Ident(next)) = tokens.get(at + 3)
                        && is(at + 1, ":")
                        && is(at + 2, ":")
                    {
                        idents.push(next);
                        at += 3;
                    }
                    if !(is_member || is_declared || is_metavariable) {
                        self.in_code.push(Written::new(idents));
                    }
                }
                _ => {}
            }
            at += 1;
        }
    }
}

fn is_text(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

macro_rules! visit_unless_for_tests {
    ($($method:ident($node:ident)),*) => {$(
        fn $method(&mut self, node: &syn::$node) {
            if !is_for_tests(node) {
                visit::$method(self, node);
            }
        }
    )*};
}

impl Visit<'_> for Paths {
    visit_unless_for_tests!(
        visit_impl_item(ImplItem),
        visit_trait_item(TraitItem),
        visit_stmt(Stmt),
        visit_arm(Arm),
        visit_variant(Variant),
        visit_field(Field),
        visit_field_value(FieldValue)
    );

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.add_uses(&[], &item.tree, !matches!(item.vis, syn::Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.in_code.push(Written::new(path.segments.iter().map(|segment| &segment.ident)));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.locals.insert(pattern.ident.to_string());
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_type_param(&mut self, parameter: &syn::TypeParam) {
        self.locals.insert(parameter.ident.to_string());
        visit::visit_type_param(self, parameter);
    }

    // Doc links and `pub(in ...)` name modules without depending on them.
    fn visit_attribute(&mut self, _: &Attribute) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Whether the attributes in front of `node` leave it out of every build but that of the tests.
pub(super) fn is_for_tests(node: &impl ToTokens) -> bool {
    let attributes = |input: ParseStream| {
        let attributes = input.call(Attribute::parse_outer);
        input.parse::<TokenStream>()?;
        attributes
    };
    attributes.parse2(node.to_token_stream()).is_ok_and(|all| all.iter().any(|one| needs_test(&one.meta)))
}

fn needs_test(condition: &Meta) -> bool {
    let name = condition.path();
    if name.is_ident("cfg") || name.is_ident("all") {
        arguments(condition).iter().any(needs_test)
    } else if name.is_ident("any") {
        arguments(condition).iter().all(needs_test)
    } else {
        name.is_ident("test")
    }
}

/// What stands in an attribute's parentheses.
pub(super) fn arguments(meta: &Meta) -> Vec<Meta> {
    let parsed =
        meta.require_list().and_then(|list| list.parse_args_with(Punctuated::<_, Token![,]>::parse_terminated));
    parsed.into_iter().flatten().collect()
}
