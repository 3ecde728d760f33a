// @ts-check
// Timing two contenders in turn.

const ROUNDS = 12;

/**
 * The median time of a call in microseconds, over batches of at least 2 ms, for 0.1 s.
 * @param {() => unknown} call Only a promise is awaited, so a synchronous call pays for none.
 * @returns {Promise<number>}
 */
async function time(call) {
  const times = [];
  for (const end = performance.now() + 100; performance.now() < end || times.length < 3; ) {
    const start = performance.now();
    let calls = 0;
    for (; performance.now() - start < 2; calls++) {
      const result = call();
      if (result instanceof Promise) await result;
    }
    times.push(((performance.now() - start) * 1000) / calls);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

/**
 * Prints the best median of each as a row of a table, and returns the speedup.
 * @param {string} name
 * @param {() => unknown} peer
 * @param {() => unknown} own
 * @returns {Promise<number>}
 */
export async function race(name, peer, own) {
  let [theirs, ours] = [Infinity, Infinity];
  for (let round = 0; round < ROUNDS; round++) {
    theirs = Math.min(theirs, await time(peer));
    ours = Math.min(ours, await time(own));
  }
  console.log(`| ${name} | ${theirs.toFixed(1)} | ${ours.toFixed(1)} | ${(theirs / ours).toFixed(2)} |`);
  return theirs / ours;
}

/**
 * @param {string} name
 * @param {ArrayLike<unknown>} expected
 * @param {ArrayLike<unknown>} found
 * @returns {void}
 */
export function checkAgreement(name, expected, found) {
  const agrees = Array.from(found).every((value, index) => Math.abs(Number(value) - Number(expected[index])) < 1e-4);
  if (found.length !== expected.length || !agrees) throw new Error(`the two disagree on ${name}`);
}
