// What the package gives everywhere.

export { RecurraError } from "./library.js";
export type { Build, Source } from "./loader.js";
export { type Bytes, type LoadOptions, loadSync, Model } from "./model.js";
export { Stream, type StreamOptions } from "./stream.js";
export type { Port, Tensor, TensorLike } from "./tensor.js";

declare const PACKAGE_VERSION: string;
/** The version of the library. */
export const version: string = PACKAGE_VERSION;
