//! The cells that the engine has no kernel for, as loops: ConvLSTM, and the others with any activation.
//!
//! The input's products are taken for all steps at once. Within a step, the units or the channels are axis 1.

use super::{Cell, Pass, Sweep};
use crate::formats::keras::call::expect_shape;
use crate::formats::keras::layers::activation;
use crate::formats::keras::layers::convolution::Window;
use crate::formats::keras::value::Value;
use crate::graph::ir::{Block, Node, Setting, ints};
use crate::{Dim, Result};

/// A cell's weights and functions.
struct Equations<'a> {
    sweep: &'a Sweep<'a>,
    cell: &'a Cell<'a>,
    units: usize,
    recurrent: Value,
    /// That of a GRU which resets after its product.
    recurrent_bias: Option<Value>,
    /// That of a convolutional cell.
    window: Option<Window>,
    is_channels_last: bool,
}

impl Equations<'_> {
    /// The activation that a member of the configuration names. It sees the layer's own order of axes.
    fn activate(&self, key: &str, x: Value) -> Result<Value> {
        let apply = |x: &Value| activation::of_member(&self.cell.layer.config, key, x, self.sweep.call.version());
        self.inward(&apply(&self.outward(&x)?)?)
    }

    /// From the layer's order of axes to a step's.
    fn inward(&self, x: &Value) -> Result<Value> {
        if self.is_channels_last { x.of_rank(self.cell.rank + 2)?.move_axis(-1, 1) } else { Ok(x.clone()) }
    }

    fn outward(&self, x: &Value) -> Result<Value> {
        if self.is_channels_last { x.move_axis(1, -1) } else { Ok(x.clone()) }
    }

    /// The product of `h` with some `gates` of the recurrent kernel.
    fn product(&self, h: &Value, gates: std::ops::Range<usize>) -> Result<Value> {
        let kernel = self.recurrent.part(-1, gates.start * self.units, gates.len() * self.units)?;
        self.window.as_ref().map_or_else(|| Ok(h.matmul(&kernel)), |window| window.convolve(h, &kernel, None, 1))
    }

    /// The next states, given the input's products `x`.
    fn step(&self, x: &Value, states: &[Value]) -> Result<Vec<Value>> {
        let (h, part) = (&states[0], |sums: &Value, gate: usize| sums.part(1, gate * self.units, self.units));
        let (gate, own) = (|sum| self.activate("recurrent_activation", sum), |sum| self.activate("activation", sum));
        Ok(match (&self.cell.class[..], states) {
            (_, [_, c]) => {
                let sums = x + self.product(h, 0..4)?;
                let c = gate(part(&sums, 1)?)? * c + gate(part(&sums, 0)?)? * own(part(&sums, 2)?)?;
                vec![gate(part(&sums, 3)?)? * own(c.clone())?, c]
            }
            ("SimpleRNN", _) => vec![own(x + self.product(h, 0..1)?)?],
            _ => {
                let resets_after = self.cell.layer.config.flag("reset_after", false)?;
                let sums = self.product(h, 0..2 + usize::from(resets_after))?;
                let sums = self.recurrent_bias.iter().fold(sums, |sums, bias| sums + bias);
                let [z, r] = [0, 1].map(|index| gate(part(x, index)? + part(&sums, index)?));
                let (z, reset) = (z?, if resets_after { r? * part(&sums, 2)? } else { self.product(&(r? * h), 2..3)? });
                vec![&z * h + (h.graph.scalar(1.0) - &z) * own(part(x, 2)? + reset)?]
            }
        })
    }
}

impl Sweep<'_> {
    pub(super) fn as_loop(&self, x: &Value, cell: &Cell, is_backward: bool, initial: &[Value]) -> Result<Pass> {
        let (config, tensor) = (&cell.layer.config, |path: &String| self.call.model.tensor(path));
        let (kernel, recurrent) = (tensor(&cell.paths[0])?, tensor(&cell.paths[1])?);
        let (mut bias, mut recurrent_bias) = (cell.paths.get(2).map(tensor).transpose()?, None);
        if let Some(both) = bias.take_if(|bias| bias.rank().is_ok_and(|rank| rank == 2)) {
            (bias, recurrent_bias) = (Some(both.pick(0, 0)?), Some(both.pick(0, 1)?));
        }
        let units = config.require(if cell.rank > 0 { "filters" } else { "units" })?.size()?;
        let gates = [1, 3, 4][usize::from(cell.class != "SimpleRNN") + cell.states() - 1];
        expect_shape(
            "its recurrent kernel",
            &recurrent,
            &[&vec![None; cell.rank][..], &[Some(units), Some(gates * units)]].concat(),
        )?;
        let window = (cell.rank > 0).then(|| Window::read(config, "kernel_size", cell.rank)).transpose()?;
        let is_first = config.get("data_format").is_some_and(|format| matches!(format.text(), Ok("channels_first")));
        let equations = Equations {
            sweep: self,
            cell,
            units,
            recurrent,
            recurrent_bias,
            window: window.as_ref().map(|window| Window::centred(window.taps.clone())),
            is_channels_last: cell.rank > 0 && !is_first,
        };

        let products = match window {
            Some(window) => {
                let images = equations.inward(&x.merge_axes(0..2)?)?;
                window.convolve(&images, &kernel, bias.as_ref(), 1)?.split_axis(0, x, 0..2)?
            }
            None => bias.into_iter().fold(x.matmul(&kernel), |sums, bias| sums + bias),
        };
        let sizes = [products.extents(1..2), x.graph.integers(&[units as i64]), products.extents(3..products.rank()?)];
        let mut shape = products.dims()?[1..].to_vec();
        shape[1] = Dim::Fixed(units);
        let zeros = x.graph.scalar(0.0).node("Expand", &[&Value::concat(&sizes, 0)?], &[]).with_shape(shape);
        let is_kept = self.is_stateful && initial.is_empty();
        let start = |index: usize| match initial.get(index) {
            Some(state) => Ok(equations.inward(&state.floats())?.with_shape(zeros.shape.clone())),
            None if is_kept => self.call.model.kept_state(&zeros),
            None => Ok(zeros.clone()),
        };
        let start = (0..cell.states()).map(start).collect::<Result<Vec<_>>>()?;

        let scanned = Vec::from_iter([products].into_iter().chain(self.mask.clone()));
        let (states, sequence) = scan(&start, &scanned, is_backward, |states, inputs| {
            let next = equations.step(&inputs[0], states)?;
            let Some(flags) = inputs.get(1).map(|flags| flags.widened(-1, cell.rank + 2)).transpose()? else {
                return Ok((next.clone(), equations.outward(&next[0])?));
            };
            let kept = Vec::from_iter(next.iter().zip(states).map(|(next, last)| flags.select(next, last)));
            let output = if self.holds { kept[0].clone() } else { flags.select(&next[0], 0.0) };
            Ok((kept, equations.outward(&output)?))
        })?;
        self.call.model.last_states.borrow_mut().extend(states.iter().filter(|_| is_kept).cloned());
        Ok(Pass { sequence, states: states.iter().map(|state| equations.outward(state)).collect::<Result<_>>()? })
    }
}

/// A loop along the first axis of the `scanned` values. `step` gives the next states and an output, from the states and
/// one step of each of those. It returns the last states, and the outputs in the input's order.
fn scan(
    initial: &[Value],
    scanned: &[Value],
    is_backward: bool,
    step: impl FnOnce(&[Value], &[Value]) -> Result<(Vec<Value>, Value)>,
) -> Result<(Vec<Value>, Value)> {
    let graph = &scanned[0].graph;
    let fresh = |like: &Value, dropped: usize| {
        let id = graph.builder().fresh();
        graph.value(id, like.ty, like.shape.as_ref().map(|shape| shape[dropped..].to_vec()))
    };
    let ids = |lists: [&[Value]; 2]| Vec::from_iter(lists.into_iter().flatten().map(|value| value.id));
    let states = Vec::from_iter(initial.iter().map(|state| fresh(state, 0)));
    let inputs = Vec::from_iter(scanned.iter().map(|whole| fresh(whole, 1)));

    let first = graph.builder().graph.body.nodes.len();
    let outcome = step(&states, &inputs).map(|(next, output)| (next, output.node("Identity", &[], &[])));
    let nodes = graph.builder().graph.body.nodes.split_off(first);
    let (next, output) = outcome?;
    let body = Block { nodes, inputs: ids([&states, &inputs]), outputs: ids([&next, std::slice::from_ref(&output)]) };

    let last = Vec::from_iter(initial.iter().map(|state| fresh(state, 0)));
    let sequence = fresh(&output, 0).with_shape([&scanned[0].dims()?[..1], output.dims()?].concat());
    let (mut builder, direction) = (graph.builder(), i64::from(is_backward));
    let node =
        Node::new(&builder.name, "Scan", &ids([initial, scanned]), &ids([&last, std::slice::from_ref(&sequence)]))
            .with("num_scan_inputs", Setting::Int(scanned.len() as i64))
            .with("scan_input_directions", ints(&vec![direction; scanned.len()]))
            .with("scan_output_directions", ints(&[direction]));
    builder.graph.body.nodes.push(Node { branches: vec![body], ..node });
    Ok((last, sequence))
}
