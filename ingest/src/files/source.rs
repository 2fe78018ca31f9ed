//! Turns the paths on a command line into the inputs that they stand for.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::FileError;
use super::data_set::{DataSet, Listing, Part, Partition};

/// One input: a file, a pipe, standard input, or a part of a data set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Path(PathBuf),
    Stdin,
    Part(Arc<Part>),
}

impl Source {
    /// `-` is standard input. A folder stands for the files under it, in the order of their names,
    /// less side files such as Spark's `_SUCCESS`. [`list`](Self::list) also takes S3 and tables.
    pub fn expand(paths: &[PathBuf]) -> Result<Vec<Self>, FileError> {
        let mut sources = Vec::new();
        for path in paths {
            if let Some(stream) = Self::stream(path) {
                sources.push(stream);
                continue;
            }
            let set = DataSet::open_local(path)?;
            match &Self::listed(&set, &set.list_local()?)?[..] {
                [file] if set.only().is_some() && file.partition().is_empty() => {
                    sources.push(Self::Path(path.clone()));
                }
                parts => sources.extend_from_slice(parts),
            }
        }
        Ok(sources)
    }

    /// Standard input or a pipe, if `path` names one.
    pub fn stream(path: &Path) -> Option<Self> {
        if path == Path::new("-") {
            return Some(Self::Stdin);
        }
        let kind = path.metadata().ok()?;
        (!kind.is_file() && !kind.is_dir()).then(|| Self::Path(path.into()))
    }

    pub(super) fn listed(set: &DataSet, listing: &Listing) -> Result<Vec<Self>, FileError> {
        set.check(listing)?;
        let parts = listing.files.iter().map(|file| set.listed_part(file));
        parts.map(|part| part.map(Self::from)).collect()
    }

    pub(super) fn part(&self) -> Option<&Part> {
        match self {
            Self::Part(part) => Some(part),
            Self::Path(_) | Self::Stdin => None,
        }
    }

    /// The values that its path gives to all of its rows.
    pub fn partition(&self) -> &Partition {
        static NONE: Partition = Partition(Vec::new());
        self.part().map_or(&NONE, |part| &part.partition)
    }

    /// Its length in bytes, if it has been listed.
    pub fn size(&self) -> Option<u64> {
        self.part().map(|part| part.size)
    }

    /// Whether reading it leaves it as it was, which is not so for a pipe.
    pub(super) fn is_regular_file(&self) -> bool {
        match self {
            Self::Path(path) => path.is_file(),
            Self::Stdin => false,
            Self::Part(_) => true,
        }
    }

    /// What its rows' `_producer` says: its path within its data set, or else the file's name.
    pub(super) fn producer_name(&self) -> String {
        const MAX_PRODUCER_BYTES: usize = 256;
        let name = match self {
            Self::Path(path) => path.file_name().unwrap_or_default().to_string_lossy(),
            Self::Stdin => "stdin".into(),
            Self::Part(part) => part.path.as_str().into(),
        };
        // The end of a long path tells files apart, and its start does not.
        name[name.ceil_char_boundary(name.len().saturating_sub(MAX_PRODUCER_BYTES))..].into()
    }
}

impl From<Part> for Source {
    fn from(part: Part) -> Self {
        Self::Part(part.into())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(formatter),
            Self::Stdin => formatter.write_str("stdin"),
            Self::Part(part) => part.fmt(formatter),
        }
    }
}
