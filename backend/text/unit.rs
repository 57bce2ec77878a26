//! Units, and the text of a value in its unit, such as `250 ms` or `1.2k tok/s`.
//!
//! `frontend/assets/format.js` does the same for tooltips, from the table that `Unit::describe` gives it.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Seconds,
    /// A share from 0 to 1.
    Ratio,
    /// A number of whole things, such as requests. Its axis has whole ticks.
    Count,
    Number,
    /// Requests a second.
    PerSecond,
    Tokens,
    TokensPerSecond,
    TokensPerJoule,
    Bytes,
    Cores,
    Celsius,
    Watts,
    Megahertz,
}

/// From `from` upwards, a value is divided by `divisor` and followed by `suffix`.
#[derive(Clone, Copy)]
struct Magnitude {
    from: f64,
    divisor: f64,
    suffix: &'static str,
}

const fn times(divisor: f64, suffix: &'static str) -> Magnitude {
    Magnitude { from: divisor, divisor, suffix }
}

/// Begins at 1,000 of the magnitude below, since three digits cannot tell 1,020 from 1,024.
const fn binary(power: u32, suffix: &'static str) -> Magnitude {
    let divisor = 1024_u64.pow(power) as f64;
    Magnitude { from: divisor / 1.024, divisor, suffix }
}

const PLAIN: [Magnitude; 1] = [times(1.0, "")];
const DECIMAL: [Magnitude; 5] =
    [times(1.0, ""), times(1e3, "k"), times(1e6, "M"), times(1e9, "B"), times(1e12, "T")];
const PERCENT: [Magnitude; 1] = [times(0.01, "%")];
const WATTS: [Magnitude; 3] = [times(1.0, " W"), times(1e3, " kW"), times(1e6, " MW")];
const HERTZ: [Magnitude; 2] = [times(1.0, " MHz"), times(1e3, " GHz")];
const BYTES: [Magnitude; 5] =
    [times(1.0, " B"), binary(1, " KiB"), binary(2, " MiB"), binary(3, " GiB"), binary(4, " TiB")];
const TIME: [Magnitude; 5] = [
    times(1e-3, " ms"),
    times(1.0, " s"),
    Magnitude { from: 120.0, divisor: 60.0, suffix: " min" },
    Magnitude { from: 7200.0, divisor: 3600.0, suffix: " h" },
    Magnitude { from: 172_800.0, divisor: 86_400.0, suffix: " days" },
];

impl Unit {
    /// Formats a value with three significant digits and its unit.
    pub fn format(self, value: f64) -> String {
        self.brief(value) + self.tail()
    }

    /// Formats a value as its number and its unit, for a headline that sets them in different sizes.
    pub fn format_apart(self, value: f64) -> (String, String) {
        let suffix = self.magnitude(significant(value, 3)).suffix;
        // The `k` of `1.2k` belongs to the number.
        let unit = if suffix.starts_with([' ', '%']) { suffix } else { "" };
        let brief = self.brief(value);
        (brief.trim_end_matches(unit).to_owned(), format!("{unit}{}", self.tail()).trim().to_owned())
    }

    /// Formats a value, or gives a dash if it was not measured.
    pub fn format_or_dash(self, value: Option<f64>) -> String {
        value.map_or_else(|| "–".to_owned(), |value| self.format(value))
    }

    /// Formats a value without `tok/s` and the like, for places where a heading names the unit.
    pub fn brief(self, value: f64) -> String {
        if self == Self::Count && value > 0.0 && value < 1.0 {
            // A mean queue of 0.0043 requests says no more than that it was almost always empty.
            return if value < 0.1 { "< 0.1".to_owned() } else { significant(value, 1).to_string() };
        }
        let Magnitude { divisor, suffix, .. } = self.magnitude(significant(value, 3));
        match significant(value / divisor, 3) {
            // Below 0.1, show two significant digits so that the label fits.
            small if small.abs() < 0.1 && small.abs() >= 1e-4 => format!("{}{suffix}", significant(small, 2)),
            extreme if extreme != 0.0 && !(1e-4..1e6).contains(&extreme.abs()) => {
                format!("{extreme:.0e}{suffix}")
            }
            scaled => format!("{scaled}{suffix}"),
        }
    }

    /// Formats a value for a sentence, with fewer digits than `format` gives: `3.3 min`, `28 ms`.
    pub(super) fn rounded(self, value: f64) -> String {
        let Magnitude { divisor, suffix, .. } = self.magnitude(significant(value, 3));
        format!("{}{suffix}{}", super::number(value / divisor), self.tail())
    }

    /// Describes the unit as JSON, so that the page's script formats values in the same way.
    pub fn describe(self) -> String {
        serde_json::json!([
            self.magnitudes()
                .iter()
                .map(|magnitude| (magnitude.from, magnitude.divisor, magnitude.suffix))
                .collect::<Vec<_>>(),
            self.tail(),
            self == Self::Count
        ])
        .to_string()
    }

    /// Gives the size of the unit in which such a value is shown, so that an axis can have round ticks in it.
    pub fn divisor(self, value: f64) -> f64 {
        self.magnitude(value).divisor
    }

    fn magnitude(self, value: f64) -> Magnitude {
        let all = self.magnitudes();
        *all.iter().rfind(|magnitude| value.abs() >= magnitude.from).unwrap_or(&all[0])
    }

    fn magnitudes(self) -> &'static [Magnitude] {
        match self {
            Self::Seconds => &TIME,
            Self::Ratio => &PERCENT,
            Self::Bytes => &BYTES,
            Self::Watts => &WATTS,
            Self::Megahertz => &HERTZ,
            Self::Celsius => &PLAIN,
            _ => &DECIMAL,
        }
    }

    fn tail(self) -> &'static str {
        match self {
            Self::PerSecond => " req/s",
            Self::Tokens => " tok",
            Self::TokensPerSecond => " tok/s",
            Self::TokensPerJoule => " tok/J",
            Self::Cores => " cores",
            Self::Celsius => " °C",
            _ => "",
        }
    }
}

/// Rounds to a number of significant digits, so that the result prints without trailing nines.
pub fn significant(value: f64, digits: i32) -> f64 {
    if !value.is_normal() {
        return 0.0;
    }
    let decimals = (digits - 1 - value.abs().log10().floor() as i32).min(300);
    let power = 10_f64.powi(decimals.abs());
    if decimals > 0 { (value * power).round() / power } else { (value / power).round() * power }
}
