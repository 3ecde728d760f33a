//! Arrays that are read a block at a time, so that their length does not decide the memory used.

use anyhow::{Context, Result};
use recurra_model::Array;

/// Values in a block: enough steps of a wide layer to reuse its weights, few enough to stay in cache.
const BLOCK_VALUES: usize = 1 << 16;

/// An array whose shape is known up front and whose values arrive in row-major order.
///
/// Readers are sources, a streaming model is a source that draws on another, and writers drain one.
pub trait Source {
    /// The shape of the whole array. An index along the first axis is a step.
    fn shape(&self) -> &[usize];

    /// Fills `values` with the next steps. Its length is a multiple of the values in a step.
    fn read(&mut self, values: &mut [f32]) -> Result<()>;

    /// Steps per second, if the array is audio.
    fn sample_rate(&self) -> Option<u32> {
        None
    }

    /// All its values, exactly, if they are integers in memory.
    fn integers(&self) -> Option<&[i64]> {
        None
    }

    /// The length of the first axis.
    fn steps(&self) -> usize {
        self.shape().first().copied().unwrap_or(1)
    }

    /// The number of values in a step.
    fn width(&self) -> usize {
        self.shape().iter().skip(1).product()
    }
}

/// How many steps of `width` values make a block.
pub fn block_steps(width: usize) -> usize {
    (BLOCK_VALUES / width.max(1)).max(1)
}

/// Hands all of `source` to `consume`, in blocks of whole steps.
pub fn drain(source: &mut dyn Source, mut consume: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
    let width = source.width();
    let mut left = source.steps() * width;
    let mut block = Vec::new();
    while left > 0 {
        block.resize(left.min(block_steps(width) * width), 0.0);
        source.read(&mut block)?;
        consume(&block)?;
        left -= block.len();
    }
    Ok(())
}

/// An empty vector that can take the values of a checked shape.
pub fn room<T>(shape: &[usize]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let reserved = values.try_reserve_exact(shape.iter().product());
    reserved.with_context(|| format!("an array of shape {shape:?} does not fit in memory"))?;
    Ok(values)
}

/// All the values of `source`.
pub fn read_all(source: &mut dyn Source) -> Result<Vec<f32>> {
    let mut values = room(source.shape())?;
    drain(source, |block| {
        values.extend_from_slice(block);
        Ok(())
    })?;
    Ok(values)
}

/// A source whose values are already in memory.
pub struct Buffered {
    shape: Vec<usize>,
    array: Array,
    position: usize,
}

impl Buffered {
    /// The same values under another shape of the same size.
    pub fn with_shape(self, shape: Vec<usize>) -> Self {
        debug_assert_eq!(shape.iter().product::<usize>(), self.array.shape().iter().product::<usize>());
        Self { shape, ..self }
    }

    pub fn boxed(self) -> Box<dyn Source> {
        Box::new(self)
    }
}

impl From<Array> for Buffered {
    fn from(array: Array) -> Self {
        Self { shape: array.shape().to_vec(), array, position: 0 }
    }
}

impl Source for Buffered {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        let range = self.position..self.position + values.len();
        self.position = range.end;
        match self.array.as_f32() {
            Some(floats) => values.copy_from_slice(&floats[range]),
            None => {
                let integers = &self.integers().unwrap_or_default()[range];
                values.iter_mut().zip(integers).for_each(|(value, &integer)| *value = integer as f32);
            }
        }
        Ok(())
    }

    fn integers(&self) -> Option<&[i64]> {
        self.array.as_i64()
    }
}
