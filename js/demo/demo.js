// @ts-check
// Runs a model over a recording, or live on the microphone. Serve the `js` folder, and open demo/index.html.

import { createNode, load } from "../dist/browser.js";
import { plot } from "./plot.js";

/** @import { Model, NodeOptions } from "../dist/browser.js" */

/** @type {(id: string) => HTMLInputElement} */
const element = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
const canvas = /** @type {HTMLCanvasElement} */ (document.querySelector("canvas"));
const context = new AudioContext();

/** @type {{file?: File, model?: Model, input?: Float32Array, output?: Float32Array}} */
const loaded = {};
/** Ends whatever is sounding. */
let stop = () => {};
/** Counts the runs, so that one which has been overtaken stops. */
let runs = 0;

/** @returns {NodeOptions} */
function settings() {
  /** @type {(id: string) => string[]} */
  const words = (id) => element(id).value.replace(/\s*=\s*/g, "=").split(/[\s;]+|,\s+/).filter(Boolean);
  /** @type {(id: string) => string[][]} */
  const pairs = (id) =>
    words(id).map((pair) => {
      if (pair.split("=").length !== 2) throw new Error(`write the ${id} as name=value, with spaces between them`);
      return pair.split("=");
    });
  /** @type {(word: string) => number} */
  const parse = (word) => {
    if (word === "" || !Number.isFinite(Number(word))) throw new Error(`"${word}" is not a number, such as 0.5`);
    return Number(word);
  };
  const given = ["modelRate", "window", "hop"].filter((id) => element(id).value !== "");
  return {
    ...Object.fromEntries(given.map((id) => [id, parse(element(id).value)])),
    knobs: words("knobs").map(parse),
    feedback: Object.fromEntries(pairs("feedback")),
    constants: Object.fromEntries(pairs("constants").map(([name, value]) => [name, parse(value)])),
  };
}

/**
 * Takes samples through the model a second at a time, so that the page stays alive. It gives nothing if it is overtaken.
 * @param {Model} model
 * @param {Float32Array} input
 * @returns {Promise<{values: Float32Array, features: number, isAudio: boolean} | undefined>}
 */
async function process(model, input) {
  const [{ knobs = [], ...options }, { sampleRate }, run] = [settings(), context, ++runs];
  const stream = model.stream({ ...options, sampleRate });
  if (knobs.length !== stream.inputSize - 1) throw new Error(`give the model's ${stream.inputSize - 1} knobs in the settings`);
  const [pieces, size] = [/** @type {Float32Array[]} */ ([]), stream.inputSize];
  let seconds = 0;
  for (let first = 0; first < input.length; first += sampleRate) {
    const length = Math.min(sampleRate, input.length - first) * size;
    const block = Float32Array.from({ length }, (_, at) => (at % size ? knobs[(at % size) - 1] : input[first + at / size]));
    const start = performance.now();
    pieces.push(stream.process(block));
    seconds += (performance.now() - start) / 1000;
    await new Promise((resolve) => setTimeout(resolve));
    if (run !== runs) return undefined;
  }
  const all = new Float32Array(await new Blob(/** @type {BlobPart[]} */ ([...pieces, stream.finish()])).arrayBuffer());
  const factor = seconds / (input.length / sampleRate);
  element("status").textContent = `The real-time factor is ${factor.toPrecision(2)}: a second of audio takes ${(1000 * factor).toFixed(1)} ms.`;
  const [features, rate] = [stream.outputSize, stream.rate];
  return { values: all.subarray(stream.delay * features), features, isAudio: features === 1 && !!rate && rate[0] === rate[1] };
}

/** @returns {Promise<void>} */
async function update() {
  const { model, input } = loaded;
  [loaded.output, element("status").textContent] = [undefined, ""];
  runs++;
  plot(canvas, input ? [{ values: input, features: 1 }] : []);
  const result = model && input && (await process(model, input));
  if (!input || !result) return;
  loaded.output = result.isAudio ? result.values : undefined;
  plot(canvas, [{ values: input, features: 1 }, result]);
}

/** @type {(file: File) => Promise<void>} */
async function openModel(file) {
  const model = await load(file).catch((error) => Promise.reject(new Error(`${file.name}: ${error.message}`)));
  // One model's settings would not suit the next. Silero VAD is known by its names.
  if (loaded.model) document.forms[0].reset();
  if ([...model.inputs, ...model.outputs].map(({ name }) => name).sort().join() === "input,output,sr,state,stateN") {
    const preset = { window: "576", hop: "512", feedback: "stateN=state", constants: "sr=16000" };
    for (const [id, value] of Object.entries(preset)) element(id).value ||= value;
  }
  Object.assign(loaded, { file, model });
  const rate = model.sampleRate ? `, at ${model.sampleRate} Hz` : "";
  element("about-model").textContent = [`${file.name}: ${model.format}${rate}`, ...model.warnings].join(". ");
}

/** @type {(file: File) => Promise<void>} */
async function openRecording(file) {
  const refusal = () => Promise.reject(new Error(`${file.name}: this browser cannot decode it as audio`));
  const audio = await context.decodeAudioData(await file.arrayBuffer()).catch(refusal);
  const channels = Array.from({ length: audio.numberOfChannels }, (_, channel) => audio.getChannelData(channel));
  loaded.input = channels[0].map((_, at) => channels.reduce((sum, channel) => sum + channel[at], 0) / channels.length);
  element("about-recording").textContent = `${file.name}: ${audio.duration.toFixed(1)} s, in mono`;
}

/** @type {(samples: Float32Array | undefined) => Promise<void>} */
async function play(samples) {
  if (!samples?.length) return;
  const buffer = new AudioBuffer({ length: samples.length, sampleRate: context.sampleRate });
  buffer.getChannelData(0).set(samples);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.start();
  stop = () => source.stop();
  await context.resume();
}

/** @returns {Promise<void>} */
async function listen() {
  const { file, model } = loaded;
  // A worklet has no clock, so the factor is that of some noise here.
  const trial = model && (await process(model, Float32Array.from({ length: 2 * context.sampleRate }, () => Math.random() - 0.5)));
  if (!file || !trial) return;
  const [run, node] = [runs, await createNode(context, file, settings())];
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    node.close();
    throw new Error(`the microphone cannot be used: ${error.message}`);
  });
  const release = () => {
    for (const track of microphone.getTracks()) track.stop();
    node.close();
    node.disconnect();
  };
  // The user may have gone on to something else while the browser asked.
  if (run !== runs) return release();
  const source = new MediaStreamAudioSourceNode(context, { mediaStream: microphone });
  const [before, after] = [source, node].map((tap) => /** @type {AnalyserNode} */ (tap.connect(new AnalyserNode(context))));
  source.connect(node).connect(context.destination);
  let [results, count] = [new Float32Array(256 * trial.features), 0];
  node.onresults = (latest) => {
    results = Float32Array.from([...results, ...latest]).subarray(latest.length);
    count += latest.length / trial.features;
  };
  /** @type {(analyser: AnalyserNode) => {values: Float32Array, features: number}} */
  const wave = (analyser) => {
    const values = new Float32Array(analyser.fftSize);
    analyser.getFloatTimeDomainData(values);
    return { values, features: 1 };
  };
  const factor = element("status").textContent;
  const timer = setInterval(() => {
    plot(canvas, [wave(before), trial.isAudio ? wave(after) : { values: results, features: trial.features }]);
    element("status").textContent = `Listening. ${factor} ${trial.isAudio ? "Use headphones." : `Frames so far: ${count}.`}`;
  }, 50);
  stop = () => {
    clearInterval(timer);
    release();
    element("status").textContent = factor;
  };
  await context.resume();
}

/**
 * Does one thing that the user asked for, and shows any problem.
 * @param {() => Promise<unknown>} action
 * @returns {Promise<void>}
 */
async function attempt(action) {
  stop();
  runs++;
  [stop, element("problem").textContent] = [() => {}, ""];
  await action().catch((error) => {
    const lacksRate = error.message.includes("model_rate");
    element("problem").textContent = lacksRate ? "The model's file does not say its sample rate. Give it in the settings." : error.message;
    if (lacksRate || error.message.includes("knobs")) document.querySelector("details")?.setAttribute("open", "");
  });
  element("play-input").disabled = !loaded.input;
  element("play-output").disabled = !loaded.output;
  element("microphone").disabled = !loaded.model;
}

for (const [id, open] of Object.entries({ model: openModel, recording: openRecording })) {
  element(id).onchange = () => attempt(() => Promise.all(Array.from(element(id).files ?? [], open)).then(update));
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const files = Array.from(event.dataTransfer?.files ?? []);
  attempt(() => Promise.all(files.map((file) => (/^(audio|video)\//.test(file.type) ? openRecording : openModel)(file))).then(update));
};
element("settings").onchange = () => attempt(update);
element("play-input").onclick = () => attempt(() => play(loaded.input));
element("play-output").onclick = () => attempt(() => play(loaded.output));
element("microphone").onclick = () => attempt(listen);
element("stop").onclick = () => attempt(async () => {});
