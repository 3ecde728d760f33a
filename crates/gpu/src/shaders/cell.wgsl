// What follows a recurrent product, in every kernel. `equations` is generated from the cell's definition.

// Every use is of a constant, FIRST or LAST, so branches on it fold away.
struct Phase {
    index: u32,
    matrix: Matrix,
    first_gate: u32,
    gates: u32,
    units: u32,
}

struct Unit {
    input: vec4<f32>,
    recurrent: vec4<f32>,
    hidden: f32,
    carry: f32,
    peepholes: vec3<f32>,
    attention: f32,
}

fn is_projection(phase: Phase) -> bool {
    return PROJECTS && phase.index > 0;
}

fn previous(step: u32, row: u32) -> u32 {
    return select(call.outputs + (step - 1) * call.rows * STATE, call.initial, step == 0) + row * STATE;
}

// Where the row that a phase multiplies starts in the arena.
fn operand(phase: Phase, step: u32, row: u32) -> u32 {
    return select(call.middle + row * HIDDEN, previous(step, row), phase.index == 0);
}

// The weights of a unit's gates for one quad, and zeros for gates that the phase lacks.
fn gate_weights(phase: Phase, quad: u32, unit: u32) -> mat4x4<f32> {
    let column = phase.first_gate * phase.units + unit;
    var weights = mat4x4<f32>();
    weights[0] = widen(stored(phase.matrix, quad, column));
    if phase.gates > 1 { weights[1] = widen(stored(phase.matrix, quad, column + phase.units)); }
    if phase.gates > 2 { weights[2] = widen(stored(phase.matrix, quad, column + 2 * phase.units)); }
    if phase.gates > 3 { weights[3] = widen(stored(phase.matrix, quad, column + 3 * phase.units)); }
    return weights;
}

fn biases(at: vec4<u32>) -> vec4<f32> {
    return vec4(vectors[at.x], vectors[at.y], vectors[at.z], vectors[at.w]);
}

// Takes one unit of one row through a phase, given its gates' `sums` without their biases. Stores and returns the
// result.
fn finish(phase: Phase, step: u32, row: u32, index: u32, sums: vec4<f32>) -> f32 {
    let place = step * call.rows + row;
    let token = tokens[call.rows + place];
    let reset = (token.flags & RESET) != 0;
    // A reset makes all that the first phase multiplies zero. The second multiplies what the first gave.
    let is_fresh = reset && phase.index == 0;
    let carry = call.carry + row * HIDDEN + index;

    // Over padding, `h` passes on.
    var result = 0.0;
    if phase.units == STATE {
        result = arena[previous(step, row) + index];
    }
    if (token.flags & REAL) != 0 {
        var unit = Unit();
        unit.recurrent = select(sums, vec4(0.0), is_fresh);
        unit.hidden = select(result, 0.0, reset);
        unit.attention = token.attention;
        if !is_projection(phase) {
            unit.carry = select(arena[carry], 0.0, is_fresh);
            // FXC, which compiles for DX12, cannot write a vector's element by an index that is not a constant. Gates
            // that the phase lacks repeat its last, and are not used.
            let gates = phase.first_gate + min(vec4(0u, 1, 2, 3), vec4(phase.gates - 1));
            let columns = gates * HIDDEN + index;
            let places = vec4(PLACES[gates.x], PLACES[gates.y], PLACES[gates.z], PLACES[gates.w]);
            let at = call.products + place * COLUMNS + places * HIDDEN + index;
            unit.input = vec4(arena[at.x], arena[at.y], arena[at.z], arena[at.w]) + biases(columns);
            unit.recurrent += biases(COLUMNS + columns);
            if PEEPHOLES {
                let start = 2 * COLUMNS + index;
                unit.peepholes = vec3(vectors[start], vectors[start + HIDDEN], vectors[start + 2 * HIDDEN]);
            }
        }
        let results = equations(phase.index, unit);
        result = results.x;
        if phase.index == 0 {
            arena[carry] = results.y;
        }
    }

    if phase.index + 1 < PHASES {
        arena[call.middle + row * HIDDEN + index] = result;
    } else {
        arena[call.outputs + place * STATE + index] = result;
        if step + 1 == call.steps {
            arena[call.last + row * STATE + index] = result;
        }
    }
    return result;
}
