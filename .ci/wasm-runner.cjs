// Runs a test program that was built for wasm32-unknown-unknown. It cannot print, so a failure is a trap, whose stack
// names the test.
Error.stackTraceLimit = 40;
const program = new WebAssembly.Module(require("node:fs").readFileSync(process.argv[2]));
process.exit(new WebAssembly.Instance(program).exports.main(0, 0));
