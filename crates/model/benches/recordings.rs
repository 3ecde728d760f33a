//! Times streaming models over a recording, beside their frames one by one, and checks that the bits are the same.
//!
//! `cargo bench --package recurra-model --bench recordings -- FOLDER`, whose files `bench/race/models.tsv` names.

use std::env;
use std::path::Path;
use std::time::Instant;

use recurra_model::{Array, ArrayView, LoadOptions, Model, Result, Session};

const ROUNDS: usize = 7;
const FRAMES: usize = 2000;

struct Case {
    file: &'static str,
    /// The name and the shape of a frame.
    input: (&'static str, &'static [usize]),
    feedback: &'static [(&'static str, &'static str)],
}

const CASES: [Case; 3] = [
    Case { file: "silero-vad/silero_vad.onnx", input: ("input", &[1, 576]), feedback: &[("stateN", "state")] },
    Case {
        file: "dtln/model_1.onnx",
        input: ("input_2", &[1, 1, 257]),
        feedback: &[("tf_op_layer_stack_2", "input_3")],
    },
    Case {
        file: "gtcrn/gtcrn.onnx",
        input: ("mix", &[1, 257, 1, 2]),
        feedback: &[
            ("conv_cache_out", "conv_cache"),
            ("tra_cache_out", "tra_cache"),
            ("inter_cache_out", "inter_cache"),
        ],
    },
];

/// The seconds that `run` takes from a fresh state, and the first output that it collects.
fn timed(session: &mut Session, run: impl Fn(&mut Session, &mut Vec<f32>) -> Result<()>) -> Result<(f64, Vec<f32>)> {
    session.reset();
    let (mut output, start) = (Vec::new(), Instant::now());
    run(session, &mut output)?;
    Ok((start.elapsed().as_secs_f64(), output))
}

fn main() -> Result<()> {
    let folder = env::args().nth(1).filter(|folder| folder != "--bench").expect("give the folder of the models");
    println!("{:28} {:>16} {:>8} {:>15}", "model", "one by one (us)", "speedup", "on two threads");
    for Case { file, input: (name, shape), feedback } in CASES {
        let model = Model::open(Path::new(&folder).join(file), &LoadOptions::new())?;
        let session = |threads| {
            feedback.iter().try_fold(model.session(threads), |session, (from, to)| session.with_feedback(from, to))
        };
        let (len, mut rng) = (shape.iter().product::<usize>(), fastrand::Rng::with_seed(1));
        let values = Vec::from_iter((0..FRAMES * len).map(|_| rng.f32() - 0.5));
        let all = Array::from_f32([&[FRAMES], shape].concat(), values.clone())?;
        let rate = Array::from_i64([], vec![16000])?;
        let count = 1 + usize::from(model.inputs().iter().any(|port| port.name() == "sr"));

        let one_by_one = |session: &mut Session, output: &mut Vec<f32>| {
            values.chunks(len).try_for_each(|frame| {
                let inputs = [(name, ArrayView::from_f32(shape, frame)?), ("sr", rate.view())];
                output.extend(session.run_views(&inputs[..count])?[0].1.as_f32().unwrap_or_default());
                Ok(())
            })
        };
        let together = |session: &mut Session, output: &mut Vec<f32>| {
            let inputs = [(name, all.view()), ("sr", rate.view())];
            output.extend(session.run_frames(&inputs[..count])?[0].1.as_f32().unwrap_or_default());
            Ok(())
        };
        let (mut sessions, mut best) = ([session(1)?, session(1)?, session(2)?], [f64::INFINITY; 3]);
        for _ in 0..ROUNDS {
            let [single, one, two] = &mut sessions;
            let runs = [timed(single, one_by_one)?, timed(one, together)?, timed(two, together)?];
            for (best, (seconds, output)) in best.iter_mut().zip(&runs) {
                assert!(!output.is_empty() && *output == runs[0].1, "the bits of {file} differ");
                *best = best.min(*seconds);
            }
        }
        let frame = best[0] / FRAMES as f64 * 1e6;
        println!("{file:28} {frame:16.1} {:8.2} {:15.2}", best[0] / best[1], best[0] / best[2]);
    }
    Ok(())
}
