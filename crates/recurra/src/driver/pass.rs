//! A pass through some layers, and its division among threads.
//!
//! Directions and rows are independent, so threads that split those never wait for each other. Threads that are left
//! over go to the kernels, which split the hidden units and meet at every step.

use std::ops::Range;

use recurra_kernels::{Partition, Team};

use super::plan::{BAND_ROWS, Plan};
use super::rows::Row;
use super::{Call, Ports, scan};
use crate::element::Source;
use crate::forward::Padding;
use crate::places::Places;
use crate::spec::Direction;

/// Rows for each thread that repay its reading all the weights: of a layer that fits L2, and of a larger one.
pub(super) const THREAD_ROWS: [usize; 2] = [2, 24];

pub(super) struct Pass<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) plan: &'a Plan,
    pub(super) layers: Range<usize>,
    pub(super) input: Source<'a>,
    pub(super) input_places: Places<'a>,
    pub(super) output_places: Places<'a>,
    /// `None` if the output is not read at padding.
    pub(super) padding: Option<Padding>,
    /// See [`recurra_kernels::ForwardBlock::backwards`].
    pub(super) backwards: bool,
}

impl Pass<'_> {
    /// `scratch` has a scan's worth for each thread of `team`.
    pub(super) fn run(&self, rows: &[Row], ports: Ports, scratch: &mut [f32], team: &mut Team) {
        self.share(0..self.call.rnn.spec().direction().count(), rows, ports, scratch, team);
    }

    fn share(&self, directions: Range<usize>, rows: &[Row], mut ports: Ports, scratch: &mut [f32], team: &mut Team) {
        if let Some([(first_directions, first_rows), (second_directions, second_rows)]) =
            self.halves(directions.clone(), rows, team.size())
        {
            let (threads, second_ports) = (team.size() / 2, ports.fork());
            let (first_scratch, second_scratch) = scratch.split_at_mut(threads * self.plan.scan.len());
            return team.join(
                threads,
                |mut team| self.share(first_directions, first_rows, ports, first_scratch, &mut team),
                |mut team| self.share(second_directions, second_rows, second_ports, second_scratch, &mut team),
            );
        }
        let bands = Partition::new(rows.len(), BAND_ROWS);
        for direction in directions {
            for band in bands.iter() {
                scan::run(self, direction, &rows[band], &mut ports, scratch, team);
            }
        }
    }

    /// The work for `threads / 2` threads and for the rest, if it pays to split it.
    fn halves<'r>(
        &self,
        directions: Range<usize>,
        rows: &'r [Row],
        threads: usize,
    ) -> Option<[(Range<usize>, &'r [Row]); 2]> {
        if threads == 1 {
            return None;
        }
        // The second direction of a sum adds to what the first wrote, so it must wait.
        if directions.len() == 2 && self.call.rnn.spec().direction() == Direction::Concat {
            return Some([(0..1, rows), (1..2, rows)]);
        }
        let cached = self.call.rnn.slot(self.layers.start, 0).shape().is_cached();
        if rows.len() < if cached { 2 * THREAD_ROWS[0] } else { threads * THREAD_ROWS[1] } {
            return None;
        }
        let share = rows.iter().map(|row| row.real).sum::<usize>() / threads * (threads / 2);
        let mut tokens = 0;
        let within = rows.iter().take_while(|row| {
            tokens += row.real;
            tokens - row.real / 2 <= share
        });
        let (first, second) = rows.split_at(within.count().clamp(1, rows.len() - 1));
        Some([(directions.clone(), first), (directions, second)])
    }
}
