//! A streaming model's output, computed as it is asked for.

use anyhow::Result;
use recurra_data::source::{Source, block_steps};
use recurra_model::ModelStream;

use crate::inputs::signal::Signal;
use crate::terminal::Progress;

/// Plays a signal through a model, holding one block of it at a time.
pub struct Player {
    stream: ModelStream,
    signal: Signal,
    shape: Vec<usize>,
    block: Vec<f32>,
    /// Steps of silence still to be played before the signal.
    warm_up: usize,
    progress: Progress,
}

impl Player {
    pub fn new(stream: ModelStream, signal: Signal, warm_up: usize) -> Self {
        let shape = signal.axes().shape(stream.output_size());
        let progress = Progress::new(signal.steps().saturating_add(warm_up));
        Self { stream, signal, shape, block: Vec::new(), warm_up, progress }
    }

    /// Plays silence with the knobs where the first step of `block` has them, and discards the output.
    fn settle(&mut self) -> Result<()> {
        let mut step = self.block[..self.signal.width()].to_vec();
        step.iter_mut().step_by(self.stream.input_size()).for_each(|audio| *audio = 0.0);
        let most_steps = block_steps(step.len().max(self.width()));
        let silence = step.repeat(most_steps);
        let mut discarded = Vec::new();
        while self.warm_up > 0 {
            let steps = self.warm_up.min(most_steps);
            discarded.resize(steps * self.width(), 0.0);
            self.stream.process(&silence[..steps * step.len()], &mut discarded)?;
            self.warm_up -= steps;
            self.progress.advance(steps);
        }
        Ok(())
    }
}

impl Source for Player {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        let (input_width, output_width) = (self.signal.width(), self.width());
        for output in values.chunks_mut(block_steps(input_width) * output_width) {
            let steps = output.len() / output_width;
            self.block.resize(steps * input_width, 0.0);
            self.signal.read(&mut self.block)?;
            if self.warm_up > 0 {
                self.settle()?;
            }
            self.stream.process(&self.block, output)?;
            self.progress.advance(steps);
        }
        Ok(())
    }
}
