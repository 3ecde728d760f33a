// Reading files, and compiling the engine once. Node and browsers differ only in how they read a path or a URL.

import { RecurraError } from "./library.js";
import { asView, type Bytes, type LoadOptions, Model } from "./model.js";

/** A file: its bytes, a `File`, a response, its URL or, in Node, its path. */
export type Source = Bytes | Blob | Response | URL | string;

/** The `core` reads ONNX, amp and packed files. The larger build for `all` also reads Keras's, TFLite's and PyTorch's. */
export type Build = "core" | "all";

/** @internal */
export class Loader {
  #modules = new Map<Build, Promise<WebAssembly.Module>>();

  /** `own` gives the place of each of the package's modules. It is not called early, as a worklet has no URL. */
  constructor(
    readonly open: (place: URL | string) => Promise<Response | Bytes>,
    readonly own: Record<Build, () => URL>,
  ) {}

  async read(source: Source): Promise<ArrayBufferView> {
    const file = typeof source === "string" || source instanceof URL ? await this.open(source) : source;
    if (file instanceof Response && !file.ok) throw new Error(`cannot fetch ${file.url}: the status is ${file.status}`);
    return asView(file instanceof Response || file instanceof Blob ? await file.arrayBuffer() : file);
  }

  /** One that fails is tried again by the next call. */
  async compile(build: Build, source?: Source): Promise<WebAssembly.Module> {
    if (!Object.hasOwn(this.own, build)) throw new TypeError(`the build must be "core" or "all", and not ${build}`);
    const known = source === undefined && this.#modules.get(build);
    const module = known || this.read(source ?? this.own[build]()).then((bytes) => WebAssembly.compile(bytes as BufferSource));
    this.#modules.set(build, module);
    return module.catch((error) => {
      if (this.#modules.get(build) === module) this.#modules.delete(build);
      throw error;
    });
  }

  /** Only the larger build can tell whether a file that the core refuses is a model, or what is wrong with it. */
  async load(source: Source, options: LoadOptions): Promise<{ model: Model; module: WebAssembly.Module; file: ArrayBufferView }> {
    const [first, file] = await Promise.all([this.compile(this.#modules.has("all") ? "all" : "core"), this.read(source)]);
    const within = async (module: WebAssembly.Module) => ({ model: new Model(await WebAssembly.instantiate(module), file, options), module, file });
    return within(first).catch(async (refusal) => {
      if (!(refusal instanceof RecurraError)) throw refusal;
      const all = await this.compile("all").catch((cause) => {
        throw new RecurraError(refusal.code, `${refusal.message}; and the build for other formats did not load: ${cause.message}`);
      });
      if (all === first) throw refusal;
      return within(all);
    });
  }
}
