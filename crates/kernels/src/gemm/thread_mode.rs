//! The state that a thread must be in to run a product's kernels.

use crate::simd::float_mode::FlushSubnormals;
use crate::threads::pool::Team;

/// The kernels' floating-point mode, and the end of any set-up that they do for themselves.
#[derive(Clone, Copy)]
pub(crate) struct ThreadMode {
    /// Releases a matrix unit, which its kernels configure when they first need it.
    pub(crate) tear_down: Option<fn()>,
}

/// While this lives, its thread is in a [`ThreadMode`].
pub(crate) struct ModeGuard {
    mode: ThreadMode,
    _floats: FlushSubnormals,
}

impl ThreadMode {
    /// That of kernels which use only vector instructions.
    pub(crate) const VECTORS: Self = Self { tear_down: None };

    /// The mode that serves the kernels of both.
    pub(crate) fn and(self, other: Self) -> Self {
        Self { tear_down: self.tear_down.or(other.tear_down) }
    }

    #[inline(always)]
    pub(crate) fn enter(self) -> ModeGuard {
        ModeGuard { mode: self, _floats: FlushSubnormals::new() }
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
        if let Some(tear_down) = self.mode.tear_down {
            tear_down();
        }
    }
}
