//! Headrace's gRPC services and connection set-up.
