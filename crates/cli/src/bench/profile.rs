//! `--profile`: the time of each step of a model.

use std::time::{Duration, Instant};

use recurra_model::{Session, StepProfile};
use serde_json::{Value, json};

/// The steps of some calls, slowest first.
pub struct Profile {
    steps: Vec<StepProfile>,
    calls: u32,
    /// That of all the calls, with what lies between their steps.
    time: Duration,
}

impl Profile {
    /// Makes at least one `call`, and more until `duration` has passed.
    pub fn measure<E>(
        session: Session,
        duration: Duration,
        mut call: impl FnMut(&mut Session) -> Result<(), E>,
    ) -> Result<Self, E> {
        let (mut session, start, mut calls) = (session.with_profile(), Instant::now(), 0);
        while calls == 0 || start.elapsed() < duration {
            call(&mut session)?;
            calls += 1;
        }
        let (time, mut steps) = (start.elapsed(), session.take_profile());
        steps.sort_by_key(|step| std::cmp::Reverse(step.time));
        Ok(Self { steps, calls, time })
    }

    /// The microseconds of one call, and their share of all.
    fn of_a_call(&self, time: Duration) -> [f64; 2] {
        [1e6 * time.as_secs_f64() / f64::from(self.calls), time.div_duration_f64(self.time)]
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |time: Duration, rest: String| {
            let [us, share] = self.of_a_call(time);
            format!("{us:12.2} {:5.1}% {rest}", 100.0 * share)
        };
        let steps = self.steps.iter().map(|step @ StepProfile { operator, node, work, values, .. }| {
            let speed = gflops(step).map_or(String::new(), |gflops| format!("{gflops:.1}"));
            let values = values / u64::from(self.calls);
            line(step.time, format!("{speed:>8} {values:>9}  {work:10} {operator} {node}").trim_end().to_owned())
        });
        let rest = self.time.saturating_sub(self.steps.iter().map(|step| step.time).sum());
        let heading =
            format!("{:>12} {:>6} {:>8} {:>9}  {:10} node", "us a call", "share", "GFLOP/s", "values", "work");
        let rest = line(rest, format!("{:20}between the steps: planning, copying outputs, and timing", ""));
        [String::new(), heading].into_iter().chain(steps).chain([rest]).collect()
    }

    pub fn to_json(&self) -> Value {
        let step = |step @ StepProfile { operator, node, work, values, .. }: &StepProfile| {
            let [us, share] = self.of_a_call(step.time);
            json!({
                "node": node,
                "operator": operator,
                "work": work,
                "values": values / u64::from(self.calls),
                "us": us,
                "share": share,
                "gflops": gflops(step),
            })
        };
        self.steps.iter().map(step).collect()
    }
}

fn gflops(step: &StepProfile) -> Option<f64> {
    (step.flops > 0 && !step.time.is_zero()).then(|| step.flops as f64 / step.time.as_nanos() as f64)
}
