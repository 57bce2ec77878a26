//! One array of numbers, packed without loss.

use anyhow::{Result, ensure};
use pco::standalone::{simple_compress, simple_decompress};
use pco::{ChunkConfig, DeltaSpec, ModeSpec};
use serde::{Deserialize, Serialize};

/// Below this size, pco's header is larger than what it saves.
const SMALLEST_FOR_PCO: usize = 64;
/// More bins than this cost an array of some 700 numbers more than they save.
const PCO_LEVEL: usize = 4;
const MILLION: f64 = 1e6;
/// Up to here, every whole number is a float.
const MAX_WHOLE: f64 = (1_u64 << 53) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Packs quickly, for data that will soon be written again.
    Quick,
    Small,
}

/// How an array's bytes are to be read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Packing {
    /// One float, in every row.
    Constant,
    Floats,
    PcoFloats,
    Integers(Unit),
    /// For each number that is not zero: how many zeros come before it, and the number.
    SparseIntegers(Unit),
    PcoIntegers(Unit),
}

/// What 1 stands for among an array's integers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Unit {
    Whole(u64),
    Millionths(u64),
}

pub fn pack(numbers: &[f64], effort: Effort) -> Result<(Packing, Vec<u8>)> {
    if let [first, rest @ ..] = numbers
        && rest.iter().all(|number| number.to_bits() == first.to_bits())
    {
        return Ok((Packing::Constant, postcard::to_stdvec(first)?));
    }
    let worth_pco = |plain: &[u8]| effort == Effort::Small && plain.len() >= SMALLEST_FOR_PCO;
    let smaller = |plain: (Packing, Vec<u8>), pco: (Packing, Vec<u8>)| {
        if pco.1.len() < plain.1.len() { pco } else { plain }
    };
    let config = ChunkConfig::default().with_compression_level(PCO_LEVEL);
    let Some((unit, integers)) = as_integers(numbers) else {
        let plain = (Packing::Floats, postcard::to_stdvec(numbers)?);
        if !worth_pco(&plain.1) {
            return Ok(plain);
        }
        return Ok(smaller(plain, (Packing::PcoFloats, simple_compress(numbers, &config)?)));
    };
    let plain = plain_integers(unit, &integers)?;
    if !worth_pco(&plain.1) {
        return Ok(plain);
    }
    let config = config.with_mode_spec(ModeSpec::Classic).with_delta_spec(delta_for(&integers));
    Ok(smaller(plain, (Packing::PcoIntegers(unit), simple_compress(&integers, &config)?)))
}

pub fn unpack(packing: Packing, bytes: &[u8], rows: usize) -> Result<Vec<f64>> {
    let numbers = match packing {
        Packing::Constant => vec![postcard::from_bytes(bytes)?; rows],
        Packing::Floats => postcard::from_bytes(bytes)?,
        Packing::PcoFloats => simple_decompress(bytes)?,
        Packing::Integers(unit) => from_integers(unit, postcard::from_bytes(bytes)?),
        Packing::PcoIntegers(unit) => from_integers(unit, simple_decompress(bytes)?),
        Packing::SparseIntegers(unit) => {
            let mut integers = Vec::with_capacity(rows);
            for (zeros, integer) in postcard::from_bytes::<Vec<(usize, i64)>>(bytes)? {
                integers.resize(integers.len().saturating_add(zeros).min(rows), 0);
                integers.push(integer);
            }
            integers.resize(rows.max(integers.len()), 0);
            from_integers(unit, integers)
        }
    };
    ensure!(numbers.len() == rows, "an array has the wrong length");
    Ok(numbers)
}

fn plain_integers(unit: Unit, integers: &[i64]) -> Result<(Packing, Vec<u8>)> {
    if integers.iter().filter(|integer| **integer != 0).count() * 3 > integers.len() {
        return Ok((Packing::Integers(unit), postcard::to_stdvec(integers)?));
    }
    let runs = integers.split_inclusive(|integer| *integer != 0);
    let sparse: Vec<_> =
        runs.filter_map(|run| Some((run.len() - 1, *run.last().filter(|last| **last != 0)?))).collect();
    Ok((Packing::SparseIntegers(unit), postcard::to_stdvec(&sparse)?))
}

/// Says whether storing differences packs better, which is so where neighbours are much closer to each other than to the mean. pco can decide
/// this itself, but by trial compressions that cost several times the compression proper.
fn delta_for(integers: &[i64]) -> DeltaSpec {
    let mean = integers.iter().map(|integer| *integer as f64).sum::<f64>() / integers.len() as f64;
    let spread: f64 = integers.iter().map(|integer| (*integer as f64 - mean).abs()).sum();
    let movement: f64 = integers.windows(2).map(|pair| pair[0].abs_diff(pair[1]) as f64).sum();
    if movement < spread * 0.6 { DeltaSpec::TryConsecutive(1) } else { DeltaSpec::NoOp }
}

fn as_integers(numbers: &[f64]) -> Option<(Unit, Vec<i64>)> {
    let scaled = |scale: f64| -> Option<Vec<i64>> {
        let mut integers = Vec::with_capacity(numbers.len());
        for number in numbers {
            let integer = (number * scale + 0.5_f64.copysign(*number)) as i64;
            if integer as f64 / scale != *number || number.abs() * scale >= MAX_WHOLE {
                return None;
            }
            integers.push(integer);
        }
        Some(integers)
    };
    let (unit, mut integers): (fn(u64) -> Unit, _) = match scaled(1.0) {
        Some(integers) => (Unit::Whole, integers),
        None => (Unit::Millionths, scaled(MILLION)?),
    };
    let divisor = common_divisor(&integers);
    if divisor > 1 {
        integers.iter_mut().for_each(|integer| *integer /= divisor.cast_signed());
    }
    Some((unit(divisor), integers))
}

fn from_integers(unit: Unit, integers: Vec<i64>) -> Vec<f64> {
    let floats = integers.into_iter().map(|integer| integer as f64);
    match unit {
        Unit::Whole(size) => floats.map(|float| float * size as f64).collect(),
        Unit::Millionths(size) => floats.map(|float| float * size as f64 / MILLION).collect(),
    }
}

fn common_divisor(integers: &[i64]) -> u64 {
    let mut divisor = 0;
    for integer in integers {
        let mut other = integer.unsigned_abs();
        while other != 0 {
            (divisor, other) = (other, divisor % other);
        }
        if divisor == 1 {
            break;
        }
    }
    divisor.max(1)
}
