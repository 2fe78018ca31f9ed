//! Files in: `import`, `send` and the rejects store.
