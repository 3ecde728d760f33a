//! Whole layers on a [mock matrix unit](crate::gemm::schemes::mock_unit), against the vector kernels.

use recurra_cells::{Activation, CellKind, Options};

use crate::arithmetic::Arithmetic;
use crate::backward::gradients::Deltas;
use crate::backward::time_loop::BackwardBlock;
use crate::forward::block::ForwardBlock;
use crate::layer::packed::PackedLayer;
use crate::layer::shape::{LayerInput, LayerShape};
use crate::layer::weights::{Placement, WeightRole};
use crate::memory::buffer::LINE;
use crate::memory::rows::{Rows, RowsMut};
use crate::ops::dense::PackedDense;
use crate::simd::isa::Target;
use crate::threads::pool::ThreadPool;

const ARITHMETICS: [Arithmetic; 2] = [Arithmetic::Bf16 { hidden: false, cell: false }, Arithmetic::Int8];
const STEPS: usize = 3;

fn noise(seed: u64, len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| (random.f32() - 0.5) / 4.0).collect()
}

/// The output and, if the layer can be trained, the gradient of the input. Scratch starts as NaN, so that padding which
/// is read without being written shows.
fn run(target: Target, shape: LayerShape, rows: usize) -> [Vec<f32>; 2] {
    let (mut layer, mut pool) = (PackedLayer::new(target, shape).unwrap(), ThreadPool::default());
    let (tokens, features, team) = (STEPS * rows, shape.features(), &mut pool.team(2));
    let weights = noise(1, shape.work());
    layer.pack(
        [WeightRole::Input, WeightRole::Recurrent].map(|role| (Placement::canonical(role), &*weights)).into_iter(),
        None,
    );
    if !shape.arithmetic.is_integer() {
        layer.enable_training().unwrap();
    }
    let (stride, unset) = (layer.state_stride(), |len: usize| vec![f32::NAN; len + LINE]);
    let mut records = layer.is_trainable().then(|| unset(tokens * layer.record_len()));
    let mut states = vec![0.0; (rows + tokens) * stride];
    let block = ForwardBlock {
        steps: STEPS,
        rows,
        input: &noise(2, tokens * features),
        input_stride: features,
        attention: &[],
        hidden: &mut vec![0.0; rows * stride],
        carry: &mut vec![0.0; rows * stride],
        output: &mut states[rows * stride..],
        records: records.as_deref_mut(),
        destination: None,
        backwards: false,
    };
    layer.run(block, &mut unset(2 * layer.scratch_len(STEPS, rows)), team);
    let Some(records) = records else { return [states, Vec::new()] };

    let (mut deltas, input_stride) = (unset(tokens * layer.delta_stride()), features.next_multiple_of(LINE));
    let block = BackwardBlock {
        steps: STEPS,
        rows,
        records: &records,
        previous: &states,
        attention: &[],
        output: &mut noise(3, tokens * stride),
        hidden: &mut vec![0.0; rows * stride],
        carry: &mut vec![0.0; rows * stride],
        deltas: &mut deltas,
    };
    layer.backward(block, &mut unset(layer.backward_scratch_len(rows)), team);
    let (mut gradient, mut scratch) = (vec![0.0; tokens * input_stride], unset(2 * layer.gradient_scratch_len(tokens)));
    layer.input_gradient(Deltas { tokens, values: &deltas }, (&mut gradient, input_stride), &mut scratch, team);
    [states, gradient]
}

/// Every strategy, on one thread and on two, forward and backward.
pub fn recurrent_layers_fit_a_matrix_unit() {
    let sizes = [[3, 5, 1], [33, 20, 4], [70, 131, 1], [70, 131, 16], [9, 65, 17], [64, 32, 35]];
    for (kind, arithmetic) in
        [CellKind::Lstm, CellKind::Gru].into_iter().flat_map(|kind| ARITHMETICS.map(|a| (kind, a)))
    {
        for [features, hidden, rows] in sizes {
            let (input, options) = (LayerInput::Features(features), Options::STANDARD);
            let shape = LayerShape { kind, options, input, hidden, projection: None, arithmetic };
            let [[output, gradient], [expected, exact]] =
                [Target::MOCK_UNIT, Target::PORTABLE].map(|target| run(target, shape, rows));
            assert!(output == expected, "{shape:?} on {rows} rows");
            // The unit rounds the deltas to `bf16`.
            let bound = exact.iter().fold(0.0, |peak, value| value.abs().max(peak)) / 64.0;
            let is_close = gradient.iter().zip(&exact).all(|(found, exact)| (found - exact).abs() <= bound);
            assert!(is_close && (bound > 0.0 || arithmetic.is_integer()), "the gradient of {shape:?} on {rows} rows");
        }
    }
}

/// Below, at and above the unit's rows and its depth step.
pub fn dense_layers_fit_a_matrix_unit() {
    for arithmetic in ARITHMETICS {
        for [inputs, outputs, rows] in [[1, 1, 1], [31, 20, 15], [64, 16, 16], [65, 7, 17], [300, 33, 40]] {
            let [found, expected] = [Target::MOCK_UNIT, Target::PORTABLE].map(|target| {
                let mut dense = PackedDense::zeroed(target, arithmetic, [inputs, outputs], Activation::Tanh).unwrap();
                dense.pack(&noise(1, inputs * outputs), Some(&noise(2, outputs)));
                let (input, mut output) = (noise(3, rows * inputs), vec![0.0; rows * outputs]);
                let scratch = &mut vec![f32::NAN; dense.scratch_len(rows)];
                dense.run(rows, RowsMut::new(&mut output, outputs), Rows::new(&input, inputs), scratch);
                output
            });
            assert!(found == expected, "{arithmetic:?}: {rows} rows of {inputs} to {outputs}");
        }
    }
}
