// @ts-check
// Times Recurra's WebAssembly build beside onnxruntime-web, on one thread, for the figures in docs/performance.md.
// Usage: npm install --prefix bench/web && node bench/web/race.mjs MODULE.wasm [--check]

import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import { open } from "../../examples/web/recurra.mjs";
import { onnx, random, safetensors, weights } from "./files.mjs";

const ROUNDS = 12;
// With this, it only compares the answers.
const CHECKS = process.argv.includes("--check");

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

ort.env.wasm.numThreads = 1;
const module = new WebAssembly.Module(readFileSync(process.argv[2]));
const lines = readFileSync(new URL("../shapes.tsv", import.meta.url), "utf8").trim().split("\n").slice(1);
const speedups = [];
if (!CHECKS) console.log("| Case | onnxruntime-web | Recurra | Speedup |\n|---|--:|--:|--:|");
for (const [name, group, cell, ...sizes] of lines.map((line) => line.split("\t"))) {
  if (group !== "stream" && group !== "latency") continue;
  const [input, hidden, layers, dirs, batch, steps] = sizes.map(Number);
  const shape = { cell, input, hidden, layers, dirs, batch, steps };
  const [tensors, x] = [weights(shape), random(steps * batch * input, 1)];
  const play = await open(module, safetensors(tensors), { rows: batch, whole: dirs === 2 });
  const { file, states } = onnx(shape, tensors);
  const session = await ort.InferenceSession.create(file, { executionProviders: ["wasm"] });
  const feeds = Object.fromEntries([
    ["x0", new ort.Tensor(x, [steps, batch, input])],
    ...states.map((state) => [state, new ort.Tensor(new Float32Array(dirs * batch * hidden), [dirs, batch, hidden])]),
  ]);

  // The two layouts of the output are the same where there is one row or one direction.
  const [expected, found] = [(await session.run(feeds)).y.data, play(x)];
  if (found.length !== expected.length || !found.every((value, index) => Math.abs(value - Number(expected[index])) < 1e-4)) {
    throw new Error(`the two disagree on ${name}`);
  }
  if (CHECKS) continue;
  let [theirs, ours] = [Infinity, Infinity];
  for (let round = 0; round < ROUNDS; round++) {
    theirs = Math.min(theirs, await time(() => session.run(feeds)));
    ours = Math.min(ours, await time(() => play(x)));
  }
  await session.release();
  speedups.push(theirs / ours);
  console.log(`| ${name} | ${theirs.toFixed(1)} | ${ours.toFixed(1)} | ${(theirs / ours).toFixed(2)} |`);
}
const mean = speedups.reduce((a, b) => a * b, 1) ** (1 / speedups.length);
console.log(CHECKS ? `the two agree on ${lines.length} shapes` : `| Geometric mean | | | ${mean.toFixed(2)} |`);
