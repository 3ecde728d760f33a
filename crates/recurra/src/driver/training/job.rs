//! The division of a call among threads, which is the same on the way forward and on the way back.

use std::ops::Range;
use std::sync::Mutex;

use recurra_kernels::Team;

use super::plan::TrainingPlan;
use crate::driver::call::CheckedCall;
use crate::driver::ports::Ports;
use crate::driver::training::dropout::Dropout;
use crate::schedule::Band;

/// What every thread of a call reads.
pub(super) struct TrainingCall<'a> {
    pub(super) call: &'a CheckedCall<'a>,
    pub(super) plan: &'a TrainingPlan,
    pub(super) dropout: Dropout,
}

/// What the threads of some ways, or of one direction, write.
pub(super) struct Share<'s, 'p> {
    pub(super) ports: Ports<'p>,
    pub(super) scratch: &'s mut [f32],
    /// Memory that is divided by rows, or by direction.
    pub(super) own: &'s mut [f32],
}

impl<'s, 'p> Share<'s, 'p> {
    fn split(mut self, scratch: usize, own: usize) -> [Self; 2] {
        let (ports, scratch, own) = (self.ports.fork(), self.scratch.split_at_mut(scratch), self.own.split_at_mut(own));
        [Self { ports: self.ports, scratch: scratch.0, own: own.0 }, Self { ports, scratch: scratch.1, own: own.1 }]
    }
}

impl TrainingCall<'_> {
    /// The layers of each pass, from the bottom.
    pub(super) fn passes(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
        let (layers, each) = (self.call.rnn.spec().layers(), self.call.rnn.spec().pass_layers());
        (0..layers / each).map(move |pass| pass * each..(pass + 1) * each)
    }

    /// Calls `run` for the rows of each of `ways` ways. `own_len` gives the part of [`Share::own`] that some rows take.
    pub(super) fn for_each_way(
        &self,
        (rows, ways): (Band, usize),
        share: Share,
        team: &mut Team,
        own_len: &(impl Fn(&Band) -> usize + Sync),
        run: &(impl Fn(Band, Share, &mut Team) + Sync),
    ) {
        if ways == 1 {
            return run(rows, share, team);
        }
        let ([first_rows, second_rows], half) = (rows.halves(ways), ways / 2);
        let [first, second] = share.split(half * self.plan.way_len(), own_len(&first_rows));
        let first = |team: &mut Team| self.for_each_way((first_rows, half), first, team, own_len, run);
        let second = |team: &mut Team| self.for_each_way((second_rows, ways - half), second, team, own_len, run);
        if team.size() == 1 {
            first(team);
            second(team);
        } else {
            team.join((team.size() * half / ways).max(1), |mut team| first(&mut team), |mut team| second(&mut team));
        }
    }

    /// Calls `run` for each direction, with its equal part of [`Share::own`]. If they run at once, it also gets a lock
    /// for the sums that both add to.
    pub(super) fn for_each_direction(
        &self,
        mut share: Share,
        team: &mut Team,
        run: impl Fn(usize, Share, Option<&Mutex<()>>, &mut Team) + Sync,
    ) {
        let directions = self.call.rnn.spec().direction().count();
        let own = share.own.len() / directions;
        if self.plan.threads.scans_of_way().min(team.size()) == 1 {
            for direction in 0..directions {
                let own = &mut share.own[direction * own..][..own];
                run(direction, Share { ports: share.ports.reborrow(), scratch: share.scratch, own }, None, team);
            }
            return;
        }
        let (threads, lock) = (team.size() / 2, Mutex::new(()));
        let [first, second] = share.split(self.plan.scan.len() + threads * self.plan.kernel, own);
        team.join(
            threads,
            |mut team| run(0, first, Some(&lock), &mut team),
            |mut team| run(1, second, Some(&lock), &mut team),
        );
    }
}
