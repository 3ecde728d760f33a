// Running a model block by block.

import { checkKeys, type Library, whole } from "./library.js";
import { inputWords, type Port, readPort, readValues, type Tensor, type TensorLike } from "./tensor.js";

export interface StreamOptions {
  /** The independent sequences, such as channels. The default is 1. */
  rows?: number;
  /** The rate of your blocks, in hertz. They are resampled to the model's, and any audio output back. */
  sampleRate?: number;
  /** The model's own rate, in place of that of its file. An `sr` constant must agree with it. */
  modelRate?: number;
  /**
   * Cuts the blocks into frames of so many steps, and runs the model on each. With feedback or constants the default is
   * 1, where each step is all of the model's main input.
   */
  window?: number;
  /** Starts a frame every so many steps. The default is the window. */
  hop?: number;
  /** The input that each of some outputs becomes in the next frame, such as `{ stateN: "state" }`. */
  feedback?: Record<string, string>;
  /** One number for each other input, such as `{ sr: 16000 }`. */
  constants?: Record<string, number | bigint>;
}

/** @internal */
export const STREAM_OPTIONS = ["rows", "sampleRate", "modelRate", "window", "hop", "feedback", "constants"] as const;

/** The two words of a double. */
function double(what: string, value: number | bigint): number[] {
  if (!["number", "bigint"].includes(typeof value)) throw new TypeError(`${what} must be a number, and not a ${typeof value}`);
  return Array.from(new Uint32Array(Float64Array.of(Number(value)).buffer));
}

/** The words of a RecurraStreamOptions, in which 0 stands for the default. */
function optionWords(library: Library, options: StreamOptions): number[] {
  checkKeys(options, STREAM_OPTIONS);
  const rate = (key: "sampleRate" | "modelRate"): number[] => {
    if (options[key] === 0) throw new RangeError(`${key} must be positive`);
    return double(key, options[key] ?? 0);
  };
  const count = (key: "rows" | "window" | "hop", value = options[key]): number =>
    value === undefined ? 0 : whole(key, value, 1);
  const links = Object.entries(options.feedback ?? {}).map((names) => names.map((name) => library.putText(name)));
  const constant = ([name, value]: [string, number | bigint]): number[] => [...double(name, value), library.putText(name), 0];
  const constants = Object.entries(options.constants ?? {}).map(constant);
  const lists = [links, constants].flatMap((list) => [library.putWords(list.flat()), list.length]);
  const sizes = [count("rows"), 1, count("window"), count("hop")];
  return [...rate("sampleRate"), ...rate("modelRate"), ...sizes, ...lists, ...Array(8).fill(0)];
}

/** Memory in the module that lasts from call to call, so that a block makes no garbage. */
class Block {
  address = 0;
  #capacity = 0;
  #view = new Float32Array();

  constructor(readonly library: Library) {}

  reserve(length: number): void {
    if (length <= this.#capacity) return;
    this.free();
    [this.address, this.#capacity] = [this.library.allocate(4 * length), length];
  }

  /** A view that the memory's growth has emptied is made again too. */
  view(length: number): Float32Array {
    if (this.#view.length !== length || length === 0) this.#view = new Float32Array(this.library.buffer, this.address, length);
    return this.#view;
  }

  free(): void {
    if (this.#capacity > 0) this.library.c.recurra_deallocate(this.address, 4 * this.#capacity);
    [this.address, this.#capacity, this.#view] = [0, 0, new Float32Array()];
  }
}

/** It is apart from the stream, which it would otherwise keep alive. */
function releaser(library: Library, handle: number, blocks: Block[]): () => void {
  return () => {
    library.c.recurra_stream_free(handle);
    for (const block of blocks) block.free();
  };
}

/** A model's state for some independent rows. A block is `[steps, rows, features]`, so channels are interleaved. */
export class Stream {
  readonly rows: number;
  /** The values that a row takes at each step. In an amp model the first is audio, and the rest are knobs. */
  readonly inputSize: number;
  readonly outputSize: number;
  /** The steps by which the output lags, as the model or a resampler looks ahead. It begins with so many of zeros. */
  readonly delay: number;
  /** The steps of input that a resampler holds back. A result that is not audio comes so much later than its rate says. */
  readonly inputDelay: number;
  /** The steps that it gives, and the steps of input that it gives them for. It is null if each block gives one. */
  readonly rate: readonly [number, number] | null;

  #library: Library;
  #own: number;
  #input: Block;
  #output: Block;

  private constructor(library: Library, handle: number) {
    const { c } = library;
    [this.#library, this.#own, this.#input, this.#output] = [library, handle, new Block(library), new Block(library)];
    library.registry.register(this, releaser(library, handle, [this.#input, this.#output]), this);
    this.rows = c.recurra_stream_rows(handle);
    this.inputSize = c.recurra_stream_input_size(handle);
    this.outputSize = c.recurra_stream_output_size(handle);
    this.delay = c.recurra_stream_delay(handle);
    this.inputDelay = c.recurra_stream_input_delay(handle);
    const rate = library.zeros(8);
    library.check(c.recurra_stream_rate(handle, rate, rate + 4));
    const [steps, inputs] = library.read(rate, 2);
    this.rate = inputs > 0 ? [steps, inputs] : null;
  }

  /** @internal */
  static open(library: Library, model: number, options: StreamOptions): Stream {
    return library.scope(() => {
      const given = library.putWords(optionWords(library, options));
      return new Stream(library, library.result((place) => library.c.recurra_stream_open(model, given, place)));
    });
  }

  get #handle(): number {
    this.#library.assertSound();
    if (this.#own === 0) throw new TypeError("the stream has been freed");
    return this.#own;
  }

  #row(row: number): number {
    if (whole("a row", row) < this.rows) return row;
    throw new RangeError(`there is no row ${row} in a stream of ${this.rows}`);
  }

  /** The steps that a row gives for its next `steps` steps of input. */
  outputSteps(steps: number, row = 0): number {
    return this.#library.c.recurra_stream_output_steps(this.#handle, this.#row(row), whole("the steps", steps)) >>> 0;
  }

  /**
   * Advances by any number of steps. The result goes to the start of `output`, which may be the input, or else to a new
   * array. A call makes no garbage if it has an output of just the right length, and the sizes of the last call.
   */
  process(input: Float32Array, output?: Float32Array): Float32Array {
    return this.#advance(undefined, input, output);
  }

  /** As `process`, for only these rows, in this order. The others stay as they are. */
  processRows(rows: readonly number[], input: Float32Array, output?: Float32Array): Float32Array {
    return this.#advance(Array.from(rows, this.#row, this), input, output);
  }

  #advance(rows: number[] | undefined, input: Float32Array, output: Float32Array | undefined): Float32Array {
    if (!(input instanceof Float32Array && (output === undefined || output instanceof Float32Array))) {
      throw new TypeError("a block must be a Float32Array");
    }
    const library = this.#library;
    const count = rows?.length ?? this.rows;
    const steps = this.outputSteps(Math.floor(input.length / Math.max(count * this.inputSize, 1)), rows?.[0]);
    const length = steps * count * this.outputSize;
    if (output && output.length < length) throw new RangeError(`the output needs ${length} values, and has ${output.length}`);
    try {
      this.#input.reserve(input.length);
      this.#output.reserve(length);
      this.#input.view(input.length).set(input);
      if (rows) this.#runRows(rows, input.length, length);
      else library.check(library.c.recurra_stream_run(this.#own, this.#input.address, input.length, this.#output.address, length));
    } catch (error) {
      throw library.explain(error);
    }
    const result = this.#output.view(length);
    if (!output) return result.slice();
    output.set(result);
    return output.length === length ? output : output.subarray(0, length);
  }

  #runRows(rows: number[], inputs: number, outputs: number): void {
    const blocks = [this.#input.address, inputs, this.#output.address, outputs];
    this.#call((library, handle) => library.c.recurra_stream_run_rows(handle, library.putWords(rows), rows.length, ...blocks));
  }

  /** Makes a call that returns a status. */
  #call(call: (library: Library, handle: number) => number): void {
    this.#library.scope(() => this.#library.check(call(this.#library, this.#handle)));
  }

  /** Ends the sequence of every row, returns the steps that the model still owes, and starts again. */
  finish(): Float32Array {
    const [library, handle] = [this.#library, this.#handle];
    return new Float32Array(library.scope(() => library.collect(4, (...to) => library.c.recurra_stream_finish(handle, ...to))));
  }

  /** Returns one row to the initial state, or all of them. */
  reset(row?: number): void {
    this.#call(({ c }, handle) =>
      row === undefined ? c.recurra_stream_reset(handle) : c.recurra_stream_reset_row(handle, this.#row(row)),
    );
  }

  /** The ports of a row's state, and the addresses of their names. */
  #states(): [Port[], number[]] {
    const library = this.#library;
    const addresses = library.list((index) => library.c.recurra_stream_state(this.#handle, index));
    return [addresses.map((port) => readPort(library, port)), addresses.map((port) => library.read(port, 1)[0])];
  }

  /** A copy of all that a row remembers, as arrays by name. */
  getState(row = 0): Record<string, Tensor> {
    const [library, [ports, names]] = [this.#library, this.#states()];
    const read = (port: Port, index: number): [string, Tensor] => {
      const [type, shape] = [Number(port.type === "int64"), port.shape as number[]];
      const length = shape.reduce((product, size) => product * size, 1);
      const data = library.zeros(8 * length);
      const array = library.putWords([names[index], type, data, length]);
      library.check(library.c.recurra_stream_get_state(this.#handle, this.#row(row), array, 1));
      return [port.name, { data: readValues(library, type, data, length), shape }];
    };
    return library.scope(() => Object.fromEntries(ports.map(read)));
  }

  /** Replaces some of those arrays. The others stay as they are. */
  setState(arrays: Record<string, TensorLike>, row = 0): void {
    this.#call((library, handle) => {
      const words = inputWords(library, ...this.#states(), arrays);
      return library.c.recurra_stream_set_state(handle, this.#row(row), library.putWords(words), words.length / 6);
    });
  }

  /** The state of one row, or of all, as the bytes of a safetensors file. Every binding reads and writes the same. */
  saveState(row?: number): Uint8Array {
    const [library, { c }, handle] = [this.#library, this.#library, this.#handle];
    const save = (...to: number[]): number =>
      row === undefined ? c.recurra_stream_save(handle, ...to) : c.recurra_stream_save_row(handle, this.#row(row), ...to);
    return new Uint8Array(library.scope(() => library.collect(1, save)));
  }

  /** Goes on from what a stream of the same model saved. With a `row`, only that one does, from their row `source`. */
  loadState(bytes: Uint8Array, row?: number, source = 0): void {
    if (!(bytes instanceof Uint8Array)) throw new TypeError("a state must be a Uint8Array");
    if (row === undefined && source !== 0) throw new TypeError("a source needs a row");
    this.#call((library, handle) => {
      const saved = [library.put(bytes), bytes.length];
      if (row === undefined) return library.c.recurra_stream_restore(handle, ...saved);
      return library.c.recurra_stream_restore_row(handle, this.#row(row), ...saved, whole("the source", source));
    });
  }

  /** Another stream that goes on from where this one is. */
  copy(): Stream {
    const [library, handle] = [this.#library, this.#handle];
    return library.scope(() => new Stream(library, library.result((place) => library.c.recurra_stream_copy(handle, place))));
  }

  /** Frees its memory now. Otherwise the garbage collector does. */
  free(): void {
    if (!this.#library.registry.unregister(this)) return;
    this.#library.scope(releaser(this.#library, this.#own, [this.#input, this.#output]));
    this.#own = 0;
  }
}
