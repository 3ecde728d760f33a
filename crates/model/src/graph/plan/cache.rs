//! The plans that a graph keeps for all its sessions.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;

use super::Plan;
use crate::Result;

/// The most plans that are kept, and the bytes that they may hold together. The newest is kept whatever it holds.
const MOST_PLANS: usize = 256;
pub(super) const MOST_BYTES: u64 = 64 << 20;

/// Names a place in a graph where plans begin: its start, or a question that some plan ends with.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Site(usize);

impl Default for Site {
    /// One that no other is equal to.
    fn default() -> Self {
        static SITES: AtomicUsize = AtomicUsize::new(0);
        Self(SITES.fetch_add(1, Relaxed))
    }
}

/// The plans that were used most recently, at all sites.
///
/// The list is replaced whole, and never locked. A process may fork while another of its threads is here, and a lock
/// would then stay held in the child for ever.
#[derive(Default)]
pub(super) struct PlanCache {
    entries: ArcSwap<Vec<Arc<CachedPlan>>>,
    /// Counts the lookups.
    clock: AtomicUsize,
}

struct CachedPlan {
    plan: Arc<Plan>,
    last_used: AtomicUsize,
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
            // Other sessions may touch the times meanwhile, so each is read once.
            kept.sort_by_cached_key(|entry| Reverse(entry.last_used.load(Relaxed)));
            let mut bytes = new.plan.bytes;
            kept.truncate(MOST_PLANS - 1);
            kept.retain(|entry| {
                bytes = bytes.saturating_add(entry.plan.bytes);
                bytes <= MOST_BYTES
            });
            kept.push(Arc::clone(&new));
            kept
        });
        Ok(Arc::clone(&new.plan))
    }
}
