//! Imports run one way.

use std::fs;
use std::path::Path;

use crate::PACKAGE;

/// A module may use those of the layers before its own. The single files of `src` come before them all.
const LAYERS: [&[&str]; 10] = [
    &["case"],
    &["operator"],
    &["generate", "backend"],
    &["check"],
    &["shrink"],
    &["report"],
    &["run"],
    &["bench", "faults"],
    &["cli"],
    &["host"],
];

fn layer(module: &str) -> Option<usize> {
    let is_file = Path::new(PACKAGE).join(format!("src/{module}.rs")).exists();
    LAYERS.iter().position(|layer| layer.contains(&module)).map(|at| at + 1).or(is_file.then_some(0))
}

/// The first word of each path in `source` that starts at the crate's root.
fn roots(source: &str) -> Vec<String> {
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let word = |path: &str| path.trim().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect();
    let of_path = |rest: &str| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(word).collect(),
        None => vec![word(rest)],
    };
    code.split("crate::").skip(1).flat_map(of_path).filter(|root: &String| !root.is_empty()).collect()
}

/// The imports under `path` that go the wrong way for `module`, or by way of the root's re-exports.
fn wrong_imports(module: &str, path: &Path) -> Vec<String> {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .flat_map(|entry| wrong_imports(module, &entry.unwrap().path()))
            .collect();
    }
    let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
    let is_allowed =
        |root: &String| root == module || layer(root).is_some_and(|used| used < own || used == 0);
    let roots = roots(&fs::read_to_string(path).unwrap()).into_iter();
    roots.filter(|root| !is_allowed(root)).map(|root| format!("{} uses {root}", path.display())).collect()
}

#[test]
fn a_module_imports_only_from_the_layers_before_it() {
    let source = Path::new(PACKAGE).join("src");
    for path in source.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["lib", "main"].contains(&module) {
            assert_eq!(wrong_imports(module, &path), [""; 0]);
        }
    }
    assert!(!wrong_imports("case", &source.join("check")).is_empty());
}

#[test]
fn the_catalogue_is_written_with_public_items_alone() {
    for entry in Path::new(PACKAGE).join("src/operator/catalogue").read_dir().unwrap() {
        let (name, source) =
            entry.map(|entry| (entry.file_name(), fs::read_to_string(entry.path()).unwrap())).unwrap();
        // A file may use the door and its neighbours, which are held to the same.
        let is_plain = roots(&source).is_empty() && !source.contains("super::super");
        assert!(name == "mod.rs" || is_plain && source.lines().count() < 170, "{name:?}");
    }
}
