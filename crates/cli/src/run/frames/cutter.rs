//! Reading a source as frames that may overlap, holding one at a time.

use anyhow::{Context, Result, ensure};

use crate::data::source::Source;

pub struct Cutter {
    pub source: Box<dyn Source>,
    pub window: usize,
    pub hop: usize,
    pub frames: usize,
    /// The last `window` steps.
    frame: Vec<f32>,
    /// The steps that the next frame moves on by, and those that the source still has.
    advance: usize,
    unread: usize,
}

impl Cutter {
    pub fn new(source: Box<dyn Source>, window: usize, hop: usize, pads: bool) -> Result<Self> {
        let (steps, mut frame) = (source.steps(), Vec::new());
        ensure!(pads || steps >= window, "expected at least one frame of {window} steps, found {steps} steps");
        let len = window.saturating_mul(source.width());
        frame.try_reserve_exact(len).with_context(|| format!("a frame of {window} steps does not fit in memory"))?;
        frame.resize(len, 0.0);
        let (frames, advance) =
            if pads { (steps.div_ceil(hop), hop.min(window)) } else { ((steps - window) / hop + 1, window) };
        Ok(Self { source, window, hop, frames, frame, advance, unread: steps })
    }

    pub fn next(&mut self) -> Result<&[f32]> {
        let (width, mut left) = (self.source.width(), std::mem::replace(&mut self.advance, self.hop));
        while left > 0 {
            let steps = left.min(self.window);
            let (real, kept) = (steps.min(self.unread), (self.window - steps) * width);
            self.frame.copy_within(steps * width.., 0);
            let (new, padding) = self.frame[kept..].split_at_mut(real * width);
            self.source.read(new)?;
            padding.fill(0.0);
            (left, self.unread) = (left - steps, self.unread - real);
        }
        Ok(&self.frame)
    }
}
