//! Turns the paths on a command line into the inputs that they stand for.

use std::fmt;
use std::path::{Path, PathBuf};

use super::FileError;

/// One input: a file, a pipe, or standard input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Path(PathBuf),
    Stdin,
}

impl Source {
    /// `-` is standard input. A folder stands for the files under it, in the order of their names,
    /// less hidden files and markers such as Spark's `_SUCCESS`.
    pub fn expand(paths: &[PathBuf]) -> Result<Vec<Self>, FileError> {
        let mut sources = Vec::new();
        for path in paths {
            if path == Path::new("-") {
                sources.push(Self::Stdin);
            } else if path
                .metadata()
                .map_err(|error| unreadable(path, &error))?
                .is_dir()
            {
                let before = sources.len();
                add_folder(path, &mut sources)?;
                if sources.len() == before {
                    return Err(FileError::Input(format!(
                        "{}: the folder has no files",
                        path.display()
                    )));
                }
            } else {
                sources.push(Self::Path(path.clone()));
            }
        }
        Ok(sources)
    }

    /// Whether reading it leaves it as it was, which is not so for a pipe.
    pub(super) fn is_regular_file(&self) -> bool {
        matches!(self, Self::Path(path) if path.is_file())
    }

    /// What its rows' `_producer` says: the file's name, without its folder.
    pub(super) fn producer_name(&self) -> String {
        const MAX_PRODUCER_BYTES: usize = 256;
        let name = match self {
            Self::Path(path) => path.file_name().unwrap_or_default().to_string_lossy(),
            Self::Stdin => "stdin".into(),
        };
        name[..name.floor_char_boundary(MAX_PRODUCER_BYTES)].into()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(formatter),
            Self::Stdin => formatter.write_str("stdin"),
        }
    }
}

fn add_folder(folder: &Path, sources: &mut Vec<Source>) -> Result<(), FileError> {
    let entries = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.map_err(|error| unreadable(folder, &error))?;
    entries.sort_by_cached_key(|entry| natural_order(&entry.file_name().to_string_lossy()));
    for entry in entries {
        if matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..]) {
            continue;
        }
        // A cycle of links ends in the system's own error, after a few dozen levels.
        let path = entry.path();
        let kind = path.metadata().map_err(|error| unreadable(&path, &error))?;
        if kind.is_dir() {
            add_folder(&path, sources)?;
        } else if kind.is_file() {
            sources.push(Source::Path(path));
        }
    }
    Ok(())
}

/// Sorts `day_2` before `day_10`, by padding each run of digits.
fn natural_order(name: &str) -> (Vec<u8>, String) {
    let mut padded = Vec::new();
    for run in name
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
    {
        if run[0].is_ascii_digit() {
            padded.extend(std::iter::repeat_n(b'0', 24usize.saturating_sub(run.len())));
        }
        padded.extend(run);
    }
    (padded, name.into())
}

fn unreadable(path: &Path, error: &std::io::Error) -> FileError {
    FileError::Input(format!("{}: {error}; check the path", path.display()))
}
