// @ts-check
// Times a frame of Silero VAD and of GTCRN beside onnxruntime-web on one thread, and gives the size of both downloads.
// Usage: npm install && npm install --prefix bench/web && node bench/web/models.mjs FOLDER

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { brotliCompressSync, gzipSync } from "node:zlib";
import * as ort from "onnxruntime-web";
import { load } from "../../js/dist/node.js";
import { random } from "./files.mjs";
import { checkAgreement, race } from "./timing.mjs";

/** @type {{name: string, file: string, shapes: Record<string, number[]>, feedback: Record<string, string>, constants: Record<string, number>}[]} */
const MODELS = [
  {
    name: "Silero VAD",
    file: "silero-vad/silero_vad.onnx",
    shapes: { input: [1, 576], state: [2, 1, 128] },
    feedback: { stateN: "state" },
    constants: { sr: 16000 },
  },
  {
    name: "GTCRN",
    file: "gtcrn/gtcrn.onnx",
    shapes: { mix: [1, 257, 1, 2], conv_cache: [2, 1, 16, 16, 33], tra_cache: [2, 3, 1, 1, 16], inter_cache: [2, 1, 33, 16] },
    feedback: { conv_cache_out: "conv_cache", tra_cache_out: "tra_cache", inter_cache_out: "inter_cache" },
    constants: {},
  },
];

ort.env.wasm.numThreads = 1;
console.log("| Model | onnxruntime-web | Recurra | Speedup |\n|---|--:|--:|--:|");
for (const { name, file, shapes, feedback, constants } of MODELS) {
  const bytes = readFileSync(join(process.argv[2], file));
  const [model, session] = await Promise.all([load(bytes), ort.InferenceSession.create(bytes, { executionProviders: ["wasm"] })]);
  const arrays = Object.entries(shapes).map(([input, shape], index) => {
    const length = shape.reduce((a, b) => a * b);
    return { input, shape, data: index === 0 ? random(length, 1) : new Float32Array(length) };
  });
  /** @type {Record<string, ort.Tensor>} */
  const feeds = Object.fromEntries([
    ...arrays.map(({ input, data, shape }) => [input, new ort.Tensor(data, shape)]),
    ...Object.entries(constants).map(([input, value]) => [input, new ort.Tensor(BigInt64Array.of(BigInt(value)), [])]),
  ]);
  // Both take one frame at a time, and carry the state.
  const peer = async () => {
    const outputs = await session.run(feeds);
    for (const [output, input] of Object.entries(feedback)) feeds[input] = outputs[output];
    return outputs[model.outputs[0].name].data;
  };
  const frame = arrays[0].data;
  const stream = model.stream({ window: shapes.input ? frame.length : 1, feedback, constants });
  for (let count = 0; count < 5; count++) checkAgreement(name, await peer(), stream.process(frame));
  await race(name, peer, () => stream.process(frame));
}

/** The smallest build of the peer, and ours. */
const DOWNLOADS = {
  "onnxruntime-web": ["ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"].map((file) => `node_modules/onnxruntime-web/dist/${file}`),
  Recurra: ["browser.js", "recurra.wasm"].map((file) => `../../js/dist/${file}`),
};
console.log("\n| Megabytes | Plain | gzip | Brotli |\n|---|--:|--:|--:|");
for (const [name, paths] of Object.entries(DOWNLOADS)) {
  const files = paths.map((path) => readFileSync(new URL(path, import.meta.url)));
  /** @type {((file: Buffer) => Buffer)[]} */
  const ways = [(file) => file, (file) => gzipSync(file, { level: 9 }), (file) => brotliCompressSync(file)];
  const sizes = ways.map((compress) => files.reduce((sum, file) => sum + compress(file).length / 1e6, 0).toFixed(2));
  console.log(`| ${name} | ${sizes.join(" | ")} |`);
}
