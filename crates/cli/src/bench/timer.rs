//! Timing calls that may be much shorter than a reading of the clock.

use std::time::{Duration, Instant};

/// The shortest batch of calls whose time counts.
const MIN_BATCH: Duration = Duration::from_millis(2);
/// The fewest batches whose median can ignore a disturbed one.
const MIN_BATCHES: usize = 3;
/// The measuring time divided by the warm-up's.
const WARM_UP_RATIO: u32 = 5;

/// The time of one call, in the median, fastest and slowest batch.
#[derive(Debug, PartialEq)]
pub struct Timing {
    pub median_us: f64,
    pub min_us: f64,
    pub max_us: f64,
    /// Calls in all the batches that counted.
    pub calls: u64,
}

/// Warms up, then times batches of `call` for `duration`.
pub fn measure<E>(duration: Duration, mut call: impl FnMut() -> Result<(), E>) -> Result<Timing, E> {
    sample(duration, |calls| {
        let start = Instant::now();
        for _ in 0..calls {
            call()?;
        }
        Ok(start.elapsed())
    })
}

/// `time` makes a number of calls and says how long they took.
fn sample<E>(duration: Duration, mut time: impl FnMut(u64) -> Result<Duration, E>) -> Result<Timing, E> {
    let mut batch_calls = 1;
    // Calls get faster as caches fill, so any batch may turn out too short, not only the first ones.
    let mut batch = || loop {
        match time(batch_calls)? {
            elapsed if elapsed >= MIN_BATCH => return Ok((batch_calls, elapsed)),
            _ => batch_calls *= 2,
        }
    };

    let mut spent = Duration::ZERO;
    while spent <= duration / WARM_UP_RATIO {
        spent += batch()?.1;
    }

    let (mut times_us, mut calls, mut spent) = (Vec::new(), 0, Duration::ZERO);
    while spent < duration || times_us.len() < MIN_BATCHES {
        let (count, elapsed) = batch()?;
        times_us.push(elapsed.as_nanos() as f64 / count as f64 / 1e3);
        calls += count;
        spent += elapsed;
    }
    times_us.sort_by(f64::total_cmp);
    let last = times_us.len() - 1;
    let median_us = times_us[last / 2].midpoint(times_us[last.div_ceil(2)]);
    Ok(Timing { median_us, min_us: times_us[0], max_us: times_us[last], calls })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples a pretend call, whose cost in microseconds depends on how many batches came before.
    fn pretend(duration_ms: u64, cost_us: impl Fn(usize) -> u64) -> Timing {
        let mut batches = 0..;
        let time = |calls| Ok::<_, ()>(Duration::from_micros(calls * cost_us(batches.next().unwrap())));
        sample(Duration::from_millis(duration_ms), time).unwrap()
    }

    #[test]
    fn short_calls_are_timed_in_batches_of_two_milliseconds_until_the_time_is_up() {
        // 256 calls are the first power of two to last 2 ms, and 40 such batches the first to last 100 ms.
        assert_eq!(pretend(100, |_| 10), Timing { median_us: 10.0, min_us: 10.0, max_us: 10.0, calls: 40 * 256 });
    }

    #[test]
    fn a_slow_first_call_neither_counts_nor_sets_the_batch_size() {
        let timing = pretend(0, |batch| if batch == 0 { 50_000 } else { 10 });
        assert_eq!(timing, Timing { median_us: 10.0, min_us: 10.0, max_us: 10.0, calls: 3 * 256 });
    }

    #[test]
    fn the_median_ignores_a_disturbed_batch() {
        let timing = pretend(0, |batch| [9000, 3000, 80_000, 4000][batch]);
        assert_eq!(timing, Timing { median_us: 4000.0, min_us: 3000.0, max_us: 80_000.0, calls: 3 });
    }

    #[test]
    fn a_failed_call_ends_the_measurement() {
        assert_eq!(measure(Duration::MAX, || Err("refused")), Err("refused"));
    }
}
