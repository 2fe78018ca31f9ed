//! Clocks that a wrong system clock cannot push far.

mod rising;

pub use self::rising::RisingClock;
