//! Reading a source as frames that may overlap, holding one at a time.

use anyhow::{Result, ensure};
use recurra_data::source::{Source, room};

/// What becomes of the steps at the ends, which whole hops within the source do not cover.
#[derive(Clone, Copy, PartialEq)]
pub enum Ends {
    /// Zeros go before and after the source, so that each hop of it ends a frame.
    Padded,
    /// The steps after the last whole hop are left out.
    Dropped,
    /// They get one more frame, which ends with the source.
    Overlapped,
}

impl Ends {
    /// The real steps in the first frame.
    pub fn first_advance(self, window: usize, hop: usize) -> usize {
        if self == Self::Padded { hop.min(window) } else { window }
    }
}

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
    ends: Ends,
}

impl Cutter {
    /// If it is padded, `more` steps of zeros follow the source.
    pub fn new(source: Box<dyn Source>, [window, hop, more]: [usize; 3], ends: Ends) -> Result<Self> {
        let (steps, mut frame) = (source.steps(), room(&[window, source.width()])?);
        ensure!(
            ends == Ends::Padded || steps >= window,
            "expected at least one frame of {window} steps, found {steps} steps"
        );
        frame.resize(window * source.width(), 0.0);
        let frames = match ends {
            Ends::Padded => (steps + more).div_ceil(hop),
            Ends::Dropped => (steps - window) / hop + 1,
            Ends::Overlapped => (steps - window).div_ceil(hop) + 1,
        };
        Ok(Self { source, window, hop, frames, frame, advance: ends.first_advance(window, hop), unread: steps, ends })
    }

    pub fn next(&mut self) -> Result<&[f32]> {
        let (width, mut left) = (self.source.width(), std::mem::replace(&mut self.advance, self.hop));
        if self.ends == Ends::Overlapped {
            left = left.min(self.unread);
        }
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
