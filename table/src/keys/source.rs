//! Where a key file's text comes from.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use zeroize::Zeroizing;

use crate::{Result, TableError};

pub(super) enum KeySource {
    File(PathBuf),
    /// The name of an environment variable that holds a key file's text.
    Variable(String),
}

impl KeySource {
    /// `env:NAME` names a variable, even once the config's folder has been put in front of it.
    pub fn of(path: &Path) -> Result<Self> {
        // Errors name the path, so it must not be the keys themselves.
        if path.to_string_lossy().contains('\n') {
            return Err(TableError::Keys(
                "`keys` holds lines of text; give it a file's path, or put the text in another \
                 variable and give it env:NAME"
                    .into(),
            ));
        }
        let name = path.file_name().and_then(|name| name.to_str());
        Ok(match name.and_then(|name| name.strip_prefix("env:")) {
            Some(variable) => Self::Variable(variable.into()),
            None => Self::File(path.into()),
        })
    }

    pub fn read(&self) -> Result<Zeroizing<String>> {
        let text = match self {
            Self::File(path) => fs::read_to_string(path).map_err(|error| {
                format!(
                    "cannot read the key file {self}: {error}; point `keys` at the file that \
                     `headrace init` made for this table"
                )
            }),
            // This error's own message would quote the value.
            Self::Variable(name) => env::var(name).map_err(|_| {
                format!(
                    "{self} is not set; set it to the text of the table's key file, which \
                     `HEADRACE__TABLE__KEYS=keys.toml headrace init` makes for a new table"
                )
            }),
        };
        text.map(Zeroizing::new).map_err(TableError::Keys)
    }
}

impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Variable(name) => write!(f, "the environment variable {name}"),
        }
    }
}
