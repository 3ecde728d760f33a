//! Times the ways in which other engines have become slow: `cargo bench --package recurra --bench faults`.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use recurra::{Batch, Cell, Convention, Error, Gradients, Rnn, Role, Spec, State, Stream, Tape, Weights, Workspace};

type Result<T = ()> = std::result::Result<T, Error>;

const ROUNDS: usize = 7;
const CHILD: &str = "--child";

fn noise(len: usize, bound: f32) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| bound * (2.0 * rng.f32() - 1.0)).collect()
}

/// An LSTM without biases, so that its state decays to zero in silence.
fn lstm(inputs: usize, hidden: usize) -> Result<Rnn> {
    let matrix = |columns: usize| noise(4 * hidden * columns, (hidden as f32).sqrt().recip());
    let weights = Weights::new(Convention::PyTorch).with(Role::Input, matrix(inputs));
    Rnn::new(&Spec::new(Cell::lstm(), inputs, hidden), &weights.with(Role::Recurrent, matrix(hidden)))
}

/// The median of the first call's time over the second's. They take turns, as a machine's speed drifts.
fn ratio(mut calls: [&mut dyn FnMut() -> Result; 2]) -> Result<f64> {
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let mut seconds = [0.0; 2];
        for (call, seconds) in calls.iter_mut().zip(&mut seconds) {
            let (start, mut count) = (Instant::now(), 0.0);
            while start.elapsed() < Duration::from_millis(30) {
                call()?;
                count += 1.0;
            }
            *seconds = start.elapsed().as_secs_f64() / count;
        }
        ratios.push(seconds[0] / seconds[1]);
    }
    ratios.sort_by(f64::total_cmp);
    Ok(ratios[ROUNDS / 2])
}

fn row(case: &str, against: &str, figure: impl std::fmt::Display) {
    println!("| {case} | {against} | {figure} |");
}

/// A call on rows of these lengths, from a state of `initial`. With the gradient of its output, it is a training step.
fn call(
    rnn: &Rnn,
    lengths: Vec<usize>,
    initial: f32,
    level: f32,
    gradient: Option<f32>,
) -> Result<impl FnMut() -> Result> {
    let (spec, steps, rows) = (*rnn.spec(), lengths.iter().copied().max().unwrap_or(0), lengths.len());
    let rnn = rnn.clone().trainable()?;
    let (input, state) = (noise(steps * rows * spec.input_size(), level), vec![initial; rows * spec.hidden_size()]);
    let (mut output, slopes) = (vec![0.0; steps * state.len()], noise(steps * state.len(), gradient.unwrap_or(0.0)));
    let (mut gradients, last) = (Gradients::zeros_like(&rnn.weights(Convention::PyTorch)?)?, noise(state.len(), 1.0));
    let (mut tape, mut workspace) = (Tape::new(), Workspace::new());
    Ok(move || {
        let batch = Batch::time_major(&input, steps, rows).with_lengths(&lengths);
        let forward = rnn.forward(&batch).initial_hidden(&state).initial_cell(&state).output(&mut output);
        if gradient.is_none() {
            return forward.run(&mut workspace);
        }
        forward.record(&mut tape).run(&mut workspace)?;
        rnn.backward(&batch, &tape).output(&slopes).final_hidden(&last).weights(&mut gradients).run(&mut workspace)
    })
}

fn subnormals() -> Result {
    let rnn = lstm(1, 32)?;
    for (case, steps, initial, level, gradient) in [
        ("A state of 1e-39", 64, 1e-39, 0.0, None),
        ("A minute of silence at 48 kHz", 2_880_000, 0.5, 0.0, None),
        ("A gradient that vanishes over 2,000 steps", 2000, 0.5, 0.5, Some(0.0)),
    ] {
        let mut odd = call(&rnn, vec![steps], initial, level, gradient)?;
        let mut usual = call(&rnn, vec![steps], 0.5, 0.5, gradient.map(|_| 0.5))?;
        row(case, "The time of ordinary values", format_args!("{:.2}", ratio([&mut odd, &mut usual])?));
    }
    Ok(())
}

fn ragged() -> Result {
    let (rnn, mut rng) = (lstm(32, 64)?, fastrand::Rng::with_seed(1));
    let lengths = Vec::from_iter((1..32).map(|_| rng.usize(1..=4000)).chain([4000]));
    let share = lengths.iter().sum::<usize>() as f64 / (32.0 * 4000.0);
    for (name, gradient) in [("forward", None), ("training", Some(0.5))] {
        let mut ragged = call(&rnn, lengths.clone(), 0.5, 0.5, gradient)?;
        let time = ratio([&mut ragged, &mut call(&rnn, vec![4000; 32], 0.5, 0.5, gradient)?])?;
        let case = format!("Lengths up to 4,000, with {share:.2} of the tokens: {name}");
        row(&case, "The time of the padded batch", format_args!("{time:.2}"));
    }
    Ok(())
}

fn scaling() -> Result {
    let (rnn, [steps, rows]) = (lstm(64, 128)?.trainable()?, [100, 16]);
    for (name, gradient) in [("forward", None), ("training", Some(0.5))] {
        let memory = |steps, rows| match gradient {
            None => rnn.workspace_size(steps, rows, 1),
            Some(_) => rnn.training_size(steps, rows, 1, None).map(|size| size.tape + size.workspace),
        };
        for (axis, more_steps, more_rows) in [("steps", 10 * steps, rows), ("rows", steps, 10 * rows)] {
            let mut large = call(&rnn, vec![more_steps; more_rows], 0.5, 0.5, gradient)?;
            let time = ratio([&mut large, &mut call(&rnn, vec![steps; rows], 0.5, 0.5, gradient)?])?;
            let memory = memory(more_steps, more_rows)? as f64 / memory(steps, rows)? as f64;
            let case = format!("Ten times the {axis}: {name}");
            row(&case, "The time; the memory", format_args!("{time:.1}; {memory:.1}"));
        }
    }
    Ok(())
}

/// A stream with a thread for each core, which meet at every step, and a second's work for it.
fn threaded_stream() -> Result<impl FnMut() -> Result> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut stream = Stream::new(&lstm(256, 256)?, 1)?.with_threads(cores)?;
    let (input, mut output) = (noise(100 * 256, 0.5), vec![0.0; 100 * 256]);
    Ok(move || (0..200).try_for_each(|_| stream.process(&input, &mut output)))
}

fn sharing_the_machine() -> Result {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let processes = |count: usize| {
        let program = env::current_exe().expect("the program has a path");
        let start = |_| Command::new(&program).arg(CHILD).stdin(Stdio::null()).spawn().expect("it starts");
        for mut child in Vec::from_iter((0..count).map(start)) {
            assert!(child.wait().expect("it ends").success());
        }
        Ok(())
    };
    let mut alone = Stream::new(&lstm(256, 256)?, 1)?;
    let (input, mut output) = (noise(100 * 256, 0.5), vec![0.0; 100 * 256]);
    let mut one_thread = || (0..200).try_for_each(|_| alone.process(&input, &mut output));
    let case = "A process for each core, each with a thread for each core";
    row(case, "The time alone on one core", format_args!("{:.2}", ratio([&mut || processes(cores), &mut one_thread])?));
    let time = ratio([&mut || processes(cores), &mut || processes(1)])?;
    row(case, "The time alone on every core", format_args!("{time:.2}"));

    let mut stream = threaded_stream()?;
    stream()?;
    thread::sleep(Duration::from_millis(10));
    let before = processor_time();
    thread::sleep(Duration::from_secs(1));
    match before.zip(processor_time()) {
        Some((before, after)) => {
            row("An idle second, from 10 ms after a call", "Processor time", format_args!("{:.1?}", after - before))
        }
        None => row("An idle second, from 10 ms after a call", "Processor time", "skipped: it needs Linux"),
    }
    Ok(())
}

/// That of all this process's threads.
fn processor_time() -> Option<Duration> {
    let nanoseconds = fs::read_dir("/proc/self/task").ok()?.map(|task| {
        fs::read_to_string(task.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    nanoseconds.sum::<Option<u64>>().map(Duration::from_nanos)
}

fn many_streams() -> Result {
    let (rnn, mut streams) = (lstm(128, 128)?, Ok(Vec::new()));
    let heap = allocation_counter::measure(|| {
        streams = (0..1000).map(|_| Stream::new(&rnn, 1)?.with_max_steps(1)).collect();
    });
    let state = size_of::<State>() + 2 * 128 * size_of::<f32>();
    let case = format!("1,000 streams of {} kB of weights and {state} bytes of state", rnn.packed_bytes() / 1000);
    row(&case, "The heap of each", format_args!("{:.1} kB", heap.bytes_current as f64 / 1e3 / streams?.len() as f64));
    Ok(())
}

fn main() -> Result {
    if env::args().any(|argument| argument == CHILD) {
        return threaded_stream()?();
    }
    println!("| Case | Against | Figure |\n|---|---|--:|");
    [subnormals, ragged, scaling, sharing_the_machine, many_streams].into_iter().try_for_each(|part| part())
}
