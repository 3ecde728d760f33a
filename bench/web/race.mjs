// @ts-check
// Times Recurra's WebAssembly build beside onnxruntime-web, on one thread, for the figures in docs/performance.md.
// Usage: npm install && npm install --prefix bench/web && node bench/web/race.mjs [--check]

import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";
import { load } from "../../js/dist/node.js";
import { onnx, random, safetensors, weights } from "./files.mjs";
import { checkAgreement, race } from "./timing.mjs";

// With this, it only compares the answers.
const CHECKS = process.argv.includes("--check");

ort.env.wasm.numThreads = 1;
const lines = readFileSync(new URL("../shapes.tsv", import.meta.url), "utf8").trim().split("\n").slice(1);
const speedups = [];
if (!CHECKS) console.log("| Case | onnxruntime-web | Recurra | Speedup |\n|---|--:|--:|--:|");
for (const [name, group, cell, ...sizes] of lines.map((line) => line.split("\t"))) {
  if (group !== "stream" && group !== "latency") continue;
  const [input, hidden, layers, dirs, batch, steps] = sizes.map(Number);
  const shape = { cell, input, hidden, layers, dirs, batch, steps };
  const [tensors, x] = [weights(shape), random(steps * batch * input, 1)];
  const model = await load(safetensors(tensors));
  const stream = dirs === 1 && model.stream({ rows: batch });
  const play = () => (stream ? stream.process(x) : model.run({ input: { data: x, shape: [steps, batch, input] } }).output.data);
  const { file, states } = onnx(shape, tensors);
  const session = await ort.InferenceSession.create(file, { executionProviders: ["wasm"] });
  const feeds = Object.fromEntries([
    ["x0", new ort.Tensor(x, [steps, batch, input])],
    ...states.map((state) => [state, new ort.Tensor(new Float32Array(dirs * batch * hidden), [dirs, batch, hidden])]),
  ]);

  // The two layouts of the output are the same where there is one row or one direction.
  checkAgreement(name, (await session.run(feeds)).y.data, play());
  if (!CHECKS) speedups.push(await race(name, () => session.run(feeds), play));
  await session.release();
}
const mean = speedups.reduce((a, b) => a * b, 1) ** (1 / speedups.length);
console.log(CHECKS ? `the two agree on ${lines.length} shapes` : `| Geometric mean | | | ${mean.toFixed(2)} |`);
