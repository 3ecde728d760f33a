// One phase of one step. A workgroup takes 32 units of 16 rows, and each thread all gates of one unit in four rows.

const THREADS = TILE_UNITS * TILE_ROWS / 4;
// Quads in one slab of the sum: each thread then fetches one of the operand.
const SLAB = THREADS / TILE_ROWS;

var<workgroup> operands: array<array<vec4<f32>, SLAB>, TILE_ROWS>;

fn run(phase: Phase, group: vec2<u32>, thread: u32) {
    let unit = group.x * TILE_UNITS + thread % TILE_UNITS;
    let y = thread / TILE_UNITS * 4;
    // Beyond an edge it takes the last again, for sums that are not used.
    let start = operand(phase, call.step, min(group.y * TILE_ROWS + thread / SLAB, call.rows - 1));

    var sums = mat4x4<f32>();
    for (var first = 0u; first < quads(phase.matrix); first += SLAB) {
        operands[thread / SLAB][thread % SLAB] = terms(start, phase.matrix.depth, first + thread % SLAB);
        workgroupBarrier();
        for (var q = 0u; q < min(SLAB, quads(phase.matrix) - first); q++) {
            let weights = gate_weights(phase, first + q, min(unit, phase.units - 1));
            sums[0] = add_quads(sums[0], weights, operands[y][q]);
            sums[1] = add_quads(sums[1], weights, operands[y + 1][q]);
            sums[2] = add_quads(sums[2], weights, operands[y + 2][q]);
            sums[3] = add_quads(sums[3], weights, operands[y + 3][q]);
        }
        workgroupBarrier();
    }
    for (var index = 0u; index < 4; index++) {
        let row = group.y * TILE_ROWS + y + index;
        if unit < phase.units && row < call.rows {
            finish(phase, call.step, row, unit, sums[index]);
        }
    }
}

@compute @workgroup_size(THREADS)
fn first(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    run(FIRST, group.xy, thread);
}

@compute @workgroup_size(THREADS)
fn last(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    run(LAST, group.xy, thread);
}
