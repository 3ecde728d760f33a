// @ts-check
// Runs a test program that was built for wasm32-unknown-unknown. It cannot print, so a failure is a trap, and the
// panic's message has to be found in its memory.
const program = new WebAssembly.Module(require("node:fs").readFileSync(process.argv[2]));
const { main, memory } = /** @type {{main: Function, memory: WebAssembly.Memory}} */ (
  new WebAssembly.Instance(program).exports
);
try {
  process.exitCode = main(0, 0);
} catch (trap) {
  const bytes = Buffer.from(memory.buffer);
  const start = bytes.lastIndexOf("thread 'main'");
  if (start >= 0) console.error(bytes.toString("latin1", start, start + 2000).split(/[^\n -~]/)[0]);
  throw trap;
}
