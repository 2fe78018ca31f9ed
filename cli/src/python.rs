//! Finds the Python that has Headrace's package, for the commands that need it.

use std::env;
use std::path::{Path, PathBuf};

/// `HEADRACE_PYTHON`, or else the one beside the binary, or else the first on PATH.
pub fn find_python() -> Option<PathBuf> {
    if let Some(named) = env::var_os("HEADRACE_PYTHON").filter(|named| !named.is_empty()) {
        return Some(named.into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path: Vec<_> = env::split_paths(&path).collect();
    // A link to the binary may lie in an environment that the binary itself does not.
    let invoked = env::args_os().next().map(PathBuf::from).and_then(|name| {
        if name.components().count() > 1 {
            return Some(name);
        }
        (on_path.iter().map(|folder| folder.join(&name))).find(|file| file.is_file())
    });
    let binaries = invoked.into_iter().chain(env::current_exe().ok());
    binaries
        .filter_map(|binary| binary.parent().map(Path::to_owned))
        .chain(on_path.iter().cloned())
        .flat_map(|folder| ["python3", "python"].map(|name| folder.join(name)))
        .find(|python| python.is_file())
}
