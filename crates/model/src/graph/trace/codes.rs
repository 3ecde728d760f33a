//! The values of a quantised model.
//!
//! An integer takes 64 bits and goes a value at a time. So codes are computed as whole numbers in `f32`, on the vector
//! kernels, and the planner remembers those as the *twin* of the integers. Whoever converts the integers back gets the
//! twin, and the integers are then never made. It likewise remembers the codes of what was dequantised, so that a
//! product can take them to the integer tiles.

use std::sync::Arc;

use foldhash::HashMap;
use recurra_kernels::{Rows, RowsMut};

use super::Planner;
use super::window::Window;
use crate::Result;
use crate::graph::element::Type;
use crate::graph::forms::IntegerLayers;
use crate::graph::kernel::{Kernel, product};
use crate::graph::nest::Nest;
use crate::graph::op::{Meaning, Op};
use crate::graph::tensor::{Tensor, Variable};

/// Floats that are `(values - zero) * scale`.
#[derive(Clone)]
pub(crate) struct Codes {
    /// All are floats, and these two are scalars.
    pub(crate) zero: Tensor,
    pub(crate) scale: Tensor,
    /// Those of `i8` if they are signed, and else of `u8`.
    pub(crate) values: Tensor,
    pub(crate) is_signed: bool,
}

/// What is known of some variables. A variable and the one that it is mapped to have one layout.
#[derive(Default)]
pub(super) struct Provenance {
    twins: HashMap<Variable, Tensor>,
    codes: HashMap<Variable, Codes>,
}

/// The variable of `view` and all of that of `other`, if the two are alike but for their values.
fn counterparts(view: &Tensor, other: &Tensor) -> Option<(Variable, Tensor)> {
    let (own, whole) = (view.as_variable()?, other.as_variable()?.whole());
    let covers = view.compact().len() == own.len && own.len == whole.len();
    (covers && view.moved_to(&whole).is_same(other)).then_some((own, whole))
}

impl Planner {
    /// Notes that `floats` are the values of `integers`.
    pub(super) fn note_twin(&mut self, integers: &Tensor, floats: &Tensor) {
        self.provenance.twins.extend(counterparts(integers, floats));
    }

    pub(super) fn twin(&self, integers: &Tensor) -> Option<Tensor> {
        Some(integers.moved_to(self.provenance.twins.get(&integers.as_variable()?)?).retyped(Type::Float))
    }

    /// Whole numbers that `ty` has, as integers.
    pub(crate) fn integers(&mut self, floats: &Tensor, ty: Type) -> Result<Tensor> {
        let integers = self.convert(floats, ty)?;
        self.note_twin(&integers, floats);
        Ok(integers)
    }

    /// Notes that `x` stands for `codes`.
    pub(crate) fn note_codes(&mut self, x: &Tensor, codes: Codes) {
        let pair = counterparts(x, &codes.values);
        self.provenance.codes.extend(pair.map(|(own, values)| (own, Codes { values, ..codes })));
    }

    pub(crate) fn codes(&self, x: &Tensor) -> Option<Codes> {
        let codes = self.provenance.codes.get(&x.as_variable()?)?;
        Some(Codes { values: x.moved_to(&codes.values), ..codes.clone() })
    }

    /// [`Planner::dense`] on the integer tiles.
    pub(crate) fn dense_codes(&mut self, codes: &Codes, layers: &IntegerLayers) -> Result<Tensor> {
        self.along_rows(&codes.values, layers[0].channels(), |planner, rows| {
            let words = planner.encode(&rows, codes, layers)?;
            planner.integer_products(words, rows.rank() - 1, codes, layers)
        })
    }

    /// [`Planner::convolve`] on the integer tiles. The codes are an image that still needs its `margins`.
    pub(crate) fn convolve_codes(
        &mut self,
        codes: &Codes,
        margins: &[[i64; 2]],
        window: &Window,
        layers: &IntegerLayers,
    ) -> Result<Tensor> {
        let (x, outer) = (&codes.values, codes.values.rank() - 1);
        // The past steps that a stream keeps can be saved, and so must not be in the words of one instruction set.
        let windows = if self.is_for_stream {
            let image = self.pad(x, margins, &codes.zero)?;
            self.encode(&window.over(&image)?, codes, layers)?
        } else {
            let zeros = self.contiguous(&codes.zero.broadcast(&x.shape[outer..])?)?;
            let [words, fill] = [x, &zeros].map(|values| self.encode(values, codes, layers));
            window.over(&self.pad(&words?, margins, &fill?)?)?
        };
        self.integer_products(windows, outer, codes, layers)
    }

    /// Packs the channels of each group, which are along the last axis, into words.
    fn encode(&mut self, values: &Tensor, codes: &Codes, layers: &IntegerLayers) -> Result<Tensor> {
        let (last, layer, is_signed) = (values.rank() - 1, Arc::clone(&layers[0]), codes.is_signed);
        let groups = self.in_rows(values)?.split_axis(last, &[layers.len(), layer.channels()]);
        let shape = [&values.shape[..last], &[layers.len() * layer.words()]].concat();
        let result = self.variable(Type::Float, &shape)?.split_axis(last, &[layers.len(), layer.words()]);
        let words = self.emit(Op::other(last + 1, vec![groups], vec![result], move |op, _| {
            let (nest, layer) =
                (Nest::new(op.outer_shape(), [&op.writes[0].strides, &op.reads[0].strides]), layer.clone());
            Kernel::new(move |result: &mut [f32], context| {
                let (x, places, [to, from]) =
                    (context.reads.get(0), nest.columns.turns(context.tokens), nest.columns.strides);
                nest.for_each_row(context.tokens, |[i, j]| {
                    layer.encode(is_signed, places, RowsMut::new(&mut result[i..], to), Rows::new(&x[j..], from));
                });
                Ok(())
            })
        }))?;
        self.reshape(&words, &shape)
    }

    fn integer_products(
        &mut self,
        windows: Tensor,
        outer: usize,
        codes: &Codes,
        layers: &IntegerLayers,
    ) -> Result<Tensor> {
        let (places, is_signed, layers) = (&windows.shape[..outer], codes.is_signed, Arc::clone(layers));
        let result = self.variable(Type::Float, &[places, &[layers.len() * layers[0].outputs()]].concat())?;
        let (terms, weights) =
            ([codes.zero.broadcast(places)?, codes.scale.broadcast(places)?], layers.len() * layers[0].packed_len());
        let op = Op::other(outer, [windows].into_iter().chain(terms).collect(), vec![result], move |op, target| {
            product::compile_integer(op, Arc::clone(&layers), is_signed, target)
        });
        self.emit(op.meaning(Meaning::Product { weights }))
    }
}
