//! Arrays that are read a block at a time, so that their length does not decide the memory used.

use anyhow::{Context, Result, ensure};
use recurra_model::{Array, ElementType};

/// Values in a block: enough steps of a wide layer to reuse its weights, few enough to stay in cache.
const BLOCK_VALUES: usize = 1 << 16;

/// An array whose shape is known up front and whose values arrive in row-major order.
///
/// Readers are sources, a streaming model is a source that draws on another, and writers drain one.
pub trait Source {
    /// The shape of the whole array. An index along the first axis is a step.
    fn shape(&self) -> &[usize];

    /// The shape that an array file gives it, which may have further axes of size 1.
    fn stored_shape(&self) -> &[usize] {
        self.shape()
    }

    /// Fills `values` with the next steps. Its length is a multiple of the values in a step.
    fn read(&mut self, values: &mut [f32]) -> Result<()>;

    /// [`Source::read`] for integers. Floats must be whole, as a table's lengths are.
    fn read_integers(&mut self, values: &mut [i64]) -> Result<()> {
        let mut floats = vec![0.0; values.len()];
        self.read(&mut floats)?;
        values.iter_mut().zip(floats).try_for_each(|(value, float)| whole(float).map(|integer| *value = integer))
    }

    /// Whether its own type is an integer.
    fn is_integer(&self) -> bool {
        false
    }

    /// Whether it holds whole numbers that, as audio, would have a full scale other than ±1.
    fn is_unscaled(&self) -> bool {
        self.is_integer()
    }

    /// Steps per second, if the array is a recording. Its shape is then `[steps, channels]`.
    fn sample_rate(&self) -> Option<u32> {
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

/// The integer that a float is.
pub fn whole(value: f32) -> Result<i64> {
    // From here on, an f32 may be a rounded integer.
    const INEXACT: f32 = (1 << f32::MANTISSA_DIGITS) as f32;
    ensure!(value.fract() == 0.0 && value.abs() < INEXACT, "expected whole numbers under {INEXACT}, found {value}");
    Ok(value as i64)
}

/// A type that a source can be read as.
pub trait Value: Copy + Default {
    /// Fills `values` with the next steps of `source`.
    fn read(source: &mut dyn Source, values: &mut [Self]) -> Result<()>;
}

impl Value for f32 {
    fn read(source: &mut dyn Source, values: &mut [Self]) -> Result<()> {
        source.read(values)
    }
}

impl Value for i64 {
    fn read(source: &mut dyn Source, values: &mut [Self]) -> Result<()> {
        source.read_integers(values)
    }
}

/// How many steps of `width` values make a block.
pub fn block_steps(width: usize) -> usize {
    (BLOCK_VALUES / width.max(1)).max(1)
}

/// Hands all of `source` to `consume`, in blocks of whole steps.
pub fn drain<T: Value>(source: &mut dyn Source, mut consume: impl FnMut(&[T]) -> Result<()>) -> Result<()> {
    let width = source.width();
    let mut left = source.steps() * width;
    let mut block = Vec::new();
    while left > 0 {
        block.resize(left.min(block_steps(width) * width), T::default());
        T::read(source, &mut block)?;
        consume(&block)?;
        left -= block.len();
    }
    Ok(())
}

/// An empty vector that can take the values of a shape.
pub fn room<T>(shape: &[usize]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let reserved = values.try_reserve_exact(shape.iter().copied().fold(1, usize::saturating_mul));
    reserved.with_context(|| format!("an array of shape {shape:?} does not fit in memory"))?;
    Ok(values)
}

/// All the values of `source`.
pub fn read_all<T: Value>(source: &mut dyn Source) -> Result<Vec<T>> {
    let mut values = room(source.shape())?;
    drain(source, |block| {
        values.extend_from_slice(block);
        Ok(())
    })?;
    Ok(values)
}

/// All of `source`, as an array of the `wanted` type.
pub fn read_array(source: &mut dyn Source, wanted: ElementType) -> Result<Array> {
    let shape = source.shape().to_vec();
    Ok(match wanted {
        ElementType::I64 => Array::from_i64(shape, read_all(source)?)?,
        _ => Array::from_f32(shape, read_all(source)?)?,
    })
}

/// All of `source` in its own type, so that integers stay integers.
pub fn read_whole(source: &mut dyn Source) -> Result<Array> {
    let own = if source.is_integer() { ElementType::I64 } else { ElementType::F32 };
    read_array(source, own)
}

/// A source whose values are already in memory.
#[derive(Clone)]
pub struct Buffered {
    shape: Vec<usize>,
    array: Array,
    position: usize,
    sample_rate: Option<u32>,
}

impl Buffered {
    /// The same values as a recording, if there is a rate.
    pub fn with_sample_rate(self, sample_rate: Option<u32>) -> Self {
        Self { sample_rate, ..self }
    }

    /// It, as any source.
    pub fn boxed(self) -> Box<dyn Source> {
        Box::new(self)
    }

    fn advance(&mut self, count: usize) -> std::ops::Range<usize> {
        self.position += count;
        self.position - count..self.position
    }
}

impl From<Array> for Buffered {
    fn from(array: Array) -> Self {
        Self { shape: array.shape().to_vec(), array, position: 0, sample_rate: None }
    }
}

impl Source for Buffered {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        let range = self.advance(values.len());
        match (self.array.as_f32(), self.array.as_i64()) {
            (Some(floats), _) => values.copy_from_slice(&floats[range]),
            (_, integers) => {
                let integers = &integers.unwrap_or_default()[range];
                values.iter_mut().zip(integers).for_each(|(value, &integer)| *value = integer as f32);
            }
        }
        Ok(())
    }

    fn read_integers(&mut self, values: &mut [i64]) -> Result<()> {
        let range = self.advance(values.len());
        match (self.array.as_i64(), self.array.as_f32()) {
            (Some(integers), _) => values.copy_from_slice(&integers[range]),
            (_, floats) => {
                for (value, &float) in values.iter_mut().zip(&floats.unwrap_or_default()[range]) {
                    *value = whole(float)?;
                }
            }
        }
        Ok(())
    }

    fn is_integer(&self) -> bool {
        self.array.element_type() == ElementType::I64
    }

    fn sample_rate(&self) -> Option<u32> {
        self.sample_rate
    }
}
