// The audio thread's side of `createNode`.

import { type Command, checkKnobs, type Outcome, type Setup, split } from "./audio-node.js";
import { RecurraError } from "./library.js";
import { loadSync } from "./model.js";
import type { Stream } from "./stream.js";

declare const sampleRate: number;
declare function registerProcessor(name: string, processor: typeof Processor): void;
declare class AudioWorkletProcessor {
  readonly port: MessagePort;
}

function open({ module, file, options }: Setup): Stream {
  const [loading, streaming] = split(options);
  const stream = loadSync(module, file, loading).stream({ ...streaming, sampleRate });
  checkKnobs(options.knobs ?? [], stream.inputSize - 1);
  return stream;
}

class Processor extends AudioWorkletProcessor {
  #stream: Stream | undefined;
  #knobs: readonly number[];
  #dry = new Float32Array();
  #wet = new Float32Array();

  constructor({ processorOptions: setup }: { processorOptions: Setup }) {
    super();
    this.#knobs = setup.options.knobs ?? [];
    const report = (outcome: Outcome): void => this.port.postMessage(outcome);
    try {
      this.#stream = open(setup);
      report({ delay: this.#stream.delay });
    } catch (error) {
      report({ code: error instanceof RecurraError ? error.code : "invalid", message: (error as Error).message });
    }
    this.port.onmessage = ({ data }: MessageEvent<Command>) => {
      if (data === "close") this.#stream = undefined;
      else if (data === "reset") this.#stream?.reset();
      else this.#knobs = data;
    };
  }

  process(inputs: Float32Array[][], outputs: Float32Array[][]): boolean {
    const stream = this.#stream;
    if (!stream) return false;
    const { rows, inputSize, outputSize, rate } = stream;
    const steps = outputs[0][0].length;
    if (this.#wet.length !== steps * rows) {
      [this.#dry, this.#wet] = [new Float32Array(steps * rows * inputSize), new Float32Array(steps * rows)];
    }
    for (let step = 0, at = 0; step < steps; step++) {
      for (let row = 0; row < rows; row++) {
        // An input that is not playing has no channels.
        this.#dry[at++] = inputs[0][row]?.[step] ?? 0;
        for (let knob = 1; knob < inputSize; knob++) this.#dry[at++] = this.#knobs[knob - 1];
      }
    }
    if (outputSize === 1 && rate && rate[0] === rate[1]) {
      stream.process(this.#dry, this.#wet);
      for (let at = 0; at < steps * rows; at++) outputs[0][at % rows][Math.floor(at / rows)] = this.#wet[at];
    } else {
      const results = stream.process(this.#dry);
      if (results.length > 0) this.port.postMessage(results, [results.buffer]);
    }
    return true;
  }
}

registerProcessor("recurra", Processor);
