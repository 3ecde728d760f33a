//! Whole layers on the [model of a matrix unit](crate::gemm::matrix_unit::model), against the vector kernels.

use recurra_cells::{Activation, CellKind, Options};

use crate::arithmetic::Arithmetic;
use crate::backward::gradients::Deltas;
use crate::backward::time_loop::BackwardBlock;
use crate::forward::block::ForwardBlock;
use crate::gemm::matrix_unit::model::ModelUnit;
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

/// Rows that are the same in a batch of any size.
fn tokens(steps: usize, rows: usize, features: usize) -> Vec<f32> {
    (0..steps * rows).flat_map(|token| noise((token / rows + STEPS * (1 + token % rows)) as u64, features)).collect()
}

/// Integer sums are exact. In `bf16` they may differ by this `share` of their peak.
#[track_caller]
fn assert_close([found, expected]: [&[f32]; 2], arithmetic: Arithmetic, share: f32, label: std::fmt::Arguments) {
    let peak = expected.iter().fold(0.0, |peak, value| value.abs().max(peak));
    let bound = if arithmetic.is_integer() { 0.0 } else { share * peak };
    assert!(peak > 0.0 && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= bound), "{label}");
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
        input: &self::tokens(STEPS, rows, features),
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
    team.spread(team.size(), &|_| assert!(ModelUnit::is_released(), "a thread has kept the unit"));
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
                [Target::MODEL_UNIT, Target::PORTABLE].map(|target| run(target, shape, rows));
            // A sum that differs in its last bit may round `h` the other way, and the unit rounds the deltas too.
            assert_close([&output, &expected], arithmetic, 1.0 / 1024.0, format_args!("{shape:?} on {rows} rows"));
            if !arithmetic.is_integer() {
                let label = format_args!("the gradient of {shape:?} on {rows} rows");
                assert_close([&gradient, &exact], arithmetic, 1.0 / 64.0, label);
            }
            let [alone, _] = run(Target::MODEL_UNIT, shape, 1);
            let stride = alone.len() / (STEPS + 1);
            let first_rows = output.chunks(stride).step_by(rows);
            assert!(first_rows.eq(alone.chunks(stride)), "the first of {rows} rows of {shape:?} has other bits alone");
        }
    }
}

/// Below, at and above the unit's rows and its depth step.
pub fn dense_layers_fit_a_matrix_unit() {
    for arithmetic in ARITHMETICS {
        for [inputs, outputs, rows] in
            [[1, 1, 1], [31, 20, 15], [64, 16, 16], [65, 7, 17], [300, 33, 40], [2100, 16, 33]]
        {
            let [found, expected] = [Target::MODEL_UNIT, Target::PORTABLE].map(|target| {
                let mut dense = PackedDense::zeroed(target, arithmetic, [inputs, outputs], Activation::Tanh).unwrap();
                dense.pack(&noise(1, inputs * outputs), Some(&noise(2, outputs)));
                let (input, mut output) = (noise(3, rows * inputs), vec![0.0; rows * outputs]);
                let scratch = &mut vec![f32::NAN; dense.scratch_len(rows)];
                dense.run(rows, RowsMut::new(&mut output, outputs), Rows::new(&input, inputs), scratch);
                output
            });
            let label = format_args!("{arithmetic:?}: {rows} rows of {inputs} to {outputs}");
            assert_close([&found, &expected], arithmetic, 1e-6, label);
        }
    }
}
