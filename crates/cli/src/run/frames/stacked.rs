//! One output of every frame so far.

use anyhow::{Result, ensure};
use recurra_model::Array;

#[derive(Default)]
pub struct Stacked {
    keeps_only_last: bool,
    frames: usize,
    shape: Vec<usize>,
    floats: Vec<f32>,
    integers: Option<Vec<i64>>,
}

impl Stacked {
    pub fn new(keeps_only_last: bool) -> Self {
        Self { keeps_only_last, ..Self::default() }
    }

    pub fn push(&mut self, array: &Array) -> Result<()> {
        if self.frames == 0 || self.keeps_only_last {
            *self = Self { shape: array.shape().to_vec(), ..Self::new(self.keeps_only_last) };
        }
        ensure!(
            array.shape() == self.shape,
            "expected shape {:?}, as in the frames before, found {:?}",
            self.shape,
            array.shape()
        );
        self.floats.extend(array.as_f32().unwrap_or_default());
        array.as_i64().into_iter().for_each(|integers| self.integers.get_or_insert_default().extend(integers));
        self.frames += 1;
        Ok(())
    }

    /// For `audio` of at most that many samples, the frames are joined along their own first axis.
    pub fn finish(mut self, audio: Option<usize>) -> Result<Array> {
        if let Some(samples) = audio {
            self.shape[0] = samples.min(self.frames * self.shape[0]);
            self.floats.truncate(self.shape.iter().product());
        } else if !self.keeps_only_last {
            self.shape.insert(0, self.frames);
        }
        Ok(match self.integers {
            Some(integers) => Array::from_i64(self.shape, integers)?,
            None => Array::from_f32(self.shape, self.floats)?,
        })
    }
}
