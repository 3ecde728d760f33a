// @ts-check
// The JavaScript side of the module in `src/lib.rs`. It needs only WebAssembly, so it runs in a page, a worklet or Node.

/**
 * @typedef {object} Exports
 * @property {WebAssembly.Memory} memory
 * @property {(len: number) => number} bytes
 * @property {(rows: number) => number} open
 * @property {(len: number) => number} input
 * @property {() => number} process
 * @property {() => number} output
 */

/**
 * Loads a model, and returns a function that takes it through a block of `[steps, rows, features]`, carrying its state.
 * The result is a view of the module's memory, which the next call overwrites.
 *
 * @param {WebAssembly.Module} module
 * @param {Uint8Array} file
 * @param {number} rows
 * @returns {(block: Float32Array) => Float32Array}
 */
export function open(module, file, rows = 1) {
  const wasm = /** @type {Exports} */ (new WebAssembly.Instance(module).exports);
  // Any call may grow the memory and detach its buffer, so each address is taken before the buffer is.
  /** @type {(len: number, address?: number) => Uint8Array} */
  const bytes = (len, address = wasm.bytes(len)) => new Uint8Array(wasm.memory.buffer, address >>> 0, len);
  /** @type {(len: number, address: number) => Float32Array} */
  const floats = (len, address) => new Float32Array(wasm.memory.buffer, address >>> 0, len);
  /** @type {(count: number) => number} */
  const checked = (count) => {
    if (count < 0) throw new Error(new TextDecoder().decode(bytes(~count)));
    return count;
  };

  bytes(file.length).set(file);
  checked(wasm.open(rows));
  return (block) => {
    floats(block.length, wasm.input(block.length)).set(block);
    return floats(checked(wasm.process()), wasm.output());
  };
}
