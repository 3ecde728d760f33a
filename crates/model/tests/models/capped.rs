//! A limit must refuse a file before that takes much memory or time. So the tests of the limits run again under a cap.

use std::process::Command;

/// Twice what a stage of loading may take, and room for the tests' own files.
const MEGABYTES: usize = 700;
const SECONDS: usize = 120;

#[test]
fn the_limits_of_loops_functions_streams_and_tflite_hold_under_a_cap() {
    let tests = [
        "functions::calls_that_never_end_or_multiply_are_refused",
        "loops::an_endless_loop_meets_a_limit",
        "resampling::what_cannot_be_resampled_is_refused_by_name",
        "streams::a_delay_a_stride_or_a_frame_past_the_limit_is_refused",
        "tflite::what_cannot_be_honoured_is_refused_by_name",
    ];
    let script = format!(r#"ulimit -d {MEGABYTES}000 && ulimit -t {SECONDS} && exec "$0" "$@""#);
    let mut command = Command::new("sh");
    command.args(["-c", &script]).arg(std::env::current_exe().unwrap()).args(["--test-threads=1", "--exact"]);
    let output = command.args(tests).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(&format!("running {} tests", tests.len())), "{report}");
}
