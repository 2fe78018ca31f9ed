//! Plans splits and leases them to workers.
