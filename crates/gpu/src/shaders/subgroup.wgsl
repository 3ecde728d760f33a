// One phase of one step of one row. A workgroup takes four units, and shares each one's sum among a quarter of its
// threads. Subgroups have 4 to 128 lanes, in powers of two, so a workgroup is whole subgroups.

const THREADS = 128u;

// For each subgroup and unit.
var<workgroup> partial: array<vec4<f32>, THREADS>;

struct Lane {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) index: u32,
}

fn run(phase: Phase, lane: Lane) {
    let thread = lane.subgroup * lane.size + lane.index;
    let unit = lane.group.x * TILE_UNITS + thread % TILE_UNITS;
    let start = operand(phase, call.step, lane.group.y);

    var sums = vec4(0.0);
    for (var quad = thread / TILE_UNITS; quad < quads(phase.matrix); quad += THREADS / TILE_UNITS) {
        sums = add_quads(sums, gate_weights(phase, quad, min(unit, phase.units - 1)), terms(start, phase.matrix.depth, quad));
    }
    for (var distance = TILE_UNITS; distance < lane.size; distance *= 2) {
        sums += subgroupShuffleXor(sums, distance);
    }
    if lane.index < TILE_UNITS {
        partial[lane.subgroup * TILE_UNITS + lane.index] = sums;
    }
    workgroupBarrier();
    if thread < TILE_UNITS && unit < phase.units {
        for (var subgroup = 1u; subgroup < THREADS / lane.size; subgroup++) {
            sums += partial[subgroup * TILE_UNITS + thread];
        }
        finish(phase, call.step, lane.group.y, unit, sums);
    }
}

@compute @workgroup_size(THREADS)
fn first(lane: Lane) {
    run(FIRST, lane);
}

@compute @workgroup_size(THREADS)
fn last(lane: Lane) {
    run(LAST, lane);
}
