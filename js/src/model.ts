// Loading, describing and running a model.

import { checkKeys, Library } from "./library.js";
import { Stream, type StreamOptions } from "./stream.js";
import { holdsIntegers, inputWords, type Port, readPort, readValues, type Tensor, type TensorLike } from "./tensor.js";

/** A load that needs one of these fails, with a message that names it. */
export interface LoadOptions {
  /** The type of the weights. Arrays are always float32. */
  dtype?: "f32" | "f16" | "bf32" | "bf16" | "bf16-cell" | "int8";
  /** Runs one recurrent stack alone, by the start of its keys in a checkpoint or by its name in a graph. */
  prefix?: string;
  /** A PyTorch state dict's plain RNN was built with ReLU, or with tanh. It does not record which. */
  relu?: boolean;
  tanh?: boolean;
  /** A state dict's stack takes and gives its rows first in a run. */
  batchFirst?: boolean;
  /** For a Keras file of weights alone, the text of the model's `to_json()`. */
  architecture?: string;
  /** Without that, how its recurrent layer was built: "defaults", or such as "activation=relu". */
  kerasOptions?: string;
  /** The back end to follow where Keras 3's differ. */
  kerasBackend?: "tensorflow" | "jax" | "torch" | "numpy";
  /** The version of Keras to follow where they differ, such as "3.10". */
  kerasVersion?: string;
}

const TEXTS = ["dtype", "prefix", "architecture", "kerasOptions", "kerasBackend", "kerasVersion"] as const;
const FLAGS = ["relu", "tanh", "batchFirst"] as const;

export type Bytes = ArrayBuffer | ArrayBufferView;

/** @internal */
export function asView(bytes: Bytes): ArrayBufferView {
  if (ArrayBuffer.isView(bytes)) return bytes;
  if (typeof bytes?.byteLength !== "number") throw new TypeError("expected the bytes of a file");
  return new Uint8Array(bytes);
}

/** A model with its weights packed. */
export class Model {
  /** Its file's format, such as "onnx" or "nam". */
  readonly format: string;
  /** The rate that it runs at, in hertz, if its file says so or its format has a usual one. */
  readonly sampleRate: number | null;
  /** Whether it models an amplifier or a pedal: its first input is audio, and any others are knobs. */
  readonly isAmp: boolean;
  /** What its file says about it, such as a .nam file's `loudness`. A value that is not text there is JSON. */
  readonly metadata: Readonly<Record<string, string>>;
  /** What the user should know about the load. */
  readonly warnings: readonly string[];
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];

  #library: Library;
  #handle: number;
  #session = 0;
  #inputNames: number[];

  /** @internal */
  constructor(instance: WebAssembly.Instance, file: Bytes, options: LoadOptions) {
    checkKeys(options, [...TEXTS, ...FLAGS]);
    const library = new Library(instance);
    const { c } = library;
    const handle = library.scope(() => {
      const [view, [dtype, prefix, ...keras]] = [asView(file), TEXTS.map((key) => library.putText(options[key]))];
      // A RecurraOptions, whose last two flags share a word.
      const [relu, tanh, batchFirst] = FLAGS.map((key) => (options[key] ? 1 : 0));
      const given = library.putWords([dtype, prefix, relu, ...keras, tanh | (batchFirst << 8), 0, 0, 0]);
      const bytes = library.put(view);
      return library.result((place) => c.recurra_model_from_bytes(bytes, view.byteLength, given, place));
    });
    const each = (pick: (handle: number, index: number) => number): number[] => library.list((index) => pick(handle, index));
    const entry = (key: number): string[] => [library.text(key), library.text(c.recurra_model_metadata(handle, key))];

    [this.#library, this.#handle, this.#inputNames] = [library, handle, each(c.recurra_model_input_name)];
    this.format = library.text(c.recurra_model_format(handle));
    this.sampleRate = c.recurra_model_sample_rate(handle) || null;
    this.isAmp = c.recurra_model_is_amp(handle) !== 0;
    this.metadata = Object.fromEntries(each(c.recurra_model_metadata_key).map(entry));
    this.warnings = library.text(c.recurra_model_warnings(handle)).split("\n").filter(Boolean);
    this.inputs = each(c.recurra_model_input).map((port) => readPort(library, port));
    this.outputs = each(c.recurra_model_output).map((port) => readPort(library, port));
  }

  /** Runs it on arrays by name, and returns new arrays by name. No state is kept. */
  run(inputs: Record<string, TensorLike>): Record<string, Tensor> {
    const [library, { c }] = [this.#library, this.#library];
    if (typeof inputs !== "object" || inputs === null || typeof inputs.length === "number") {
      throw new TypeError(`expected arrays by name, such as { ${this.inputs[0]?.name}: … }`);
    }
    if (this.isAmp && this.sampleRate !== null && Object.values(inputs).some(holdsIntegers)) {
      throw new TypeError("expected audio as floats with full scale at ±1, as the scale of integers is unknown");
    }
    return library.scope(() => {
      this.#session ||= library.result((place) => c.recurra_session_new(this.#handle, 1, 0, 0, place));
      const words = inputWords(library, this.inputs, this.#inputNames, inputs);
      library.check(c.recurra_session_run(this.#session, library.putWords(words), words.length / 6, 0, 0));
      const result = ({ name }: Port, index: number): [string, Tensor] => {
        const [, type, shape, rank, data, length] = library.read(c.recurra_session_result(this.#session, index), 6);
        return [name, { data: readValues(library, type, data, length), shape: library.read(shape, rank) }];
      };
      return Object.fromEntries(this.outputs.map(result));
    });
  }

  /** Makes a stream, which gives the first output block by block and carries the state. */
  stream(options: StreamOptions = {}): Stream {
    return Stream.open(this.#library, this.#handle, options);
  }
}

/** Loads a model without waiting, as a worklet must. A page compiles the `module`, and sends it there with the file. */
export function loadSync(module: WebAssembly.Module, file: Bytes, options: LoadOptions = {}): Model {
  return new Model(new WebAssembly.Instance(module), file, options);
}
