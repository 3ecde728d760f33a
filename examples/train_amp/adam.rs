//! The Adam optimiser (Kingma and Ba 2015).

const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.999;
const EPSILON: f32 = 1e-8;
/// A gradient whose norm is larger is scaled down to this. A recurrent network's can explode.
const MAX_NORM: f32 = 1.0;

#[derive(Default)]
pub struct Adam {
    steps: i32,
    /// For each parameter, the running means of its gradient and of the square of that.
    moments: Vec<[f32; 2]>,
}

impl Adam {
    /// Moves each parameter against its gradient. They must come in the same order every time.
    pub fn step(&mut self, parameters: Vec<(&mut f32, f32)>, rate: f32) {
        self.steps = self.steps.saturating_add(1);
        self.moments.resize(parameters.len(), [0.0; 2]);
        let norm = parameters.iter().map(|(_, slope)| slope * slope).sum::<f32>().sqrt();
        // The means start at zero, and so fall short by these factors.
        let [mean_share, square_share] = [MEAN_DECAY, SQUARE_DECAY].map(|decay| 1.0 - decay.powi(self.steps));
        for ((value, slope), [mean, square]) in parameters.into_iter().zip(&mut self.moments) {
            let slope = slope / (norm / MAX_NORM).max(1.0);
            *mean += (1.0 - MEAN_DECAY) * (slope - *mean);
            *square += (1.0 - SQUARE_DECAY) * (slope * slope - *square);
            *value -= rate * (*mean / mean_share) / ((*square / square_share).sqrt() + EPSILON);
        }
    }
}
