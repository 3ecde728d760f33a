//! The little linear algebra that the cells need.

/// A row-major matrix.
pub(crate) struct Matrix {
    columns: usize,
    pub values: Vec<f64>,
}

impl Matrix {
    pub(crate) fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Self { columns, values: (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect() }
    }

    pub(crate) fn times(&self, x: &[f64]) -> Vec<f64> {
        assert_eq!(x.len(), self.columns, "length of the vector");
        let dot = |row: &[f64]| {
            let mut sum = 0.0;
            for k in 0..x.len() {
                sum += row[k] * x[k];
            }
            sum
        };
        self.values.chunks(self.columns).map(dot).collect()
    }

    pub(crate) fn transposed_times(&self, y: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.columns];
        for (row, y) in self.values.chunks(self.columns).zip(y) {
            sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += entry * y);
        }
        sums
    }

    /// Adds `y xᵀ`.
    pub(crate) fn add_outer(&mut self, y: &[f64], x: &[f64]) {
        for (row, y) in self.values.chunks_mut(self.columns).zip(y) {
            row.iter_mut().zip(x).for_each(|(entry, x)| *entry += y * x);
        }
    }
}

/// `a + b`
pub(crate) fn add(a: &[f64], b: &[f64]) -> Vec<f64> {
    assert_eq!(a.len(), b.len(), "lengths of the vectors");
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

/// `a * b`, elementwise
pub(crate) fn multiply(a: &[f64], b: &[f64]) -> Vec<f64> {
    assert_eq!(a.len(), b.len(), "lengths of the vectors");
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}
