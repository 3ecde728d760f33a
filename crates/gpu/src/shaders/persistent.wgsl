// Every step of a chunk, for a few rows. Each thread keeps the first KEPT quads of one column of R in its registers.
//
// A unit of a row belongs to one thread throughout, so only workgroup memory passes between threads.

var<private> kept: array<Quad, KEPT>;
// For each phase and row. They are scalars, as a write to part of a vector may rewrite it all.
var<workgroup> operands: array<f32, PHASES * TILE_ROWS * DEPTH>;
var<workgroup> sums: array<array<f32, THREADS>, TILE_ROWS>;

fn operand_quad(start: u32, quad: u32) -> vec4<f32> {
    let at = start + 4 * quad;
    return vec4(operands[at], operands[at + 1], operands[at + 2], operands[at + 3]);
}

fn run(phase: Phase, step: u32, first_row: u32, thread: u32) {
    let first = phase.first_gate * phase.units;
    if thread >= first && thread < first + phase.gates * phase.units {
        for (var row = 0u; row < TILE_ROWS; row++) {
            let start = (phase.index * TILE_ROWS + row) * DEPTH;
            var sum = 0.0;
            if !is_projection(phase) {
                sum = multiply_kept(start);
            }
            for (var quad = select(KEPT, 0u, is_projection(phase)); quad < quads(phase.matrix); quad++) {
                sum = add_quad(sum, widen(stored(phase.matrix, quad, thread)), operand_quad(start, quad));
            }
            sums[row][thread] = sum;
        }
    }
    workgroupBarrier();
    for (var item = thread; item < min(TILE_ROWS, call.rows - first_row) * phase.units; item += THREADS) {
        let row = item / phase.units;
        let unit = item % phase.units;
        // Gates that the phase lacks get the sum of its last, and do not use it.
        let at = first + unit + min(vec4(0u, 1, 2, 3), vec4(phase.gates - 1)) * phase.units;
        let gates = vec4(sums[row][at.x], sums[row][at.y], sums[row][at.z], sums[row][at.w]);
        let next = (phase.index + 1) % PHASES;
        operands[(next * TILE_ROWS + row) * DEPTH + unit] = finish(phase, step, first_row + row, unit, gates);
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let first_row = group.y * TILE_ROWS;
    keep(min(thread, COLUMNS - 1));
    for (var item = thread; item < PHASES * TILE_ROWS * DEPTH; item += THREADS) {
        let row = item / DEPTH;
        var value = 0.0;
        if row < min(TILE_ROWS, call.rows - first_row) && item % DEPTH < STATE {
            value = arena[previous(0, first_row + row) + item % DEPTH];
        }
        operands[item] = value;
    }
    workgroupBarrier();
    for (var step = 0u; step < call.steps; step++) {
        run(FIRST, step, first_row, thread);
        if PHASES > 1 {
            run(LAST, step, first_row, thread);
        }
    }
}
