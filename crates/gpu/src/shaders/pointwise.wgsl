// An LSTM's gates alone. It reads their arguments at `products` and `c` at `initial`, and writes `outputs` and `carry`.

@compute @workgroup_size(TILE_UNITS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= HIDDEN {
        return;
    }
    let gates = call.products + id.y * COLUMNS + id.x + PLACES * HIDDEN;
    let at = id.y * HIDDEN + id.x;
    var unit = Unit();
    unit.input = vec4(arena[gates.x], arena[gates.y], arena[gates.z], arena[gates.w]);
    unit.carry = arena[call.initial + at];
    let results = equations(0, unit);
    arena[call.outputs + at] = results.x;
    arena[call.carry + at] = results.y;
}
