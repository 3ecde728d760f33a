// The package in Node.

import { deepEqual, equal, match, notDeepEqual, ok, rejects, throws } from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { compile, load, loadSync, version } from "recurra";
import { adder, arrays, json, largestGap, path, tone, upstream } from "./support.mjs";

const AMP = path("examples/amp.json");

test("the version is that of the crates", () => {
  ok(readFileSync(path("Cargo.toml"), "utf8").includes(`\nversion = "${version}"`));
});

test("a model describes itself", async () => {
  const model = await load(adder);
  deepEqual([model.format, model.sampleRate, model.isAmp], ["rtneural", 48000, true]);
  deepEqual(model.metadata, { loudness: "-18.5", name: "Überdrive 🎸", samplerate: "48000" });
  deepEqual(model.inputs, [{ name: "input", type: "float32", shape: [null, null, 2], required: true }]);
  const { output } = model.run({ input: { data: [1, 2, 3, 4], shape: [2, 1, 2] } });
  deepEqual(output, { data: Float32Array.of(5, 11), shape: [2, 1, 1] });
});

test("a file may be bytes, a part of a buffer, a blob, a response, a path or a URL", async () => {
  const bytes = readFileSync(AMP);
  const sources = [Uint8Array.from(bytes).buffer, Buffer.concat([Buffer.of(0), bytes]).subarray(1), new Blob([bytes])];
  const expected = loadSync(await compile(), bytes).stream().process(tone(50));
  for (const source of [...sources, new Response(bytes), AMP, new URL(`file://${AMP}`)]) {
    deepEqual((await load(source)).stream().process(tone(50)), expected);
  }
});

test("a Keras model gives the answer of Keras", async () => {
  const stem = path("crates/reference/golden/keras/gru_reset_after");
  const [model, { input: x, output: y }] = [await load(`${stem}.keras`), arrays(`${stem}.safetensors`)];
  const [found] = Object.values(model.run({ [model.inputs[0].name]: x }));
  deepEqual(found.shape, y.shape);
  ok(largestGap(found.data, y.data) < 1e-5);
});

test("packed files of the first release stream", async () => {
  for (const name of ["v1-nam", "v1-chain"]) {
    const stream = (await load(path(`crates/model/tests/files/${name}.recurra`))).stream();
    ok(stream.process(tone(8 * stream.inputSize)).some((value) => value !== 0));
  }
});

test("the options of a load reach the engine", async () => {
  const rnn = json({ weight_ih_l0: [[2]], weight_hh_l0: [[1]] });
  await rejects(load(rnn), /tanh/);
  const [amp, bare] = [await load(AMP), await load(rnn, { tanh: true })];
  throws(() => bare.stream({ sampleRate: 48000 }), /`modelRate`/);
  throws(() => amp.stream(2), /options by name/);
  throws(() => amp.run({ input: { data: Int16Array.of(3000), shape: [1, 1, 1] } }), /full scale/);
  deepEqual((await load(rnn, { relu: true })).stream().process(Float32Array.of(1, 2)), Float32Array.of(2, 6));
  const rows = (await load(rnn, { tanh: true, batchFirst: true })).run({ input: { data: [1, 1], shape: [2, 1, 1] } });
  ok(largestGap(rows.output.data, [Math.tanh(2), Math.tanh(2)]) < 1e-6);
  await rejects(load(AMP, { dtype: "f8" }), /bf16/);
  await rejects(load(AMP, { dType: "f16" }), /no option dType/);
});

test("blocks of any length give the bits of a run, while the memory grows", async () => {
  const [model, input] = [await load(AMP), tone(3000)];
  const [stream, found] = [model.stream(), input.slice()];
  for (let first = 0; first < input.length; first += 128) {
    const block = found.subarray(first, first + 128);
    equal(stream.process(block, block), block);
    if (first === 256) model.stream().process(new Float32Array(1 << 20));
  }
  deepEqual(found, model.run({ input: { data: input, shape: [3000, 1, 1] } }).output.data);
  equal(stream.process(new Float32Array()).length, 0);
});

test("state is read, set, saved, copied, stepped and reset by row", async () => {
  const model = await load(AMP);
  const [pair, one, block] = [model.stream({ rows: 2, sampleRate: 22050 }), model.stream({ sampleRate: 22050 }), tone(200)];
  const first = pair.processRows([1], block);
  const [state, row, all, twin] = [pair.getState(1), pair.saveState(1), pair.saveState(), pair.copy()];
  const second = pair.processRows([1], block);
  notDeepEqual(second, first);
  deepEqual(twin.processRows([1], block), second);
  for (const restore of [() => one.setState(state), () => one.loadState(row), () => one.loadState(all, 0, 1)]) {
    restore();
    deepEqual(one.process(block), second);
  }
  deepEqual(pair.processRows([0], block), first);
  pair.reset(1);
  deepEqual(pair.processRows([1], block), first);
});

test("a stream at the host's rate reports its delay", async () => {
  const stream = (await load(adder)).stream({ sampleRate: 44100 });
  const input = tone(1000);
  const found = [...stream.process(Float32Array.from({ length: 2000 }, (_, at) => (at % 2 ? 0 : input[at / 2]))), ...stream.finish()];
  deepEqual([stream.delay, stream.rate, found.length], [65, [1, 1], 1065]);
  ok(largestGap(found.slice(165, 965), input.slice(100, 900)) < 1e-3);
});

test("bad input gets a clear error, and the stream goes on", async () => {
  await rejects(load(Buffer.from("not a model")), { name: "RecurraError", code: "invalid", message: /begins "not a model"/ });
  await rejects(load(path("examples/guitar.wav")), /WAV audio/);
  await rejects(load(new Response("", { status: 404 })), /404/);
  await rejects(load(undefined), /bytes of a file/);
  const model = await load(adder);
  const stream = model.stream();
  throws(() => stream.process(new Float32Array(3)), /whole steps/);
  throws(() => stream.process([1, 2]), /Float32Array/);
  throws(() => stream.process(new Float32Array(4), new Float32Array(1)), /needs 2 values/);
  throws(() => stream.processRows([0, 0], new Float32Array(4)), /twice/);
  throws(() => stream.reset(-1), /whole number/);
  throws(() => stream.loadState(Uint8Array.of(1, 2, 3)), { code: "damaged" });
  for (const options of [{ rows: 0 }, { rows: 1.5 }, { rows: 2 ** 30 }, { sampleRate: 0 }, { sampleRate: "48000" }, { hop: 2 }]) {
    throws(() => model.stream(options), (error) => error.code !== "internal");
  }
  throws(() => model.run({ input: [1, 2] }), /\{ data, shape \}/);
  throws(() => model.run({ x: 1 }), /there are input/);
  for (const data of [[1, "2"], [1, 1e300], [[1, 2]]]) {
    throws(() => model.run({ input: { data, shape: [1, 1, 2] } }), /flat array of float32/);
  }
  deepEqual(stream.process(Float32Array.of(1, 2)), Float32Array.of(5));
  stream.free();
  stream.free();
  throws(() => stream.process(Float32Array.of(1, 2)), /freed/);
});

const silero = upstream("silero-vad/silero_vad.onnx");
test("Silero VAD streams as its frames run", { skip: silero.skip }, async () => {
  const [model, samples] = [await load(silero.file), Float32Array.of(...Array(64).fill(0), ...tone(2048))];
  let state = { data: new Float32Array(256), shape: [2, 1, 128] };
  const expected = [0, 512, 1024, 1536].map((first) => {
    const outputs = model.run({ input: { data: samples.subarray(first, first + 576), shape: [1, 576] }, state, sr: 16000 });
    state = outputs.stateN;
    return outputs.output.data[0];
  });
  const stream = model.stream({ window: 576, hop: 512, feedback: { stateN: "state" }, constants: { sr: 16000 } });
  deepEqual(Array.from(stream.process(samples.subarray(64))), expected);
  match(Object.keys(stream.getState()).join(), /state/);
});
