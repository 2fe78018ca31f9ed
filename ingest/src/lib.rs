//! Events and files in, table commits out.
