// A layer's weights, as `geometry.rs` draws them, and the parameters of its kernels.

struct Call {
    rows: u32,
    steps: u32,
    // The step of a dispatch that takes only one.
    step: u32,
    // Places in the arena. These have a row for each token: the input, its product, and `h`.
    inputs: u32,
    products: u32,
    outputs: u32,
    // These have one for each row: `h` before the first step and after the last, the carry, and a first phase's result.
    initial: u32,
    last: u32,
    carry: u32,
    middle: u32,
}

struct Matrix {
    start: u32,
    columns: u32,
    depth: u32,
}

@group(0) @binding(0) var<uniform> call: Call;
@group(1) @binding(0) var<storage, read> matrices: array<Quad>;
@group(1) @binding(1) var<storage, read> vectors: array<f32>;

fn quads(matrix: Matrix) -> u32 {
    return (matrix.depth + 3) / 4;
}

fn stored(matrix: Matrix, quad: u32, column: u32) -> Quad {
    return matrices[matrix.start + quad * matrix.columns + column];
}

// A quad of the row of `depth` terms at `start` in the arena, with zeros after its end.
fn terms(start: u32, depth: u32, quad: u32) -> vec4<f32> {
    let term = vec4(4 * quad) + vec4(0u, 1, 2, 3);
    let at = start + min(term, vec4(depth - 1));
    return select(vec4(0.0), vec4(arena[at.x], arena[at.y], arena[at.z], arena[at.w]), term < vec4(depth));
}

fn add_quad(sum: f32, a: vec4<f32>, b: vec4<f32>) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// Four sums at once, one for each column of `a`.
fn add_quads(sums: vec4<f32>, a: mat4x4<f32>, b: vec4<f32>) -> vec4<f32> {
    return vec4(add_quad(sums.x, a[0], b), add_quad(sums.y, a[1], b), add_quad(sums.z, a[2], b), add_quad(sums.w, a[3], b));
}
