// Moves rows between the arena, where they are dense, and one window of an array, where the table has their places.

struct Transfer {
    mode: u32,
    // The first entry of the table, the values in a row, and the first row's place in the arena.
    entry: u32,
    width: u32,
    dense: u32,
    // A row starts at `base + place * scale`, counted from the window's start. That wraps around for rows before it.
    base: u32,
    scale: u32,
    window_len: u32,
}

const CLEAR = 0u;
const GATHER = 1u;
const SCATTER = 2u;
const ADD = 3u;

@group(0) @binding(0) var<uniform> call: Transfer;
@group(1) @binding(0) var<storage, read_write> window: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let token = tokens[call.entry + id.y];
    let place = select(token.destination, token.source, call.mode == GATHER);
    let dense = call.dense + id.y * call.width + id.x;
    let at = call.base + place * call.scale + id.x;
    if id.x >= call.width {
        return;
    }
    if call.mode == CLEAR || (call.mode == GATHER && place == NOWHERE) {
        arena[dense] = 0.0;
    } else if place != NOWHERE && at < call.window_len {
        let shown = select(0.0, arena[dense], (token.flags & SHOWN) != 0);
        switch call.mode {
            case GATHER { arena[dense] = window[at]; }
            case SCATTER { window[at] = shown; }
            default { window[at] += shown; }
        }
    }
}
