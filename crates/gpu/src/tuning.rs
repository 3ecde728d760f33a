//! Timing the kernels against each other, and remembering the winners.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use recurra::Batch;

use crate::array::{ON_DEVICE, addressable};
use crate::context::Context;
use crate::error::{Error, Result, invalid};
use crate::kernel::Kernel;
use crate::workspace::Workspace;

/// Timed calls of each kernel, after one that compiles it.
const ROUNDS: usize = 5;

/// The fastest kernels that [`Context::tune`] has found, for each adapter, layer and size of batch.
///
/// To keep them between runs of a program, store its text, and `parse` that. A line is a kernel, a tab and what it won.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuning(BTreeMap<String, Kernel>);

impl Tuning {
    /// It knows no winner.
    pub fn new() -> Self {
        Self::default()
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(case, kernel)| writeln!(f, "{kernel}\t{case}"))
    }
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let entry = |line: &str| match line.split_once('\t') {
            Some((kernel, case)) => Ok((case.to_owned(), kernel.parse()?)),
            None => invalid("a line of a tuning", "a kernel, a tab and a case", format_args!("{line:?}")),
        };
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.trim().is_empty());
        lines.map(entry).collect::<Result<_>>().map(Self)
    }
}

impl Context {
    /// This stack, on the kernel that is fastest for `steps` steps of `rows` rows. The candidates are timed unless
    /// `tuning` knows the winner for sizes within the same powers of two. The weights are shared.
    ///
    /// # Errors
    /// If such a call would fail.
    pub fn tune(&self, steps: usize, rows: usize, tuning: &mut Tuning) -> Result<Self> {
        let (spec, adapter) = (self.spec(), self.gpu().device().adapter_info());
        let [steps_class, rows_class] = [steps, rows].map(|size| size.max(1).ilog2());
        let case = format!(
            "{}, {} {}: {:?} {} {}x{}, 2^{steps_class} steps, 2^{rows_class} rows",
            adapter.name,
            adapter.backend,
            adapter.driver_info,
            spec.cell().kind(),
            self.options().precision(),
            spec.hidden_size(),
            spec.state_size(),
        );
        let case = case.replace(char::is_control, " ");
        // The same adapter may have been opened with other limits.
        let usable = |kernel| self.forced(kernel).ok().filter(|_| self.compiles(kernel, rows));
        if let Some(context) = tuning.0.get(&case).copied().and_then(usable) {
            return Ok(context);
        }

        let len = [steps, rows].iter().fold(spec.input_size() as u64, |len, &size| len.saturating_mul(size as u64));
        let len = addressable("the input", len)?;
        let (input, mut workspace) = (self.gpu().storage(len)?, Workspace::new(self.gpu())?);
        let attention = spec.cell().kind().has_attention().then(|| vec![0.5; steps * rows]);
        let batch = Batch::time_major(ON_DEVICE, steps, rows);
        let batch = attention.as_ref().map_or(batch, |attention| batch.with_attention(attention));
        let mut time = |context: &Self| {
            let (start, call) = (Instant::now(), context.forward(&batch));
            if len > 0 { call.input(input.slice(..4 * len as u64)) } else { call }.run(&mut workspace)?;
            self.gpu().wait().map(|()| start.elapsed())
        };
        let mut best = (Duration::MAX, Kernel::Step);
        for (kernel, context) in Kernel::ALL.iter().filter_map(|&kernel| Some((kernel, usable(kernel)?))) {
            time(&context)?;
            for _ in 0..ROUNDS {
                best = std::cmp::min_by_key(best, (time(&context)?, kernel), |&(time, _)| time);
            }
        }
        tuning.0.insert(case, best.1);
        self.forced(best.1)
    }
}
