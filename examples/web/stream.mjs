// @ts-check
// Plays a second of a tone through an amp model, in the blocks of a browser's audio worklet, and prints its level.
// Usage: node examples/web/stream.mjs MODULE.wasm MODEL

import { readFileSync } from "node:fs";
import { open } from "./recurra.mjs";

const [module, model] = process.argv.slice(2).map((path) => readFileSync(path));
const play = await open(await WebAssembly.compile(module), model);

const tone = Float32Array.from({ length: 48000 }, (_, n) => 0.5 * Math.sin((2 * Math.PI * 220 * n) / 48000));
const wet = new Float32Array(tone.length);
for (let start = 0; start < tone.length; start += 128) {
  wet.set(play(tone.subarray(start, start + 128)), start);
}
console.log(`RMS level: ${Math.sqrt(wet.reduce((sum, sample) => sum + sample * sample, 0) / wet.length).toFixed(5)}`);
