//! One step on weights that are not packed.

use fastrand::Rng;
use recurra::{Bias, Cell, Error, Isa, SingleStep, StepInputs, StepOutputs};
use recurra_reference::golden::System;
use recurra_reference::{self as reference, Convention, Network, Padding, Spec, State, Tensors, Token};

use crate::support::{TOLERANCE, around, assert_close, assert_refused, cells, isas, noise, random, translate};

/// `h_new`, `c_new` and `gates`, from a workspace that is full of NaN and is not aligned. It must not allocate.
fn run(step: &SingleStep, [rows, hidden, gates]: [usize; 3], inputs: &StepInputs) -> Result<[Vec<f32>; 3], Error> {
    let mut results = [1, inputs.cx.is_some().into(), gates].map(|runs| vec![f32::NAN; rows * runs * hidden]);
    let (mut workspace, mut outcome) = (vec![f32::NAN; step.workspace_len(rows) + 1], Ok(()));
    let [h_new, c_new, gates] = &mut results;
    let allocations = allocation_counter::measure(|| {
        let outputs = StepOutputs { h_new, c_new: inputs.cx.map(|_| &mut c_new[..]), gates: Some(gates) };
        outcome = step.run(rows, inputs, outputs, &mut workspace[1..]);
    });
    outcome?;
    assert_eq!(allocations.count_total, 0);
    Ok(results)
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it reads files")]
fn megengine_cases_reproduce() {
    for (case, isa) in System::MegEngine.cases().iter().flat_map(|case| isas().into_iter().map(move |isa| (case, isa)))
    {
        let names = ["input", "hx", "cx", "weight_ih", "weight_hh", "bias_ih", "bias_hh"];
        let [input, hx, cx, weight_ih, weight_hh, bias_ih, bias_hh] = &names.map(|name| case.tensor(name).to_f32());
        let shape = |name| &case.tensor(name).shape[..];
        let (rows, hidden) = (shape("hx")[0], shape("hx")[1]);
        let step = SingleStep::with_isa(Cell::lstm(), shape("input")[1], hidden, isa).unwrap();
        assert!(step.is_optimized(rows, shape("bias_ih"), shape("bias_hh")));

        let (bias_ih, bias_hh) = (Bias::new(bias_ih, shape("bias_ih")), Bias::new(bias_hh, shape("bias_hh")));
        let inputs = StepInputs { input, hx, cx: Some(cx), weight_ih, weight_hh, bias_ih, bias_hh };
        let [h, c, gates] = run(&step, [rows, hidden, 4], &inputs).unwrap();
        // MegEngine's operator stores its gates as [4, N, H], and its module does not return them.
        let gates = (0..4).flat_map(|gate| gates.chunks(hidden).skip(gate).step_by(4)).flatten().copied().collect();
        for (name, found) in [("h_new", h), ("c_new", c), ("gates", gates)] {
            if name == "gates" && case.name == "module" {
                continue;
            }
            assert_close(&found, &case.tensor(name).values, TOLERANCE, format_args!("{}'s {name} on {isa}", case.name));
        }
    }
}

/// Compares random rows with the reference, and returns `hx`, `h_new` and the gates.
fn check(cell: reference::Cell, [rows, inputs, hidden]: [usize; 3], isa: Isa) -> [Vec<f32>; 3] {
    let (rng, engine_cell) = (&mut Rng::with_seed(1), translate::cell(&cell));
    let (width, is_lstm) = (engine_cell.kind().gates() * hidden, engine_cell.kind().has_cell_state());
    let [w, r] = [inputs, hidden].map(|depth| random::values(rng, width * depth, (depth as f32).sqrt().recip()));
    let [x, h, c, b, d] =
        [rows * inputs, rows * hidden, rows * hidden, width, width].map(|len| random::values(rng, len, 1.0));
    let [input, hx, cx, weight_ih, weight_hh, bias_ih, bias_hh] =
        &[&x, &h, &c, &w, &r, &b, &d].map(|values| translate::narrow(values));
    let (cx, bias_ih, bias_hh) = (is_lstm.then_some(&cx[..]), Bias::vector(bias_ih), Bias::vector(bias_hh));
    let step = SingleStep::with_isa(engine_cell, inputs, hidden, isa).unwrap();
    let given = StepInputs { input, hx, cx, weight_ih, weight_hh, bias_ih, bias_hh };
    let [h_new, c_new, gates] = run(&step, [rows, hidden, width / hidden], &given).unwrap();

    let tensors =
        Tensors { input: Some(w), recurrent: r, bias: Some(b), recurrent_bias: Some(d), ..Tensors::default() };
    // PyTorch's layout is that of its own GRU, so the other's comes through ONNX's, with the first two gates swapped.
    let swapped = |values: &[f64]| {
        let runs = Vec::from_iter(values.chunks(values.len() / 3));
        [runs[1], runs[0], runs[2]].concat()
    };
    let network = if cell.kind == reference::CellKind::Gru {
        let bias =
            [swapped(tensors.bias.as_ref().unwrap()), swapped(tensors.recurrent_bias.as_ref().unwrap())].concat();
        let tensors = Tensors {
            input: tensors.input.as_deref().map(swapped),
            recurrent: swapped(&tensors.recurrent),
            bias: Some(bias),
            ..Tensors::default()
        };
        Network::new(Spec::new(cell, inputs, hidden), Convention::Onnx, &[tensors])
    } else {
        Network::new(Spec::new(cell, inputs, hidden), Convention::PyTorch, &[tensors])
    };
    for row in 0..rows {
        let (units, context) =
            (row * hidden..(row + 1) * hidden, format!("{cell:?} of {rows} x {inputs} x {hidden} on {isa}"));
        let token = Token { input: x[row * inputs..][..inputs].to_vec(), attention: 0.0, masked: false, reset: false };
        let state = State {
            hidden: h[units.clone()].to_vec(),
            cell: if is_lstm { c[units.clone()].to_vec() } else { Vec::new() },
        };
        let expected = network.run(&[token], &[state], Padding::Zero).final_states.remove(0);
        assert_close(&h_new[units.clone()], &expected.hidden, TOLERANCE, &context);
        assert_close(c_new.get(units).unwrap_or_default(), &expected.cell, TOLERANCE, &context);
    }
    [hx.clone(), h_new, gates]
}

fn is_supported(cell: &reference::Cell) -> bool {
    !cell.peepholes && !translate::cell(cell).kind().has_attention()
}

#[test]
fn sizes_around_every_tile_match_the_reference() {
    for (isa, cell) in isas()
        .into_iter()
        .flat_map(|isa| translate::named_cells().into_iter().filter(is_supported).map(move |cell| (isa, cell)))
    {
        for (index, size) in around([2, 4, 8, 16, 32]).into_iter().enumerate() {
            check(cell, [1 + index % 9, size, 35 - size], isa);
        }
        check(cell, [37, 500, 6], isa);
    }
}

#[test]
fn options_match_the_reference() {
    let all = cells::activated().chain(cells::clipped()).chain(cells::lstm_mixes());
    for (cell, _) in all.filter(|(cell, projection)| is_supported(cell) && projection.is_none()) {
        isas().into_iter().for_each(|isa| drop(check(cell, [3, 5, 9], isa)));
    }
}

#[test]
fn the_gates_of_a_gru_give_its_result() {
    for kind in [reference::CellKind::Gru, reference::CellKind::GruLbr] {
        let [hx, h_new, gates] = check(reference::Cell::new(kind), [2, 3, 21], recurra::default_isa().unwrap());
        let from_gates = (0..2 * 21).map(|index| {
            let [z, n] = [1, 2].map(|gate| f64::from(gates[(index / 21 * 3 + gate) * 21 + index % 21]));
            let z = 1.0 / (1.0 + (-z).exp());
            z * f64::from(hx[index]) + (1.0 - z) * n.tanh()
        });
        assert_close(&h_new, &Vec::from_iter(from_gates), TOLERANCE, "h_new");
    }
}

/// Two rows of an LSTM of 3 inputs and 2 units, whose weights are ones.
const PLAIN: StepInputs = StepInputs {
    input: &[1.0; 6],
    hx: &[1.0; 4],
    cx: Some(&[0.0; 4]),
    weight_ih: &[1.0; 24],
    weight_hh: &[1.0; 16],
    bias_ih: Bias::ZERO,
    bias_hh: Bias::ZERO,
};

#[test]
fn every_bias_that_broadcasts_works() {
    let (step, values) = (SingleStep::new(Cell::lstm(), 3, 2).unwrap(), noise(16));
    for (shape, [row_stride, stride], is_optimized) in [
        (&[8][..], [0, 1], true),
        (&[1, 8], [0, 1], true),
        (&[2, 8], [8, 1], true),
        (&[2, 1], [1, 0], false),
        (&[1], [0, 0], false),
        (&[], [0, 0], false),
    ] {
        let bias = Bias::new(&values[..shape.iter().product()], shape);
        let [.., gates] = run(&step, [2, 2, 4], &StepInputs { bias_ih: bias, bias_hh: bias, ..PLAIN }).unwrap();
        let expected = (0..16).map(|index| 5.0 + 2.0 * f64::from(values[index / 8 * row_stride + index % 8 * stride]));
        assert_close(&gates, &Vec::from_iter(expected), TOLERANCE, format_args!("{shape:?}"));
        assert_eq!(step.is_optimized(2, shape, &[1, 8]), is_optimized);
    }
}

#[test]
fn hx_may_be_wider_than_the_cell() {
    let step = SingleStep::new(Cell::lstm(), 3, 2).unwrap().with_hx_size(19).unwrap();
    let [h, _, gates] =
        run(&step, [2, 2, 4], &StepInputs { hx: &[-0.125; 38], weight_hh: &[1.0; 152], ..PLAIN }).unwrap();
    let gate = 1.0 / (1.0 + (-0.625_f64).exp());
    assert_eq!(gates, [0.625; 16]);
    assert_close(&h, &[gate * (gate * 0.625_f64.tanh()).tanh(); 4], TOLERANCE, "h_new");
}

#[test]
fn wrong_shapes_and_a_short_workspace_are_errors() {
    let step = SingleStep::new(Cell::lstm(), 3, 2).unwrap();
    let call = |inputs| run(&step, [2, 2, 4], &inputs);
    assert_refused(call(StepInputs { input: &[0.0; 5], ..PLAIN }), &["input", "[2, 3]", "5"]);
    assert_refused(call(StepInputs { hx: &[0.0; 6], ..PLAIN }), &["hx", "[2, 2]"]);
    assert_refused(call(StepInputs { cx: None, ..PLAIN }), &["cx", "LSTM"]);
    assert_refused(call(StepInputs { weight_ih: &[0.0; 16], ..PLAIN }), &["weight_ih", "[8, 3]"]);
    assert_refused(call(StepInputs { weight_hh: &[0.0; 24], ..PLAIN }), &["weight_hh", "[8, 2]"]);
    assert_refused(call(StepInputs { bias_ih: Bias::vector(&[0.0; 16]), ..PLAIN }), &["bias_ih", "[2, 8]", "[16]"]);
    assert_refused(call(StepInputs { bias_hh: Bias::new(&[0.0; 8], &[2, 8]), ..PLAIN }), &["bias_hh", "found 8"]);
    let empty = StepInputs { input: &[], hx: &[], cx: Some(&[]), ..PLAIN };
    assert!(run(&step, [0, 2, 4], &empty).is_ok());
    assert_refused(run(&step, [0, 2, 4], &StepInputs { bias_ih: Bias::vector(&[0.0; 7]), ..empty }), &["bias_ih"]);
    assert_refused(run(&step, [2, 2, 3], &PLAIN), &["gates", "[2, 8]"]);

    let (mut h, mut c) = ([7.0; 4], [7.0; 4]);
    let outputs = StepOutputs { h_new: &mut h, c_new: Some(&mut c), gates: None };
    assert_refused(step.run(2, &PLAIN, outputs, &mut vec![0.0; step.workspace_len(2) - 1]), &["workspace"]);
    assert_eq!([h, c], [[7.0; 4]; 2]);

    assert_refused(SingleStep::new(Cell::lstm().with_peepholes(), 1, 1), &["peepholes"]);
    assert_refused(SingleStep::new(Cell::gru(), 1, usize::MAX), &["hidden size"]);
    assert_refused(SingleStep::new(Cell::gru_lbr(), 3, 2).unwrap().with_hx_size(3), &["hx", "LSTM"]);
}

#[test]
fn no_bit_depends_on_where_the_weights_lie() {
    let (values, mut room) = (noise(20 * 48), vec![f32::NAN; 20 * 48 + 32]);
    for isa in isas() {
        let step = SingleStep::with_isa(Cell::lstm(), 48, 5, isa).unwrap();
        let (input, hx, weight_hh) = (&values[..3 * 48], &values[..3 * 5], &values[..20 * 5]);
        let inputs = StepInputs { input, hx, cx: Some(hx), weight_ih: &values, weight_hh, ..PLAIN };
        let expected = run(&step, [3, 5, 4], &inputs).unwrap();
        for offset in 0..32 {
            room.fill(f32::NAN);
            let weight_ih = &mut room[offset..][..values.len()];
            weight_ih.copy_from_slice(&values);
            assert_eq!(
                run(&step, [3, 5, 4], &StepInputs { weight_ih, ..inputs }).unwrap(),
                expected,
                "{offset} on {isa}"
            );
        }
    }
}
