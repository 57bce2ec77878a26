//! The expressions and rules that turn terms into a signal.

use std::ops::{Add, Div, Mul, Sub};

use super::Term;
use crate::signal::Signal;

pub const MAX_OPERANDS: usize = 6;

type Function = Box<dyn Fn(&[f64]) -> Option<f64> + Send + Sync>;

/// An expression either has a value for a model or GPU, or has none. Missing data never give zero.
pub enum Expr {
    Term(Box<Term>),
    /// What an earlier rule gave.
    Signal(Signal),
    First(Vec<Expr>),
    Sum(Vec<Expr>),
    Highest(Vec<Expr>),
    /// Always has a value, so it is only for an optional operand. See `or_zero`.
    Zero,
    Formula(Vec<Expr>, Function),
    ZeroWith(Box<Expr>),
    Unless {
        value: Box<Expr>,
        veto: Box<Expr>,
    },
    Mean {
        total: Box<Expr>,
        count: Box<Expr>,
    },
}

impl From<Term> for Expr {
    fn from(term: Term) -> Self {
        Self::Term(Box::new(term))
    }
}

pub fn signal(signal: Signal) -> Expr {
    Expr::Signal(signal)
}

/// Takes the first of these that has a value.
pub fn first(choices: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
    Expr::First(choices.into_iter().map(Into::into).collect())
}

/// Adds those that have a value. `a + b` needs both.
pub fn sum(parts: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
    Expr::Sum(parts.into_iter().map(Into::into).collect())
}

/// The highest of those that have a value. It is for counts that overlap.
pub fn highest(parts: impl IntoIterator<Item = impl Into<Expr>>) -> Expr {
    Expr::Highest(parts.into_iter().map(Into::into).collect())
}

/// Makes an operand optional. The result must still depend on some operand that is measured.
pub fn or_zero(operand: impl Into<Expr>) -> Expr {
    first([operand.into(), Expr::Zero])
}

/// Has a value only while that is above zero.
pub fn if_positive(value: impl Into<Expr>) -> Expr {
    formula([value], |[value]| (value > 0.0).then_some(value))
}

/// Has a value only if every operand has.
pub fn formula<const N: usize>(
    operands: [impl Into<Expr>; N],
    function: impl Fn([f64; N]) -> Option<f64> + Send + Sync + 'static,
) -> Expr {
    const { assert!(N <= MAX_OPERANDS) };
    let function = move |values: &[f64]| function(values.try_into().ok()?);
    Expr::Formula(operands.into_iter().map(Into::into).collect(), Box::new(function))
}

/// Gives zero for a series that appears on first use, if `witness` shows that this release exports it.
pub fn zero_with(witness: impl Into<Expr>) -> Expr {
    Expr::ZeroWith(Box::new(witness.into()))
}

/// Makes a histogram of which only the mean is known.
pub fn mean_of(total: impl Into<Expr>, count: impl Into<Expr>) -> Expr {
    Expr::Mean { total: Box::new(total.into()), count: Box::new(count.into()) }
}

macro_rules! operators {
    ($($operator:ident $method:ident $symbol:tt),*) => {$(
        impl<T: Into<Expr>> $operator<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                formula([self, other.into()], |[left, right]| Some(left $symbol right))
            }
        }

        impl<T: Into<Expr>> $operator<T> for Term {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                Expr::from(self) $symbol other
            }
        }
    )*};
}

operators!(Add add +, Sub sub -, Mul mul *, Div div /);

impl Expr {
    /// Has no value while `veto` has one.
    pub fn unless(self, veto: impl Into<Expr>) -> Self {
        Self::Unless { value: Box::new(self), veto: Box::new(veto.into()) }
    }

    /// Has a value only while `condition` has one. It is not for histograms.
    pub fn provided(self, condition: impl Into<Expr>) -> Self {
        formula([self, condition.into()], |[value, _]| Some(value))
    }

    pub fn visit_terms(&mut self, visit: &mut impl FnMut(&mut Term)) {
        match self {
            Self::Term(term) => visit(term),
            Self::Signal(_) | Self::Zero => {}
            Self::First(inner) | Self::Sum(inner) | Self::Highest(inner) | Self::Formula(inner, _) => {
                inner.iter_mut().for_each(|expr| expr.visit_terms(visit));
            }
            Self::ZeroWith(witness) => witness.visit_terms(visit),
            Self::Unless { value: left, veto: right } | Self::Mean { total: left, count: right } => {
                left.visit_terms(visit);
                right.visit_terms(visit);
            }
        }
    }
}

/// A signal, and the ways to get it, best first. One is picked; they are never added.
pub struct Rule {
    pub signal: Signal,
    pub sources: Vec<Expr>,
}

pub fn rule(signal: Signal, source: impl Into<Expr>) -> Rule {
    Rule { signal, sources: vec![source.into()] }
}

impl Rule {
    pub fn or(mut self, fallback: impl Into<Expr>) -> Self {
        self.sources.push(fallback.into());
        self
    }
}
