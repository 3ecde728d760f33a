// Arrays by name, on their way into and out of the module.

import { type Library, whole } from "./library.js";

/** Values in row-major order. Integers and flags of any width are 64-bit integers. */
export interface Tensor {
  data: Float32Array | BigInt64Array;
  shape: number[];
}

type Values = ArrayLike<number> | ArrayLike<bigint>;

/** An array with its shape, values that can have only one of the port's shapes, or a number. They are converted. */
export type TensorLike = { data: Values; shape: readonly number[] } | Values | number | bigint;

/** An input or an output of a model, or one row of a stream's state. */
export interface Port {
  name: string;
  type: "float32" | "int64";
  /** A size is null where a run chooses it, and the whole shape is if even its length is open. */
  shape: (number | null)[] | null;
  /** Whether a run must be given it. */
  required: boolean;
}

/** @internal Reads a RecurraPort. */
export function readPort(library: Library, address: number): Port {
  const [name, type, shape, rank, required] = library.read(address, 5);
  return {
    name: library.text(name),
    type: type === 0 ? "float32" : "int64",
    shape: shape === 0 ? null : library.read(shape, rank).map((size) => (size < 2 ** 31 ? size : null)),
    required: (required & 0xff) !== 0,
  };
}

function onlyShape({ name, shape }: Port, count: number): number[] {
  const open = shape?.filter((size) => size === null).length ?? 2;
  if (open > 1 && count !== 1) throw new TypeError(`${name} may have several shapes, so give it as { data, shape }`);
  const fixed = (shape ?? []).reduce<number>((product, size) => product * (size ?? 1), 1);
  return (shape ?? []).map((size) => size ?? Math.ceil(count / Math.max(fixed, 1)));
}

/** @internal Whether it is a typed array of integers. */
export function holdsIntegers(given: TensorLike): boolean {
  const values = typeof given === "object" && given !== null && "data" in given ? given.data : given;
  return ArrayBuffer.isView(values) && /Int|Uint/.test(Object.prototype.toString.call(values));
}

function converted({ name, type }: Port, values: Values): Tensor["data"] {
  if (values instanceof (type === "float32" ? Float32Array : BigInt64Array)) return values as Tensor["data"];
  const list = typeof values?.length === "number" ? Array.from<number | bigint>(values) : [undefined];
  // An array of floats would round any finite number that is too large for it to infinity.
  const fits = (value: unknown): boolean =>
    typeof value === "bigint"
      ? BigInt.asIntN(64, value) === value
      : typeof value === "number" &&
        (type === "int64" ? Number.isSafeInteger(value) : Number.isFinite(Math.fround(value)) === Number.isFinite(value));
  if (!list.every(fits)) throw new TypeError(`${name} must be a flat array of ${type} values`);
  return type === "float32" ? Float32Array.from(list, Number) : BigInt64Array.from(list as bigint[], BigInt);
}

/** @internal The words of a RecurraInput for each of the `arrays`. The names of the ports are at these `addresses`. */
export function inputWords(
  library: Library,
  ports: readonly Port[],
  addresses: readonly number[],
  arrays: Record<string, TensorLike>,
): number[] {
  return Object.entries(arrays).flatMap(([name, given]) => {
    const index = ports.findIndex((port) => port.name === name);
    if (index < 0) throw new TypeError(`there is no ${name}; there are ${ports.map((port) => port.name).join(", ")}`);
    const [port, array] = [ports[index], typeof given === "object" && given !== null ? given : ([given] as Values)];
    const data = converted(port, "data" in array ? array.data : array);
    const shape = "data" in array ? array.shape.map((size) => whole("a size", size)) : onlyShape(port, data.length);
    const type = Number(port.type === "int64");
    return [addresses[index], type, library.putWords(shape), shape.length, library.put(data), data.length];
  });
}

/** @internal Copies `length` values of a RecurraType out of the module. */
export function readValues(library: Library, type: number, address: number, length: number): Tensor["data"] {
  const copy = library.buffer.slice(address, address + length * (type === 0 ? 4 : 8));
  return type === 0 ? new Float32Array(copy) : new BigInt64Array(copy);
}
