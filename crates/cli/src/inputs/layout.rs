//! Fitting data that has time first to an input that does not say which of its axes is time.

use anyhow::{Result, ensure};
use recurra_data::Source;
use recurra_data::source::whole;
use recurra_model::{Array, Dim, ElementType, Port};

/// Floats become integers only if they are whole, as a table's lengths are.
pub fn array_of(wanted: ElementType, shape: &[usize], floats: Vec<f32>) -> Result<Array> {
    Ok(match wanted {
        ElementType::I64 => Array::from_i64(shape, floats.into_iter().map(whole).collect::<Result<_>>()?)?,
        _ => Array::from_f32(shape, floats)?,
    })
}

pub fn reshaped(array: &Array, shape: &[usize]) -> Result<Array> {
    Ok(match array.as_i64() {
        Some(integers) => Array::from_i64(shape, integers.to_vec())?,
        None => Array::from_f32(shape, array.as_f32().unwrap_or_default().to_vec())?,
    })
}

/// The shape of `port`, with 1 for each open axis.
pub fn least_shape(port: &Port) -> Vec<usize> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 1 };
    port.shape().unwrap_or_default().iter().map(size).collect()
}

/// Adds axes of size 1 to an `array` that has just the sizes which `port` fixes, as one window of a series has.
pub fn completed(array: Array, port: &Port) -> Result<Array> {
    let shape = least_shape(port);
    let [long, wanted] = [array.shape(), &shape].map(|sizes| Vec::from_iter(sizes.iter().filter(|&&size| size != 1)));
    if shape.len() <= array.shape().len() || long != wanted {
        return Ok(array);
    }
    ensure!(
        !matches!(long[..], [steps, features] if steps == features),
        "the model does not show which of two equal axes is time, so save an .npy of shape {shape:?}"
    );
    reshaped(&array, &shape)
}

/// The columns of a matrix of this width, one after the other.
pub fn transposed(values: &[f32], width: usize) -> Vec<f32> {
    (0..width).flat_map(|column| values[column..].iter().step_by(width)).copied().collect()
}

/// The declared shape in which `port` takes so many `steps` of `source` as `[channels, steps]`, if that is a recording.
pub fn of_recording(source: &dyn Source, steps: usize, port: &Port) -> Option<Vec<usize>> {
    source.sample_rate().and(port.shape()).and_then(|_| fit(&[source.width(), steps], port))
}

/// The shape of `port` that holds `sizes` in order, and otherwise axes of size 1. Open axes are filled from the last.
pub fn fit(sizes: &[usize], port: &Port) -> Option<Vec<usize>> {
    let Some(declared) = port.shape() else { return Some(sizes.to_vec()) };
    let mut left: Vec<_> = sizes.iter().copied().filter(|&size| size > 1).collect();
    let mut shape = vec![1; declared.len()];
    for (axis, dim) in declared.iter().enumerate().rev() {
        let claimed = declared[..axis].iter().filter(|dim| matches!(dim, Dim::Fixed(2..))).count();
        match dim {
            Dim::Fixed(1) => {}
            Dim::Fixed(size) => shape[axis] = left.pop_if(|found| found == size)?,
            _ if left.len() > claimed => shape[axis] = left.pop()?,
            _ => {}
        }
    }
    left.is_empty().then_some(shape)
}
