// What every kernel has: a table of tokens, and an arena of scratch in which its parameters give places.

// The table has an entry for each row's state, and then one for each step of each row, step by step.
struct Token {
    // Its places in the arrays that are read and written, or NOWHERE.
    source: u32,
    destination: u32,
    flags: u32,
    attention: f32,
}

const NOWHERE = 0xffffffffu;
// It is not padding.
const REAL = 1u;
// It starts from a zero state.
const RESET = 2u;
// Its output is `h`, and not zeros.
const SHOWN = 4u;

@group(0) @binding(1) var<storage, read> tokens: array<Token>;
@group(0) @binding(2) var<storage, read_write> arena: array<f32>;
