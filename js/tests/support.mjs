// What the tests share.

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

export const path = (name) => fileURLToPath(new URL(`../../${name}`, import.meta.url));
export const json = (document) => Buffer.from(JSON.stringify(document));
export const tone = (length, step = 0.05) => Float32Array.from({ length }, (_, index) => 0.5 * Math.sin(step * index));

/** An amp model that gives `audio + 2 knob`. */
export const adder = json({
  in_shape: [null, null, 2],
  layers: [{ type: "dense", shape: [null, null, 1], weights: [[[1], [2]], [0]] }],
  metadata: { samplerate: 48000, name: "Überdrive 🎸", loudness: -18.5 },
});

/** A third-party file, or the reason to skip its test. */
export function upstream(name) {
  const folder = process.env.RECURRA_TEST_MODELS;
  return folder ? { file: `${folder}/${name}` } : { skip: "RECURRA_TEST_MODELS is not set" };
}

/** The arrays of a safetensors file of f32. */
export function arrays(file) {
  const bytes = readFileSync(file);
  const start = 8 + Number(bytes.readBigUInt64LE());
  const { __metadata__: _, ...header } = JSON.parse(bytes.subarray(8, start));
  const read = ({ shape, data_offsets: [first, end] }) => ({
    shape,
    data: new Float32Array(Uint8Array.from(bytes.subarray(start + first, start + end)).buffer),
  });
  return Object.fromEntries(Object.entries(header).map(([name, entry]) => [name, read(entry)]));
}

export function largestGap(found, expected) {
  if (found.length !== expected.length) return Infinity;
  return Array.from(found).reduce((gap, value, index) => Math.max(gap, Math.abs(value - expected[index])), 0);
}
