// `W x` for every token of a chunk. A workgroup takes 64 tokens by 64 columns, and each thread four by four of them.

const SIDE = 16u;
// Quads in one slab of the sum: each thread then fetches one of each factor.
const SLAB = 4u;

var<workgroup> inputs: array<array<vec4<f32>, TILE_ROWS>, SLAB>;
var<workgroup> weights: array<array<vec4<f32>, TILE_UNITS>, SLAB>;

fn store(token: u32, first: u32, sums: vec4<f32>) {
    for (var index = 0u; index < 4; index++) {
        let column = first + index * SIDE;
        if token < call.rows * call.steps && column < INPUT.columns {
            let at = call.products + token * INPUT.columns + column;
            var sum = sums[index];
            if BIASED { sum += vectors[column]; }
            if ADDS { sum += arena[at]; }
            arena[at] = sum;
        }
    }
}

@compute @workgroup_size(SIDE * SIDE)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let corner = group.xy * vec2(TILE_UNITS, TILE_ROWS);
    let x = thread % SIDE;
    let y = thread / SIDE;
    // Beyond an edge it fetches the last again, for sums that are not stored.
    let token = min(corner.y + thread / SLAB, call.rows * call.steps - 1);
    let column = min(corner.x + thread % TILE_UNITS, INPUT.columns - 1);

    var sums = mat4x4<f32>();
    for (var first = 0u; first < quads(INPUT); first += SLAB) {
        let quad = first + thread / TILE_UNITS;
        let fetched = widen(stored(INPUT, min(quad, quads(INPUT) - 1), column));
        weights[thread / TILE_UNITS][thread % TILE_UNITS] = select(vec4(0.0), fetched, quad < quads(INPUT));
        inputs[thread % SLAB][thread / SLAB] = terms(call.inputs + token * INPUT.depth, INPUT.depth, first + thread % SLAB);
        workgroupBarrier();
        for (var q = 0u; q < SLAB; q++) {
            let w = mat4x4(weights[q][x], weights[q][x + SIDE], weights[q][x + 2 * SIDE], weights[q][x + 3 * SIDE]);
            sums[0] = add_quads(sums[0], w, inputs[q][y]);
            sums[1] = add_quads(sums[1], w, inputs[q][y + SIDE]);
            sums[2] = add_quads(sums[2], w, inputs[q][y + 2 * SIDE]);
            sums[3] = add_quads(sums[3], w, inputs[q][y + 3 * SIDE]);
        }
        workgroupBarrier();
    }
    store(corner.y + y, corner.x + x, sums[0]);
    store(corner.y + y + SIDE, corner.x + x, sums[1]);
    store(corner.y + y + 2 * SIDE, corner.x + x, sums[2]);
    store(corner.y + y + 3 * SIDE, corner.x + x, sums[3]);
}
