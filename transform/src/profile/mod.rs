//! Statistics of a job's features, for `headrace profile`.
