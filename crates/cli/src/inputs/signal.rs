//! A model's main input as plain time-major data, whether it came as audio, a table or an array.

use anyhow::{Result, bail, ensure};
use recurra_data::source::{self, Source};
use recurra_model::{Array, SequencePort};

/// Whether an array of this shape is a signal to `port`, as opposed to being in a layout of the model's own.
pub fn accepts(port: &SequencePort, shape: &[usize]) -> bool {
    shape.len() <= 2 || port.is_plain()
}

/// The independent sequences in a signal, unless it has no axis for them.
pub fn rows(file: &dyn Source) -> Option<usize> {
    match *file.shape() {
        [_, channels @ (2..)] if file.sample_rate().is_some() => Some(channels),
        [_, rows, _] => Some(rows),
        _ => None,
    }
}

/// The axes of a signal, which its output keeps.
#[derive(Clone, Copy)]
pub struct Axes {
    steps: usize,
    /// Absent for one row that came without an axis for it.
    rows: Option<usize>,
    /// Whether it came as one value a step, without an axis for features.
    flat: bool,
}

impl Axes {
    /// Those of `file`, with other `steps` and `rows`.
    pub fn of(file: &dyn Source, steps: usize, rows: Option<usize>) -> Self {
        Self { steps, rows, flat: file.shape().len() == 1 || file.sample_rate().is_some() }
    }

    pub fn rows(self) -> usize {
        self.rows.unwrap_or(1)
    }

    /// The shape that holds `features` values for each step and row.
    pub fn shape(self, features: usize) -> Vec<usize> {
        match self.rows {
            Some(rows) => vec![self.steps, rows, features],
            None if self.flat && features == 1 => vec![self.steps],
            None => vec![self.steps, features],
        }
    }
}

/// A file's steps, with the knobs appended to each row. The channels of audio are rows.
pub struct Signal {
    file: Box<dyn Source>,
    port: SequencePort,
    axes: Axes,
    shape: Vec<usize>,
    /// The values that the file gives for each step and row.
    columns: usize,
    knobs: Vec<f32>,
    unmerged: Vec<f32>,
}

impl Signal {
    pub fn new(file: Box<dyn Source>, knobs: &[f32], port: &SequencePort, is_amp: bool) -> Result<Self> {
        let columns = match *file.shape() {
            [_] => None,
            [_, columns] | [_, _, columns] => Some(columns).filter(|_| file.sample_rate().is_none()),
            ref shape => bail!("expected shape [T], [T, I] or [T, N, I], found {shape:?}"),
        };
        let axes = Axes::of(file.as_ref(), file.steps(), rows(file.as_ref()));
        let columns = columns.unwrap_or(1);
        if let Some(expected) = port.input_size() {
            check_features(expected, columns, knobs.len(), file.as_ref(), is_amp)?;
        }
        let shape = axes.shape(columns + knobs.len());
        Ok(Self { file, port: port.clone(), axes, shape, columns, knobs: knobs.to_vec(), unmerged: Vec::new() })
    }

    pub fn axes(&self) -> Axes {
        self.axes
    }

    /// Reads it all, as the named array that the model takes.
    pub fn into_input(mut self) -> Result<(String, Array)> {
        let values = source::read_all(&mut self)?;
        let array = if self.port.is_plain() {
            Array::from_f32(self.shape, values)?
        } else {
            let shape = [self.axes.steps, self.axes.rows(), self.columns + self.knobs.len()];
            self.port.arrange_input(Array::from_f32(shape, values)?)?
        };
        Ok((self.port.input_name().to_owned(), array))
    }
}

fn check_features(expected: usize, columns: usize, knobs: usize, file: &dyn Source, is_amp: bool) -> Result<()> {
    let found = match file.sample_rate() {
        Some(_) => "1 in each channel of the audio".to_owned(),
        None => format!("{columns} in shape {:?}", file.shape()),
    };
    let rest = match knobs {
        0 if columns == 1 && is_amp => format!("; pass the other {} with --knobs", expected.saturating_sub(1)),
        0 if file.sample_rate().is_some() => {
            "; the model takes features, such as a spectrum, so compute them and pass an .npy of [steps, features]"
                .to_owned()
        }
        0 if columns > expected => "; if it is a table, pick the features with --columns".to_owned(),
        0 => String::new(),
        _ => format!(" and {knobs} in --knobs"),
    };
    let values = if expected == 1 { "value" } else { "values" };
    ensure!(columns + knobs == expected, "expected {expected} {values} a step, found {found}{rest}");
    Ok(())
}

impl Source for Signal {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        if self.knobs.is_empty() {
            return self.file.read(values);
        }
        let rows = values.chunks_exact_mut(self.columns + self.knobs.len());
        self.unmerged.resize(rows.len() * self.columns, 0.0);
        self.file.read(&mut self.unmerged)?;
        for (row, from_file) in rows.zip(self.unmerged.chunks_exact(self.columns)) {
            let (columns, knobs) = row.split_at_mut(self.columns);
            columns.copy_from_slice(from_file);
            knobs.copy_from_slice(&self.knobs);
        }
        Ok(())
    }

    fn sample_rate(&self) -> Option<u32> {
        self.file.sample_rate()
    }
}
