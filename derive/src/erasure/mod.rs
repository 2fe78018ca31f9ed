//! Takes erased rows out of the derived values that held them.
