// @ts-check
// The JavaScript side of the module in `src/lib.rs`. It needs only WebAssembly, so it runs in a page, a worklet or Node.

/**
 * @typedef {object} Exports
 * @property {WebAssembly.Memory} memory
 * @property {(len: number) => number} bytes
 * @property {(rows: number, whole: number) => number} open
 * @property {(len: number) => number} input
 * @property {() => number} process
 * @property {() => number} output
 */

/**
 * Loads a model, and gives a function that takes it through a block of `[steps, rows, features]`, carrying its state.
 * The result is a view of the module's memory, which the next call overwrites.
 *
 * With `whole`, each block is a sequence of its own. That suits graphs and models that look ahead, which cannot stream.
 *
 * @param {WebAssembly.Module} module
 * @param {Uint8Array | ArrayBuffer} file
 * @param {{rows?: number, whole?: boolean}} options
 * @returns {Promise<(block: Float32Array) => Float32Array>}
 */
export async function open(module, file, { rows = 1, whole = false } = {}) {
  const wasm = /** @type {Exports} */ ((await WebAssembly.instantiate(module)).exports);
  /** @type {(address: number) => number} */
  const offset = (address) => {
    if (address === 0) throw new RangeError("the data does not fit in the module's memory");
    return address >>> 0;
  };
  // Any call may grow the memory and detach its buffer, so each address is taken before the buffer is.
  /** @type {(len: number, address?: number) => Uint8Array} */
  const bytes = (len, address = wasm.bytes(len)) => new Uint8Array(wasm.memory.buffer, offset(address), len);
  /** @type {(len: number, address: number) => Float32Array} */
  const floats = (len, address) => new Float32Array(wasm.memory.buffer, offset(address), len);
  /** @type {(count: number) => number} */
  const checked = (count) => {
    if (count >= 0) return count;
    // A worklet may have no TextDecoder.
    const escapes = Array.from(bytes(~count), (byte) => `%${byte.toString(16).padStart(2, "0")}`);
    throw new Error(decodeURIComponent(escapes.join("")));
  };

  bytes(file.byteLength).set(new Uint8Array(file));
  checked(wasm.open(rows, Number(whole)));
  return (block) => {
    if (!(block instanceof Float32Array)) throw new TypeError("a block must be a Float32Array");
    floats(block.length, wasm.input(block.length)).set(block);
    return floats(checked(wasm.process()), wasm.output());
  };
}
