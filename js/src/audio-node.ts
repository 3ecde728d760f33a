// The page's side of the audio node. `worklet.ts` is the other.

import { RecurraError } from "./library.js";
import type { LoadOptions } from "./model.js";
import { STREAM_OPTIONS, type StreamOptions } from "./stream.js";

/** The node mixes its input to as many channels as it has `rows`. */
export interface NodeOptions extends LoadOptions, Omit<StreamOptions, "sampleRate"> {
  /** The model's inputs after the audio, such as gain and tone. */
  knobs?: readonly number[];
}

/** It plays a model's output, if that is a sample for each sample. Otherwise it is silent, and gives results. */
export interface ModelNode extends AudioWorkletNode {
  /** The steps by which its output lags. */
  readonly delay: number;
  /** Gets the `[steps, rows, features]` of an output that is not audio, such as a probability for each frame. */
  onresults: ((results: Float32Array) => void) | null;
  setKnobs(knobs: readonly number[]): void;
  /** Returns the model to its initial state. */
  reset(): void;
  /** Stops it for good, so that it can be collected. */
  close(): void;
}

/** @internal */
export interface Setup {
  module: WebAssembly.Module;
  file: ArrayBufferView;
  options: NodeOptions;
}

/** @internal The worklet's first message. Any later one is results. */
export type Outcome = { delay: number } | { code: RecurraError["code"]; message: string };

/** @internal */
export type Command = readonly number[] | "reset" | "close";

/** @internal The options of the load, and those of the stream. */
export function split({ knobs: _, ...options }: NodeOptions): [LoadOptions, StreamOptions] {
  if ("sampleRate" in options) throw new TypeError("a node runs at its context's rate; the model's own is modelRate");
  const part = (isOfStream: boolean): object =>
    Object.fromEntries(Object.entries(options).filter(([key]) => STREAM_OPTIONS.some((own) => own === key) === isOfStream));
  return [part(false), part(true)];
}

/** @internal */
export function checkKnobs(knobs: readonly number[], count: number): void {
  if (knobs.length !== count || !knobs.every(Number.isFinite)) {
    throw new RangeError(`the model has ${count} inputs after the audio, so give that many numbers as its knobs`);
  }
}

/** @internal */
export async function start(context: BaseAudioContext, setup: Setup): Promise<ModelNode> {
  const rows = setup.options.rows ?? 1;
  const channels = { channelCount: rows, channelCountMode: "explicit" as const, outputChannelCount: [rows] };
  const own = new AudioWorkletNode(context, "recurra", { ...channels, processorOptions: setup });
  const outcome = await new Promise<Outcome>((resolve) => {
    own.port.onmessage = ({ data }) => resolve(data);
  });
  if ("code" in outcome) throw new RecurraError(outcome.code, outcome.message);
  const send = (command: Command): void => own.port.postMessage(command);
  const node: ModelNode = Object.assign(own, {
    delay: outcome.delay,
    onresults: null,
    setKnobs(knobs: readonly number[]): void {
      checkKnobs(knobs, setup.options.knobs?.length ?? 0);
      send(knobs);
    },
    reset: () => send("reset"),
    close: () => send("close"),
  });
  own.port.onmessage = ({ data }) => node.onresults?.(data);
  return node;
}
