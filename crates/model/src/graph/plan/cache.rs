//! The plans that a graph keeps for all its sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;

use super::Plan;
use crate::Result;

/// Each plan holds a few hundred bytes for each step, and any constants that it folded.
const CAPACITY: usize = 64;

/// The plans that were used most recently.
///
/// The list is replaced whole, and never locked. A process may fork while another of its threads is here, and a lock
/// would then stay held in the child for ever.
pub(super) struct PlanCache {
    /// No other cache has it.
    pub(super) id: usize,
    entries: ArcSwap<Vec<Arc<CachedPlan>>>,
    /// Counts the lookups.
    clock: AtomicUsize,
}

struct CachedPlan {
    plan: Arc<Plan>,
    last_used: AtomicUsize,
}

impl Default for PlanCache {
    fn default() -> Self {
        static CACHES: AtomicUsize = AtomicUsize::new(0);
        Self { id: CACHES.fetch_add(1, Relaxed), entries: ArcSwap::default(), clock: AtomicUsize::new(0) }
    }
}

impl PlanCache {
    pub(super) fn find_or_make(
        &self,
        fits: impl Fn(&Plan) -> bool,
        make: impl FnOnce() -> Result<Plan>,
    ) -> Result<Arc<Plan>> {
        let now = self.clock.fetch_add(1, Relaxed);
        if let Some(entry) = self.entries.load().iter().find(|entry| fits(&entry.plan)) {
            entry.last_used.store(now, Relaxed);
            return Ok(Arc::clone(&entry.plan));
        }
        let new = Arc::new(CachedPlan { plan: Arc::new(make()?), last_used: now.into() });
        self.entries.rcu(|entries| {
            // Another session may have made the same plan meanwhile.
            let mut kept = Vec::from_iter(entries.iter().filter(|entry| !fits(&entry.plan)).cloned());
            let oldest = (0..kept.len()).min_by_key(|&index| kept[index].last_used.load(Relaxed));
            if let Some(oldest) = oldest.filter(|_| kept.len() == CAPACITY) {
                kept.swap_remove(oldest);
            }
            kept.push(Arc::clone(&new));
            kept
        });
        Ok(Arc::clone(&new.plan))
    }
}
