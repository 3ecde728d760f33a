//! Convolutions that are large enough for Winograd's tiles, the direct tiles, bands and threads.

use fastrand::Rng;
use recurra_model::{Array, Model};

use crate::protobuf::Onnx;
use crate::support::{array, assert_close, floats, load, noise, play, run};

/// A convolution over two axes. One over a single axis has a height of 1.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub groups: usize,
    /// Those of one group.
    pub channels: usize,
    pub outputs: usize,
    pub taps: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    /// Before both axes, and then after both.
    pub pads: [usize; 4],
}

impl Conv {
    pub fn same(channels: usize, outputs: usize, taps: [usize; 2]) -> Self {
        let pads = [taps[0] / 2, taps[1] / 2, (taps[0] - 1) / 2, (taps[1] - 1) / 2];
        Self { groups: 1, channels, outputs, taps, strides: [1; 2], dilations: [1; 2], pads }
    }

    pub fn weight_shape(self) -> [usize; 4] {
        [self.groups * self.outputs, self.channels, self.taps[0], self.taps[1]]
    }

    pub fn attributes(self, node: Onnx) -> Onnx {
        let ints = |sizes: &[usize]| Vec::from_iter(sizes.iter().map(|&size| size as i64));
        let node = node.ints("strides", &ints(&self.strides)).ints("dilations", &ints(&self.dilations));
        node.ints("pads", &ints(&self.pads)).int("group", self.groups as i64)
    }

    /// Completes a node that has its input, with weights that keep the size of its values.
    fn node(self, node: Onnx, seed: u64) -> (Onnx, [Array; 2]) {
        let (shape, scale) = (self.weight_shape(), 3.5 / ((self.channels * self.taps[0] * self.taps[1]) as f32).sqrt());
        let w = array(&shape, &Vec::from_iter(floats(&noise(&shape, seed)).iter().map(|weight| weight * scale)));
        let bias = noise(&shape[..1], seed + 1);
        (self.attributes(node.stored(&format!("w{seed}"), &w).stored(&format!("b{seed}"), &bias)), [w, bias])
    }

    /// The plain sums, with no bias.
    pub fn sums(self, [rows, height, width]: [usize; 3], x: &[f32], w: &[f32]) -> Vec<f64> {
        let Self { groups, channels, outputs, taps, strides, dilations, pads } = self;
        let size = |axis: usize| {
            ([height, width][axis] + pads[axis] + pads[axis + 2] - (taps[axis] - 1) * dilations[axis] - 1)
                / strides[axis]
                + 1
        };
        let (mut sums, area) = (Vec::new(), taps[0] * taps[1]);
        for (row, output) in (0..rows * groups * outputs).map(|at| (at / (groups * outputs), at % (groups * outputs))) {
            let planes = &x[(row * groups + output / outputs) * channels * height * width..];
            for (i, j) in (0..size(0) * size(1)).map(|at| (at / size(1), at % size(1))) {
                let mut sum = 0.0;
                for tap in 0..area {
                    let u = (i * strides[0] + tap / taps[1] * dilations[0]).wrapping_sub(pads[0]);
                    let v = (j * strides[1] + tap % taps[1] * dilations[1]).wrapping_sub(pads[1]);
                    for channel in 0..if u < height && v < width { channels } else { 0 } {
                        sum += planes[(channel * height + u) * width + v] as f64
                            * w[(output * channels + channel) * area + tap] as f64;
                    }
                }
                sums.push(sum);
            }
        }
        sums
    }
}

/// The operations that a run on `x` takes, and its output.
fn count(model: &Model, x: &Array, threads: usize) -> (u64, Array) {
    let mut session = model.session(threads);
    let y = session.run(&[("X", x)]).unwrap()[0].1.clone();
    (session.flops(), y)
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn every_way_to_convolve_gives_the_plain_sums() {
    let dilated = |dilations, conv: Conv| Conv { dilations, ..conv };
    // With the height and the width, and whether it should take fewer multiplies than the plain sums.
    let cases = [
        (Conv::same(24, 24, [3, 3]), [12, 16], true),
        (Conv::same(35, 41, [3, 3]), [11, 11], true),
        (Conv { pads: [0, 2, 1, 0], ..Conv::same(32, 32, [3, 3]) }, [13, 12], true),
        (dilated([2, 1], Conv::same(32, 32, [3, 3])), [18, 8], true),
        (Conv { strides: [2, 1], ..Conv::same(32, 32, [3, 3]) }, [7, 16], true),
        (Conv::same(64, 64, [1, 3]), [1, 35], true),
        (Conv::same(32, 33, [1, 4]), [1, 40], true),
        (Conv::same(32, 32, [1, 7]), [1, 39], true),
        (dilated([1, 3], Conv::same(32, 32, [1, 11])), [1, 68], true),
        (Conv::same(16, 24, [5, 5]), [4, 16], true),
        (Conv::same(3, 70, [3, 3]), [4, 23], false),
        (Conv { strides: [2, 2], ..Conv::same(1, 24, [7, 7]) }, [6, 41], false),
        (Conv { groups: 2, ..Conv::same(1, 32, [3, 3]) }, [3, 19], false),
        (Conv { groups: 20, ..Conv::same(1, 3, [3, 3]) }, [3, 9], false),
        (Conv { groups: 3, ..dilated([1, 2], Conv::same(50, 9, [1, 3])) }, [1, 60], false),
    ];
    for (conv, [height, width], is_tiled) in cases {
        // Without declared axes it has no stream, and so both are free.
        let (graph, [w, bias]) = conv.node(Onnx::new("Conv", &[]).result("Z").input("X"), 1);
        let (model, x) = (
            load(&graph.then("Relu", &["Z"], "Y").file()).unwrap(),
            noise(&[2, conv.groups * conv.channels, height, width], 3),
        );
        let ((flops, y), sums) = (count(&model, &x, 1), conv.sums([2, height, width], floats(&x), floats(&w)));
        let (area, bias) = (y.shape()[2] * y.shape()[3], floats(&bias));
        let expected =
            sums.iter().enumerate().map(|(at, sum)| (sum + f64::from(bias[at / area % bias.len()])).max(0.0));
        assert_close(floats(&y), &Vec::from_iter(expected), 1e-5, format_args!("{conv:?}"));
        assert_eq!(flops < 2 * (sums.len() * conv.channels * conv.taps[0] * conv.taps[1]) as u64, is_tiled, "{conv:?}");

        let first = array(&[&[1], &x.shape()[1..]].concat(), &floats(&x)[..floats(&x).len() / 2]);
        assert_eq!(bits(floats(&count(&model, &first, 1).1)), bits(&floats(&y)[..sums.len() / 2]), "{conv:?}");
    }
}

/// Two convolutions with a residual between them, and pooling.
fn block(first: Conv, second: Conv, shape: &[i64]) -> Model {
    let graph = first.node(Onnx::new("Conv", &[]).result("A").shaped_input("X", shape), 1).0.node("Relu", &["A"], "B");
    let graph = graph.and(second.node(Onnx::new("Conv", &[]).result("C").operand("B"), 3).0);
    let graph = graph.node("Sigmoid", &["C"], "D").node("Mul", &["C", "D"], "E").node("Add", &["E", "B"], "F");
    load(
        &graph
            .and(Onnx::new("MaxPool", &["Y"]).operand("F").ints("kernel_shape", &[1, 2]).ints("strides", &[1, 2]))
            .file(),
    )
    .unwrap()
}

#[test]
fn a_stream_keeps_the_bits_of_a_whole_run_whose_other_axis_is_tiled() {
    let causal = |conv: Conv| Conv { pads: [2, 1, 0, 1], ..conv };
    let model = block(causal(Conv::same(2, 32, [3, 3])), causal(Conv::same(32, 32, [3, 3])), &[1, 2, 0, 32]);
    let (steps, x) = (13, noise(&[1, 2, 13, 32], 0));
    let (flops, y) = count(&model, &x, 1);
    assert!(flops < 2 * (steps * 32 * 32 * 32 * 9) as u64);
    let by_steps = |all: &Array| {
        let &[_, channels, _, width] = all.shape() else { panic!("it has four axes") };
        Vec::from_iter(
            (0..steps * channels)
                .flat_map(|at| floats(all)[(at % channels * steps + at / channels) * width..][..width].to_vec()),
        )
    };
    for block in [1, 3, 13] {
        assert_eq!(bits(&play(&model, &by_steps(&x), block)), bits(&by_steps(&y)));
    }
}

#[test]
fn an_axis_that_a_caller_could_cut_is_not_tiled() {
    // It gives back its input as a cache would be, and pads nothing along the axis.
    let conv = Conv { pads: [0; 4], ..Conv::same(64, 64, [1, 3]) };
    let graph =
        conv.node(Onnx::new("Conv", &["Y"]).input("X"), 1).0.and(Onnx::new("Identity", &["next"]).input("cache"));
    let (model, x, cache) = (load(&graph.file()).unwrap(), noise(&[1, 64, 1, 66], 0), noise(&[1], 0));
    let later = array(&[1, 64, 1, 65], &Vec::from_iter(floats(&x).chunks(66).flat_map(|row| &row[1..]).copied()));
    let [whole, part] = [x, later].map(|x| run(&model, &[("X", &x), ("cache", &cache)]).unwrap().remove(0));
    assert_eq!(
        bits(floats(&part)),
        bits(&Vec::from_iter(floats(&whole).chunks(64).flat_map(|row| &row[1..]).copied()))
    );
}

#[test]
fn threads_and_bands_change_no_bits() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..12 {
        let (channels, outputs, rows) = (rng.usize(1..20), rng.usize(24..70), rng.usize(1..3));
        let [first, second] =
            [channels, outputs].map(|channels| Conv::same(channels, outputs, [rng.usize(1..4), rng.usize(1..4)]));
        let (model, x) =
            (block(first, second, &[0; 4]), noise(&[rows, channels, rng.usize(2..60), rng.usize(20..70)], 0));
        let (flops, alone) = count(&model, &x, 1);
        for threads in [2, 3, 5] {
            let (shared_flops, shared) = count(&model, &x, threads);
            assert!(
                shared_flops == flops && bits(floats(&shared)) == bits(floats(&alone)),
                "{first:?} {second:?} {:?}",
                x.shape()
            );
        }
    }
    // Few rows share out their columns, and a large copy its lines.
    let dense = Onnx::new("MatMul", &["Y"]).input("X").stored("W", &noise(&[700, 333], 1));
    let pad =
        Onnx::new("Pad", &[]).result("Z").input("X").raw("pads", 7, &[4], bytemuck::cast_slice(&[3_i64, 1, 2, 5]));
    for (graph, shape) in [(dense, [5, 700]), (pad.then("Transpose", &["Z"], "Y"), [301, 502])] {
        let (model, x) = (load(&graph.file()).unwrap(), noise(&shape, 0));
        assert_eq!(bits(floats(&count(&model, &x, 3).1)), bits(floats(&count(&model, &x, 1).1)));
    }
}

#[test]
fn a_stack_of_constant_matrices_is_multiplied_on_either_side() {
    // The leading axes of each factor. The constant has an axis that the other shares, lacks, or repeats.
    for (left, right) in [([2, 3], [1, 3]), ([1, 1], [2, 3]), ([2, 1], [2, 3]), ([2, 3], [1, 1])] {
        for [rows, width] in [[5, 2], [2, 19]] {
            let (a, b) = (noise(&[left[0], left[1], rows, 7], 1), noise(&[right[0], right[1], 7, width], 2));
            let both =
                run(&load(&Onnx::new("MatMul", &["Y"]).input("A").input("B").file()).unwrap(), &[("A", &a), ("B", &b)]);
            let on_right =
                run(&load(&Onnx::new("MatMul", &["Y"]).input("A").stored("B", &b).file()).unwrap(), &[("A", &a)]);
            let on_left =
                run(&load(&Onnx::new("MatMul", &["Y"]).stored("A", &a).input("B").file()).unwrap(), &[("B", &b)]);
            let both = both.unwrap();
            assert_eq!([on_right.unwrap(), on_left.unwrap()], [both.clone(), both]);
        }
    }
}

#[test]
fn the_products_of_an_unrolled_loop_keep_their_steps_apart() {
    let (w, x) = (noise(&[6, 4], 1), noise(&[2, 5, 6], 2));
    let whole =
        run(&load(&Onnx::new("MatMul", &["Y"]).input("X").stored("W", &w).file()).unwrap(), &[("X", &x)]).unwrap();
    for steps in [&[4_i64, 3, 2, 1, 0][..], &[0, 1, 3], &[2, 2]] {
        let mut graph = Onnx::new("Identity", &[]).result("all").input("X").default("W", &w);
        for (number, step) in steps.iter().enumerate() {
            let [index, x, y] = ["index", "x", "y"].map(|name| format!("{name}{number}"));
            let gather = Onnx::new("Gather", &[]).result(&x).operand("all").raw(&index, 7, &[], &step.to_le_bytes());
            graph = graph.and(gather.int("axis", 1)).then("MatMul", &[&x, "W"], &y);
        }
        for (y, &step) in run(&load(&graph.file()).unwrap(), &[("X", &x)]).unwrap().iter().zip(steps) {
            assert_eq!(floats(y), [0, 5].map(|row| &floats(&whole[0])[(row + step as usize) * 4..][..4]).concat());
        }
    }
}

#[test]
fn the_length_of_an_axis_that_has_one_tap_changes_no_bits() {
    for bins in [8, 16, 40] {
        let graph =
            Conv::same(48, 48, [1, 3]).node(Onnx::new("Conv", &["Y"]).shaped_input("X", &[1, 48, 0, bins as i64]), 1).0;
        let (model, step) = (load(&graph.file()).unwrap(), noise(&[1, 48, 1, bins], 0));
        let long = array(&[1, 48, 9, bins], &Vec::from_iter(floats(&step).chunks(bins).flat_map(|row| row.repeat(9))));
        let [one, nine] = [&step, &long].map(|x| count(&model, x, 1).1);
        assert_eq!(bits(floats(&one)), bits(&Vec::from_iter(floats(&nine).chunks(bins).step_by(9).flatten().copied())));
    }
}
