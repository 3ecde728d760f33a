//! The state that a thread must be in to run a product's kernels.

use crate::simd::float_mode::FlushSubnormals;
use crate::threads::pool::Team;

/// The kernels' floating-point mode, and any set-up of their own, such as the configuration of a matrix unit.
#[derive(Clone, Copy)]
pub(crate) struct ThreadMode {
    /// Sets the thread up, and returns what undoes that. It returns `None` if the thread was set up already.
    pub(crate) set_up: Option<fn() -> Option<TearDown>>,
}

type TearDown = fn();

/// While this lives, its thread is in a [`ThreadMode`].
pub(crate) struct ModeGuard {
    undo: Option<TearDown>,
    _floats: FlushSubnormals,
}

impl ThreadMode {
    /// That of kernels which use only vector instructions.
    pub(crate) const VECTORS: Self = Self { set_up: None };

    #[inline(always)]
    pub(crate) fn enter(self) -> ModeGuard {
        ModeGuard { _floats: FlushSubnormals::new(), undo: self.set_up.and_then(|set_up| set_up()) }
    }

    /// [`Team::spread`] for a thread that is already in this mode. Every part runs in it.
    #[inline(always)]
    pub(crate) fn spread(self, team: &mut Team, parts: usize, job: impl Fn(usize) + Sync) {
        if parts == 1 {
            return job(0);
        }
        team.spread(parts, &|part| {
            let _mode = self.enter();
            job(part);
        });
    }
}

impl Drop for ModeGuard {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(undo) = self.undo {
            undo();
        }
    }
}
