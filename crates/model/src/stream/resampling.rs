//! A stream at the host's sample rate: a filter before the model, and one after it if it gives a step for each.
//!
//! The host takes `h` steps while the model takes `r`. The model's step `k` lies at the host's `k h / r`, and is taken
//! as soon as the first filter has the `A` samples after that. So `n` samples give the model `⌈(n - A) r / h⌉` steps,
//! with no shift in time. The second filter reaches `B` of the model's steps ahead, and the model lags by `d`. So the
//! host's output can follow at a whole number of its samples, `D = A + ⌊(B + d) h / r⌋`.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use recurra_kernels::flushing;

use super::ModelStream;
use super::groups::Groups;
use super::sinc::Sinc;
use super::snapshot::Carried;
use crate::array::zeros;
use crate::graph::element::Type;
use crate::graph::tensor::gcd;
use crate::{Error, Result};

const RATES: RangeInclusive<f64> = 1.0..=1e6;
/// The most by which one rate may multiply the other.
const MOST_RATIO: usize = 64;
/// A step with more values is a frame or a spectrum, and not a sample of each channel.
const MOST_CHANNELS: usize = 8;
/// The host's steps that go through the model together.
const CHUNK: usize = 256;

#[derive(Clone)]
pub(super) struct Resampling {
    /// `h` and `r`.
    periods: [u64; 2],
    inward: Filter,
    outward: Option<Filter>,
    /// `d`, and `D`. With no second filter, that is `A`.
    delays: [usize; 2],
    /// The inputs that are signals. The rest are knobs.
    signals: usize,
    /// The host's steps that each row has taken, less any whole periods after the delay.
    pub(super) positions: Vec<usize>,
    position_name: String,
    /// One feature of one row: its past, and then a chunk.
    line: Vec<f32>,
    /// A chunk of the model's input and of its output.
    staged: [Vec<f32>; 2],
    groups: Groups,
}

/// A sinc, with the samples that it has yet to read again.
#[derive(Clone)]
pub(super) struct Filter {
    sinc: Arc<Sinc>,
    pub(super) name: String,
    /// That of one row of `past`: features and samples.
    pub(super) shape: [usize; 2],
    pub(super) past: Vec<f32>,
}

impl Filter {
    fn new(sinc: Sinc, name: String, [rows, features]: [usize; 2]) -> Result<Self> {
        let shape = [features, 2 * sinc.reach + 1];
        Ok(Self { sinc: sinc.into(), name, shape, past: zeros(&[rows, shape[0], shape[1]])? })
    }

    /// Where some rows lie in `past`.
    pub(super) fn of_rows(&self, rows: Range<usize>) -> Range<usize> {
        rows.start * self.shape[0] * self.shape[1]..rows.end * self.shape[0] * self.shape[1]
    }

    /// Puts a feature's past and then its `new` samples into `line`, and keeps the end of that.
    fn extend<'a>(&mut self, [row, feature]: [usize; 2], new: impl Iterator<Item = &'a f32>, line: &mut [f32]) {
        let [features, len] = self.shape;
        let past = &mut self.past[(row * features + feature) * len..][..len];
        line[..len].copy_from_slice(past);
        let count = line[len..].iter_mut().zip(new).map(|(to, from)| *to = *from).count();
        past.copy_from_slice(&line[count..][..len]);
    }
}

/// One value of each step of a block, whose steps are `stride` apart.
fn column(block: &[f32], first: usize, stride: usize) -> impl Iterator<Item = &f32> {
    block.iter().skip(first).step_by(stride)
}

fn column_mut(block: &mut [f32], first: usize, stride: usize) -> impl Iterator<Item = &mut f32> {
    block.iter_mut().skip(first).step_by(stride)
}

impl Resampling {
    /// Both `rates` to the nearest hertz.
    pub(super) fn whole_rates(rates: [f64; 2]) -> Result<[usize; 2]> {
        if let Some(rate) = rates.into_iter().find(|rate| !RATES.contains(rate)) {
            return Err(Error::invalid("a sample rate", "1 Hz to 1 MHz", rate));
        }
        let [host, model] = rates.map(|rate| rate.round() as usize);
        if host.max(model) > MOST_RATIO * host.min(model) {
            let expected = format_args!("one within a factor of {MOST_RATIO} of the model's {model} Hz");
            return Err(Error::invalid("the stream's sample rate", expected, host));
        }
        Ok([host, model])
    }

    /// The `rates` are the host's and the model's, in hertz.
    pub(super) fn new(stream: &ModelStream, rates: [usize; 2]) -> Result<Self> {
        let (model, rows, sizes) = (stream.model(), stream.rows(), [stream.input_size(), stream.output_size()]);
        let takes_calls = model.framing().map_or(model.takes_calls(), |framing| framing.window() == 1 && sizes[0] > 1);
        if takes_calls || stream.pulse().takes_integers || !model.is_amp() && sizes[0] > MOST_CHANNELS {
            let reason = "the steps of its input are not samples of a signal; a model of frames needs their window";
            return Err(Error::unsupported("resampling this model's stream", reason));
        }
        let [h, r] = rates.map(|rate| (rate / gcd(rates[0], rates[1])) as u64);
        let name = |what| format!("{what} ({} and {} Hz)", rates[0], rates[1]);
        let inward = Filter::new(Sinc::new([h, r])?, name("input"), [rows, sizes[0]])?;
        let outward = (stream.rate() == Some((1, 1)))
            .then(|| Filter::new(Sinc::new([r, h])?, name("output"), [rows, sizes[1]]))
            .transpose()?;
        let lag = outward.as_ref().map_or(0, |filter| (filter.sinc.reach + stream.delay()) as u64 * h / r);
        let taken = (CHUNK as u64 * r).div_ceil(h) as usize;
        let past = inward.shape[1].max(outward.as_ref().map_or(0, |filter| filter.shape[1]));
        Ok(Self {
            periods: [h, r],
            delays: [stream.delay(), inward.sinc.reach + lag as usize],
            signals: if model.is_amp() { 1 } else { sizes[0] },
            positions: zeros(&[rows])?,
            position_name: name("position"),
            line: zeros(&[past + CHUNK.max(taken) + 1])?,
            staged: [zeros(&[taken, rows, sizes[0]])?, zeros(&[stream.steps_from(0, taken) + 1, rows, sizes[1]])?],
            groups: Groups::new(rows),
            inward,
            outward,
        })
    }

    pub(super) fn filters(&self) -> impl Iterator<Item = &Filter> {
        [&self.inward].into_iter().chain(&self.outward)
    }

    pub(super) fn filters_mut(&mut self) -> impl Iterator<Item = &mut Filter> {
        [&mut self.inward].into_iter().chain(&mut self.outward)
    }

    /// Its arrays in a stream's state. The position is the last.
    pub(super) fn carried(&self) -> impl Iterator<Item = Carried<'_>> {
        let filters = self.filters().map(|filter| (&filter.name[..], Type::Float, &filter.shape[..]));
        filters.chain([(self.position_name(), Type::I64, &[][..])])
    }

    pub(super) fn position_name(&self) -> &str {
        &self.position_name
    }

    /// The positions that a row can have.
    pub(super) fn position_limit(&self) -> usize {
        self.delays[1] + self.periods[0] as usize
    }

    pub(super) fn reset_row(&mut self, row: usize) {
        for filter in self.filters_mut() {
            let own = filter.of_rows(row..row + 1);
            filter.past[own].fill(0.0);
        }
        self.positions[row] = 0;
    }

    /// `A`.
    pub(super) fn input_delay(&self) -> usize {
        self.inward.sinc.reach
    }

    /// `D`, if the output is at the host's rate.
    pub(super) fn delay(&self) -> Option<usize> {
        self.outward.as_ref().map(|_| self.delays[1])
    }

    /// The stream's rate, given the model's own.
    pub(super) fn rate(&self, [steps, inputs]: [usize; 2]) -> [usize; 2] {
        let [h, r] = self.periods.map(|period| period as usize);
        let rate = if self.outward.is_some() { [1, 1] } else { [steps.saturating_mul(r), inputs.saturating_mul(h)] };
        rate.map(|term| term / gcd(rate[0], rate[1]))
    }

    /// The model's steps in so many of the host's, from its `position` on.
    fn taken(&self, position: usize, steps: usize) -> usize {
        let ([h, r], reach) = (self.periods.map(u128::from), self.inward.sinc.reach as u128);
        let before = |position: u128| (position.saturating_sub(reach) * r).div_ceil(h);
        (before(position as u128 + steps as u128) - before(position as u128)).try_into().unwrap_or(usize::MAX)
    }

    /// Here and below, `stream` is the one that it belongs to.
    pub(super) fn output_steps(&self, stream: &ModelStream, row: usize, steps: usize) -> usize {
        match self.outward {
            Some(_) => steps,
            None => stream.steps_from(stream.positions[row], self.taken(self.positions[row], steps)),
        }
    }

    pub(super) fn final_steps(&self, stream: &ModelStream, row: usize) -> usize {
        let ([h, r], [lag, delay]) = (self.periods.map(|period| period as i64), self.delays.map(|steps| steps as i64));
        let (position, taken) = (stream.positions[row], self.taken(self.positions[row], self.inward.sinc.reach));
        let (flushed, owed) = (stream.steps_from(position, taken), stream.owed_at(position + taken));
        match self.outward {
            Some(_) => (delay + ((owed as i64 - lag) * h).div_euclid(r)).max(0) as usize,
            None if stream.pulse().timetable.rate.is_none() => flushed.max(owed),
            None => flushed + owed,
        }
    }

    /// Takes `rows` through a checked block. Those that are at one position go together.
    pub(super) fn advance(
        &mut self,
        stream: &mut ModelStream,
        rows: &[usize],
        steps: usize,
        (input, output): (&[f32], &mut [f32]),
    ) -> Result<()> {
        let (widths, is_last_only) = (
            [stream.input_size(), stream.output_size()].map(|size| size * rows.len()),
            stream.pulse().timetable.rate.is_none(),
        );
        self.groups.restart();
        while self.groups.take_next(rows, |row| (self.positions[row], stream.positions[row])) {
            let mut given = 0;
            for chunk in input[..steps * widths[0]].chunks(CHUNK * widths[0]) {
                let output = &mut output[if is_last_only { 0 } else { given * widths[1] }..];
                given += flushing(|| self.take_chunk(stream, rows.len(), (chunk, output)))?;
            }
        }
        Ok(())
    }

    /// Takes the group through a chunk of a block of `width` rows. Returns the steps that it gives.
    fn take_chunk(
        &mut self,
        stream: &mut ModelStream,
        width: usize,
        (input, output): (&[f32], &mut [f32]),
    ) -> Result<usize> {
        let ([inputs, outputs], first) = ([stream.input_size(), stream.output_size()], self.groups.rows()[0]);
        let (position, steps) = (self.positions[first], input.len() / (width * inputs));
        let (done, taken) = (self.taken(0, position) as u64, self.taken(position, steps));
        let given = stream.steps_from(stream.positions[first], taken);
        let Self { periods: [h, r], delays, inward, outward, line, groups, staged: [dry, wet], .. } = self;
        let (members, places) = (groups.rows(), groups.places());
        let (dry, wet) = (&mut dry[..taken * members.len() * inputs], &mut wet[..given * members.len() * outputs]);
        let rows = || members.iter().zip(places).enumerate();

        let start = done * *h + inward.shape[1] as u64 * *r - position as u64 * *r;
        for ((own, (&row, place)), feature) in rows().flat_map(|row| (0..inputs).map(move |feature| (row, feature))) {
            inward.extend([row, feature], column(input, place * inputs + feature, width * inputs), line);
            let to = column_mut(dry, own * inputs + feature, members.len() * inputs);
            if feature < self.signals { inward.sinc.read(line, start, to) } else { inward.sinc.hold(line, start, to) }
        }
        if taken > 0 {
            stream.advance(members, Some(taken), dry, wet)?;
        }
        for ((own, (&row, place)), feature) in rows().flat_map(|row| (0..outputs).map(move |feature| (row, feature))) {
            let from = column(wet, own * outputs + feature, members.len() * outputs);
            let to = column_mut(output, place * outputs + feature, width * outputs);
            match outward {
                Some(filter) => {
                    filter.extend([row, feature], from, line);
                    filter.give(line, [position, done as usize], ([*h, *r], *delays), to.take(steps));
                }
                None => to.zip(from).for_each(|(to, from)| *to = *from),
            }
        }
        let next = position + steps;
        let next = next.checked_sub(delays[1]).map_or(next, |beyond| delays[1] + beyond % *h as usize);
        members.iter().for_each(|&row| self.positions[row] = next);
        Ok(if outward.is_some() { steps } else { given })
    }

    /// Fills `output` with the [final steps](Self::final_steps). The input goes on in silence, or at its last sample,
    /// until the first filter is empty. Then comes what the model owes.
    pub(super) fn finish(&mut self, stream: &mut ModelStream, output: &mut [f32]) -> Result<()> {
        let (reach, outputs, width) =
            (self.inward.sinc.reach, stream.output_size(), stream.rows() * stream.output_size());
        // Rows that end together may yet divide their steps differently between the two parts.
        for row in 0..stream.rows() {
            let mut steps = zeros(&[self.output_steps(stream, row, reach), outputs])?;
            let mut end = zeros(&[reach, stream.input_size()])?;
            // A last step would be all but the filter's fade to silence, so for that the last sample is held.
            if stream.pulse().timetable.rate.is_none() {
                let past = self.inward.past[self.inward.of_rows(row..row + 1)].chunks(self.inward.shape[1]);
                end.iter_mut().zip(past.cycle()).for_each(|(to, past)| *to = past[past.len() - 1]);
            }
            self.advance(stream, &[row], reach, (&end, &mut steps))?;
            let mut owed = zeros(&[stream.owed_at(stream.positions[row]), outputs])?;
            stream.advance(&[row], None, &[], &mut owed)?;
            if stream.pulse().timetable.rate.is_none() && !owed.is_empty() {
                steps.clear();
            }
            let (position, done) = (self.positions[row], self.taken(0, self.positions[row]));
            for feature in 0..outputs {
                let mut to = column_mut(output, row * outputs + feature, width);
                column(&steps, feature, outputs).zip(to.by_ref()).for_each(|(from, to)| *to = *from);
                let owed_values = column(&owed, feature, outputs);
                let Some(filter) = &mut self.outward else {
                    to.zip(owed_values).for_each(|(to, from)| *to = *from);
                    continue;
                };
                let mut line = zeros(&[2 * filter.shape[1] + owed.len() / outputs + 2 * MOST_RATIO])?;
                filter.extend([row, feature], owed_values, &mut line);
                flushing(|| filter.give(&line, [position, done], (self.periods, self.delays), to));
            }
        }
        Ok(())
    }
}

impl Filter {
    /// Gives the host's samples from its `position` on. The model had `done` so many steps before the new ones of
    /// `line`.
    fn give<'a>(
        &self,
        line: &[f32],
        [position, done]: [usize; 2],
        ([h, r], [lag, delay]): ([u64; 2], [usize; 2]),
        mut results: impl Iterator<Item = &'a mut f32>,
    ) {
        results.by_ref().take(delay.saturating_sub(position)).for_each(|result| *result = 0.0);
        let start = position.saturating_sub(delay) as u64 * r + (lag + self.shape[1]) as u64 * h;
        self.sinc.read(line, start - done as u64 * h, results);
    }
}
