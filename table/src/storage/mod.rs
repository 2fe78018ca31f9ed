//! Where the bytes are kept, and how they are fetched.
