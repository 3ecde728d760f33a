// @ts-check
// One stack with random weights, as a PyTorch state dict in safetensors and as an ONNX graph.

/** @typedef {{cell: string, input: number, hidden: number, layers: number, dirs: number, batch: number, steps: number}} Shape */
/** @typedef {Record<"weight_ih" | "weight_hh" | "bias_ih" | "bias_hh", Float32Array>} Slot */

let seed = 1;

/** @type {(length: number, bound: number) => Float32Array} */
export const random = (length, bound) =>
  Float32Array.from({ length }, () => {
    seed = (seed * 48271) % 2147483647;
    return (seed / 2147483647 - 0.5) * 2 * bound;
  });

/** @type {(values: Float32Array) => Buffer} */
const raw = (values) => Buffer.from(values.buffer, values.byteOffset, values.byteLength);

/**
 * The weights of each direction of each layer.
 * @param {Shape} shape
 * @returns {Slot[][]}
 */
export function weights({ cell, input, hidden, layers, dirs }) {
  /** @type {(columns: number) => Float32Array} */
  const matrix = (columns) => random((cell === "lstm" ? 4 : 3) * hidden * columns, hidden ** -0.5);
  return Array.from({ length: layers }, (_, layer) =>
    Array.from({ length: dirs }, () => ({
      weight_ih: matrix(layer ? dirs * hidden : input),
      weight_hh: matrix(hidden),
      bias_ih: matrix(1),
      bias_hh: matrix(1),
    })),
  );
}

/** @type {(layers: Slot[][]) => Buffer} */
export function safetensors(layers) {
  /** @type {Record<string, object>} */
  const header = {};
  const parts = [];
  let end = 0;
  for (const [layer, slots] of layers.entries()) {
    for (const [direction, slot] of slots.entries()) {
      for (const [name, values] of Object.entries(slot)) {
        const rows = slot.bias_ih.length;
        const shape = name.startsWith("bias") ? [rows] : [rows, values.length / rows];
        const offsets = [end, end + values.byteLength];
        end += values.byteLength;
        header[`${name}_l${layer}${direction ? "_reverse" : ""}`] = { dtype: "F32", shape, data_offsets: offsets };
        parts.push(raw(values));
      }
    }
  }
  const text = Buffer.from(JSON.stringify(header));
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(text.length)).buffer), text, ...parts]);
}

/** @type {(value: number) => number[]} */
const varint = (value) => (value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))]);

/**
 * A message of Protocol Buffers, from the tags and values of its fields.
 * @param {[number, number | string | Buffer][]} fields
 * @returns {Buffer}
 */
function message(...fields) {
  const parts = fields.flatMap(([tag, value]) => {
    if (typeof value === "number") return [Buffer.from([...varint(tag * 8), ...varint(value)])];
    const bytes = typeof value === "string" ? Buffer.from(value) : value;
    return [Buffer.from([...varint(tag * 8 + 2), ...varint(bytes.length)]), bytes];
  });
  return Buffer.concat(parts);
}

/** @type {<T>(tag: number, values: T[]) => [number, T][]} */
const repeated = (tag, values) => values.map((value) => [tag, value]);

/**
 * It takes `x0` and each state, and gives `y` and each state with `new_` before its name. Only a stack of one direction
 * may have several layers.
 * @param {Shape} shape
 * @param {Slot[][]} layers
 * @returns {{file: Buffer, states: string[]}}
 */
export function onnx({ cell, input, hidden, dirs, batch, steps }, layers) {
  const [isLstm, order] = cell === "lstm" ? [true, [0, 3, 1, 2]] : [false, [1, 0, 2]];
  const rows = order.length * hidden;
  /** @type {(name: string, dims: number[], tensors: Float32Array[]) => Buffer} */
  const stored = (name, dims, tensors) => {
    const runs = tensors.flatMap((values) => {
      const run = values.length / order.length;
      return order.map((gate) => raw(values.subarray(gate * run, (gate + 1) * run)));
    });
    return message(...repeated(1, dims), [2, 1], [8, name], [9, Buffer.concat(runs)]);
  };
  /** @type {(name: string, dims: number[]) => Buffer} */
  const port = (name, dims) => {
    const shape = message(...repeated(1, dims.map((size) => message([1, size]))));
    return message([1, name], [2, message([1, message([1, 1], [2, shape])])]);
  };

  const [nodes, constants, states] = /** @type {[Buffer[], Buffer[], string[]]} */ ([[], [], []]);
  for (const [n, slots] of layers.entries()) {
    const [own, y] = [isLstm ? [`h${n}`, `c${n}`] : [`h${n}`], n + 1 < layers.length ? `y${n}` : "y"];
    const attributes = [
      message([1, "hidden_size"], [20, 2], [3, hidden]),
      message([1, "direction"], [20, 3], [4, dirs === 2 ? "bidirectional" : "forward"]),
      ...(isLstm ? [] : [message([1, "linear_before_reset"], [20, 2], [3, 1])]),
    ];
    const operands = repeated(1, [`x${n}`, `W${n}`, `R${n}`, `B${n}`, "", ...own]);
    const results = repeated(2, [y, ...own.map((name) => `new_${name}`)]);
    nodes.push(message(...operands, ...results, [4, isLstm ? "LSTM" : "GRU"], ...repeated(5, attributes)));
    if (y !== "y") {
      nodes.push(message([1, y], [2, `x${n + 1}`], [4, "Squeeze"], [5, message([1, "axes"], [20, 7], [8, 1])]));
    }
    constants.push(
      stored(`W${n}`, [dirs, rows, n ? hidden : input], slots.map((slot) => slot.weight_ih)),
      stored(`R${n}`, [dirs, rows, hidden], slots.map((slot) => slot.weight_hh)),
      stored(`B${n}`, [dirs, 2 * rows], slots.flatMap((slot) => [slot.bias_ih, slot.bias_hh])),
    );
    states.push(...own);
  }
  const inputs = [port("x0", [steps, batch, input]), ...states.map((name) => port(name, [dirs, batch, hidden]))];
  const outputs = [port("y", [steps, dirs, batch, hidden]), ...states.map((name) => port(`new_${name}`, [dirs, batch, hidden]))];
  const graph = message(...repeated(1, nodes), [2, "stack"], ...repeated(5, constants), ...repeated(11, inputs), ...repeated(12, outputs));
  return { file: message([1, 7], [7, graph], [8, message([2, 12])]), states };
}
