// The package in Node.

import { readFile } from "node:fs/promises";
import { type Build, Loader, type Source } from "./loader.js";
import type { LoadOptions, Model } from "./model.js";

export * from "./exports.js";

const loader = new Loader(
  (place) => (/^https?:/.test(String(place)) ? fetch(place) : readFile(place)),
  { core: () => new URL("recurra.wasm", import.meta.url), all: () => new URL("recurra-all.wasm", import.meta.url) },
);

/** Loads a model of any format. */
export async function load(source: Source, options: LoadOptions = {}): Promise<Model> {
  return (await loader.load(source, options)).model;
}

/** The compiled engine, for `loadSync`. With a `source`, this and later loads take that build from there. */
export function compile(build: Build = "core", source?: Source): Promise<WebAssembly.Module> {
  return loader.compile(build, source);
}
