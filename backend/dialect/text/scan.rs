//! The only pass over a body that every scrape needs. It finds the lines whose names a table reads.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::dialect::table::Table;
use crate::dialect::{MAX_SERIES, Problem};
use crate::exposition::{self, Measurement};

/// A line whose name the table reads. Its labels are not yet checked.
pub struct Row<'a> {
    pub series: &'a [u8],
    pub measurement: Option<Measurement>,
}

pub struct Scan<'a> {
    pub rows: Vec<Row<'a>>,
    /// This hash is equal for bodies that have the same names and wanted series, in the same order.
    pub signature: u64,
}

impl<'a> Scan<'a> {
    pub fn of(body: &'a [u8], table: &Table) -> Result<Self, Problem> {
        let mut scan = Self { rows: Vec::with_capacity(256), signature: 0 };
        let mut name: &[u8] = &[];
        let mut is_wanted = false;
        for line in exposition::sample_lines(body) {
            // Lines of one family come together, so most need no look-up.
            if name.is_empty() || !matches!(line.strip_prefix(name), Some([b'{' | b' ', ..])) {
                name = exposition::name_of(line);
                is_wanted = table.family(name).is_some();
                // Any new name may be one that another dialect claims.
                scan.sign(name);
            }
            if is_wanted && let Some((series, rest)) = exposition::split_series(line) {
                if scan.rows.len() == MAX_SERIES {
                    return Err(Problem::too_many("series that inferscope reads", MAX_SERIES));
                }
                scan.sign(series);
                scan.rows.push(Row { series, measurement: Measurement::parse(rest).ok() });
            }
        }
        Ok(scan)
    }

    fn sign(&mut self, text: &[u8]) {
        self.signature = xxh3_64_with_seed(text, self.signature);
    }
}
