//! Writes a cell's equations in WGSL, by running them on values that record what is done to them.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::ops::{Add, Div, Mul, Sub};

use recurra_cells::{Options, Phase, Real, Slot, Unit};

thread_local! {
    /// The expression of each value so far. [`Real::splat`] has no argument that could carry it.
    static EXPRESSIONS: RefCell<Vec<String>> = RefCell::default();
}

#[derive(Clone, Copy)]
struct WgslValue(usize);

impl WgslValue {
    fn new(expression: impl Display) -> Self {
        EXPRESSIONS.with_borrow_mut(|expressions| {
            expressions.push(expression.to_string());
            Self(expressions.len() - 1)
        })
    }
}

impl Display for WgslValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $sign:literal),*) => {$(
        impl $operator for WgslValue {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::new(format_args!("{self} {} {other}", $sign))
            }
        }
    )*};
}
operators!(Add add '+', Sub sub '-', Mul mul '*', Div div '/');

impl Real for WgslValue {
    /// WGSL has no literal for infinity, which only a clip could ask for.
    fn splat(value: f32) -> Self {
        Self::new(format_args!("{:e}f", f64::from(value.clamp(f32::MIN, f32::MAX))))
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self::new(format_args!("fma({self}, {factor}, {addend})"))
    }

    /// WGSL's `min` and `max` would drop a NaN.
    fn at_most(self, bound: Self) -> Self {
        bound.select_below(self, bound, self)
    }

    fn at_least(self, bound: Self) -> Self {
        self.select_below(bound, bound, self)
    }

    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self {
        Self::new(format_args!("select({otherwise}, {below}, {self} < {bound})"))
    }

    /// It takes any number, so `exp` stays right where a driver optimises its rounding away.
    fn exp2_integer(self) -> Self {
        Self::new(format_args!("exp2({self})"))
    }
}

/// The `Unit` of `shaders/cell.wgsl`.
struct Recorder {
    carry: WgslValue,
    has_peepholes: bool,
    has_attention: bool,
}

impl Unit<WgslValue> for Recorder {
    fn input<const N: usize>(&self, _: Slot<N>) -> WgslValue {
        WgslValue::new(format_args!("unit.input[{N}]"))
    }

    fn recurrent<const N: usize>(&self, _: Slot<N>) -> WgslValue {
        WgslValue::new(format_args!("unit.recurrent[{N}]"))
    }

    fn hidden(&self) -> WgslValue {
        WgslValue::new("unit.hidden")
    }

    fn carry(&self) -> WgslValue {
        self.carry
    }

    fn set_carry(&mut self, value: WgslValue) {
        self.carry = value;
    }

    fn peephole<const N: usize>(&self, _: Slot<N>) -> Option<WgslValue> {
        self.has_peepholes.then(|| WgslValue::new(format_args!("unit.peepholes[{N}]")))
    }

    fn attention(&self) -> Option<WgslValue> {
        self.has_attention.then(|| WgslValue::new("unit.attention"))
    }

    fn save<const N: usize>(&mut self, _: Slot<N>, _: WgslValue) {}
}

/// Statements that take a `unit`, and return the phase's result and the new carry.
pub(crate) fn record<P: Phase>(options: &Options) -> String {
    let mut unit = Recorder {
        carry: WgslValue::new("unit.carry"),
        has_peepholes: options.peepholes,
        has_attention: P::USES.attention,
    };
    let result = P::forward(&mut unit, options);
    let lines =
        EXPRESSIONS.take().into_iter().enumerate().map(|(index, text)| format!("let {} = {text};\n", WgslValue(index)));
    lines.chain([format!("return vec2({result}, {});\n", unit.carry)]).collect()
}
