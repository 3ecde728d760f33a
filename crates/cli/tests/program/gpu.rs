//! `--device`. With `RECURRA_TEST_GPU` set, a missing adapter is a failure.

use std::io::Write;

use recurra_gpu::{Gpu, Kernel};
use serde_json::Value;

use crate::support::Folder;

const BENCH: &str = "bench --input-size 3 --hidden-size 5 --seconds 0.001 --json";

/// With 300 steps of a wave in `x.csv`. Without an adapter, the test says that it was skipped.
fn folder() -> Option<Folder> {
    if let Err(error) = Gpu::new() {
        assert!(std::env::var_os("RECURRA_TEST_GPU").is_none(), "{error}");
        writeln!(std::io::stderr().lock(), "skipped {}: {error}", std::thread::current().name().unwrap()).unwrap();
        return None;
    }
    let folder = Folder::new();
    folder
        .write("x.csv", String::from_iter((0..300).map(|step| format!("{:?}\n", (f64::from(step) / 9.0).sin() / 2.0))));
    Some(folder)
}

fn kernel(folder: &Folder, arguments: &str) -> String {
    serde_json::from_str::<Value>(&folder.succeed(arguments).0).unwrap()["kernel"].as_str().unwrap().to_owned()
}

#[test]
fn models_give_the_results_of_the_cpu() {
    let Some(folder) = folder() else { return };
    let values =
        |name| Vec::from_iter(folder.text(name).trim().split([',', '\n']).map(|field| field.parse::<f32>().unwrap()));
    for run in
        ["amp.json", "amp.json --dtype f16", "rnn.json --tanh", "rnn.json --tanh --window 100 --feedback h_n=h_0"]
    {
        let (_, log) = folder.succeed(&format!("run {run} --input x.csv --output cpu.csv --device auto"));
        assert!(!log.contains("ran on"), "{log}");
        let (_, log) = folder.succeed(&format!("run {run} --input x.csv --output gpu.csv --device gpu"));
        assert!(log.contains("ran on") && log.contains("persistent"), "{log}");
        let (cpu, gpu) = (values("cpu.csv"), values("gpu.csv"));
        assert_eq!((cpu.len(), gpu.len()), (300, 300), "{run}");
        assert!(cpu.iter().zip(gpu).all(|(cpu, gpu)| (cpu - gpu).abs() < 1e-4), "{run}");
    }
}

#[test]
fn bench_names_the_kernel_that_is_chosen_forced_or_tuned() {
    let Some(folder) = folder() else { return };
    for subject in
        [&format!("{BENCH} --cell augru --bidirectional --steps 3"), "bench amp.json --input x.csv --seconds 0 --json"]
    {
        assert!(kernel(&folder, &format!("{subject} --device gpu")).ends_with(": persistent"));
        assert!(kernel(&folder, &format!("{subject} --device gpu --gpu-kernel step")).ends_with(": step"));
        assert_eq!(kernel(&folder, &format!("{subject} --device auto")), kernel(&folder, subject));

        let tuned = format!("{subject} --device gpu --gpu-tuning winners.txt");
        folder.write("winners.txt", "");
        let (found, text) = (kernel(&folder, &tuned), folder.text("winners.txt"));
        let (winner, case) = text.split_once('\t').unwrap();
        assert!(found.contains(winner), "{found}, {text}");
        // A winner that is remembered is not timed again.
        for remembered in [Kernel::Step, Kernel::Persistent] {
            folder.write("winners.txt", format!("{remembered}\t{case}"));
            assert!(kernel(&folder, &tuned).contains(remembered.name()));
        }
    }
}

#[test]
fn what_a_gpu_cannot_do_is_refused() {
    let Some(folder) = folder() else { return };
    let run = "run amp.json --input x.csv --output y.csv";
    folder.fail(&format!("{run} --device gpu --dtype int8"), 1, &["int8 on a GPU"]);
    folder.fail(&format!("{run} --device gpu --gpu-kernel fast"), 2, &["fast", "subgroup"]);
    folder.fail(&format!("{run} --gpu-kernel step"), 2, &["--device"]);
    folder.fail(&format!("{run} --device auto --gpu-kernel step"), 1, &["--device gpu"]);
    folder.fail(&format!("{run} --device gpu --gpu-tuning absent/winners.txt"), 1, &["absent"]);
    assert!(folder.succeed("run copy1.json --input x.csv --output z.csv --device gpu").1.contains("on the CPU"));
    folder.fail(&format!("{run} --device gpu --gpu-tuning x.csv"), 1, &["x.csv", "tuning"]);
    folder.fail(&format!("{BENCH} --cell lstm --device gpu --train"), 1, &["--train", "GPU"]);
}

#[test]
fn no_adapter_is_an_error_and_not_a_move_to_the_cpu() {
    let folder = Folder::new();
    let run = |device| {
        let mut command =
            folder.command(&format!("run amp.json --input guitar.wav --output out.wav --device {device}"));
        // The program is built without this interface.
        command.env("WGPU_BACKEND", "gl").output().unwrap()
    };
    let output = run("gpu");
    assert!(String::from_utf8(output.stderr).unwrap().contains("install a driver"));
    assert_eq!((output.status.code(), folder.path("out.wav").exists()), (Some(1), false));
    assert!(run("auto").status.success());
}
