//! Tells, by its name, what lies in a data set without being data.

use super::partition::key_and_value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Data,
    /// What writers and file managers are known to leave behind. It needs no mention.
    Marker,
    /// Probably no data, or not yet. The user is told, in case it is.
    Doubtful,
}

const MARKERS: [&str; 12] = [
    "_success",
    "_temporary",
    "_metadata",
    "_common_metadata",
    "_spark_metadata",
    ".ds_store",
    ".git",
    ".gitkeep",
    ".gitignore",
    ".gitattributes",
    "thumbs.db",
    "desktop.ini",
];
const MARKER_STARTS: [&str; 7] = [
    "_started_",
    "_committed_",
    ".spark-staging",
    ".hive-staging",
    "._",
    "~$",
    ".~lock.",
];
const MARKER_ENDS: [&str; 2] = [".crc", "_$folder$"];

const DOCUMENTS: [&str; 13] = [
    "readme",
    "readme.txt",
    "license",
    "license.txt",
    "manifest",
    "manifest.json",
    "metadata.json",
    "schema.json",
    "dataset_info.json",
    "dataset_infos.json",
    "features.json",
    "md5sums",
    "sha256sums",
];
/// Of documents, code and checksums, and then of files that will be renamed once they are written.
#[rustfmt::skip]
const OTHER_EXTENSIONS: [&str; 29] = [
    "md", "rst", "pdf", "html", "png", "jpg", "jpeg", "svg", "py", "ipynb", "sh", "sql",
    "toml", "yaml", "yml", "avsc", "md5", "sha1", "sha256", "manifest", "lock",
    "tmp", "temp", "part", "partial", "filepart", "crdownload", "inprogress", "_copying_",
];

pub(super) fn kind_of(name: &str, is_folder: bool) -> Kind {
    if is_folder && key_and_value(name).is_some() && !name.starts_with('.') {
        return Kind::Data;
    }
    let name = name.to_ascii_lowercase();
    let is_other = |(_, extension): (&str, &str)| OTHER_EXTENSIONS.contains(&extension);
    if MARKERS.contains(&&*name)
        || MARKER_STARTS.iter().any(|start| name.starts_with(start))
        || MARKER_ENDS.iter().any(|end| name.ends_with(end))
    {
        Kind::Marker
    } else if name.starts_with(['.', '_']) {
        Kind::Doubtful
    } else if is_folder {
        Kind::Data
    } else if DOCUMENTS.contains(&&*name)
        || name.ends_with('~')
        || name.rsplit_once('.').is_some_and(is_other)
    {
        Kind::Doubtful
    } else {
        Kind::Data
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_markers_are_passed_over_in_silence() {
        for name in ["_SUCCESS", ".part-0.csv.crc", "day=1_$folder$", "._a.csv"] {
            assert_eq!(kind_of(name, false), Kind::Marker, "{name}");
        }
        for name in [
            "_1.csv",
            ".a.csv",
            "README.md",
            "a.csv.tmp",
            "a.csv._COPYING_",
        ] {
            assert_eq!(kind_of(name, false), Kind::Doubtful, "{name}");
        }
        for name in [
            "xaa",
            "part-0",
            "000000_0",
            "readme_clicks.csv",
            "a.txt",
            "a.log",
        ] {
            assert_eq!(kind_of(name, false), Kind::Data, "{name}");
        }
        assert_eq!(kind_of("_temporary", true), Kind::Marker);
        assert_eq!(kind_of("_day=1", true), Kind::Data);
        assert_eq!(kind_of("site.html", true), Kind::Data);
    }
}
