//! How a model that takes a frame at a time is run over a recording.

use crate::limits::MAX_SIZE;
use crate::{Error, Result};

/// The usual names of an input that tells a model its sample rate.
pub const RATE_INPUTS: [&str; 3] = ["sr", "sample_rate", "sampling_rate"];

/// The frames that a model takes, and what it carries from each to the next.
///
/// A model [that has one](crate::Model::with_framing) streams plain samples in blocks of any length, and a packed file
/// stores it.
///
/// ```
/// use recurra_model::Framing;
///
/// let silero = Framing::new(576).with_hop(512).with_feedback("stateN", "state").with_constant("sr", 16000.0);
/// assert_eq!(silero.window() - silero.hop(), 64);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Framing {
    window: usize,
    hop: usize,
    is_padded: bool,
    delay: usize,
    feedback: Vec<(String, String)>,
    constants: Vec<(String, f64)>,
}

impl Framing {
    /// Frames of `window` steps, one after another. With a window of 1, each step is all of the model's main input.
    pub fn new(window: usize) -> Self {
        Self { window, hop: window, is_padded: true, delay: 0, feedback: Vec::new(), constants: Vec::new() }
    }

    /// Starts a frame every `hop` steps.
    pub fn with_hop(self, hop: usize) -> Self {
        Self { hop, ..self }
    }

    /// Sets whether `window - hop` zeros go before the input, and zeros fill its last frame. By default they do if the
    /// model has a sample rate or carries state. To any other series they would be invented values.
    pub fn with_padding(self, is_padded: bool) -> Self {
        Self { is_padded, ..self }
    }

    /// Says that a model which gives a hop of samples for each frame gives them so many samples late. They are trimmed.
    pub fn with_delay(self, delay: usize) -> Self {
        Self { delay, ..self }
    }

    /// Makes each frame's `output` the next frame's `input`. That starts as the model's default for it, or as zeros.
    pub fn with_feedback(mut self, output: &str, input: &str) -> Self {
        self.feedback.retain(|(_, other)| other != input);
        self.feedback.push((output.to_owned(), input.to_owned()));
        self
    }

    /// Gives all the values of an input one number.
    pub fn with_constant(mut self, input: &str, value: f64) -> Self {
        self.constants.retain(|(other, _)| other != input);
        self.constants.push((input.to_owned(), value));
        self
    }

    /// The steps in a frame.
    pub fn window(&self) -> usize {
        self.window
    }

    /// The steps from the start of one frame to that of the next.
    pub fn hop(&self) -> usize {
        self.hop
    }

    /// Whether zeros go around the input.
    pub fn is_padded(&self) -> bool {
        self.is_padded
    }

    /// The samples that are trimmed from the start of the output.
    pub fn delay(&self) -> usize {
        self.delay
    }

    /// Each output that is fed back, and the input that it becomes.
    pub fn feedback(&self) -> &[(String, String)] {
        &self.feedback
    }

    /// Each input that is constant, and its value.
    pub fn constants(&self) -> &[(String, f64)] {
        &self.constants
    }

    pub(crate) fn check_sizes(&self) -> Result<()> {
        let sizes = [("the window", self.window, 1), ("the hop", self.hop, 1), ("the delay", self.delay, 0)];
        match sizes.into_iter().find(|&(_, size, least)| !(least..=MAX_SIZE).contains(&size)) {
            Some((what, size, least)) => Err(Error::invalid(what, format_args!("{least} to {MAX_SIZE} steps"), size)),
            None => Ok(()),
        }
    }
}
