//! Loops over strided operands, merged into as few as their layouts allow.

/// One loop: its turns, and how far each operand moves in a turn.
#[derive(Clone, Copy)]
pub(super) struct Axis<const N: usize> {
    pub(super) size: usize,
    pub(super) strides: [usize; N],
}

/// Kernels take the two innermost loops, as the rows and columns of a *block*.
pub(super) struct Nest<const N: usize> {
    outer: Vec<Axis<N>>,
    pub(super) rows: Axis<N>,
    pub(super) columns: Axis<N>,
}

impl<const N: usize> Nest<N> {
    /// Visits a `shape` that is not empty in row-major order.
    pub(super) fn new(shape: &[usize], strides: [&[usize]; N]) -> Self {
        let mut outer: Vec<Axis<N>> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size > 1) {
            let strides = strides.map(|strides| strides[axis]);
            match outer.last_mut() {
                Some(last) if last.strides == strides.map(|stride| stride * size) => {
                    *last = Axis { size: last.size * size, strides };
                }
                _ => outer.push(Axis { size, strides }),
            }
        }
        let [columns, rows] = [1, 0].map(|stride| outer.pop().unwrap_or(Axis { size: 1, strides: [stride; N] }));
        Self { outer, rows, columns }
    }

    /// Makes the rows of a loop that passes `test`, if an outer one does. That changes the order of the visits.
    pub(super) fn prefer_rows(&mut self, test: impl Fn(&Axis<N>) -> bool) {
        if let Some(axis) = self.outer.iter_mut().find(|axis| test(axis)) {
            std::mem::swap(axis, &mut self.rows);
        }
    }

    pub(super) fn block(&self) -> [usize; 2] {
        [self.rows.size, self.columns.size]
    }

    /// Visits each block, with where it starts in each operand.
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut([usize; N])) {
        fn descend<const N: usize>(axes: &[Axis<N>], starts: [usize; N], visit: &mut impl FnMut([usize; N])) {
            let Some((axis, inner)) = axes.split_first() else { return visit(starts) };
            (0..axis.size).for_each(|turn| descend(inner, axis.advance(starts, turn), visit));
        }
        descend(&self.outer, [0; N], &mut visit);
    }

    /// Also gives each block its part of a dense result.
    #[inline]
    pub(super) fn fill<T>(&self, result: &mut [T], mut visit: impl FnMut(&mut [T], [usize; N])) {
        let (mut rest, len) = (result, self.rows.size * self.columns.size);
        self.for_each(|starts| visit(rest.split_off_mut(..len).expect("the result has the nest's shape"), starts));
    }

    /// Visits each row of each block.
    #[inline]
    pub(super) fn for_each_row(&self, mut visit: impl FnMut([usize; N])) {
        self.for_each(|starts| (0..self.rows.size).for_each(|row| visit(self.rows.advance(starts, row))));
    }

    /// Visits each value.
    #[inline]
    pub(super) fn for_each_value(&self, mut visit: impl FnMut([usize; N])) {
        let columns = self.columns;
        self.for_each_row(|starts| (0..columns.size).for_each(|column| visit(columns.advance(starts, column))));
    }
}

impl<const N: usize> Axis<N> {
    #[inline]
    fn advance(&self, starts: [usize; N], turns: usize) -> [usize; N] {
        std::array::from_fn(|operand| starts[operand] + turns * self.strides[operand])
    }
}
