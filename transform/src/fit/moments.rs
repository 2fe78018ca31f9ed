//! Mean and standard deviation, by Welford's method.

use super::artifact::Fitted;

#[derive(Debug, Default)]
pub(super) struct Moments {
    count: f64,
    mean: f64,
    squared_deviations: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        self.count += 1.0;
        let deviation = value - self.mean;
        self.mean += deviation / self.count;
        self.squared_deviations += deviation * (value - self.mean);
    }

    /// `None` if there were no values, or they overflowed. A feature that never varies is only centred.
    pub fn finish(&self) -> Option<Fitted> {
        let std = (self.squared_deviations / self.count).sqrt();
        std.is_finite().then_some(Fitted::Moments {
            mean: self.mean,
            std: if std > 0.0 { std } else { 1.0 },
        })
    }
}
