//! Jobs, filters, feature operators and the batch layout.
