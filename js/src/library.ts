// Calling the C interface (crates/c/include/recurra.h) in a WebAssembly module.
//
// There a pointer, a size and an enum are each a word of four bytes. A worklet has no TextEncoder or TextDecoder.

/** The kinds of failure, in the order of their statuses. */
const CODES = ["invalid", "unsupported", "io", "damaged", "out-of-memory", "internal", "too-large"] as const;

/** A failure that the engine reports. Its message names the cause. */
export class RecurraError extends Error {
  override name = "RecurraError";

  constructor(
    readonly code: (typeof CODES)[number],
    message: string,
  ) {
    super(message);
  }
}

/** Checks a count or an index, which WebAssembly would otherwise wrap or round. */
export function whole(what: string, value: number, least = 0): number {
  if (Number.isInteger(value) && value >= least && value < 2 ** 31) return value;
  throw new RangeError(`${what} must be a whole number from ${least} on, and not ${value}`);
}

/** Refuses a misspelt option, which would otherwise be ignored. */
export function checkKeys(options: object, known: readonly string[]): void {
  if (typeof options !== "object" || options === null) throw new TypeError(`expected options by name: ${known.join(", ")}`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown !== undefined) throw new TypeError(`there is no option ${unknown}; there are ${known.join(", ")}`);
}

/** The engine's messages spell options as C does. */
function respelt(message: string): string {
  const options = /`(?:batch_first|keras_(?:options|backend|version)|model_rate)`/g;
  return message.replace(options, (name) => name.replace(/_(.)/, (_, letter: string) => letter.toUpperCase()));
}

type Functions = Record<`recurra_${string}`, (...words: number[]) => number>;

/** An instance of the module. Each model has its own, so the garbage collector frees its weights. */
export class Library {
  readonly c: Functions;
  /** Frees the streams that are no longer used. */
  readonly registry = new FinalizationRegistry<() => void>((free) => this.#hasTrapped || free());
  #memory: WebAssembly.Memory;
  #words = new Uint32Array();
  /** The addresses and sizes of what lasts until the end of a scope. */
  #temporary: [number, number][] = [];
  #hasTrapped = false;

  constructor(instance: WebAssembly.Instance) {
    this.c = instance.exports as unknown as Functions;
    this.#memory = instance.exports.memory as WebAssembly.Memory;
  }

  /** Any call may grow the memory, which empties every earlier view of it. */
  get words(): Uint32Array {
    if (this.#words.length === 0) this.#words = new Uint32Array(this.#memory.buffer);
    return this.#words;
  }

  get buffer(): ArrayBuffer {
    return this.words.buffer as ArrayBuffer;
  }

  /** Throws unless a call succeeded. */
  check(status: number): void {
    if (status === 0) return;
    throw new RecurraError(CODES[status - 1] ?? "internal", respelt(this.text(this.c.recurra_error_message())));
  }

  /** The error to give for one that a call threw. WebAssembly cannot unwind, so nothing can be trusted after a trap. */
  explain(error: unknown): unknown {
    this.#hasTrapped ||= error instanceof WebAssembly.RuntimeError;
    if (!this.#hasTrapped) return error;
    return new RecurraError("internal", "the engine ran out of memory or has a fault; load the model again");
  }

  assertSound(): void {
    if (this.#hasTrapped) throw this.explain(undefined);
  }

  /** Runs `body`, and then frees the temporary memory that it asked for. */
  scope<T>(body: () => T): T {
    this.assertSound();
    const start = this.#temporary.length;
    try {
      return body();
    } catch (error) {
      throw this.explain(error);
    } finally {
      for (const [address, bytes] of this.#temporary.splice(start)) {
        if (!this.#hasTrapped) this.c.recurra_deallocate(address, bytes);
      }
    }
  }

  allocate(bytes: number): number {
    const address = bytes < 2 ** 31 ? this.c.recurra_allocate(bytes) >>> 0 : 0;
    if (address === 0) throw new RecurraError("out-of-memory", `${bytes} bytes do not fit in the module's memory`);
    return address;
  }

  /** Temporary zeros. */
  zeros(bytes: number): number {
    const address = this.allocate(bytes);
    this.#temporary.push([address, bytes]);
    return address;
  }

  /** A temporary copy of an array, with so many zeros after it. */
  put(array: ArrayBufferView, spare = 0): number {
    const address = this.zeros(array.byteLength + spare);
    new Uint8Array(this.buffer, address).set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
    return address;
  }

  putWords(words: readonly number[]): number {
    const address = this.zeros(4 * words.length);
    this.words.set(words, address / 4);
    return address;
  }

  putText(text: string | undefined): number {
    if (text === undefined) return 0;
    if (typeof text !== "string" || text.includes("\0")) throw new TypeError(`expected text with no zero in it: ${text}`);
    const pieces = encodeURIComponent(text).match(/%..|./g) ?? [];
    const byte = (piece: string): number => (piece.length > 1 ? Number.parseInt(piece.slice(1), 16) : piece.charCodeAt(0));
    return this.put(Uint8Array.from(pieces, byte), 1);
  }

  /** The `count` words at an address. */
  read(address: number, count: number): number[] {
    return Array.from(this.words.subarray(address >>> 2, (address >>> 2) + count));
  }

  text(address: number): string {
    const bytes = new Uint8Array(this.buffer, address >>> 0);
    const escaped = (byte: number): string => `%${byte.toString(16).padStart(2, "0")}`;
    return decodeURIComponent(Array.from(bytes.subarray(0, bytes.indexOf(0)), escaped).join(""));
  }

  /** The word that a call writes to its last argument. */
  result(call: (place: number) => number): number {
    const place = this.zeros(4);
    this.check(call(place));
    return this.words[place / 4];
  }

  /** The addresses that `pick` gives for each index, up to its first null. */
  list(pick: (index: number) => number): number[] {
    const addresses: number[] = [];
    for (let address = pick(0); address !== 0; address = pick(addresses.length)) addresses.push(address);
    return addresses;
  }

  /** Asks `fill` for its length, and then for a copy of its values, which have `size` bytes each. */
  collect(size: number, fill: (buffer: number, capacity: number, length: number) => number): ArrayBuffer {
    const length = this.result((place) => fill(0, 0, place));
    const buffer = this.zeros(size * length);
    this.result((place) => fill(buffer, length, place));
    return this.buffer.slice(buffer, buffer + size * length);
  }
}
